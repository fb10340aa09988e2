"""Finds the values of named fields in a tool's text: after a key, in an element, or in a column.

Such text is seldom one valid document. It is cut short, wrapped in prose or made by joining strings, and a parser would
give up on it. So these scan for the names, in linear time. Where the end of a value is in doubt they take more, but no
more than the line, block or table that holds it: names such as `token` are also words of prose and code.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

_QUOTED = re.compile(r""""(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?""", re.DOTALL)
_STRING = re.compile(f"(?:{_QUOTED.pattern})++", re.DOTALL)  # as in 'it''s'
_WHOLE_STRING = re.compile(rf"{_STRING.pattern}(?![^\s,;)\]}}/>])", re.DOTALL)
_YAML_STRING = re.compile(r"(?:'[^']*+')++")  # in which a backslash escapes nothing
_PUNCTUATION = re.compile(_QUOTED.pattern + r"|[][(){},\n]", re.DOTALL)
_LINE = re.compile(r"[^\r\n]*+")
_NEXT_LINE = re.compile(r"(?:[ \t]*+[\r\n])++(?P<indent>[ \t]*+)(?P<text>[^\r\n]++)")
_MARGIN = re.compile(r"(?:[ \t]|[*-] |[0-9]++\. )*+")
_MAX_INDENT = 200  # a key that is further along its line counts as not indented
_START_OF_KEY = re.compile(_MARGIN.pattern + r"""[\w."'*`-]*+""")
_BEFORE_LINE = re.compile(r"[\r\n\ufeff]|\\n")
_STATEMENT = re.compile(r"\s*+(?:if|elif|while|for|with|except|def|class) ")  # its colon opens a block of code
_LISTED_KEY = re.compile(r"""[,;({]\s*+[\w."'-]*+\Z""")
_IN_PARENTHESES = re.compile(r"\((?:[^(){]++|\([^()]*+\))*+\Z")
_QUERY_KEY = re.compile(r"[?&][\w.]++=\Z")
_QUERY_VALUE = re.compile(r"[^\s&]*+")
# What can end a value that is not quoted, and is one of several in a line.
_IN_LINE = re.compile(
    r"""(?P<opens>[(\[{]) | (?:(?P<bracket>[\]}]) | (?P<parenthesis>\))) (?![\w@#$%^&*!])
      | (?P<listed>[,;]\s*+["']?[\w.-]++["']?[:=]) | (?P<spaced>[ \t][\w.-]++(?::\ |=[^\s=]))
      | (?P<line>[\r\n]++(?![ \t])) | (?P<indented>[\r\n]++)""",
    re.VERBOSE,
)
_HAS_KEY = re.compile(r":\s|:\Z|=")
_LINE_END = re.compile(r"\r*+\n|\r++|\Z")
_PARAGRAPH = re.compile(r"\s*+(?:(?:\"[^\"]*+\")++|[^\r\n]++|(?:\r*+\n|\r)(?![\r\n]|```))*+")
_TAG = re.compile(r"<(?P<closes>/?)(?P<name>[\w:.-]++)(?P<attributes>[^<>]*+)>")
_MARKUP = re.compile(rf"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|{_TAG.pattern}", re.DOTALL)
_CLOSING_TAG = re.compile(r"</([\w:.-]++)")
_AFTER_TAG = re.compile(r"(?:\A|>(?:\r?\n\s*+)?)\Z")
_NEXT_TEXT = re.compile(r"(?:[\s:]++|<[^<>]*+>)*+([^<\r\n]*+)")
_END_OF_TABLE = re.compile(r"</table>|\Z", re.IGNORECASE)
_VOID_TAGS = ("input", "meta", "link", "img")
_LABEL_TAG = re.compile("a|b|i|p|em|strong|code|span|label|button|option|title|li|dt|h[1-6]", re.IGNORECASE)
_ATTRIBUTE_VALUE = re.compile(r""""[^"]*+"?|'[^']*+'?""")
_BETWEEN_VALUES = re.compile(r"<[^<>]*+>|[\r\n]")
_NOT_A_WORD = re.compile(r"[\d@]")
# From a name in a list to the rows: the other names, and perhaps other members, as in `], 'count': 2, 'rows': [`.
_UP_TO_ROWS = (
    r"""(?:\s*+,\s*+(?:'[^']*+'|"[^"]*+"))*+"""
    r"(?P<rows>,?\s*+[)\]](?:,[^][(){}]{0,200}+(?<!\w)[\[(]|[^][(){}]{0,200}+[\[(](?=\s*+[\[(])))?"
)
_COLUMN_NAME = re.compile(r"""[\s"'*`]*+(?:[^\W\d][\w .()/-]*+)?[\s"'*`]*+""")
_NOT_CODE = re.compile(r"""\s*+(?:"(?:[^"]++|"")*+"\s*+|(?:[^][(){}=]++|\([^()]*+\)|\[[^][]*+\])*+)""")
_MAX_WORDS = 3  # in a column's name, on average, where a sentence could be taken for a header
_RULE = re.compile(r"[\s:=-]*+")
_ALPHANUMERIC = re.compile(r"[^\W_]")
_BARS = "|│┃"
_DELIMITERS = (",", ";", "\t", _BARS)
_DECORATION = r"""[ "'*`#\ufeff]*+"""


class Span(NamedTuple):
    start: int
    end: int
    values: tuple[str, ...] = ()  # that it holds, to be masked wherever else they stand
    quote: str = ""  # to put around the mask
    is_sure: bool = False


class Finder:
    def __init__(self, names: frozenset[str]) -> None:
        def compiled(pattern: str) -> re.Pattern[str]:
            return re.compile(pattern, re.IGNORECASE)

        name = f"(?:{'|'.join(map(re.escape, sorted(names)))})"
        self._name = compiled(name)
        self._quoted_key = compiled(rf"""["'.]{name}["']\s*+:\s*+""")
        block = r"""[ \t]*+(?:[|>]|[\r\n]\s*+[^\[{"'])"""  # YAML's; any other value of a quoted key is read as JSON's
        self._bare_key = compiled(
            rf"""(?:(?<!\w)(?<!\w-)|(?<=\\[nt])){name}(?!["']\s*+:(?!{block}))"""
            r"""[\\"'*`]*+[ \t]*+(?::(?!:|//)|=(?!=))(?:\*\*\s)?[ \t]*+"""
        )
        self._heading = compiled(rf"(?:\A|[.:]){_DECORATION}{name}{_DECORATION}\Z")
        self._headings = {
            marks: compiled(rf"{name}{_DECORATION}[{marks}]|[{marks}.]{_DECORATION}{name}") for marks in _DELIMITERS
        }
        self._listed = compiled(rf"""(?:,|(?<![\w)\]])[\[(])\s*+["']{name}["']{_UP_TO_ROWS}""")
        self._escaped = compiled(
            rf"""(?:(?<=[,;|"'])|(?<=\\[nt])|(?<=\|\ )){name}(?:\\?")?(?=[,;]\S| *+\||\\[trn])"""
            r"(?:[^\\\r\n{}]++|\\[^n\r\n])*+"
        )
        self._of_markup = compiled(rf">\s*+{name}:?\s*+</(?P<tag>[^<>]*+)>(?P<cell>(?:</\w++>){{0,3}}</t[hd]>)?")
        self._over_spaces = compiled(
            rf"(?<![^\r\n])(?:(?<![,(\[{{]\n){_DECORATION}{name}{_DECORATION}(?![^\r\n])|[^{_BARS}=,;\t\r\n]*?"
            rf"(?:(?<![^\s.]){name}(?=  ++[^{_BARS}#:=,;\s])|[^\s{_BARS}]  ++{name}(?= \w| *+(?![^\r\n])))"
            r"(?![^\r\n=]{0,200}+=))"
        )

    def quoted_keys(self, text: str) -> Iterator[Span]:
        """JSON in lines, in a sentence or cut short, or a printed dict."""
        return _after_each(self._quoted_key, text, _json_value)

    def every_form(self, text: str) -> Iterator[Span]:
        """In no order, and they may overlap."""
        yield from self.quoted_keys(text)
        yield from _after_each(self._bare_key, text, _plain_value)
        yield from self._elements(text)
        for marks, heading in self._headings.items():
            if heading.search(text):
                yield from self._columns(text, marks)
        yield from self._unreadable_tables(text)

    def _elements(self, text: str) -> Iterator[Span]:
        """`<name>`, in any namespace, and `<field id="name">`: what it holds, and its other attributes."""
        end, closed = 0, set(_CLOSING_TAG.findall(text))
        while tag := _TAG.search(text, end):
            end = tag.end()
            if tag["closes"] or not self._name.search(tag[0]):
                continue
            values = list(_ATTRIBUTE_VALUE.finditer(text, *tag.span("attributes")))
            others = [value for value in values if not self._name.fullmatch(value[0][1:-1])]
            if len(others) < len(values) or self._name.fullmatch(re.split("[:.]", tag["name"])[-1]):
                yield from (Span(*value.span(), quote='"') for value in others)
                if not tag[0].endswith("/>") and (tag["name"] in closed or _is_cut_short(text, tag)):
                    end = _end_of_element(text, tag)
                    yield _holding(text, tag.end(), end)

    def _columns(self, text: str, marks: str) -> Iterator[Span]:
        """A row that names a field heads a table. A row below it with another number of cells is taken whole."""
        hidden: dict[int, set[int]] = {}  # the columns, by the table's width
        width = width_above = 0  # of the table that has not ended, and of the last row
        is_broken = False  # a cell may have gone on in the next line, past blank ones too
        for (start, end, cells), (_, _, below) in pairwise(chain(_rows(text, marks), [(0, 0, [])])):
            has_name = len(cells) > 1 and self._name.search(text, start, end)
            named = {place for place, cell in enumerate(cells) if self._heading.search(cell)} if has_name else set()
            if named and not _is_header(cells, below, marks):
                named = set()
            taken = set(hidden.get(len(cells), ()))
            if (fits := bool(taken)) and marks not in ",;":  # where quotes may be text, and two would join their rows
                taken.update(place for place, cell in enumerate(cells) if "\n" in cell and set(cell) & set(marks))
            for place in named - {len(cells) - 1}:  # the table may have a row for each field
                if len(cells) == width_above or not _COLUMN_NAME.fullmatch(cells[place + 1]):
                    taken.add(place + 1)
            starts = list(accumulate((len(cell) + 1 for cell in cells), initial=start)) if taken else []
            for place in sorted(taken - named):
                if not _RULE.fullmatch(cells[place]):
                    yield _holding(text, starts[place], starts[place + 1] - 1)
            if not fits and (not text[start:end].strip() or text.startswith("```", start)):
                width, width_above = width * is_broken, 0
            elif _ALPHANUMERIC.search(text, start, end):
                if width and not fits:
                    yield Span(start, end)
                is_broken = not fits and (is_broken or 1 < len(cells) < width)
                width, width_above = len(cells) if fits or named else width, len(cells)
            if named:
                hidden.setdefault(len(cells), set()).update(named)

    def _unreadable_tables(self, text: str) -> Iterator[Span]:
        """All of a table in which the name heads a column: in HTML, among spaces, alone, or as a printed list."""
        for heading, body in (
            (self._of_markup, _after_markup),
            (self._over_spaces, _after_line),
            (self._listed, _rest_of_list),
            (self._escaped, _escaped_rows),
        ):
            end = 0
            while found := heading.search(text, end):
                start, end = body(text, found)
                if _ALPHANUMERIC.search(text, start, end):
                    yield _holding(text, start, end)._replace(values=())


finder = lru_cache(maxsize=256)(Finder)


def _after_each(key: re.Pattern[str], text: str, value: Callable[[str, int], Span]) -> Iterator[Span]:
    """A decoy key in another field may take the real key for part of its value. So the last key in a value counts."""
    end = 0
    for found, following in pairwise(chain(key.finditer(text), [None])):
        if found and not (following and following.start() < end):
            yield (span := value(text, found.end()))
            end = max(end, span.end)


def _json_value(text: str, start: int) -> Span:
    end = _end_of_value(text, start)
    if text.startswith(("'", '"'), start) and not _WHOLE_STRING.match(text, start):  # it is escaped in some other way
        end = _end_of_block(text, start)
    held = text[start:end]
    texts = [each[0][1:-1] for each in _QUOTED.finditer(held) if not held.startswith(":", each.end())]
    return Span(start, end, tuple(texts or [held.strip()]), '"', is_sure=True)


def _plain_value(text: str, start: int) -> Span:
    """Of `name: value` and `name=value`: YAML, TOML, headers, XML's attributes, a printed object."""
    if quoted := _WHOLE_STRING.match(text, start):
        end = max(quoted.end(), (_YAML_STRING.match(text, start) or quoted).end())
        return _holding(text, start, end)._replace(quote=text[start])
    before = text[max(0, start - _MAX_INDENT) : start]
    if text.startswith("</", start) and (value := _NEXT_TEXT.match(text, start)):
        return _holding(text, *value.span(1))
    if _QUERY_KEY.search(before) and (value := _QUERY_VALUE.match(text, start)):
        return _holding(text, start, value.end())
    key = before.rstrip(" \t*").rstrip(":=").rstrip()
    line = _BEFORE_LINE.split(key)[-1]
    is_listed, is_alone = bool(_LISTED_KEY.search(key)), text.startswith(("\r", "\n"), start)
    if is_alone and _STATEMENT.match(line):
        return Span(start, start)
    if _START_OF_KEY.fullmatch(line) or text.startswith((*"'\"|>",), start) or (is_alone and not is_listed):
        return _holding(text, start, _end_of_block(text, start))
    ends = {"line", *(("listed", "bracket") if is_listed else ("spaced",))}
    if is_listed and _IN_PARENTHESES.search(key):
        ends.add("parenthesis")
    if "=" in before[len(key) :] and not is_alone:  # only YAML wraps a value
        ends.add("indented")
    return _holding(text, start, _end_in_line(text, start, ends))


def _end_in_line(text: str, start: int, ends: set[str]) -> int:
    """At the first of these marks that is outside the value's own brackets."""
    depth = 0
    for mark in _IN_LINE.finditer(text, _end_of_value(text, start) if text.startswith((*"([{",), start) else start):
        if mark.lastgroup == "line" or (not depth and mark.lastgroup in ends):
            return mark.start()
        depth = max(0, depth + (mark.lastgroup == "opens") - (mark.lastgroup in ("bracket", "parenthesis")))
    return len(text)


def _is_header(cells: list[str], below: list[str], marks: str) -> bool:
    """Or a row of a table with a row for each field. Code and prose have commas, semicolons and tabs too."""
    names = [cell for cell in cells if cell.strip()]
    if marks == _BARS and not cells[0].strip():
        return True
    is_plain, fits = all(map(_NOT_CODE.fullmatch, names)), len(below) == len(cells) or below in ([], [""])
    if len(names) > 1 and (marks not in ",;" or not any(name.startswith(" ") for name in names[1:])):
        return is_plain or len(below) == len(cells) or (len(cells) == 2 and bool(_COLUMN_NAME.fullmatch(cells[0])))
    is_short = sum(len(name.split()) for name in names) <= _MAX_WORDS * len(names)
    return is_plain and is_short and fits and bool(cells[-1].strip())


def _is_cut_short(text: str, tag: re.Match[str]) -> bool:
    """Of an element that is never closed. It may be a placeholder instead, as in `Bearer <token>`."""
    is_in_markup = _AFTER_TAG.search(text, max(0, tag.start() - _MAX_INDENT), tag.start())
    return tag["name"].lower() not in _VOID_TAGS and bool(is_in_markup or _ALPHANUMERIC.match(text, tag.end()))


def _after_markup(text: str, heading: re.Match[str]) -> tuple[int, int]:
    if (
        not heading["cell"]
        and _LABEL_TAG.fullmatch(heading["tag"])
        and (value := _NEXT_TEXT.match(text, heading.end()))
    ):
        return value.span(1)
    return heading.end(), end.start() if (end := _END_OF_TABLE.search(text, heading.end())) else len(text)


def _after_line(text: str, heading: re.Match[str]) -> tuple[int, int]:
    """A text that opens with the name alone is a list of values, in which an empty one is a blank line."""
    is_list = not heading.start() and _COLUMN_NAME.fullmatch(heading[0].removeprefix("\ufeff"))
    return heading.end(), rows.end() if not is_list and (rows := _PARAGRAPH.match(text, heading.end())) else len(text)


def _escaped_rows(text: str, heading: re.Match[str]) -> tuple[int, int]:
    start = heading.end()
    return start, _end_of_line(text, start) if text.startswith("\\n", start) else start


def _rest_of_list(text: str, heading: re.Match[str]) -> tuple[int, int]:
    if not heading["rows"]:
        return heading.end(), heading.end()
    depth = 1
    for mark in _PUNCTUATION.finditer(text, heading.end()):
        if (depth := depth + (mark[0] in "([{") - (mark[0] in ")]}")) < 0:
            return heading.end(), mark.start()
    return heading.end(), len(text)


def _holding(text: str, start: int, end: int) -> Span:
    """Without the space around it. A mere word is no value to look for elsewhere: think of `token: string`."""
    held = text[start:end]
    start += len(held) - len(held := held.lstrip())
    values = (value.strip().removeprefix("- ").strip("\"'") for value in _BETWEEN_VALUES.split(held))
    return Span(start, start + len(held.rstrip()), tuple(filter(_NOT_A_WORD.search, values)))


def _end_of_value(text: str, start: int) -> int:
    if quoted := _STRING.match(text, start):
        return quoted.end()
    depth = 0
    for mark in _PUNCTUATION.finditer(text, start):
        if not depth and mark[0] in ",\n)]}":
            return mark.start()
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if not depth and mark[0] in ")]}":
            return mark.end()
    return len(text)


def _end_of_line(text: str, start: int) -> int:
    return line.end() if (line := _LINE.match(text, start)) else start


def _end_of_block(text: str, start: int) -> int:
    """The rest of the line, and the lines that are indented past the key. After a key alone, also a list or a line."""
    end = _end_of_line(text, _end_of_value(text, start) if text.startswith((*"([{\"'",), start) else start)
    before = text[max(0, start - _MAX_INDENT) : start]
    margin = _MARGIN.match(before, max(before.rfind("\n"), before.rfind("\r")) + 1)
    column = len(margin[0]) if margin and (margin.start() or start <= _MAX_INDENT) else 0
    is_alone = end == start or text[start] in "&!#"  # or with only an anchor, a tag or a comment
    while line := _NEXT_LINE.match(text, end):
        is_item = is_alone and len(line["indent"]) == column and line["text"].startswith(("-", "* ", "#"))
        if not (len(line["indent"]) > column or is_item or (end == start and not _HAS_KEY.search(line["text"]))):
            break
        end = line.end()
    return end


def _end_of_element(text: str, opening: re.Match[str]) -> int:
    depth = 1
    for tag in _MARKUP.finditer(text, opening.end()):
        if tag["name"] == opening["name"] and not tag[0].endswith("/>"):
            depth += -1 if tag["closes"] else 1
            if not depth:
                return tag.start()
    return len(text)


def _rows(text: str, marks: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's start, end and cells as they are written. Quotes are CSV's."""
    split = re.compile(f"[{marks}]").split
    cell_at = re.compile(rf' *+"(?:[^"]++|"")*+" *+(?![^{marks}\r\n])|[^{marks}\r\n]*+').match
    start = int(text.startswith("\ufeff"))
    while start < len(text):
        end = _end_of_line(text, start)
        if text.find('"', start, end) < 0:
            cells = split(text[start:end])
        else:
            cells, end = [], start - 1
            while (end < start or text.startswith((*marks,), end)) and (cell := cell_at(text, end + 1)):
                cells.append(cell[0])
                end = cell.end()
        yield start, end, cells
        start = line_end.end() if (line_end := _LINE_END.match(text, end)) else len(text)
