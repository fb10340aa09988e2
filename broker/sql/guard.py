"""Decides whether a query may run, and rewrites it so that it can read only what its caller may see."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import sqlglot

from broker.errors import InputError
from broker.sql.catalog import Catalog, Schema, Tenant
from broker.sql.dialects import dialect_named
from broker.sql.expressions import STAR_REASON
from broker.sql.function_rows import name_function_rows
from broker.sql.outline import Outline
from broker.sql.queries import QueryChecker
from broker.sql.recheck import recheck
from broker.sql.rewrite import keep_output_names, project_tables, render_capped
from broker.sql.scopes import Scope
from broker.sql.statement import one_query
from broker.sql.tokens import Rejected, tokenize, unwrap
from broker.sql.vocabulary import FUNCTION_NAME

REVISION = f"3, sqlglot {sqlglot.__version__}"  # type: ignore[attr-defined]
"""In the record of each query. Raise the number if a released guard's query is now refused or rewritten differently."""

_MAX_REASONS = 10
_CACHED_CHARACTERS = 4_000_000
_ENTRY_CHARACTERS = 500  # roughly what an entry costs beside its texts

_Decision = tuple[str | None, tuple[str, ...]]


@dataclass(frozen=True)
class Verdict:
    """Run `sql`, never the original. It is None for a refusal, whose `reasons` are safe to show to the model."""

    allowed: bool
    sql: str | None = None
    reasons: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.allowed


class SqlGuard:
    """Safe to share between threads.

    `schema` lists all that is visible. `functions` adds to the allowed functions. `masked_columns`, such as
    "sales.customers.email", read as '***'. Set `row_security` only if the database itself keeps tenants apart: the
    tenant filter is then left open to the planner, which can use indexes for the query's own conditions.
    Clear `in_table_order` if `schema` lists columns in another order than their tables do.
    """

    def __init__(
        self,
        schema: Schema,
        dialect: str = "postgres",
        default_schema: str | None = None,
        tenant_columns: Mapping[str, str] | None = None,
        max_rows: int = 1_000,
        max_offset: int = 10_000,
        *,
        functions: Iterable[str] = (),
        masked_columns: Iterable[str] = (),
        row_security: bool = False,
        in_table_order: bool = True,
    ) -> None:
        if type(max_rows) is not int or type(max_offset) is not int or max_rows < 1 or max_offset < 0:
            raise InputError("max_rows must be a whole number from 1, and max_offset one from 0")
        added = [functions] if isinstance(functions, str) else list(functions)
        if wrong := [name for name in added if not re.fullmatch(FUNCTION_NAME, name)]:
            raise InputError(f"{wrong[0]!r} is not a function's name")
        self.dialect = dialect_named(dialect)
        if row_security and not self.dialect.has_row_security:
            raise InputError(f"row_security cannot be set for {self.dialect.name}, which has no row-level security")
        self.catalog = Catalog(schema, self.dialect, default_schema, tenant_columns, masked_columns)
        self.functions = self.dialect.functions | {name.upper() for name in added}
        self.max_rows, self.max_offset = max_rows, max_offset
        self.fenced, self._in_table_order = not row_security, in_table_order
        self._decisions: dict[tuple[str, Tenant], _Decision] = {}
        self._cached_characters = 0

    def check(self, sql: str, tenant: Tenant = None) -> Verdict:
        """Never raises. The tenant must come from the authenticated session, not from the model."""
        if not isinstance(sql, str) or not isinstance(tenant, str | int | None) or isinstance(tenant, bool):
            return Verdict(False, None, ["the query must be text, and the tenant text or a whole number"])
        try:
            rewritten, reasons = self._remembered(unwrap(sql), tenant)
        except Rejected as rejected:
            rewritten, reasons = None, rejected.args
        return Verdict(rewritten is not None, rewritten, list(reasons))

    def _remembered(self, sql: str, tenant: Tenant) -> _Decision:
        decision = self._decisions.get((sql, tenant))
        if decision is None:
            decision = self._decide(sql, tenant)
            if self._cached_characters > _CACHED_CHARACTERS:
                self._decisions, self._cached_characters = {}, 0
            self._decisions[sql, tenant] = decision
            self._cached_characters += len(sql) + len(decision[0] or "") + _ENTRY_CHARACTERS
        return decision

    def _decide(self, sql: str, tenant: Tenant) -> _Decision:
        try:
            return self._rewrite(sql, tenant), ()
        except Rejected as rejected:
            return None, rejected.args[:_MAX_REASONS]
        except Exception:  # whatever went wrong, the query has not been shown to be safe
            return None, ("the query could not be checked; write it more plainly",)

    def _rewrite(self, sql: str, tenant: Tenant) -> str:
        dialect = self.dialect
        tokens = one_query(tokenize(sql, dialect), dialect)
        outline = Outline(dialect, self.functions, tokens)
        checker = QueryChecker(outline, self.catalog, self.max_offset, self._in_table_order)
        if checker.query(outline.parse(), Scope()).starred:
            checker.refuse(STAR_REASON)
        if checker.reasons:
            raise Rejected(*checker.reasons)

        name_function_rows(tokens, checker.function_uses, checker.mentioned)
        projections = project_tables(tokens, checker.uses, checker.mentioned, self.catalog, tenant, self.fenced)
        if dialect.name in ("sqlite", "mysql"):
            keep_output_names(tokens, sql, dialect)
        rewritten = render_capped(tokens, self.max_rows, dialect)
        recheck(rewritten, dialect, self.functions, projections, checker.cte_names)
        return rewritten
