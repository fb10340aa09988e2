"""Parses the shape of a query with sqlglot.

sqlglot reads an outline, in which every name is `x`, every string '1' and every cast INT, and the tree points back at
the real tokens. The tree is only ever read. What runs is the caller's own tokens, so no function, format string or
operator is translated on the way, and the result is what the caller's text would give.
"""

from dataclasses import dataclass, field
from itertools import accumulate

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError

from broker.sql.dialects import Dialect
from broker.sql.tokens import Rejected, Token
from broker.sql.vocabulary import SPECIAL_CALLS, UNITS, words

_SPARE_NODES = 2_000  # sqlglot counts those built and dropped too, so a limit also bounds its backtracking

TYPE_WORDS = words("precision varying integer int with without time zone")
_WRITES = words("insert update delete merge into share lock")
_CASTS = words("cast try_cast safe_cast")
_NOT_NAMES_AFTER_AS = words("not materialized struct")
# Precedence and meaning are the engine's business. The guard needs only to find the operands.
_STAND_INS = {
    **dict.fromkeys(words("% ^ # -> ->> #> #>> #- <-> << >> & | || div mod"), "/"),
    **dict.fromkeys(words("@? ^@ -|- &< &> <<= >>="), "="),
    **dict.fromkeys(words("@> <@ && @@ ? ?| ?& ~* !~ !~* ~~ ~~* !~~ !~~* <=> == xor"), "="),
    **dict.fromkeys(words("glob regexp rlike"), "LIKE"),
    **dict.fromkeys(words("! ~ @ + binary"), "-"),  # sqlglot drops a leading +, and would take +a for the column a
    # sqlglot tries to read these as types first, which takes exponential time where they nest.
    **dict.fromkeys(words("union intersect minus"), "EXCEPT"),
    "ARRAY": "x",
    "STRUCT": "VALUE",
    "RANGE": "ROWS",
    "SOME": "ANY",  # which sqlglot knows only before a subquery
    **dict.fromkeys(words("current_datetime utc_date utc_time utc_timestamp"), "CURRENT_DATE"),
    "SEPARATOR": ",",
}
_GENERIC = sqlglot.Dialect.get_or_raise(None)
_EDGE = Token("symbol", "", "", 0, "")


def _compares(token: Token) -> bool:
    return token.word in ("LIKE", "ILIKE") or (token.kind == "symbol" and token.word not in ("(", ")", ","))


@dataclass
class Outline:
    dialect: Dialect
    functions: frozenset[str]
    tokens: list[Token]
    _index_at: dict[int, int] = field(default_factory=dict)

    def index(self, node: exp.Expr) -> int:
        """Where in `tokens` an identifier or a call stands."""
        return self._index_at[node.meta["start"]]

    def token(self, node: exp.Expr) -> Token:
        return self.tokens[self.index(node)]

    def parse(self) -> exp.Expr:
        pieces = self._pieces()
        starts = list(accumulate((len(piece) + 1 for piece in pieces), initial=0))
        self._index_at = {start: index for index, start in enumerate(starts)}
        text = " ".join(pieces)
        parsed = _GENERIC.tokenize(text)
        try:
            (tree,) = _GENERIC.parser(max_nodes=len(parsed) * 3 // 2 + _SPARE_NODES).parse(parsed, text)
        except ParseError as error:
            raise Rejected(self._explain(error, starts)) from None
        if not isinstance(tree, exp.Query):
            raise Rejected("only a SELECT query is allowed")
        return tree

    def _explain(self, error: ParseError, starts: list[int]) -> str:
        if "Maximum number" in str(error):
            return "the query is too complex"
        column = error.errors[0]["col"] if error.errors else 0
        index = min(sum(start < column for start in starts), len(self.tokens)) - 1
        near = self.tokens[max(index - 2, 0) : index + 2]
        if write := next((token.word for token in near if token.word in _WRITES), None):
            return f"only reading is allowed, without {write}"
        return "syntax error, or syntax that is not allowed, near: " + " ".join(token.shown for token in near)

    def _at(self, index: int) -> Token:
        return self.tokens[index] if 0 <= index < len(self.tokens) else _EDGE

    def _pieces(self) -> list[str]:
        """One piece of outline for each token; the later tokens of a phrase get none."""
        pieces: list[str] = []
        callers = [""]  # the word before each open bracket
        while (index := len(pieces)) < len(self.tokens):
            token = self.tokens[index]
            if token.word == "(":
                callers.append(self._at(index - 1).word)
            elif token.word == ")":
                callers.pop()
            piece, end = self._phrase(index, callers[-1])
            pieces += [piece] + [""] * (end - index - 1)
        return pieces

    def _phrase(self, index: int, caller: str) -> tuple[str, int]:
        """The outline of what starts at a token, and where it ends."""
        token, dialect = self.tokens[index], self.dialect
        word, end = token.word, index + 1
        if token.kind == "string":
            return "x" if self._is_string_alias(index) else "'1'", end
        if token.kind == "number":
            return token.text if token.text.isdecimal() and len(token.text) < 20 else "1.0", end
        if word == "::":
            return "::INT", self._type_end(end)
        if word == ":" and dialect.name == "snowflake":
            return "", self._path_end(index)
        if dialect.name == "mysql" and (suffix_end := self._conversion_end(index, caller)):
            return "", suffix_end
        if token.kind == "symbol":
            return _STAND_INS.get(word, word), end

        before, after = self._at(index - 1), self._at(end)
        if after.word == "." and (call_end := self._dotted_call_end(index)):
            return "x", call_end
        if token.kind == "name" or "." in (before.word, after.word):
            return "x", end
        if before.word == "AS" and word not in _NOT_NAMES_AFTER_AS:
            return "x", end
        if after.word == "=>":
            token.out = word if word.replace("_", "").isalnum() else None
            return "x", end
        if word == "AS" and caller in _CASTS:
            return "AS INT", self._type_end(self._vouch(index, end))
        if word in dialect.types and (literal_end := self._typed_literal_end(index)):
            return "'1'", literal_end
        if word == "COLLATE" and after.kind in ("word", "name", "string"):
            if self._at(index + 2).word == ".":
                raise Rejected("name a collation without its schema")
            after.out = after.out or dialect.quote(after.name(dialect))
            return "", self._vouch(index, end) + 1
        if word == "INTERVAL" and after.kind == "string":
            return "'1'", self._vouch(index, self._units_end(index + 2))
        if after.word == "(" and word in self.functions and not self._modifies_star(index):
            if word not in SPECIAL_CALLS and (word, dialect.name) != ("UNNEST", "bigquery"):
                return "x", end
            token.is_call = True
            return word, self._vouch(index, end)
        return self._keyword(index, caller)

    def _keyword(self, index: int, caller: str) -> tuple[str, int]:
        token, dialect = self.tokens[index], self.dialect
        word, before, after, end = token.word, self._at(index - 1), self._at(index + 1), index + 1
        if caller == "EXTRACT" and before.word == "(" and word in UNITS:
            if after.word == "(" and self._at(index + 2).word in UNITS:  # WEEK(MONDAY)
                end = index + 4
            return "YEAR", self._vouch(index, end)
        if caller == "EXTRACT" and before.word == "(" and dialect.name == "postgres":  # which has many more spellings
            token.out = dialect.literal(token.name(dialect))
            return "YEAR", end
        if word == "TABLE" and dialect.name == "snowflake" and self._at(index + 2).word in dialect.table_functions:
            return "", self._vouch(index, end)
        if word not in dialect.keywords or (word, dialect.name) == ("INTERVAL", "postgres"):  # without a string
            return "x", end
        token.out = word  # quoted later, if the parser finds that it is a name here
        if word == "TOP" and before.word in ("SELECT", "DISTINCT") and after.kind == "number":
            return "", end + 1
        if word == "ALL" and before.word == "LIMIT":
            return "NULL", end
        if word == "ALL" and after.word == "(" and _compares(before):  # sqlglot knows ALL only before a subquery
            return "ANY", end
        if word in ("CUBE", "ROLLUP") and after.word != "(" and before.word != "WITH":
            return "x", end
        if word == "EXCLUDE" and before.word == "*":
            return "EXCEPT", end
        if word in UNITS and before.word != "AT":
            return "x" if after.word == "(" else "DAY", end
        if word == "UNKNOWN":
            return "TRUE" if before.word == "IS" or self._spells(index - 2, "IS", "NOT") else "x", end
        if word == "ARRAY" and after.word == "[":
            return "", end
        if word == "ARRAY" and after.word == "<" and dialect.name == "bigquery":
            return "", self._type_end(index)
        return _STAND_INS.get(word, word), end

    def _conversion_end(self, index: int, caller: str) -> int | None:
        """Past the type or the character set that ends one of MySQL's calls."""
        word = self.tokens[index].word
        if word == "," and caller == "CONVERT":
            return self._type_end(index + 1)
        if word == "USING" and caller in ("CONVERT", "CHAR") and self._at(index + 2).word == ")":
            charset = self._at(index + 1)
            charset.out = charset.out or self.dialect.quote(charset.name(self.dialect))
            return self._vouch(index, index + 2)
        return None

    def _is_string_alias(self, index: int) -> bool:
        before = self._at(index - 1)
        follows_value = before.word in ("AS", ")", "END", "NULL") or before.kind == "number" or before.out is None
        return follows_value and self.dialect.name in ("sqlite", "mysql")

    def _modifies_star(self, index: int) -> bool:
        """Whether this is the REPLACE of `* REPLACE (...)` rather than the function."""
        if self._at(index).word != "REPLACE" or "REPLACE" not in self.dialect.keywords:
            return False
        before = [token.word for token in self.tokens[max(index - 2, 0) : index]]
        return before[-1] == ")" or (before[-1] == "*" and before[0] in ("SELECT", "DISTINCT", ",", "."))

    def _vouch(self, start: int, end: int) -> int:
        for token in self.tokens[start:end]:
            token.out = token.out or token.word
        return end

    def _type_end(self, start: int) -> int:
        first = self._at(start)
        if first.word == "ARRAY" and self._at(start + 1).word == "<":
            closed = self._at(start + 2).word in self.dialect.types and self._at(start + 3).word == ">"
            if closed and self.dialect.name == "bigquery":
                return self._vouch(start, start + 4)
        if first.word not in self.dialect.types or self._at(start + 1).word == ".":
            raise Rejected(f"cast not allowed: {first.shown}")
        end = self._modifiers_end(start)
        return self._vouch(start, self._units_end(end) if first.word == "INTERVAL" else end)

    def _modifiers_end(self, start: int) -> int:
        """Past the rest of a type's name, as in `double precision`, `numeric(9, 2)[]`, `time(0) with time zone`."""
        end = start + 1
        pair = (self._at(start).word, self._at(end).word)
        if (
            pair == ("DOUBLE", "PRECISION")
            or pair[1] == "VARYING"
            or (pair[0] in ("SIGNED", "UNSIGNED") and pair[1] in ("INT", "INTEGER"))
        ):
            end += 1
        shape = [token.word or token.kind for token in self.tokens[end : end + 5]]
        if shape[:3] == ["(", "number", ")"]:
            end += 3
        elif shape == ["(", "number", ",", "number", ")"]:
            end += 5
        if self._at(end).word in ("WITH", "WITHOUT") and self._spells(end + 1, "TIME", "ZONE"):
            end += 3
        while self._spells(end, "[", "]"):
            end += 2
        return end

    def _spells(self, start: int, *expected: str) -> bool:
        return tuple(token.word for token in self.tokens[start : start + len(expected)]) == expected

    def _typed_literal_end(self, start: int) -> int | None:
        end = self._modifiers_end(start)
        if self._at(end).kind != "string" or self.dialect.name == "sqlite":
            return None
        return self._vouch(start, self._units_end(end + 1) if self._at(start).word == "INTERVAL" else end + 1)

    def _units_end(self, index: int) -> int:
        if self._at(index).word not in UNITS:
            return index
        end = index + 3 if self._at(index + 1).word == "TO" and self._at(index + 2).word in UNITS else index + 1
        return end + 3 if self._spells(end, "(", "", ")") and self._at(end + 1).kind == "number" else end

    def _path_end(self, index: int) -> int:
        """Snowflake's `column:a.b` names keys inside a value, and their case counts."""
        while self._at(index).word in (":", ".") and (key := self._at(index + 1)).kind in ("word", "name"):
            separator, name = self.tokens[index], key.text if key.kind == "name" else self.dialect.quote(key.text)
            separator.out, key.out, key.attached = "", separator.word + name, True
            index += 2
        if self._at(index).word == ":":
            raise Rejected("syntax error near: :")
        return index

    def _dotted_call_end(self, index: int) -> int | None:
        """Join `schema.function(` into one token, so that it is looked up as a whole."""
        first, last = self.tokens[index], self._at(index + 2)
        if self._at(index + 3).word != "(" or not (first.word and last.kind == "word" and last.word):
            return None
        first.text, first.word = f"{first.text}.{last.text}", f"{first.word}.{last.word}"
        self.tokens[index + 1].out = last.out = ""
        return index + 3
