"""Cuts a query into tokens, and joins tokens into text.

The engine never sees the caller's spelling. Comments are dropped, names are quoted, and tokens are set apart, so it
cannot find the edge of a string or a comment anywhere but where the guard found it.
"""

import re
from dataclasses import dataclass

from broker.sql.dialects import Dialect
from broker.text import visible

MAX_CHARACTERS = 100_000
MAX_TOKENS = 5_000

_FENCED = re.compile(r"```[a-zA-Z]*+[ \t]*+\r?\n(.*)```", re.DOTALL)
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_MYSQL_ESCAPE = re.compile(r"""\\.|""|'""", re.DOTALL)


class Rejected(Exception):
    """The query may not run. Each argument is a reason, worded for the model that wrote it."""


@dataclass(slots=True, eq=False)
class Token:
    kind: str  # word, name (quoted), string, number or symbol
    text: str  # as written
    word: str  # an unquoted word in capitals, or a symbol; otherwise empty
    start: int
    out: str | None = None  # what is emitted in its place; None until some check has vouched for it
    depth: int = 0  # brackets around it; a bracket itself counts as outside
    is_call: bool = False
    is_alias: bool = False
    attached: bool = False  # emitted with no space before it

    @property
    def shown(self) -> str:
        return visible(self.text[:64])

    def name(self, dialect: Dialect) -> str:
        if self.kind in ("word", "number"):
            return dialect.fold(self.text, quoted=False)
        mark = self.text[-1]
        return dialect.fold(self.text[1:-1].replace(mark * 2, mark), quoted=True)


def unwrap(sql: str) -> str:
    """The query without a byte-order mark or a Markdown fence, if it is within the limits."""
    if len(sql) > MAX_CHARACTERS:
        raise Rejected(f"the query is longer than {MAX_CHARACTERS} characters")
    if _UNSENDABLE.search(sql):
        raise Rejected("the query holds a NUL character or invalid Unicode")
    sql = sql.removeprefix("\ufeff").strip()
    fenced = _FENCED.fullmatch(sql)
    return fenced[1] if fenced else sql


def tokenize(sql: str, dialect: Dialect, limit: int = MAX_TOKENS) -> list[Token]:
    tokens: list[Token] = []
    match_at = dialect.lexer.match
    position = 0
    for _ in range(limit + 1):
        match = match_at(sql, position)
        if match is None or (kind := match.lastgroup) is None or kind == "end":
            return tokens
        text, start, position = match[kind], match.start(kind), match.end()
        if kind == "word":
            tokens.append(Token(kind, text, text.upper() if text.isascii() else "", start))
        elif kind == "symbol":
            tokens.append(Token(kind, text, text, start, text))
        elif kind == "number":
            tokens.append(Token(kind, text, "", start, text))
        elif kind == "string":
            tokens.append(Token(kind, text, "", start, _respell(text, dialect)))
        elif kind == "name":
            tokens.append(Token(kind, text, "", start))
        elif kind == "block":
            position = _comment_end(sql, position, dialect)
        elif kind == "other":
            problem = "a quote is never closed" if text in "'\"`" else "syntax error"
            raise Rejected(f"{problem} at: {visible(sql[start : start + 24])}")
    raise Rejected(f"the query has more than {limit} tokens")


def _comment_end(sql: str, position: int, dialect: Dialect) -> int:
    if dialect.name == "mysql" and sql.startswith(("!", "M!"), position):
        raise Rejected("executable comments are not allowed")
    if dialect.name == "postgres":  # the only engine whose comments nest
        depth = 1
        for edge in _COMMENT_EDGE.finditer(sql, position):
            depth += 1 if edge[0] == "/*" else -1
            if not depth:
                return edge.end()
    elif (end := sql.find("*/", position)) >= 0:
        return end + 2
    raise Rejected("a comment is never closed")


def _respell(text: str, dialect: Dialect) -> str:
    """The same string, in a form whose end does not depend on the server's settings."""
    if text[0] == "$":
        edge = text.index("$", 1) + 1
        return dialect.literal(text[edge:-edge])
    if dialect.name == "postgres" and text[0] == "'":
        return dialect.literal(text[1:-1].replace("''", "'"))
    if dialect.name == "mysql" and text[0] in "'\"":
        respelt = {"\\'": "''"} if text[0] == "'" else {"\\'": "''", "'": "''", '""': '"'}
        return "'" + _MYSQL_ESCAPE.sub(lambda found: respelt.get(found[0], found[0]), text[1:-1]) + "'"
    return text


def render(tokens: list[Token]) -> str:
    pieces: list[str] = []
    tight = True
    for token in tokens:
        if token.out is None:
            raise Rejected(f"not supported here: {token.shown}")
        if token.out:
            if not (tight or token.attached) and token.word not in (")", "]", "[", ",", ".", "::"):
                pieces.append(" ")
            pieces.append(token.out)
            tight = token.is_call or token.out in ("(", "[", ".", "::")
    return "".join(pieces)
