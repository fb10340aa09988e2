"""Finds the values of named fields in a tool's text: after a key, in an element, or in a column.

Such text is seldom one valid document. It is cut short, wrapped in prose or made by joining strings, and a parser would
give up on it. So these scan for the names, in linear time. Where the end of a value is in doubt they take more, but no
more than the line, block or table that holds it: names such as `token` are also words of prose and code.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from broker.core.effort import Effort
from broker.core.text_keys import after_each, json_value, plain_value
from broker.core.text_markup import after_markup, in_elements
from broker.core.text_spans import ALPHANUMERIC, PER_ROW, QUOTED, Span, holding
from broker.core.text_tables import BARS, DELIMITERS, UP_TO_ROWS, after_line, escaped_rows, in_tables, rest_of_list

_BETWEEN_VALUES = re.compile(r"<[^<>]*+>|[\r\n]")
_NOT_A_WORD = re.compile(r"[\d@]")
_DECORATION = r"""[ "'*`#\ufeff]*+"""


class Finder:
    def __init__(self, names: frozenset[str]) -> None:
        def compiled(pattern: str) -> re.Pattern[str]:
            return re.compile(pattern, re.IGNORECASE)

        name = f"(?:{'|'.join(map(re.escape, sorted(names)))})"
        self._name = compiled(name)

        def hint(pattern: str) -> re.Pattern[str]:
            """Of a slow pattern. It is for text in lower case and starts with a name, so a search skips to that."""
            return re.compile("|".join(pattern.replace("NAME", re.escape(each)) for each in sorted(names)))

        self._quoted_key_hint = hint(r"""NAME["']\s*+:""")
        self._bare_key_hint = hint(r"""NAME(?!["']\s*+: ?["\d])[\\"'*`]*+[ \t]*+[:=]""")
        self._marks_after = hint(rf"NAME{_DECORATION}[{''.join(DELIMITERS)}]")
        self._marks_before = re.compile(rf"([{''.join(DELIMITERS)}.]){_DECORATION}{name}{_DECORATION}(?![^\r\n])")
        self._tag = compiled(rf"<(?=[^<>]*?{name})(?P<name>[\w:.-]++)(?P<attributes>[^<>]*+)>")
        self._quoted_key = compiled(rf"""["'.]{name}["']\s*+:\s*+""")
        block = r"""[ \t]*+(?:[|>]|[\r\n]\s*+[^\[{"'])"""  # YAML's; any other value of a quoted key is read as JSON's
        self._bare_key = compiled(
            rf"""(?:(?<!\w)(?<!\w-)|(?<=\\[nt])){name}(?!["']\s*+:(?!{block}))"""
            r"""[\\"'*`]*+[ \t]*+(?::=|:(?!:|//)|=(?!=))(?:\*\*\s)?[ \t]*+"""
        )
        self._heading = compiled(rf"(?:\A|[.:]){_DECORATION}{name}{_DECORATION}\Z")
        listed = compiled(rf"""(?:,|(?<![\w)\]])[\[(])\s*+["']{name}["']{UP_TO_ROWS}""")
        escaped = compiled(
            rf"""(?:(?<=[,;|"'])|(?<=\\[nt])|(?<=\|\ )){name}(?:\\?")?(?=[,;]\S| *+\||\\[trn])"""
            r"(?:[^\\\r\n{}]++|\\[^n\r\n])*+"
        )
        of_markup = compiled(rf">\s*+{name}:?\s*+</(?P<tag>[^<>]*+)>(?P<cell>(?:</\w++>){{0,3}}</t[hd]>)?")
        over_spaces = compiled(
            rf"(?<![^\r\n])(?:(?<![,(\[{{]\n){_DECORATION}{name}{_DECORATION}(?![^\r\n])|[^{BARS}=,;\t\r\n]*?"
            rf"(?:(?<![^\s.]){name}(?=  ++[^{BARS}#:=,;\s])|[^\s{BARS}]  ++{name}(?= \w| *+(?![^\r\n])))"
            r"(?![^\r\n=]{0,200}+=))"
        )
        self._unreadable = [
            (hint(r"NAME:?\s*+</"), of_markup, after_markup),
            (hint(rf"NAME(?:{_DECORATION}(?![^\r\n])|  |(?<=  NAME) )"), over_spaces, after_line),
            (hint(r"""NAME["'](?!:)"""), listed, rest_of_list),
            (re.compile(r"\\n"), escaped, escaped_rows),
        ]

    def quoted_keys(self, text: str, folded: str, effort: Effort) -> Iterator[Span]:
        """JSON in lines, in a sentence or cut short, or a printed dict. `folded` is the text in lower case."""
        if self._quoted_key_hint.search(folded):
            yield from after_each(self._quoted_key, text, json_value, effort)

    def every_form(self, text: str, folded: str, effort: Effort) -> Iterator[Span]:
        """In no order, and they may overlap."""
        yield from self.quoted_keys(text, folded, effort)
        if self._bare_key_hint.search(folded):
            yield from after_each(self._bare_key, text, plain_value, effort)
        if "<" in text:
            yield from in_elements(text, self._name, self._tag, effort)
        beside = {found[-1] for found in set(self._marks_after.findall(folded))}
        beside.update(self._marks_before.findall(folded))
        for marks in DELIMITERS:
            if any(mark in text and (mark in beside or "." in beside) for mark in marks):
                yield from in_tables(text, marks, self._name, self._heading, effort)
        yield from self._unreadable_tables(text, folded, effort)

    def _unreadable_tables(self, text: str, folded: str, effort: Effort) -> Iterator[Span]:
        """All of a table in which the name heads a column: in HTML, among spaces, alone, or as a printed list."""
        for hint, heading, body in self._unreadable:
            if not hint.search(folded):
                continue
            effort.spend(len(text))
            end = 0
            while found := heading.search(text, end):
                effort.spend(PER_ROW)
                start, end = body(text, found, effort)
                if ALPHANUMERIC.search(text, start, end):
                    yield holding(text, start, end)._replace(holds=None)


finder = lru_cache(maxsize=256)(Finder)


def json_values(held: str) -> Iterator[str]:
    """In what a span holds."""
    texts = (each[0][1:-1] for each in QUOTED.finditer(held) if not held.startswith(":", each.end()))
    yield next(texts, held.strip())
    yield from texts


def text_values(held: str) -> Iterator[str]:
    """A mere word is no value to look for elsewhere: think of `token: string`."""
    parts = filter(_NOT_A_WORD.search, dict.fromkeys(_BETWEEN_VALUES.split(held)))
    return (part.strip().removeprefix("- ").strip("\"'") for part in parts)
