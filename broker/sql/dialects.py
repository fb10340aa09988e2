"""How the five engines differ: in spelling, in what names mean, and in what they offer."""

import re
from dataclasses import dataclass, field
from typing import Literal

from broker.errors import InputError
from broker.sql import vocabulary
from broker.sql.vocabulary import KEYWORDS, UNITS, words

_ASCII_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}
_ASCII_UPPER = {lower: upper for upper, lower in _ASCII_LOWER.items()}
_POSTGRES_NAME_BYTES = 63

_SINGLE = r"'(?:[^']++|'')*+'"
_DOUBLE = r'"(?:[^"]++|"")*+"'
_BACKTICK = r"`(?:[^`]++|``)*+`"
_SINGLE_ESCAPED = r"'(?:[^'\\]++|\\.|'')*+'"
_HEX = r"[xX]'[0-9a-fA-F]*+'"
_NUMBER = r"(?:0[xX][0-9a-fA-F]++|(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)(?!\w)"
# To the engines all that is not ASCII is a letter. `\w` would miss the vowel signs of Hindi and Thai.
_LETTERS = r"(?:[A-Za-z0-9_$]++|[^\x00-\x7f\s\ufeff]++)++"


def _lexer(*, comment: str, string: str, name: str, operators: str = "", never_first: str = "0-9$") -> re.Pattern[str]:
    symbols = f"<= >= <> != << >> || ( ) , . ; + - * / % = < > & | ~ {operators}".split()
    return re.compile(
        rf"\s*+(?:(?P<comment>{comment})|(?P<block>/\*)|(?P<string>{string})|(?P<name>{name})"
        rf"|(?P<number>{_NUMBER})|(?P<word>(?![{never_first}]){_LETTERS})"
        rf"|(?P<symbol>{'|'.join(map(re.escape, sorted(symbols, key=len, reverse=True)))})"
        r"|(?P<end>\Z)|(?P<other>.))",
        re.DOTALL,
    )


@dataclass(frozen=True)
class Dialect:
    name: str
    lexer: re.Pattern[str]
    quote_mark: str
    folds_to: Literal["lower", "upper"] | None  # what happens to an unquoted name; None where case never matters
    keywords: frozenset[str]
    functions: frozenset[str]
    types: frozenset[str]
    text_type: str
    fence: str = ""  # ends a subquery, and keeps the planner from moving outer conditions into it
    has_row_security: bool = True
    table_functions: dict[str, str] = field(default_factory=dict)  # to its columns; "" is one, named by the alias
    unit_argument: dict[str, int] = field(default_factory=dict)  # function to the place of its bare date part

    def fold(self, name: str, quoted: bool) -> str:
        """The name that the engine reads."""
        if self.folds_to and not quoted:
            name = name.translate(_ASCII_LOWER if self.folds_to == "lower" else _ASCII_UPPER)
        if self.name == "postgres":
            return name.encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore")
        return name

    def key(self, name: str) -> str:
        """Equal for two folded names exactly when the engine takes them for the same."""
        return name if self.folds_to else name.translate(_ASCII_LOWER)

    def declared(self, name: str) -> str:
        """The name meant by an entry of an allowlist: itself, except that `orders` is Snowflake's ORDERS."""
        if len(name) > 2 and name[0] == name[-1] == '"':
            return self.fold(name[1:-1], quoted=True)
        return self.fold(name, quoted=self.folds_to != "upper" or not name.islower())

    def quote(self, name: str) -> str:
        mark = self.quote_mark
        if self.name == "bigquery":
            return mark + name.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark
        return mark + name.replace(mark, mark * 2) + mark

    def literal(self, text: str) -> str:
        """A string that ends in the same place whatever the server's settings for backslashes."""
        if self.name == "sqlite":
            return "'" + text.replace("'", "''") + "'"
        body = text.replace("\\", "\\\\").replace("'", "\\'" if self.name == "bigquery" else "''")
        return f"E'{body}'" if self.name == "postgres" and "\\" in text else f"'{body}'"


def _json_functions(columns: str, *names: str) -> dict[str, str]:
    return {f"{kind}_{name}": columns for kind in ("JSON", "JSONB") for name in names}


POSTGRES = Dialect(
    name="postgres",
    lexer=_lexer(
        comment=r"--[^\r\n]*",
        string=rf"[eE]{_SINGLE_ESCAPED}|{_HEX}|[bB]'[01]*+'|{_SINGLE}|\$(?P<tag>[^\W\d]\w*+|)\$.*?\$(?P=tag)\$",
        name=_DOUBLE,
        operators=":: : [ ] ^ # -> ->> #> #>> @> <@ && @@ ? ?| ?& ~* !~ !~* ~~ ~~* !~~ !~~* =>"
        " #- @? ^@ @ <-> -|- &< &> <<= >>=",
    ),
    quote_mark='"',
    folds_to="lower",
    keywords=KEYWORDS
    | UNITS
    | words("ilike similar to symmetric asymmetric isnull notnull overlaps placing materialized ordinality")
    | words("array localtime localtimestamp"),
    functions=vocabulary.POSTGRES_FUNCTIONS,
    types=vocabulary.POSTGRES_TYPES,
    text_type="TEXT",
    fence=" OFFSET 0",
    table_functions={
        **dict.fromkeys(words("generate_series generate_subscripts unnest string_to_table jsonb_path_query"), ""),
        **dict.fromkeys(words("regexp_split_to_table regexp_matches"), ""),
        **_json_functions("", "OBJECT_KEYS"),
        **_json_functions("value", "ARRAY_ELEMENTS", "ARRAY_ELEMENTS_TEXT"),
        **_json_functions("key value", "EACH", "EACH_TEXT"),
    },
)

SQLITE = Dialect(
    name="sqlite",
    lexer=_lexer(
        comment=r"--[^\n]*",
        string=f"{_HEX}|{_SINGLE}",
        name=rf"{_DOUBLE}|{_BACKTICK}|\[[^\]]*+\]",
        operators="== -> ->>",
    ),
    quote_mark="`",  # SQLite reads a double-quoted name that it cannot find as a string
    folds_to=None,
    keywords=(KEYWORDS | words("glob isnull notnull materialized"))
    - words("any some for lateral fetch next rollup cube grouping sets interval at zone both leading trailing"),
    functions=vocabulary.SQLITE_FUNCTIONS,
    types=vocabulary.SQLITE_TYPES,
    text_type="TEXT",
    fence=" LIMIT -1 OFFSET 0",
    has_row_security=False,
    table_functions=dict.fromkeys(("JSON_EACH", "JSON_TREE"), "key value type atom id parent fullkey path"),
)

MYSQL = Dialect(
    name="mysql",
    lexer=_lexer(
        comment=r"(?:--(?=\s|\Z)|#)[^\n]*",
        string=rf'{_HEX}|{_SINGLE_ESCAPED}|"(?:[^"\\]|\\.|"")*+"',
        name=_BACKTICK,
        operators="<=> && ^ ! -> ->>",
        never_first="$",  # 30_day_total is a name
    ),
    quote_mark="`",
    folds_to=None,
    keywords=KEYWORDS
    | UNITS
    | words("regexp rlike div mod xor binary separator localtime localtimestamp")
    | words("utc_date utc_time utc_timestamp"),
    functions=vocabulary.MYSQL_FUNCTIONS,
    types=vocabulary.MYSQL_TYPES,
    text_type="CHAR",
    fence=" LIMIT 18446744073709551615",
    has_row_security=False,
    unit_argument={"TIMESTAMPADD": 0, "TIMESTAMPDIFF": 0},
)

_BIGQUERY_CLOCKS = ("DATE", "TIME", "DATETIME", "TIMESTAMP")
BIGQUERY = Dialect(
    name="bigquery",
    lexer=_lexer(
        comment=r"(?:--|#)[^\r\n]*",
        string="(?:[rR][bB]?|[bB][rR]?)?(?:"
        + "|".join(rf"{q * 3}(?:[^\\]|\\.)*?{q * 3}|(?!{q * 3}){q}(?:[^{q}\\\r\n]|\\.)*+{q}" for q in "'\"")
        + ")",
        name=r"`[^`\\\r\n]*+`",
        operators="[ ] ^ =>",
    ),
    quote_mark="`",
    folds_to=None,
    keywords=KEYWORDS
    | UNITS
    | words("qualify ignore respect to array struct replace pivot unpivot include current_datetime"),
    functions=vocabulary.BIGQUERY_FUNCTIONS,
    types=vocabulary.BIGQUERY_TYPES,
    text_type="STRING",
    table_functions={"UNNEST": ""},
    unit_argument={
        **{f"{clock}_TRUNC": 1 for clock in _BIGQUERY_CLOCKS},
        **{f"{clock}_DIFF": 2 for clock in _BIGQUERY_CLOCKS},
        "LAST_DAY": 1,
        "WEEK": 0,
    },
)

SNOWFLAKE = Dialect(
    name="snowflake",
    lexer=_lexer(
        comment=r"(?:--|//)[^\r\n]*",
        string=rf"{_HEX}|{_SINGLE_ESCAPED}|\$(?P<tag>)\$.*?\$\$",
        name=_DOUBLE,
        operators=":: : [ ] =>",
    ),
    quote_mark='"',
    folds_to="upper",
    keywords=KEYWORDS
    | UNITS
    | words("qualify ignore respect ilike regexp rlike minus top replace pivot unpivot include")
    | words("localtime localtimestamp"),
    functions=vocabulary.SNOWFLAKE_FUNCTIONS,
    types=vocabulary.SNOWFLAKE_TYPES,
    text_type="VARCHAR",
    table_functions={"FLATTEN": "SEQ KEY PATH INDEX VALUE THIS", "SPLIT_TO_TABLE": "SEQ INDEX VALUE", "GENERATOR": ""},
    unit_argument={
        **dict.fromkeys(words("date_part date_trunc dateadd datediff timeadd timediff timestampadd timestampdiff"), 0),
        "LAST_DAY": 1,
    },
)

DIALECTS = {dialect.name: dialect for dialect in (POSTGRES, SQLITE, MYSQL, BIGQUERY, SNOWFLAKE)}


def dialect_named(name: str) -> Dialect:
    key = name.lower()
    if dialect := DIALECTS.get("postgres" if key == "postgresql" else key):
        return dialect
    raise InputError(f"unknown SQL dialect {name!r}; choose one of {', '.join(DIALECTS)}")
