"""Checks expressions: every node is of an allowed kind, every function is allowed, and every name is visible."""

from abc import ABC, abstractmethod
from functools import cached_property

from sqlglot import exp

from broker.sql.catalog import Catalog
from broker.sql.outline import Outline
from broker.sql.scopes import Columns, Relation, Scope, Source, Unplaced
from broker.sql.tokens import Rejected
from broker.sql.vocabulary import AGGREGATES, UNITS, words

# Nodes that mean nothing beyond their children. Most operators and all functions are absent: see the outline.
_PLAIN_NODES = words("""
    literal null boolean paren tuple and or not eq neq gt gte lt lte nullsafeeq nullsafeneq is in between like ilike
    similarto escape overlaps any all exists add sub mul div mod neg case if cast trycast datatype interval
    intervalspan var attimezone extract substring trim strposition overlay array bracket slice unnest kwarg
    currentdate currenttime currenttimestamp localtime localtimestamp distinct order ordered limit fetch limitoptions
    offset where having qualify group rollup cube groupingsets window windowspec filter withingroup ignorenulls
    respectnulls
""")
_PLAIN = frozenset(name.lower() for name in _PLAIN_NODES)
_NAMED_BY_CHILD = (exp.Paren, exp.Window, exp.Filter, exp.WithinGroup, exp.Bracket, exp.Cast)
_AFTER_AGGREGATE = (exp.Window, exp.Filter, exp.WithinGroup)
_POSTGRES_NAMES = {"case", "extract", "substring", "overlay", "array", "exists"}
STAR_REASON = "SELECT * is not allowed here; name the columns"


class ExpressionChecker(ABC):
    def __init__(self, outline: Outline, catalog: Catalog) -> None:
        self.outline, self.catalog, self.dialect = outline, catalog, catalog.dialect
        self.reasons: dict[str, None] = {}
        self.mentioned: set[str] = set()
        self._fields = set(catalog.struct_fields)

    @abstractmethod
    def query(self, node: exp.Expr, outer: Scope) -> Relation: ...

    def refuse(self, reason: str) -> None:
        """Note a fault and go on, so that the model can fix several in one retry."""
        self.reasons[reason] = None

    def by_position(self, columns: Columns) -> None:
        """The query relies on where these columns stand."""
        if any(isinstance(name, Unplaced) for name in columns):
            self.refuse("the order of the columns of * is not known; name them")

    def name(self, node: exp.Expr) -> str:
        """The key of an identifier, which will be emitted in quotes."""
        if not isinstance(node, exp.Identifier | exp.Literal) or "start" not in node.meta:
            raise Rejected("this kind of name is not allowed")
        token = self.outline.token(node)
        string_alias = token.kind == "string" and token.text[0] in "'\"" and self.dialect.name in ("sqlite", "mysql")
        if (token.kind not in ("word", "name") and not string_alias) or (token.kind == "word" and "." in token.text):
            raise Rejected(f"syntax error, or a type that is not allowed, near: {token.shown}")
        name = token.name(self.dialect)
        token.out = self.dialect.quote(name)
        self.mentioned.add(key := self.dialect.key(name))
        return key

    def shown(self, *nodes: exp.Expr) -> str:
        return ".".join(self.outline.token(node).shown for node in nodes)

    def expression(self, root: exp.Expr, scope: Scope) -> None:
        pending = [root]  # not recursion: a long chain of operators is a deep tree
        while pending:
            node = pending.pop()
            if isinstance(node, exp.Column):
                self.column(node, scope)
            elif isinstance(node, exp.Anonymous):
                self.call(node, scope)
            elif isinstance(node, exp.Query | exp.Values):
                columns = self.query(node, scope).columns
                self.by_position([] if isinstance(node.parent, exp.Exists) else columns)
            elif isinstance(node, exp.Identifier) and isinstance(node.parent, exp.Window):
                self.name(node)
            elif isinstance(node, exp.Dot) and self.dialect.name in ("bigquery", "snowflake"):
                self._field(node.expression)
                pending.append(node.this)
            elif isinstance(node, exp.Alias) and self._is_call(node.parent, "STRUCT"):
                self._fields.add(self.name(node.args["alias"]))
                pending.append(node.this)
            elif isinstance(node, exp.Star):
                self.refuse(STAR_REASON)
            elif node.key not in _PLAIN or (isinstance(node, exp.In) and node.args.get("field")):
                raise Rejected(self._unsupported(node))
            elif isinstance(node, exp.Order | exp.Limit) and node.this and self._takes_query(node.parent):
                # sqlglot reads it as an aggregate's clause, but to the engine it belongs to the query before it.
                raise Rejected("put ORDER BY and LIMIT inside the brackets of their subquery")
            elif isinstance(node, exp.Filter | exp.WithinGroup) and not _is_windowed(node):
                self._aggregated([node.this, node.expression], scope)
            else:
                pending.extend(node.iter_expressions(reverse=True))

    def _is_call(self, node: exp.Expr | None, function: str) -> bool:
        return isinstance(node, exp.Anonymous) and self.outline.token(node).word == function

    def _takes_query(self, node: exp.Expr | None) -> bool:
        return isinstance(node, exp.Exists) or self._is_call(node, "ARRAY")

    def _unsupported(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Dot):  # in PostgreSQL, (value).name can call any function
            return "field notation, (value).name, is not allowed"
        return f"not allowed in a query: {node.key.upper()}"

    def _aggregated(self, nodes: list[exp.Expr], scope: Scope) -> None:
        """An aggregate belongs to the nearest query whose columns it reads, and those need not be grouped."""
        earlier = [(each.reads, len(each.reads)) for each in scope.outwards()]
        for node in nodes:
            self.expression(node, scope)
        for reads, count in earlier:
            if len(reads) > count:
                del reads[count:]
                break

    def _field(self, node: exp.Expr) -> None:
        """A name inside a value that is already visible."""
        self.name(node)
        if self.dialect.name == "snowflake" and (token := self.outline.token(node)).kind == "word":
            token.out = self.dialect.quote(token.text)

    def call(self, node: exp.Anonymous, scope: Scope) -> str:
        token = self.outline.token(node)
        function = token.word.removeprefix("SAFE.") if self.dialect.name == "bigquery" else token.word
        if function not in self.outline.functions:
            self.refuse(f"function not allowed: {token.shown}")
        # A function of the operator's own keeps its spelling, which BigQuery is particular about.
        token.out, token.is_call = token.word if function in self.dialect.functions else token.text, True
        arguments = list(node.expressions)
        place = self.dialect.unit_argument.get(function, len(arguments))
        if place < len(arguments) and self._is_unit(arguments[place]):
            del arguments[place]
        if function == "COUNT" and len(arguments) == 1 and arguments[0].is_star:
            if isinstance(star := arguments.pop(), exp.Column):
                self.starred_source(star, scope)
            elif not isinstance(star, exp.Star) or any(star.args.values()):
                self.refuse(STAR_REASON)
        stands_alone = not (node.arg_key == "this" and isinstance(node.parent, _AFTER_AGGREGATE))
        if stands_alone and (function in AGGREGATES or function not in self.dialect.functions):
            self._aggregated(arguments, scope)
        else:
            for argument in arguments:
                self.expression(argument, scope)
        return function

    def _is_unit(self, node: exp.Expr) -> bool:
        if not isinstance(node, exp.Column) or len(node.parts) > 1 or node.is_star:
            return False
        token = self.outline.token(node.this)
        if self.dialect.name == "snowflake" and token.out is None and token.word:
            token.out = self.dialect.literal(token.word)  # one of its many abbreviations, which it takes as text too
            return True
        return token.word in UNITS

    def starred_source(self, node: exp.Column, scope: Scope) -> Source:
        """The source that `name.*` stands for."""
        qualifiers = node.parts[:-1]
        if not (found := scope.source([self.name(part) for part in qualifiers][-1])):
            raise Rejected(f"unknown table or alias: {self.shown(*qualifiers)}")
        self._drop_schema(qualifiers, found[1])
        found[1].mentions.append(self.outline.token(qualifiers[-1]))
        if found[1].use:
            found[1].use.whole = True
        return found[1]

    def column(self, node: exp.Column, scope: Scope) -> None:
        if node.is_star:
            if self.starred_source(node, scope).relation.starred:
                self.refuse(STAR_REASON)
            return
        parts: list[exp.Expr] = list(node.parts)
        keys = [self.name(part) for part in parts]
        if self._qualified(parts, keys, scope) or self._unqualified(node, keys, scope):
            return
        if not (self.dialect.name == "sqlite" and self._has_meaning_in_sqlite(node, keys, scope)):
            # The same words whether it is hidden or absent.
            self.refuse(f"column not found or not allowed: {self.shown(*parts)}")

    def _qualified(self, parts: list[exp.Expr], keys: list[str], scope: Scope) -> bool:
        """In PostgreSQL `t.name` calls the function `name` unless t has such a column, so the nearest t must."""
        has_fields = self.dialect.name == "bigquery"
        place = 0 if has_fields else len(keys) - 2
        if len(keys) < 2:
            return False
        having = keys[-1] if self.dialect.name in ("sqlite", "mysql") else None  # which look on, past a t without it
        if not (found := scope.source(keys[place], having)):
            return False
        if keys[-1] == "NEXTVAL" and self.dialect.name == "snowflake":  # the engine could find a sequence instead
            return False
        owner, source = found
        self._drop_schema(parts[: place + 1], source)
        owner.reads.append((source, keys[place + 1]))
        source.mentions.append(self.outline.token(parts[place]))
        is_element = has_fields and source.relation.columns[:1] == [source.name] and not source.use
        return is_element or source.relation.has(keys[place + 1])

    def _drop_schema(self, qualifiers: list[exp.Expr] | list[exp.Identifier], source: Source) -> None:
        """`sales.orders.amount` becomes `orders.amount`, since the table becomes a subquery of that name."""
        if len(qualifiers) > 1:
            table = self.catalog.find(tuple(self.name(part) for part in qualifiers))
            if not source.use or source.use.table is not table:
                raise Rejected(f"unknown table or alias: {self.shown(*qualifiers)}")
            self.erase(self.outline.index(qualifiers[0]), self.outline.index(qualifiers[-1]))

    def erase(self, start: int, end: int) -> None:
        for token in self.outline.tokens[start:end]:
            token.out = ""

    def _unqualified(self, node: exp.Column, keys: list[str], scope: Scope) -> bool:
        dialect = self.dialect.name
        if len(keys) > 1 and (dialect != "bigquery" or scope.source(keys[0])):
            return False
        if found := scope.column(keys[0]):
            if found[1]:
                found[0].reads.append((found[1], keys[0]))
            return True
        if dialect in ("postgres", "bigquery") and (row := scope.source(keys[0])):
            row[1].mentions.append(self.outline.token(node.parts[0]))
            return not row[1].relation.starred or self._is_call(node.parent, "COUNT")  # a whole row is as good as `*`
        return dialect == "bigquery" and keys[0] in self._fields  # of an unnested struct

    def _has_meaning_in_sqlite(self, node: exp.Column, keys: list[str], scope: Scope) -> bool:
        """A subquery's `count(*)` is named by its text, and "text" that names no column is a string."""
        if "(" in keys[-1] and "".join(keys[-1].split()) in self._expressions_text:
            return len(keys) < 3 and any(None in source.relation.names for source in scope.sources)
        return len(keys) == 1 and self._is_quoted_string(node)

    @cached_property
    def _expressions_text(self) -> str:
        kept = (token.text for token in self.outline.tokens if token.kind != "name" or "(" not in token.text)
        return self.dialect.key("".join("".join(kept).split()))

    def _is_quoted_string(self, node: exp.Column) -> bool:
        """Only where a value is plainly meant: elsewhere, a hidden column would pass for a column of its own name."""
        index = self.outline.index(node.this)
        token, place = self.outline.tokens[index], _with_brackets(node)
        text, parent = token.name(self.dialect), place.parent
        joined = any(near.word == "||" for near in self.outline.tokens[index - 1 : index + 2])
        is_value = (
            not text[:1].isidentifier()
            or text.lower() == "now"
            or (isinstance(parent, exp.Predicate | exp.If | exp.Case) and place.arg_key != "this")
            or (isinstance(parent, exp.If) and parent.parent is not None and parent.parent.this is not None)
            or (isinstance(parent, exp.Anonymous) and bool(place.index))
            or (not text.isidentifier() and joined)
        )
        if token.text[0] != '"' or not is_value:
            return False
        token.out = self.dialect.literal(text)
        return True

    def output_name(self, node: exp.Expr) -> str | None:
        """The name by which an outer query may use a select item that has no alias."""
        postgres = self.dialect.name == "postgres"
        while isinstance(node, _NAMED_BY_CHILD if postgres else exp.Paren):
            node = node.this
        if isinstance(node, exp.Column) and not node.is_star:
            return self._key(node.this)
        if isinstance(node, exp.Dot):
            return self._key(node.expression)
        if postgres and isinstance(node, exp.Anonymous):
            return self.outline.token(node).word.rpartition(".")[2].lower()
        return node.key if postgres and node.key in _POSTGRES_NAMES else None

    def _key(self, node: exp.Expr) -> str:
        return self.dialect.key(self.outline.token(node).name(self.dialect))


def _is_windowed(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.Window) and node.arg_key == "this"


def _with_brackets(node: exp.Expr) -> exp.Expr:
    while isinstance(node.parent, exp.Paren):
        node = node.parent
    return node
