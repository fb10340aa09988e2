"""What a name can mean at one place in a query. Names here are keys: see `Dialect.key`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from sqlglot import exp

from broker.sql.catalog import Table
from broker.sql.tokens import Rejected, Token

Columns = list[str | None]
"""In order; None for one that has no name."""


class Unplaced(str):
    """The name of a column that came through `*` from a table whose order of columns is not known."""


@dataclass(eq=False)
class Relation:
    """The columns of a table or of a query's result."""

    columns: Columns
    starred: bool = False  # some came through `*` from a table, and the query never named them
    open: bool = False  # it has more columns, whose names depend on data
    scope: Scope | None = None  # of the SELECT whose result it is

    @cached_property
    def names(self) -> frozenset[str | None]:
        return frozenset(self.columns)

    def has(self, name: str) -> bool:
        return self.open or name in self.names


@dataclass(eq=False)
class TableUse:
    """One mention of a real table, and the token that its projection will replace."""

    table: Table
    index: int
    alias: str  # quoted
    has_alias: bool
    whole: bool = False  # the query depends on columns that it does not name
    grouped_by: list[str] = field(default_factory=list)
    dependents: list[str] = field(default_factory=list)  # used ungrouped, which is valid if `grouped_by` is a key


@dataclass(eq=False)
class Source:
    """An item of a FROM clause."""

    name: str | None
    relation: Relation
    use: TableUse | None = None
    mentions: list[Token] = field(default_factory=list)  # of its name, in expressions


@dataclass(eq=False)
class FunctionUse:
    """A function in one of PostgreSQL's FROM clauses."""

    source: Source
    index: int
    alias_end: int = 0  # past the tokens of its alias, if it has one
    listed: int = 0  # how many columns the alias names


Read = tuple[Source, str]


@dataclass(eq=False)
class Cte:
    emitted_name: str
    relation: Relation


@dataclass(eq=False)
class Scope:
    parent: Scope | None = None
    ctes: dict[str, Cte] = field(default_factory=dict)
    later_ctes: set[str] = field(default_factory=set)  # not yet defined, but the engine would find them
    sources: list[Source] = field(default_factory=list)
    aliases: set[str | None] = field(default_factory=set)  # output names that expressions may use
    # Columns of `sources` read outside any aggregate, in the order met.
    reads: list[Read] = field(default_factory=list)
    conditions: list[exp.Expr] = field(default_factory=list)  # of joins, and not yet checked

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def cte(self, name: str) -> Cte | None:
        for scope in self.outwards():
            if name in scope.ctes:
                return scope.ctes[name]
            if name in scope.later_ctes:
                raise Rejected("define each CTE before those that read it")
        return None

    def source(self, name: str, having: str | None = None) -> tuple[Scope, Source] | None:
        for scope in self.outwards():
            for source in scope.sources:
                if source.name == name and (having is None or source.relation.has(having)):
                    return scope, source
        return None

    def column(self, name: str) -> tuple[Scope, Source | None] | None:
        """Where an unqualified name is found: in a source, or (None) among the aliases."""
        for scope in self.outwards():
            for source in scope.sources:
                if name in source.relation.names or source.relation.open:
                    return scope, source
            if name in scope.aliases:
                return scope, None
        return None
