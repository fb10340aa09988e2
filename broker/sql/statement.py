"""What is checked before anything is parsed: that there is one query, and that it is small enough."""

from broker.sql.dialects import Dialect
from broker.sql.tokens import Rejected, Token
from broker.sql.vocabulary import words

MAX_DEPTH = 32
MAX_SELECTS = 200
MAX_JOINS = 100

_PREFIXES = words("not - + ~ ! interval any all some binary distinct lateral")  # the parser recurses on each
_BREAKS = words(", and or when then else select from where on having by join")


def one_query(tokens: list[Token], dialect: Dialect) -> list[Token]:
    """The tokens of a single query, with their depths, if it is small enough to parse."""
    while tokens and tokens[-1].word == ";":
        tokens.pop()
    if not tokens:
        raise Rejected("the query is empty")
    spelling = [token.word for token in tokens]
    if ";" in spelling:
        raise Rejected("only one statement is allowed")
    if next((word for word in spelling if word != "("), "") not in ("SELECT", "WITH"):
        raise Rejected("only a SELECT query is allowed")
    if spelling.count("SELECT") > MAX_SELECTS or spelling.count("JOIN") > MAX_JOINS:
        raise Rejected(f"the query has more than {MAX_SELECTS} SELECTs or {MAX_JOINS} joins")
    if spelling.count("FROM") > 2 * MAX_SELECTS:  # the parser recurses on a run of them
        raise Rejected("the query is too complex")
    _measure_depth(tokens)
    if dialect.name == "bigquery":
        tokens = [part for token in _join_dashes(tokens) for part in _split_path(token)]
    return tokens


def _measure_depth(tokens: list[Token]) -> None:
    """sqlglotc recurses on the C stack, where too deep a query would end the process."""
    opened: list[tuple[str, int]] = []  # each open bracket or CASE, and the nesting outside it
    depth = nesting = 0
    operand_due = True
    for token in tokens:
        word = token.word
        if word in (")", "]"):
            while opened and opened[-1][0] == "CASE":  # that was a name
                opened.pop()
            if not opened or opened[-1][0] + word not in ("()", "[]"):
                raise Rejected("the brackets do not match")
            depth, nesting = depth - 1, opened.pop()[1]
        token.depth = depth
        if word in ("(", "[", "CASE"):
            opened.append((word, nesting))
            depth, nesting = depth + (word != "CASE"), nesting + 1
        elif word == "END" and opened and opened[-1][0] == "CASE":
            nesting = opened.pop()[1]
        elif word in _BREAKS:
            nesting = opened[-1][1] + 1 if opened else 0
        elif word in _PREFIXES and (operand_due or word not in ("+", "-")):
            nesting += 1
        operand_due = token.kind == "symbol" and word not in (")", "]")
        if nesting > MAX_DEPTH:
            raise Rejected(f"the query is nested more than {MAX_DEPTH} deep")
    if depth:
        raise Rejected("the brackets do not match")


def _join_dashes(tokens: list[Token]) -> list[Token]:
    """BigQuery takes `FROM my-project.sales.orders` without quotes."""
    joined: list[Token] = []
    for token in tokens:
        if len(joined) > 3 and joined[-3].word in ("FROM", "JOIN") and joined[-1].word == "-":
            head, dash = joined[-2:]
            start = head.start + len(head.text.strip("`"))
            is_part = token.kind in ("word", "number") and (dash.start, token.start) == (start, start + 1)
            if is_part and head.kind in ("word", "name") and _lists_tables(joined):
                name = f"`{head.text.strip('`')}-{token.text}`"
                joined[-2:] = [Token("name", name, "", head.start, None, head.depth)]
                continue
        joined.append(token)
    return joined


def _lists_tables(before: list[Token]) -> bool:
    """False for the FROM of `EXTRACT(DAY FROM a-1)` and of `IS DISTINCT FROM a-1`."""
    return before[-4].word != "DISTINCT" and [token.word for token in before[-6:-4]] != ["EXTRACT", "("]


def _split_path(token: Token) -> list[Token]:
    """BigQuery reads `a.b` as `a`.`b`."""
    if token.kind != "name" or "." not in token.text:
        return [token]
    parts = []
    for name in token.text[1:-1].split(".", 3):
        parts.append(Token("name", f"`{name}`", "", token.start, None, token.depth))
        parts.append(Token("symbol", ".", ".", token.start, ".", token.depth))
    return parts[:-1]
