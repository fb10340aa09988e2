"""Checks FROM clauses. A name there is a CTE, an allowed table or an allowed function, and nothing else."""

from sqlglot import exp

from broker.sql.catalog import Catalog
from broker.sql.expressions import ExpressionChecker
from broker.sql.outline import Outline
from broker.sql.parts import check_parts
from broker.sql.scopes import Columns, FunctionUse, Relation, Scope, Source, TableUse, Unplaced
from broker.sql.tokens import Rejected

MAX_SOURCES = 200
MAX_COLUMNS = 2_000


class SourceChecker(ExpressionChecker):
    def __init__(self, outline: Outline, catalog: Catalog, in_table_order: bool) -> None:
        super().__init__(outline, catalog)
        self._in_table_order = in_table_order
        self.uses: list[TableUse] = []
        self.function_uses: list[FunctionUse] = []
        self._sources_met = 0

    def from_clause(self, first: exp.Expr, joins: list[exp.Join] | None, scope: Scope) -> Columns:
        """Add the sources to the scope, and return the columns that `*` stands for."""
        start = len(scope.sources)
        earlier: Columns = []  # of the items before the last comma
        columns = self._from_item(first, scope)
        for join in joins or ():
            check_parts(join)
            if self.dialect.name == "postgres" and _is_comma(join):
                start, earlier, columns = len(scope.sources), earlier + columns, []
            right = self._from_item(join.this, scope)
            shared = self._shared_columns(join, columns, right, scope.sources[start:])
            if shared:
                columns = [*shared, *(name for name in columns + right if name not in shared)]
            else:
                columns = columns + right
            if len(earlier) + len(columns) > 2 * MAX_COLUMNS:
                raise Rejected("the query joins too many columns")
            condition = join.args.get("on")
            if condition and self.dialect.name == "sqlite":  # whose ON, like WHERE, sees later tables and aliases
                scope.conditions.append(condition)
            elif condition:
                # PostgreSQL's ON sees only the two sides of its join; past them, it looks in the outer query.
                sides = Scope(scope.parent, sources=scope.sources[start:])
                self.expression(condition, sides if self.dialect.name == "postgres" else scope)
        return earlier + columns

    def join_conditions(self, scope: Scope, start: int = 0) -> None:
        for condition in scope.conditions[start:]:
            self.expression(condition, scope)
        del scope.conditions[start:]

    def _shared_columns(
        self, join: exp.Join, left: Columns, right: Columns, sources: list[Source]
    ) -> dict[str | None, None]:
        if join.method:
            _use_whole(sources)
            on_right = set(right)
            return dict.fromkeys(name for name in left if name and name in on_right)
        shared: dict[str | None, None] = {}
        if listed := join.args.get("using"):
            common = set(left) & set(right)
            for column in listed:
                shared[name := self.name(column)] = None
                if name not in common and not any(source.relation.open for source in sources):
                    self.refuse(f"column not found or not allowed: {self.shown(column)}")
        return shared

    def _from_item(self, node: exp.Expr, scope: Scope) -> Columns:
        check_parts(node)
        self._sources_met += 1
        if self._sources_met > MAX_SOURCES:
            raise Rejected(f"the query has more than {MAX_SOURCES} items in its FROM clauses")
        if joins := node.args.pop("joins", None):
            return self.from_clause(node, joins, scope)
        pivots, alias = node.args.pop("pivots", None), node.args.get("alias")
        name = self.name(alias.this) if alias and alias.this and "start" in alias.this.meta else None
        if isinstance(node, exp.Subquery) and _is_bracketed_join(node):
            start, conditions = len(scope.sources), len(scope.conditions)
            columns = self._from_item(node.this, scope)
            if not alias and not pivots:
                return columns
            self.join_conditions(scope, conditions)
            inside, scope.sources[start:] = scope.sources[start:], []
            _use_whole(inside)
            source = Source(name, Relation(columns, any(source.relation.starred for source in inside)))
        else:
            source = self._source(node, name, scope)
        source.relation = self.renamed(source.relation, alias)
        for pivot in pivots or ():
            source = self._pivoted(source, pivot, scope)
        scope.sources.append(source)
        return source.relation.columns

    def _source(self, node: exp.Expr, name: str | None, scope: Scope) -> Source:
        if isinstance(node, exp.Unnest):
            return self._unnest(node, name, scope)
        if isinstance(node.this, exp.Anonymous) and not node.args.get("db"):
            return self._function(node, name, scope)
        if isinstance(node, exp.Table):
            return self._table(node, name, scope)
        if isinstance(node, exp.Lateral):
            return Source(name, self.query(node.this, scope))
        return Source(name, self.query(node, scope.parent or Scope()))  # without LATERAL, it sees no neighbour

    def _table(self, node: exp.Table, name: str | None, scope: Scope) -> Source:
        parts = node.parts
        keys = tuple(self.name(part) for part in parts)
        first, last = self.outline.index(parts[0]), self.outline.index(parts[-1])
        token = self.outline.tokens[last]
        implied_alias = "" if name else f" AS {token.out}"
        if len(keys) == 1 and (cte := scope.cte(keys[0])):
            token.out = cte.emitted_name + implied_alias
            return Source(name or keys[0], cte.relation)
        if self.dialect.name == "bigquery" and len(keys) > 1 and (owner := scope.source(keys[0])):
            if not owner[1].relation.has(keys[1]) and owner[1].use:
                raise Rejected(f"column not found or not allowed: {self.shown(*parts)}")
            if owner[1].relation.has(keys[1]) or not self.catalog.find(keys):
                head = self.outline.tokens[first]  # `FROM t, t.list` is short for UNNEST(t.list)
                head.out, token.out = f"UNNEST({head.out}", f"{token.out}){implied_alias}"
                return Source(name or keys[-1], Relation([name or keys[-1]]))
        if not (table := self.catalog.find(keys)):
            if len(keys) == 1 and token.word == "DUAL" and self.dialect.name in ("mysql", "snowflake"):
                token.out = "(SELECT 1)" + implied_alias
                return Source(name, Relation([None]))
            raise Rejected(f"table not found or not allowed: {self.shown(*parts)}")
        alias = node.args.get("alias")
        if alias and alias.args.get("columns"):  # they would count hidden columns too
            raise Rejected("a table's alias may not rename its columns; use AS in the select list")
        self.erase(first, last)
        quoted = (self.outline.token(alias.this) if alias else token).out or ""
        self.uses.append(use := TableUse(table, last, quoted, has_alias=bool(name)))
        is_placed = self._in_table_order or len(table.columns) < 2
        columns: Columns = [*(table.columns if is_placed else map(Unplaced, table.columns))]
        return Source(name or keys[-1], Relation(columns, starred=True), use)

    def _function(self, node: exp.Expr, name: str | None, scope: Scope) -> Source:
        function = self.call(node.this, scope)
        known = self.dialect.table_functions.get(function)
        postgres, alias = self.dialect.name == "postgres", node.args.get("alias")
        if known is None and function in self.dialect.functions:
            known = ""
            if not postgres:
                self.refuse(f"function not allowed in FROM: {self.shown(node.this)}")
        elif function == "UNNEST" and len(node.this.expressions) > 1:
            known = "unnest " * len(node.this.expressions)
        name = name or self.dialect.fold(function.rpartition(".")[2].lower(), quoted=False)
        columns: Columns = [*known.split()] if known else [name if known == "" else None]
        source = Source(name, Relation([*columns, "ordinality"] if node.args.get("ordinality") else columns))
        if postgres:
            self.function_uses.append(use := FunctionUse(source, self.outline.index(node.this)))
            if alias:
                if not name or not all(isinstance(column, exp.Identifier) for column in alias.columns):
                    raise Rejected("a function's alias may list the names of its columns, but not their types")
                use.listed = len(alias.columns)
                use.alias_end = self.outline.index([alias.this, *alias.columns][-1]) + 1 + bool(use.listed)
        return source

    def _unnest(self, node: exp.Unnest, name: str | None, scope: Scope) -> Source:
        for argument in node.expressions:
            self.expression(argument, scope)
        if not (offset := node.args.get("offset")):
            return Source(name, Relation([name]))
        named = isinstance(offset, exp.Expr) and "start" in offset.meta
        return Source(name, Relation([name, self.name(offset) if named else "offset"]))

    def _pivoted(self, source: Source, pivot: exp.Pivot, scope: Scope) -> Source:
        if "PIVOT" not in self.dialect.keywords:
            raise Rejected("not allowed in a query: PIVOT")
        _use_whole([source])
        inside = Scope(scope.parent, sources=[source])
        unpivots = pivot.args.get("unpivot")
        for field in pivot.args.get("fields") or ():
            for node in (field.this, *field.expressions, *pivot.expressions):
                if isinstance(node, exp.Alias | exp.PivotAlias):
                    if not isinstance(label := node.args["alias"], exp.Literal):
                        self.name(label)
                    node = node.this
                if unpivots and isinstance(node, exp.Identifier):
                    self.name(node)
                else:
                    self.expression(node, inside)
        alias = pivot.args.get("alias")
        relation = Relation(source.relation.columns, source.relation.starred, open=True)
        return Source(self.name(alias.this) if alias else source.name, self.renamed(relation, alias))

    def renamed(self, relation: Relation, alias: exp.Expr | None) -> Relation:
        if alias is None or not (listed := alias.args.get("columns")):
            return relation
        names: Columns = [self.name(column) for column in listed]
        self.by_position(relation.columns[: len(names)])
        rest = relation.columns[len(names) :]
        return Relation(names + rest, relation.starred and bool(rest), relation.open)


def _is_comma(join: exp.Join) -> bool:
    return not any(join.args.get(part) for part in ("on", "using", "side", "kind", "method"))


def _is_bracketed_join(node: exp.Subquery) -> bool:
    inner = node.this
    while isinstance(inner, exp.Subquery) and not (inner.args.get("joins") or inner.args.get("alias")):
        inner = inner.this
    return isinstance(inner, exp.Table | exp.Subquery | exp.Lateral | exp.Unnest)


def _use_whole(sources: list[Source]) -> None:
    for source in sources:
        if source.use:
            source.use.whole = True
