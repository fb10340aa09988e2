"""A tool that takes SQL, and the `tables` limit: which of its tables and columns a grant may read.

The limit is a sorted tuple of "schema.table.column", with `*` for every column of a table.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from broker.core.reasons import Reason, Refusal
lazy from broker.core.limits import ArgumentLimits, Arguments
lazy from broker.sql.catalog import Catalog
lazy from broker.sql.dialects import dialect_named
lazy from broker.sql.guard import REVISION, SqlGuard

Columns = tuple[str, ...]


class SqlSettings(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    dialect: str
    schema: dict[str, dict[str, dict[str, str]]]
    argument: str = "query"
    default_schema: str | None = None
    tenant_columns: dict[str, str] = {}
    masked_columns: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    max_rows: int = 1_000
    max_offset: int = 10_000
    row_security: bool = False

    def all_columns(self) -> Columns:
        tables = [(f"{schema}.{table}", names) for schema, each in self.schema.items() for table, names in each.items()]
        return tuple(sorted(f"{table}.{name}" for table, names in tables for name in names))

    def catalog(self, columns: Columns | None = None) -> Catalog:
        return Catalog(dialect=dialect_named(self.dialect), **self._part(columns))

    def guard(self, columns: Columns | None = None) -> SqlGuard:
        caps = {
            name: getattr(self, name) for name in ("dialect", "functions", "max_rows", "max_offset", "row_security")
        }
        return SqlGuard(**self._part(columns), **caps, in_table_order=False)  # a stored policy has its keys sorted

    @staticmethod
    def revision() -> str:
        return REVISION

    def _part(self, columns: Columns | None) -> dict[str, Any]:
        """The settings for only these columns; None is all."""
        visible = set(self.all_columns() if columns is None else common_columns(self.all_columns(), columns))
        tables = by_table(tuple(visible))
        schema = {
            schema: {
                table: {name: kind for name, kind in types.items() if f"{schema}.{table}.{name}" in visible}
                for table, types in each.items()
                if f"{schema}.{table}" in tables
            }
            for schema, each in self.schema.items()
        }
        return {
            "schema": schema,
            "default_schema": self.default_schema,
            "tenant_columns": {table: column for table, column in self.tenant_columns.items() if table in tables},
            "masked_columns": [column for column in self.masked_columns if column in visible],
        }


class Queries:
    """Checks one tool's queries, with a guard for each set of columns."""

    def __init__(self, settings: SqlSettings) -> None:
        self._settings = settings
        self._guards: dict[Columns, SqlGuard] = {}

    def rewrite(self, args: Arguments, limits: ArgumentLimits, tenant: str | None) -> Arguments:
        name = self._settings.argument
        columns = limits.by_name[name].tables or ()
        if columns not in self._guards:
            self._guards[columns] = self._settings.guard(columns)
        verdict = self._guards[columns].check(args[name], tenant)
        if verdict.allowed:
            return args | {name: verdict.sql}
        # What follows a reason's colon quotes the query, and a detail holds no argument's value.
        kinds = dict.fromkeys(reason.partition(":")[0] for reason in verdict.reasons)
        detail, hint = f"{name}: {'; '.join(kinds)}", f"Change {name}: {'; '.join(verdict.reasons)}."
        raise Refusal(Reason.ARGUMENT_NOT_ALLOWED, detail, hint=hint, cause="sql")


def row_count(result: Any) -> int | None:
    """Of what a SQL tool returned: an executor's result, a list of rows, or a mapping with `rows`."""
    rows = result.get("rows") if isinstance(result, Mapping) else getattr(result, "rows", result)
    return len(rows) if isinstance(rows, list | tuple) else None


def _covered(inner: Columns, outer: Columns) -> set[str]:
    allowed = set(outer)
    return {name for name in inner if name in allowed or f"{name.rpartition('.')[0]}.*" in allowed}


def common_columns(a: Columns, b: Columns) -> Columns:
    return tuple(sorted(_covered(a, b) | _covered(b, a)))


def columns_within(inner: Columns, outer: Columns) -> bool:
    return len(_covered(inner, outer)) == len(inner)


def by_table(columns: Columns) -> dict[str, list[str] | str]:
    """As a policy writes it."""
    tables: dict[str, list[str]] = {}
    for column in columns:
        table, _, name = column.rpartition(".")
        tables.setdefault(table, []).append(name)
    return {table: "all" if "*" in names else names for table, names in tables.items()}
