"""A second look at the emitted text, which shares no parser with the first.

If sqlglot and an engine read a query differently, the first check may have missed something. This one asks only what
makes the text safe under any reading: every unquoted word is in the vocabulary, no quoted name can be a function or a
type, and wherever a table can stand there is one of the guard's projections, one of its CTEs, a subquery or an allowed
function.
"""

from collections.abc import Collection

from broker.sql.dialects import Dialect
from broker.sql.function_rows import names_only_columns
from broker.sql.outline import TYPE_WORDS
from broker.sql.tokens import MAX_TOKENS, Rejected, tokenize
from broker.sql.vocabulary import UNITS, words

_UNSAFE = "the query uses syntax that cannot be checked; write it more plainly"
_CASTS = words("cast try_cast safe_cast")
_BEFORE_QUERY = words("( union intersect except all distinct")


def recheck(
    sql: str, dialect: Dialect, functions: frozenset[str], projections: Collection[str], cte_names: Collection[str]
) -> None:
    for projection in sorted(projections, key=len, reverse=True):
        sql = sql.replace(projection, "(SELECT 1)")
    tokens = tokenize(sql, dialect, limit=4 * MAX_TOKENS)
    spelling = [token.word or token.kind for token in tokens] + ["", ""]
    brackets: list[tuple[str, str]] = []  # for each open one, the word before it and the clause that it interrupts
    clause = ""  # SELECT, FROM, or empty
    table_due = False
    calls: list[int] = []  # the functions that stand for tables
    for index, token in enumerate(tokens):
        word, before, after = spelling[index], spelling[index - 1], spelling[index + 1]
        if word == ";" or (token.kind == "word" and not _is_known(spelling, index, dialect, functions)):
            raise Rejected(_UNSAFE)
        if word == "IN" and after not in ("(", "UNNEST") and [caller for caller, _ in brackets[-1:]] != ["POSITION"]:
            raise Rejected(_UNSAFE)  # SQLite takes a table there
        if (
            word == "."
            and dialect.name == "postgres"
            and after in ("name", "*")
            and not _is_qualifier(spelling, index - 1)
        ):
            raise Rejected(_UNSAFE)  # a field of a value, which may be a call
        is_cast = before == "::" or (before == "AS" and bool(brackets) and brackets[-1][0] in _CASTS)
        if token.kind == "name" and (after == "string" or is_cast):
            raise Rejected(_UNSAFE)  # PostgreSQL reads a value of that type, which may be a table's or `regclass`
        if token.kind == "name" and after == "(" and token.text not in cte_names:
            is_alias = before in (")", "AS", "ORDINALITY") or tokens[index - 1].text in cte_names
            if clause != "FROM" or not is_alias:  # a call, then
                raise Rejected(_UNSAFE)
        if word in ("(", "["):
            brackets.append((before, clause))
            clause = "FROM" if table_due else ""
        elif word in (")", "]"):
            clause, table_due = brackets.pop()[1], False
        elif word == "SELECT" or (word == "WITH" and table_due) or _starts_rows(spelling, index, dialect):
            clause, table_due = "SELECT", False
        elif table_due:
            if word in ("LATERAL", "TABLE") and after in ("(", *dialect.table_functions, *functions):
                continue
            is_function = token.kind == "word" and (after == "." or (after == "(" and word in functions))
            if not is_function and (token.text not in cte_names or after == "."):
                raise Rejected(_UNSAFE)
            if is_function:
                calls.append(index)
            table_due = False
        elif word == "JOIN" or (word == "FROM" and clause and not _is_distinct_from(spelling, index)):
            clause, table_due = "FROM", True
        elif word == "," and clause == "FROM":
            table_due = True
        elif clause == "FROM" and _ends_from(word, after, spelling[index + 2]):
            clause = "SELECT"
    if dialect.name == "postgres" and calls and not names_only_columns(tokens, calls):
        raise Rejected(_UNSAFE)


def _is_qualifier(spelling: list[str], index: int) -> bool:
    return spelling[index] == "name" and spelling[index - 1] != "."


def _is_known(spelling: list[str], index: int, dialect: Dialect, functions: frozenset[str]) -> bool:
    word, before, after = spelling[index], spelling[index - 1], spelling[index + 1]
    if after == "." or before == ".":
        first = index - 2 * (before == ".")
        name = "".join(spelling[first : first + 3])
        called = spelling[first + 3 : first + 4] == ["("]
        return called and (name.removeprefix("SAFE.") if dialect.name == "bigquery" else name) in functions
    if word == "TABLE":
        return dialect.name == "snowflake" and spelling[index + 2] in dialect.table_functions
    if word in dialect.keywords or word in dialect.types or word in TYPE_WORDS or word in UNITS:
        return True
    return after == "=>" or (after == "(" and word in functions)


def _starts_rows(spelling: list[str], index: int, dialect: Dialect) -> bool:
    """Elsewhere PostgreSQL takes VALUES for the name of a table or an alias."""
    if spelling[index] != "VALUES" or spelling[index + 1] not in ("(", "ROW"):
        return False
    return spelling[index - 1] in _BEFORE_QUERY or dialect.name == "snowflake"


def _is_distinct_from(spelling: list[str], index: int) -> bool:
    return spelling[index - 1] == "DISTINCT" and spelling[index - 2] in ("IS", "NOT")


def _ends_from(word: str, after: str, next_after: str) -> bool:
    """Only clauses that can hold a comma matter, and only where the word cannot be an alias."""
    return (
        (word in ("GROUP", "ORDER") and after == "BY")
        or (word == "LIMIT" and after == "number")
        or (word == "WINDOW" and next_after == "AS")
    )
