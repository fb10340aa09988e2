"""Keeps PostgreSQL from reading `t.name` as the call `name(t)`.

It does so whenever t has no such column. The row of a function in FROM is a bare value, which any function would take,
and `ts_stat` runs its argument as a query. Working out which t is meant would have to match the engine in every corner
of its grammar, so nothing here depends on scopes: each such function is given an alias and a list of columns, and
nowhere in the text may that alias come before a name that is not in the list.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import count, takewhile

from broker.sql.dialects import POSTGRES
from broker.sql.scopes import FunctionUse
from broker.sql.tokens import Token

_ORDINALITY = POSTGRES.quote("ordinality")


def name_function_rows(tokens: list[Token], uses: list[FunctionUse], mentioned: Collection[str]) -> None:
    """Write each alias in full. One that the query also uses for something else is replaced."""
    if not uses:
        return
    taken = {*mentioned, *(use.source.name for use in uses)}
    spare = (name for number in count(1) if (name := f"_fn{number}") not in taken)
    fields = _fields([token.out or "" for token in tokens])
    for use in uses:
        alias = POSTGRES.quote(use.source.name or "")
        columns = [POSTGRES.quote(name or "") for name in takewhile(bool, use.source.relation.columns)]
        if not fields[alias] <= set(columns):
            alias = POSTGRES.quote(next(spare))
            for token in use.source.mentions:
                token.out = alias
        end = _call_end(tokens, use.index)
        if tokens[end].word == "ORDINALITY" and columns[-1:] == [_ORDINALITY] and len(columns) > use.listed:
            columns.pop()  # its place depends on the type of the function's value
        for token in tokens[end + 1 : use.alias_end]:
            token.out = ""
        tokens[end].out = f"{tokens[end].out} AS {alias}" + (f"({', '.join(columns)})" if columns else "")


def names_only_columns(tokens: list[Token], calls: Iterable[int]) -> bool:
    """Whether that holds of emitted text. `calls` are the places of the functions that stand for tables."""
    texts = [token.text for token in tokens]
    fields = _fields(texts)
    for index in calls:
        end = _call_end(tokens, index)
        if texts[end + 1 : end + 2] != ["AS"]:
            return False
        columns = {_ORDINALITY} if texts[end] == "ORDINALITY" else set()
        if texts[end + 3 : end + 4] == ["("]:
            columns.update(texts[end + 4 : texts.index(")", end + 4)])
        if not fields[texts[end + 2]] <= columns:
            return False
    return True


def _fields(texts: list[str]) -> defaultdict[str, set[str]]:
    """For each text, the quoted names that follow it after a dot."""
    fields = defaultdict(set)
    for before, text, after in zip(texts, texts[1:], texts[2:], strict=False):
        if text == "." and after.startswith('"'):
            fields[before].add(after)
    return fields


def _call_end(tokens: list[Token], start: int) -> int:
    """The place of a call's closing bracket, or of the last word of WITH ORDINALITY after it."""
    depth = 0
    for end in range(start, len(tokens)):
        depth += (tokens[end].word == "(") - (tokens[end].word == ")")
        if tokens[end].word == ")" and not depth:
            break
    return end + 2 if [token.word for token in tokens[end + 1 : end + 3]] == ["WITH", "ORDINALITY"] else end
