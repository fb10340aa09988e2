"""Judges the text of a query that ran, whichever guard is said to have written it.

Revisions of the guard differ in what they accept and how they spell it. All give text that reads tables only through
their projections, passes the second check, and has a row cap. So a verifier need not take anybody's word for those.
"""

import re
from itertools import pairwise

from broker.sql.catalog import Table, Tenant
from broker.sql.dialects import Dialect
from broker.sql.guard import SqlGuard
from broker.sql.recheck import recheck
from broker.sql.rewrite import render_capped
from broker.sql.tokens import Rejected, Token, render, tokenize

_MAX_DEPTH = 64  # well past that of any query that a guard accepts
_CTE_NAME = re.compile(r'["`]_cte[0-9]+["`]')
_NAME = r'"(?:[^"]|"")++"'
_NAMES = rf"(?:{_NAME}(?:, {_NAME})*+)?"
_KEY_CHECK = re.compile(rf'WITH "_key" AS \(SELECT {_NAMES} FROM (?:{_NAME}\.?)++ GROUP BY (?:\(\)|{_NAMES})\) ')


def require_confined(guard: SqlGuard, sql: str, tenant: Tenant) -> list[Table]:
    """Raises Rejected unless `sql` stays within the guard's columns, functions, tenant and `max_rows`.

    The exception is a column that is named like its table and read as earlier guards did. Returns those tables.
    """
    dialect, tokens = guard.dialect, _as_emitted(sql, guard.dialect)
    kept, end, exposed = [], 0, []
    for index, token in enumerate(tokens):
        if token.word == "(" and token.start >= end and (found := _projection(guard, sql, tokens, index, tenant)):
            table, text, is_bare = found
            kept.append(sql[end : token.start])
            end = token.start + len(text)
            exposed += [table] * is_bare
    rest = "(SELECT 1)".join([*kept, sql[end:]])
    tokens = _as_emitted(rest, dialect)
    if next((token.word for token in tokens if token.word != "("), "") not in ("SELECT", "WITH"):
        raise Rejected("it is no query")
    if dialect.name == "snowflake" and any((a.word, b.text) == (".", '"NEXTVAL"') for a, b in pairwise(tokens)):
        raise Rejected("it may advance a sequence")
    try:
        recheck(rest, dialect, guard.functions, (), {token.text for token in tokens if _CTE_NAME.fullmatch(token.text)})
    except Rejected:
        raise Rejected("it goes beyond the tables, columns, rows or functions of its grant") from None
    if render(tokens) != render_capped(tokens, guard.max_rows, dialect):
        raise Rejected("it is not held to max_rows")
    return list(dict.fromkeys(exposed))


def _as_emitted(sql: str, dialect: Dialect) -> list[Token]:
    """No guard emits a comment, or a string whose end depends on the server's settings."""
    tokens, end, depth = tokenize(sql, dialect, limit=len(sql)), 0, 0
    for token in tokens:
        if sql[end : token.start].strip(" ") or token.out not in (None, token.text):
            raise Rejected("it has a comment, or a string that an engine could read otherwise")
        token.out, end = token.word or token.text, token.start + len(token.text)
        token.depth = depth = depth - (token.word in (")", "]"))
        depth += token.word in ("(", "[")
        if token.depth < 0 or depth > _MAX_DEPTH:
            break
    if depth or end < len(sql):
        raise Rejected("its brackets do not match or go too deep, or it ends in a comment")
    return tokens


def _projection(
    guard: SqlGuard, sql: str, tokens: list[Token], opening: int, tenant: Tenant
) -> tuple[Table, str, bool] | None:
    """Guess the table and columns from the subquery in this bracket, then see whether their projection stands there."""
    dialect, bracket = guard.dialect, tokens[opening]
    wanted, index = set(), opening + 1
    while (token := tokens[index]).depth > bracket.depth:
        index += 1
        if token.depth == bracket.depth + 1 and token.word in (",", "FROM"):
            if (last := tokens[index - 2]).kind == "name":
                wanted.add(dialect.key(last.name(dialect)))
            if token.word == "FROM":
                break
    path = []
    while index + 1 < len(tokens) and tokens[index].kind == "name" and tokens[index - 1].word in ("FROM", "."):
        path.append(dialect.key(tokens[index].name(dialect)))
        index += 2
    if (table := guard.catalog.tables.get(tuple(path))) is None:
        return None
    key_check = _KEY_CHECK.match(sql, bracket.start + 1)  # which is never run
    for is_bare in (False, True):
        text = guard.catalog.projection(
            table, wanted, tenant, guard.fenced, key_check[0] if key_check else "", unsafe_bare_namesake=is_bare
        )
        if sql.startswith(text, bracket.start):
            return table, text, is_bare
    return None
