"""Checks the structure of a query, and finds every table that it reads."""

from collections.abc import Callable, Iterator
from functools import partial

from sqlglot import exp

from broker.sql.catalog import Catalog
from broker.sql.outline import Outline
from broker.sql.parts import check_parts
from broker.sql.scopes import Columns, Cte, Read, Relation, Scope, Source
from broker.sql.sources import MAX_COLUMNS, MAX_SOURCES, SourceChecker
from broker.sql.tokens import Rejected

_KEY_LISTS = (
    exp.Order,
    exp.Ordered,
    exp.Group,
    exp.Rollup,
    exp.Cube,
    exp.GroupingSets,
    exp.Tuple,
    exp.Paren,
    exp.Distinct,
)


class QueryChecker(SourceChecker):
    def __init__(self, outline: Outline, catalog: Catalog, max_offset: int, in_table_order: bool) -> None:
        super().__init__(outline, catalog, in_table_order)
        self.cte_names: set[str] = set()
        self._max_offset = max_offset

    def query(self, node: exp.Expr, outer: Scope, started: Callable[[Relation], None] | None = None) -> Relation:
        """`started` hears the columns of a set operation's first branch, which a recursive CTE needs."""
        check_parts(node)
        if ctes := node.args.get("with_"):
            outer = self._with(ctes, outer)
        if isinstance(node, exp.Select):
            relation = self._select(node, outer)
        elif isinstance(node, exp.Values):
            relation = self._values(node, outer)
        elif isinstance(node, exp.SetOperation):
            relation = self._set_operation(node, outer, started)
        elif isinstance(node, exp.Subquery) and not (node.args.get("joins") or node.args.get("pivots")):
            relation = self.query(node.this, outer, started)
            if order := node.args.get("order"):
                outputs = set(relation.columns)  # PostgreSQL moves the clause inside the brackets
                self._keys(order, relation.scope or Scope(outer, aliases=outputs), outputs)
        else:
            raise Rejected("syntax error in a subquery")
        self._limits(node, relation.scope or outer)
        if relation.starred:
            self._ordinals(node, relation.columns)
        return relation

    def _ordinals(self, node: exp.Expr, columns: Columns) -> None:
        for part in ("order", "group", "distinct"):
            for key in _items(node.args.get(part)):
                if isinstance(key, exp.Literal) and key.is_int:
                    self.by_position(columns[int(key.this) - 1 : int(key.this)])

    def _limits(self, node: exp.Expr, scope: Scope) -> None:
        if limit := node.args.get("limit"):
            self.expression(limit, scope)
        if offset := node.args.get("offset"):
            self.expression(offset, scope)
            amount = offset.expression
            # A nested query may compute its offset from the data, which is how SQLite finds a median.
            computed = node.find_ancestor(exp.Select) and amount.find(exp.Select)
            amount = amount.unnest() if isinstance(amount, exp.Paren) else amount
            is_whole = isinstance(amount, exp.Literal) and amount.is_int
            if not computed and not (is_whole and int(amount.to_py()) <= self._max_offset):
                self.refuse(f"OFFSET must be a whole number up to {self._max_offset}")

    def _with(self, node: exp.With, outer: Scope) -> Scope:
        """Each CTE gets a new name, so that the engine can never take a mention of one for a real table."""
        check_parts(node)
        scope = Scope(outer)
        if node.args.get("recursive") or self.dialect.name == "sqlite":
            scope.later_ctes = {self.name(cte.args["alias"].this) for cte in node.expressions}
        for cte in node.expressions:
            check_parts(cte)
            alias = cte.args["alias"]
            name, emitted = self.name(alias.this), self.dialect.quote(f"_cte{len(self.cte_names) + 1}")
            self.outline.token(alias.this).out = emitted
            self.cte_names.add(emitted)
            scope.later_ctes.discard(name)

            define = partial(self._define, scope, name, emitted, alias)
            recursive = node.args.get("recursive") or self.dialect.name in ("sqlite", "snowflake")
            define(self.query(cte.this, scope, define if recursive else None))
        return scope

    def _define(self, scope: Scope, name: str, emitted: str, alias: exp.Expr, relation: Relation) -> None:
        scope.ctes[name] = Cte(emitted, self.renamed(relation, alias))

    def _values(self, node: exp.Values, scope: Scope) -> Relation:
        for row in node.expressions:
            self.expression(row, scope)
        first = node.expressions[0]
        if self.dialect.name == "mysql":
            row = first.find(exp.Anonymous) or first
            return Relation([f"column_{number}" for number in range(len(row.expressions))])
        names = (f"column{number + 1}" for number in range(len(first.expressions) or 1))
        return Relation([self.dialect.fold(name, quoted=False) for name in names])

    def _set_operation(
        self, node: exp.SetOperation, outer: Scope, started: Callable[[Relation], None] | None
    ) -> Relation:
        branches, left = [node.expression], node.this
        while isinstance(left, exp.SetOperation):
            check_parts(left)
            branches.append(left.expression)
            left = left.this
        first = self.query(left, outer)
        if started:
            started(first)
        relations = [first, *(self.query(branch, outer) for branch in reversed(branches))]
        for other in relations[1:]:
            for pair in zip(first.columns, other.columns, strict=False):
                if pair[0] != pair[1]:
                    self.by_position([*pair])
        if order := node.args.get("order"):
            names = {name for relation in relations for name in relation.columns}
            if self.dialect.name == "sqlite":  # which also takes an expression as it stands in any branch
                names |= self.mentioned
                qualifiers = {self.name(part.args["table"]) for part in order.find_all(exp.Column) if part.table}
                anywhere = Relation(list(names))
                outer = Scope(outer, sources=[Source(name, anywhere) for name in sorted(qualifiers)[:MAX_SOURCES]])
            self.expression(order, Scope(outer, aliases=names))
        return Relation(first.columns, any(relation.starred for relation in relations), first.open)

    def _select(self, node: exp.Select, outer: Scope) -> Relation:
        scope = Scope(outer)
        starred_columns: Columns = []
        if clause := node.args.get("from_"):
            starred_columns = self.from_clause(clause.this, node.args.get("joins"), scope)
        strict = self.dialect.name == "postgres"  # whose aliases count only as whole items of ORDER BY and the like
        where = node.args.get("where")
        if where and strict:
            self.expression(where, scope)

        result = Relation([], scope=scope)
        item_reads: list[list[Read]] = []  # for each output column
        for item in node.expressions:
            scope.reads = []
            self._item(item, scope, starred_columns, result)
            item_reads += [scope.reads, *[[]] * (len(result.columns) - len(item_reads) - 1)]
            if len(result.columns) > MAX_COLUMNS:
                raise Rejected(f"a query has more than {MAX_COLUMNS} columns")
            if self.dialect.name == "snowflake":
                scope.aliases.update(result.columns[-1:])
        outputs = set(result.columns)
        if not strict:
            scope.aliases = outputs
            self.join_conditions(scope)
            if where:
                self.expression(where, scope)

        scope.reads = []
        for part in ("having", "qualify"):
            if clause := node.args.get(part):
                self.expression(clause, scope)
        for window in node.args.get("windows") or ():
            self.expression(window, scope)
        for part in ("order", "distinct"):
            if clause := node.args.get(part):
                self._keys(clause, scope, outputs)
        if group := node.args.get("group"):
            ungrouped = [read for reads in (*item_reads, scope.reads) for read in reads]
            scope.reads = []
            self._keys(group, scope, outputs - {name for source in scope.sources for name in source.relation.columns})
            if strict:
                self._note_dependents(group, result.columns, scope.reads, item_reads, ungrouped)
        return result

    def _keys(self, clause: exp.Expr, scope: Scope, outputs: set[str | None]) -> None:
        """ORDER BY, GROUP BY or DISTINCT ON, whose items may be names of the output."""
        for node in _items(clause):
            if not (_is_bare_name(node) and self.name(node.this) in outputs):
                self.expression(node, scope)

    def _note_dependents(
        self,
        group: exp.Group,
        outputs: Columns,
        grouped: list[Read],
        item_reads: list[list[Read]],
        ungrouped: list[Read],
    ) -> None:
        """PostgreSQL lets a query grouped by a table's key use its other columns, but sees no key in a projection."""
        if group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
            return
        places = {name: place for place, name in enumerate(outputs)}
        for key in group.expressions:
            place = int(key.to_py()) - 1 if key.is_int else -1
            if _is_bare_name(key):
                place = places.get(self.name(key.this), -1)
            if 0 <= place < len(item_reads):
                grouped += item_reads[place]
        keys = dict.fromkeys(grouped)
        for source, name in keys:
            if source.use:
                source.use.grouped_by.append(name)
        for source, name in dict.fromkeys(ungrouped):
            if source.use and source.use.grouped_by and (source, name) not in keys:
                source.use.dependents.append(name)

    def _item(self, item: exp.Expr, scope: Scope, everything: Columns, result: Relation) -> None:
        value = item.unalias().unnest() if not isinstance(item.unalias(), exp.Query) else None
        if value is not item and isinstance(value, exp.Column) and value.is_star:  # PostgreSQL still expands it
            raise Rejected("write table.* without brackets or an alias")
        if isinstance(item, exp.Alias):
            self.expression(item.this, scope)
            result.columns.append(self.name(item.args["alias"]))
            self.outline.token(item.args["alias"]).is_alias = True
            return
        if isinstance(item, exp.Star):
            star, sources, columns = item, scope.sources, everything
        elif isinstance(item, exp.Column) and isinstance(item.this, exp.Star):
            star, sources = item.this, [self.starred_source(item, scope)]
            columns = sources[0].relation.columns
        elif isinstance(item, exp.Subquery):
            names = self.query(item, scope).columns if not item.args.get("alias") else []
            result.columns.append(names[0] if names and self.dialect.name == "postgres" else None)
            return
        else:
            self.expression(item, scope)
            result.columns.append(self.output_name(item))
            return
        check_parts(star)
        for replacement in star.args.get("replace") or ():
            self._item(replacement, scope, [], Relation([]))
        left_out = set()
        for column in star.args.get("except_") or ():
            self.expression(column, scope)
            left_out.add(self.output_name(column))
        result.columns += [name for name in columns if name not in left_out]
        for source in sources:
            result.starred |= source.relation.starred
            result.open |= source.relation.open
            if source.use:
                source.use.whole = True
                scope.reads += [(source, name) for name in source.use.table.columns]


def _items(clause: exp.Expr | None) -> Iterator[exp.Expr]:
    """Of ORDER BY, GROUP BY or DISTINCT ON, the last first."""
    pending = [clause] if clause else []
    while pending:
        node = pending.pop()
        if isinstance(node, _KEY_LISTS):
            pending.extend(node.iter_expressions())
        else:
            yield node


def _is_bare_name(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) and not node.table and not node.is_star
