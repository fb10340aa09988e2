"""The changes made to a checked query: projections for tables, a row cap, and what keeps its meaning the same."""

import re

from broker.sql.catalog import Catalog, Tenant
from broker.sql.dialects import Dialect
from broker.sql.scopes import TableUse
from broker.sql.tokens import Rejected, Token, render
from broker.sql.vocabulary import words

MAX_PROJECTED_CHARACTERS = 500_000

_AFTER_SELECT_LIST = words("from where group having window order limit union intersect except")
_MYSQL_NAME_LENGTH = 64
# Over the outermost tokens, one letter each: Limit, Fetch, Top, a whole number (9), Only, a comma, anything else.
_PLAIN_LIMIT = re.compile(r"L(?:9,)?(?P<limit>[9A])(?:S9R?)?$|F(?P<fetch>9?)RO(?:S9R?)?$")
_LETTERS = {"LIMIT": "L", "FETCH": "F", "FIRST": "", "NEXT": "", "ROW": "R", "ROWS": "R", "ONLY": "O", "OFFSET": "S"}
_LETTERS |= {"ALL": "A", "NULL": "A", ",": ",", "TOP": "T", "UNION": "U", "INTERSECT": "U", "EXCEPT": "U", "MINUS": "U"}


def project_tables(
    tokens: list[Token], uses: list[TableUse], mentioned: set[str], catalog: Catalog, tenant: Tenant, fenced: bool
) -> set[str]:
    """Put a projection in each table's place, and return the projections."""
    projections, room = set(), MAX_PROJECTED_CHARACTERS
    for use in uses:
        prefix = _extend_grouping(tokens, use, catalog) if use.dependents else ""
        projection = catalog.projection(
            use.table, use.table.columns if use.whole else mentioned, tenant, fenced, prefix
        )
        tokens[use.index].out = projection if use.has_alias else f"{projection} AS {use.alias}"
        projections.add(projection)
        if (room := room - len(projection)) < 0:
            raise Rejected("the query reads too many columns; name only those that it needs")
    return projections


def _extend_grouping(tokens: list[Token], use: TableUse, catalog: Catalog) -> str:
    """Group by the dependent columns too, which changes nothing if the query already groups by the table's key.

    The returned CTE, never run, has PostgreSQL confirm that, so an invalid query still fails as it would have.
    """
    table, quote = use.table, catalog.dialect.quote
    depth = tokens[use.index].depth
    for index in range(use.index, len(tokens) - 1):
        depth = min(depth, tokens[index].depth)
        if tokens[index].depth == depth and (tokens[index].out, tokens[index + 1].word) == ("GROUP", "BY"):
            by = tokens[index + 1]
            by.out = f"{by.out}" + "".join(f" {use.alias}.{quote(name)}," for name in use.dependents)
            break
    dependents, key = (
        ", ".join(quote(name) for name in names if name not in table.masked)
        for names in (use.dependents, use.grouped_by)
    )
    return f'WITH "_key" AS (SELECT {dependents} FROM {catalog.qualified(table)} GROUP BY {key or "()"}) '


def keep_output_names(tokens: list[Token], sql: str, dialect: Dialect) -> None:
    """SQLite and MySQL name an expression by its own text, which has changed; so the old text becomes its alias."""
    starts: dict[int, int] = {}  # depth of an open select list to where its current item starts
    for index, token in enumerate([*tokens, Token("symbol", "", ")", len(sql), depth=-1)]):
        depth = token.depth + (token.word == ")")
        distinct_from = token.word == "FROM" and tokens[index - 1].word == "DISTINCT"
        ends_list = token.word == ")" or (token.out in _AFTER_SELECT_LIST and not distinct_from)
        if depth in starts and (ends_list or token.word == ","):
            _name_item(tokens[starts.pop(depth) : index], sql, dialect)
            if not ends_list:
                starts[depth] = index + 1
        elif token.out == "SELECT" or (token.out in ("DISTINCT", "ALL") and starts.get(depth) == index):
            starts[depth] = index + 1


def _name_item(item: list[Token], sql: str, dialect: Dialect) -> None:
    if not item:
        raise Rejected("syntax error: a select list is empty, or has a comma too many")
    bare = [token for token in item if token.out and token.word not in ("(", ")")]
    if item[0].depth and dialect.name == "sqlite" and len(bare) > 2 and bare[-2].out == "COLLATE":
        del bare[-2:]  # a subquery's column keeps its name
    is_column = all(str(token.out)[0] in "`*" for token in bare[::2]) and all(token.word == "." for token in bare[1::2])
    is_value = len(bare) == 1 and (bare[0].kind in ("string", "number") or bare[0].word == "NULL")
    if is_column or item[-1].is_alias or (is_value and dialect.name == "mysql"):  # which names a value by itself
        return
    name = sql[item[0].start : item[-1].start + len(item[-1].text)]
    if dialect.name == "mysql":
        name = name[: _MYSQL_NAME_LENGTH if item[0].depth else 255].rstrip()
    item[-1].out = f"{item[-1].out} AS {dialect.quote(name)}"


def render_capped(tokens: list[Token], max_rows: int, dialect: Dialect) -> str:
    """The query's text, returning at most `max_rows` rows. A limit of its own is only ever lowered."""
    depth = 0
    while tokens[0].word == "(" and all(token.depth > depth for token in tokens[1:-1]):
        tokens, depth = tokens[1:-1], depth + 1
    outermost = [token for token in tokens if token.depth == depth and _letter(token)]
    shape = "".join(map(_letter, outermost))
    if found := _PLAIN_LIMIT.search(shape):
        if found["limit"] or found["fetch"]:  # FETCH FIRST ROW has no count
            _lower(outermost[found.start("limit" if found["limit"] else "fetch")], max_rows)
        return render(tokens)
    if "T9" in shape and "U" not in shape:
        _lower(outermost[shape.index("T9") + 1], max_rows)
        return render(tokens)
    has_limit = "L" in shape or "F" in shape or "T9" in shape  # computed, negative, or WITH TIES
    if has_limit or not _takes_limit({token.out for token in outermost}, dialect):
        return f"SELECT * FROM ({render(tokens)}) AS {dialect.quote('_capped')} LIMIT {max_rows}"
    if found := re.search("S9R?$", shape):
        offset = outermost[found.start()]
        offset.out = f"LIMIT {max_rows} OFFSET"
        return render(tokens)
    return f"{render(tokens)} LIMIT {max_rows}"


def _takes_limit(outermost: set[str | None], dialect: Dialect) -> bool:
    """PostgreSQL adds a limit to that of a query in brackets, and refuses two. SQLite takes none after VALUES."""
    if dialect.name == "postgres":
        return not outermost.isdisjoint(("SELECT", "UNION", "INTERSECT", "EXCEPT"))
    return dialect.name != "sqlite" or "VALUES" not in outermost


def _letter(token: Token) -> str:
    if token.kind == "number":
        return "9" if token.text.isdecimal() and len(token.text) < 30 else "x"
    return _LETTERS.get(token.out or "x", "x")


def _lower(count: Token, max_rows: int) -> None:
    if count.kind != "number" or int(count.text) > max_rows:
        count.out = str(max_rows)
