"""Finds the values of named fields in a tool's text: after a key, in an element, or in a column.

Such text is seldom one valid document. It is cut short, wrapped in prose or made by joining strings, and a parser would
give up on it. So these scan for the names, in linear time. Where the end of a value is in doubt they take more, but no
more than the line, block or table that holds it: names such as `token` are also words of prose and code.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Literal, NamedTuple

from broker.core.effort import Effort

# What `Effort` is charged, beside a step for each character that a slow pattern passes over.
_PER_KEY, _PER_ROW, _PER_MARK, _PER_CELL = 80, 40, 13, 2

_QUOTED = re.compile(r""""(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?""", re.DOTALL)
_STRING = re.compile(f"(?:{_QUOTED.pattern})++", re.DOTALL)  # as in 'it''s'
_WHOLE_STRING = re.compile(rf"{_STRING.pattern}(?![^\s,;)\]}}/>])", re.DOTALL)
# Where a backslash escapes nothing, as in YAML, or a quote needs no escape, as in TOML.
_OTHER_STRING = re.compile(r"""(?:'[^']*+')++|"{3}(?:[^"\\]++|\\.|"(?!""))*+"*+""", re.DOTALL)
_MORE_STRINGS = re.compile(rf"(?:\r?\n ++(?>{_QUOTED.pattern})(?!\s*+:))*+", re.DOTALL)  # pprint wraps a long one so
_ESCAPED_QUOTES = ('\\"', "\\'")
_PUNCTUATION = re.compile(_QUOTED.pattern + r"|[][(){},\n]", re.DOTALL)
_LINE = re.compile(r"[^\r\n]*+")
_YAML_BREAKS = "\x85\u2028\u2029"
_NEXT_LINE = re.compile(rf"(?:[ \t]*+[\r\n]|[{_YAML_BREAKS}])++(?P<indent>[ \t]*+)(?P<text>[^\r\n]++)")
_MARGIN = re.compile(r"(?:[ \t]|[*-] |[0-9]++\. )*+")
_MAX_INDENT = 200  # a key that is further along its line counts as not indented
_START_OF_KEY = re.compile(_MARGIN.pattern + r"""[\w."'*`-]*+""")
_STATEMENT = re.compile(r"\s*+(?:if|elif|while|for|with|except|def|class) ")  # its colon opens a block of code
_IMPORT = re.compile(r"\s*+from [\w.]++ import ")
_PROMPT = re.compile(r"""[(=] ?(["'])[\w ]++: \1[,)]""")  # as in `input("Token: ")`, where the quote opens no value
_LISTED_KEY = re.compile(r"""[\w."'-]*+\s*+([,;({])""")  # backwards, so that it is tried in one place only
_IN_PARENTHESES = re.compile(r"\((?:[^(){]++|\([^()]*+\))*+\Z")
_QUERY_KEY = re.compile(r"=[\w.]++[?&]")  # backwards too
_QUERY_VALUE = re.compile(r"[^\s&]*+")
# What can end a value that is not quoted, and is one of several in a line.
_IN_LINE = re.compile(
    r"""(?P<opens>[(\[{]) | (?:(?P<bracket>[\]}]) | (?P<parenthesis>\))) (?![\w@#$%^&*!])
      | (?:(?P<comma>,) | (?P<semicolon>;)) (?=\s*+["']?[\w.-]++["']?[:=])
      | (?P<spaced>[ \t][\w.-]++(?::\ |=[^\s=]))
      | (?P<line>[\r\n]++(?![ \t])) | (?P<indented>[\r\n]++)""",
    re.VERBOSE,
)
_HAS_KEY = re.compile(r":\s|:\Z|=")
_LINE_END = re.compile(r"\r*+\n|\r++|\Z")
_PARAGRAPH = re.compile(r"\s*+(?:(?:\"[^\"]*+\")++|[^\r\n]++|(?:\r*+\n|\r)(?![\r\n]|```))*+")
_TAG = re.compile(r"<(?P<closes>/?)(?P<name>[\w:.-]++)(?P<attributes>[^<>]*+)>")
_MARKUP = re.compile(rf"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|{_TAG.pattern}", re.DOTALL)
_OPENING_TAG = re.compile(r"<\w")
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
_CELL = r' *+"(?:[^"]++|"")*+" *+(?![^{marks}\r\n])|[^{marks}\r\n]*+'  # CSV's
_CELL_WITH_ESCAPES = r' *+"(?:[^"\\]++|""|\\.)*+" *+(?![^{marks}\r\n])|(?:[^{marks}\r\n\\]++|\\.?)*+'
_DECORATION = r"""[ "'*`#\ufeff]*+"""

type _Row = tuple[int, int, list[str]]


class Span(NamedTuple):
    start: int
    end: int
    quote: str = ""  # to put around the mask
    holds: Literal["json", "text"] | None = None  # if it is a value, to be masked wherever else it stands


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
        self._marks_after = hint(rf"NAME{_DECORATION}[{''.join(_DELIMITERS)}]")
        self._marks_before = re.compile(rf"([{''.join(_DELIMITERS)}.]){_DECORATION}{name}{_DECORATION}(?![^\r\n])")
        self._tag = compiled(rf"<(?=[^<>]*?{name})(?P<name>[\w:.-]++)(?P<attributes>[^<>]*+)>")
        self._quoted_key = compiled(rf"""["'.]{name}["']\s*+:\s*+""")
        block = r"""[ \t]*+(?:[|>]|[\r\n]\s*+[^\[{"'])"""  # YAML's; any other value of a quoted key is read as JSON's
        self._bare_key = compiled(
            rf"""(?:(?<!\w)(?<!\w-)|(?<=\\[nt])){name}(?!["']\s*+:(?!{block}))"""
            r"""[\\"'*`]*+[ \t]*+(?::=|:(?!:|//)|=(?!=))(?:\*\*\s)?[ \t]*+"""
        )
        self._heading = compiled(rf"(?:\A|[.:]){_DECORATION}{name}{_DECORATION}\Z")
        listed = compiled(rf"""(?:,|(?<![\w)\]])[\[(])\s*+["']{name}["']{_UP_TO_ROWS}""")
        escaped = compiled(
            rf"""(?:(?<=[,;|"'])|(?<=\\[nt])|(?<=\|\ )){name}(?:\\?")?(?=[,;]\S| *+\||\\[trn])"""
            r"(?:[^\\\r\n{}]++|\\[^n\r\n])*+"
        )
        of_markup = compiled(rf">\s*+{name}:?\s*+</(?P<tag>[^<>]*+)>(?P<cell>(?:</\w++>){{0,3}}</t[hd]>)?")
        over_spaces = compiled(
            rf"(?<![^\r\n])(?:(?<![,(\[{{]\n){_DECORATION}{name}{_DECORATION}(?![^\r\n])|[^{_BARS}=,;\t\r\n]*?"
            rf"(?:(?<![^\s.]){name}(?=  ++[^{_BARS}#:=,;\s])|[^\s{_BARS}]  ++{name}(?= \w| *+(?![^\r\n])))"
            r"(?![^\r\n=]{0,200}+=))"
        )
        self._unreadable = [
            (hint(r"NAME:?\s*+</"), of_markup, _after_markup),
            (hint(rf"NAME(?:{_DECORATION}(?![^\r\n])|  |(?<=  NAME) )"), over_spaces, _after_line),
            (hint(r"""NAME["'](?!:)"""), listed, _rest_of_list),
            (re.compile(r"\\n"), escaped, _escaped_rows),
        ]

    def quoted_keys(self, text: str, folded: str, effort: Effort) -> Iterator[Span]:
        """JSON in lines, in a sentence or cut short, or a printed dict. `folded` is the text in lower case."""
        if self._quoted_key_hint.search(folded):
            yield from _after_each(self._quoted_key, text, _json_value, effort)

    def every_form(self, text: str, folded: str, effort: Effort) -> Iterator[Span]:
        """In no order, and they may overlap."""
        yield from self.quoted_keys(text, folded, effort)
        if self._bare_key_hint.search(folded):
            yield from _after_each(self._bare_key, text, _plain_value, effort)
        if "<" in text:
            yield from self._elements(text, effort)
        beside = {found[-1] for found in set(self._marks_after.findall(folded))}
        beside.update(self._marks_before.findall(folded))
        for marks in _DELIMITERS:
            if any(mark in text and (mark in beside or "." in beside) for mark in marks):
                yield from self._columns(text, marks, _rows(text, marks, _CELL, effort), effort)
                if "\\" in text and re.search(rf'\\[{marks}"\r\n]', text):
                    yield from self._columns(text, marks, _rows(text, marks, _CELL_WITH_ESCAPES, effort), effort)
        yield from self._unreadable_tables(text, folded, effort)

    def _elements(self, text: str, effort: Effort) -> Iterator[Span]:
        """`<name>`, in any namespace, and `<field id="name">`: what it holds, and its other attributes."""
        effort.spend(len(text) // 2 + _PER_CELL * text.count("<"))
        end, closed = 0, set(_CLOSING_TAG.findall(text))
        while tag := self._tag.search(text, end):
            effort.spend(_PER_KEY)
            end = tag.end()
            values = list(effort.on_each(_ATTRIBUTE_VALUE.finditer(text, *tag.span("attributes")), _PER_MARK))
            others = [value for value in values if not self._name.fullmatch(value[0][1:-1])]
            if len(others) < len(values) or self._name.fullmatch(tag["name"].replace(":", ".").rpartition(".")[2]):
                yield from (Span(*value.span(), '"') for value in others)
                if not tag[0].endswith("/>") and (tag["name"] in closed or _is_cut_short(text, tag)):
                    end = _end_of_element(text, tag, effort)
                    yield _holding(text, tag.end(), end)

    def _columns(self, text: str, marks: str, rows: Iterator[_Row], effort: Effort) -> Iterator[Span]:
        """A row that names a field heads a table. A row below it with another number of cells is taken whole."""
        hidden: dict[int, set[int]] = {}  # the columns, by the table's width
        width = width_above = 0  # of the table that has not ended, and of the last row
        is_broken = False  # a cell may have gone on in the next line, past blank ones too
        is_framed = False  # its rows open and close with a bar
        for (start, end, cells), (_, _, below) in pairwise(chain(rows, [(0, 0, [])])):
            named = set()
            in_frame = is_framed and width > 0
            is_open = in_frame and len(cells) > 1 and bool(cells[-1].strip())
            # A bar in a value can give a part of a row the right number of cells.
            is_torn = is_open or (in_frame and bool((is_broken and cells[0]) or (below[1:] and below[0])))
            may_head = len(cells) > 1 and not (is_open or (in_frame and len(cells) != width))
            if may_head and self._name.search(text, start, end):
                effort.spend(_PER_ROW + 2 * _PER_MARK * len(cells) + 2 * (end - start))
                named = {place for place, cell in enumerate(cells) if self._heading.search(cell)}
                if named and not _is_header(cells, below, marks):
                    named = set()
            taken = set(hidden.get(len(cells), ()))
            if (fits := bool(taken)) and marks not in ",;" and text.find("\n", start, end) >= 0:
                # Quotes may be text here, and two would join their rows.
                taken.update(place for place, cell in enumerate(cells) if "\n" in cell and set(cell) & set(marks))
            if named:
                for place in named - {len(cells) - 1}:  # the table may have a row for each field
                    if len(cells) == width_above or not _COLUMN_NAME.fullmatch(cells[place + 1]):
                        taken.add(place + 1)
                # Under a heading, a cell that only ends like one is a value.
                taken -= {place for place in named if not fits or self._heading.match(cells[place])}
                hidden.setdefault(len(cells), set()).update(named)
                is_framed = is_framed if fits else marks == _BARS and not (cells[0] or cells[-1].strip())
            fits = fits and not is_torn
            if taken:
                lengths = list(accumulate(map(len, cells), initial=start))
                for place in effort.on_each(taken, _PER_MARK):
                    if not _RULE.fullmatch(cells[place]):
                        yield _holding(text, lengths[place] + place, lengths[place + 1] + place)
            is_fence = len(cells) == 1 and not is_broken and text.startswith("```", start)
            if not fits and (is_fence or not text[start:end].strip()):
                width, width_above = width * is_broken, 0
            elif _ALPHANUMERIC.search(text, start, end):
                if width and not fits:
                    yield Span(start, end)
                is_broken = not fits and (is_broken or is_open or 1 < len(cells) < width)
                width, width_above = len(cells) if fits or named else width, len(cells)
            elif not fits and 1 < len(cells) < width:
                is_broken = True

    def _unreadable_tables(self, text: str, folded: str, effort: Effort) -> Iterator[Span]:
        """All of a table in which the name heads a column: in HTML, among spaces, alone, or as a printed list."""
        for hint, heading, body in self._unreadable:
            if not hint.search(folded):
                continue
            effort.spend(len(text))
            end = 0
            while found := heading.search(text, end):
                effort.spend(_PER_ROW)
                start, end = body(text, found, effort)
                if _ALPHANUMERIC.search(text, start, end):
                    yield _holding(text, start, end)._replace(holds=None)


finder = lru_cache(maxsize=256)(Finder)


def json_values(held: str) -> Iterator[str]:
    """In what a span holds."""
    texts = (each[0][1:-1] for each in _QUOTED.finditer(held) if not held.startswith(":", each.end()))
    yield next(texts, held.strip())
    yield from texts


def text_values(held: str) -> Iterator[str]:
    """A mere word is no value to look for elsewhere: think of `token: string`."""
    parts = filter(_NOT_A_WORD.search, dict.fromkeys(_BETWEEN_VALUES.split(held)))
    return (part.strip().removeprefix("- ").strip("\"'") for part in parts)


def _after_each(
    key: re.Pattern[str], text: str, value: Callable[[str, int, Effort], Span], effort: Effort
) -> Iterator[Span]:
    """A decoy key in another field may take the real key for part of its value. So the last key in a value counts."""
    effort.spend(len(text))
    end = 0
    for found, following in pairwise(chain(effort.on_each(key.finditer(text), 2 * _PER_MARK), [None])):
        if found and not (following and following.start() < end):
            effort.spend(_PER_KEY)
            yield (span := value(text, found.end(), effort))
            end = max(end, span.end)


def _json_value(text: str, start: int, effort: Effort) -> Span:
    if not text.startswith(("'", '"', *_ESCAPED_QUOTES), start):
        end = _end_of_value(text, start, effort)
    elif (end := _end_of_string(text, start)) == start:
        end = _end_of_block(text, start, effort)
    elif more := _MORE_STRINGS.match(text, end):
        end = more.end()
    return Span(start, end, '"', "json")


def _end_of_string(text: str, start: int) -> int:
    """`start` if there is none, or it may be escaped in some other way, or twice, as within another string."""
    quoted = _WHOLE_STRING.match(text, start)
    if not quoted or text.endswith(_ESCAPED_QUOTES, start, quoted.end()):
        return start
    return _end_by_any_reading(text, quoted)


def _end_by_any_reading(text: str, quoted: re.Match[str]) -> int:
    return max(quoted.end(), (_OTHER_STRING.match(text, quoted.start()) or quoted).end())


def _plain_value(text: str, start: int, effort: Effort) -> Span:
    """Of `name: value` and `name=value`: YAML, TOML, headers, XML's attributes, a printed object."""
    before = text[max(0, start - _MAX_INDENT) : start]
    key = before.rstrip(" \t*").rstrip(":=").rstrip()
    sign = before[len(key) :]
    line = key.rpartition("\n")[2].rpartition("\r")[2].rpartition("\ufeff")[2].rpartition("\\n")[2]
    opens_line = _START_OF_KEY.fullmatch(line)
    if sign == ": " and _PROMPT.fullmatch(text, start - len(before) + max(map(before.rfind, "(=")), start + 2):
        return Span(start, start)
    if (end := _end_of_string(text, start)) > start:
        if opens_line and sign.startswith(" ="):  # in an INI file quotes are text, and the value goes on past them
            block = _holding(text, start, max(end, _end_of_block(text, start, effort)))
            if text[end : block.end].strip(",;"):
                return block
        return Span(start, end, text[start], "text")
    if text.startswith(("'", '"', *_ESCAPED_QUOTES), start) or key.endswith(_ESCAPED_QUOTES):
        return _holding(text, start, _end_of_block(text, start, effort))
    if _QUERY_KEY.match(before[::-1]) and (value := _QUERY_VALUE.match(text, start)):
        return _holding(text, start, value.end())
    label = _NEXT_TEXT.match(text, start) if text.startswith("</", start) else None
    if label and _OPENING_TAG.search(line) and not sign.endswith(" "):
        return _holding(text, *label.span(1))
    listed, is_alone = _LISTED_KEY.match(key[::-1]), text.startswith(("\r", "\n"), start)
    if is_alone and _STATEMENT.match(line):
        return Span(start, start)
    if opens_line or text.startswith(("|", ">"), start) or (is_alone and not listed):
        end = _end_of_block(text, start, effort)
    else:
        ends = {"bracket", "semicolon" if listed[1] == ";" else "comma"} if listed else {"spaced"}
        # In YAML's braces, a parenthesis is text.
        may_be_yaml = ":" in sign and "{" in key and not _STATEMENT.match(line)
        if listed and "(" in key and not may_be_yaml:
            effort.spend(2 * len(key) + _PER_MARK * key.count("("))
            if _IN_PARENTHESES.search(key):
                ends.add("parenthesis")
        if "=" in sign and not is_alone:  # only YAML wraps a value
            ends.add("indented")
        _, is_below, whole_line = before.rpartition("\n")
        indent = len(whole_line) - len(whole_line.lstrip(" ")) if is_below and not listed else 0
        end = _end_in_line(text, start, ends, indent, effort)
    return _holding(text, start, max(end, label.end() if label else end))


def _end_in_line(text: str, start: int, ends: set[str], indent: int, effort: Effort) -> int:
    """At the first of these marks that is outside the value's own brackets, or at a line no deeper than `indent`."""
    depth = 0
    past_brackets = _end_of_value(text, start, effort) if text.startswith((*"([{",), start) else start
    for mark in effort.on_each(_IN_LINE.finditer(text, past_brackets), _PER_MARK):
        if mark.lastgroup == "line" or (not depth and mark.lastgroup in ends):
            return mark.start()
        if mark.lastgroup == "indented" and not depth and text[mark.end() : mark.end() + indent + 1].strip():
            return mark.start()
        depth = max(0, depth + (mark.lastgroup == "opens") - (mark.lastgroup in ("bracket", "parenthesis")))
    return len(text)


def _is_header(cells: list[str], below: list[str], marks: str) -> bool:
    """Or a row of a table with a row for each field. Code and prose have commas, semicolons and tabs too."""
    names = [cell for cell in cells if cell.strip()]
    if marks == _BARS and not cells[0].strip():
        return True
    if _IMPORT.match(cells[0]):
        return False
    is_plain, fits = all(map(_NOT_CODE.fullmatch, names)), len(below) == len(cells) or below in ([], [""])
    if len(names) > 1 and (marks not in ",;" or not any(name.startswith(" ") for name in names[1:])):
        return is_plain or len(below) == len(cells) or (len(cells) == 2 and bool(_COLUMN_NAME.fullmatch(cells[0])))
    is_short = sum(len(name.split()) for name in names) <= _MAX_WORDS * len(names)
    return is_plain and is_short and fits and bool(cells[-1].strip())


def _is_cut_short(text: str, tag: re.Match[str]) -> bool:
    """Of an element that is never closed. It may be a placeholder instead, as in `Bearer <token>`."""
    is_in_markup = _AFTER_TAG.search(text, max(0, tag.start() - _MAX_INDENT), tag.start())
    return tag["name"].lower() not in _VOID_TAGS and bool(is_in_markup or _ALPHANUMERIC.match(text, tag.end()))


def _after_markup(text: str, heading: re.Match[str], _: Effort) -> tuple[int, int]:
    if (
        not heading["cell"]
        and _LABEL_TAG.fullmatch(heading["tag"])
        and (value := _NEXT_TEXT.match(text, heading.end()))
    ):
        return value.span(1)
    return heading.end(), end.start() if (end := _END_OF_TABLE.search(text, heading.end())) else len(text)


def _after_line(text: str, heading: re.Match[str], _: Effort) -> tuple[int, int]:
    """A text that opens with the name alone is a list of values, in which an empty one is a blank line."""
    is_list = not heading.start() and _COLUMN_NAME.fullmatch(heading[0].removeprefix("\ufeff"))
    return heading.end(), rows.end() if not is_list and (rows := _PARAGRAPH.match(text, heading.end())) else len(text)


def _escaped_rows(text: str, heading: re.Match[str], _: Effort) -> tuple[int, int]:
    start = heading.end()
    return start, _end_of_line(text, start) if text.startswith("\\n", start) else start


def _rest_of_list(text: str, heading: re.Match[str], effort: Effort) -> tuple[int, int]:
    if not heading["rows"]:
        return heading.end(), heading.end()
    depth = 1
    for mark in effort.on_each(_PUNCTUATION.finditer(text, heading.end()), _PER_MARK):
        if (depth := depth + (mark[0] in "([{") - (mark[0] in ")]}")) < 0:
            return heading.end(), mark.start()
    return heading.end(), len(text)


def _holding(text: str, start: int, end: int) -> Span:
    """Without the space around it."""
    held = text[start:end]
    start += len(held) - len(held := held.lstrip())
    return Span(start, start + len(held.rstrip()), "", "text")


def _end_of_value(text: str, start: int, effort: Effort) -> int:
    if quoted := _STRING.match(text, start):
        return _end_by_any_reading(text, quoted)
    depth = 0
    for mark in effort.on_each(_PUNCTUATION.finditer(text, start), _PER_MARK):
        if not depth and mark[0] in ",\n)]}":
            return mark.start()
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if not depth and mark[0] in ")]}":
            return mark.end()
    return len(text)


def _end_of_line(text: str, start: int) -> int:
    return line.end() if (line := _LINE.match(text, start)) else start


def _end_of_block(text: str, start: int, effort: Effort) -> int:
    """The rest of the line, and the lines that are indented past the key. After a key alone, also a list or a line."""
    end = _end_of_line(text, _end_of_value(text, start, effort) if text.startswith((*"([{\"'",), start) else start)
    before = text[max(0, start - _MAX_INDENT) : start]
    margin = _MARGIN.match(before, max(before.rfind("\n"), before.rfind("\r")) + 1)
    column = len(margin[0]) if margin and (margin.start() or start <= _MAX_INDENT) else 0
    if not before.isascii() and (unusual := max(map(before.rfind, _YAML_BREAKS))) >= 0:
        column = min(column, len(rest := before[unusual + 1 :]) - len(rest.lstrip(" ")))
    is_alone = end == start or text[start] in "&!#"  # or with only an anchor, a tag or a comment
    while line := _NEXT_LINE.match(text, end):
        effort.spend(2 * _PER_MARK)
        is_item = is_alone and len(line["indent"]) == column and line["text"].startswith(("-", "* ", "#"))
        if not (len(line["indent"]) > column or is_item or (end == start and not _HAS_KEY.search(line["text"]))):
            break
        end = line.end()
    return end


def _end_of_element(text: str, opening: re.Match[str], effort: Effort) -> int:
    depth = 1
    for tag in effort.on_each(_MARKUP.finditer(text, opening.end()), _PER_MARK):
        if tag["name"] == opening["name"] and not tag[0].endswith("/>"):
            depth += -1 if tag["closes"] else 1
            if not depth:
                return tag.start()
    return len(text)


def _rows(text: str, marks: str, cell_pattern: str, effort: Effort) -> Iterator[_Row]:
    """Each row's start, end and cells as they are written."""
    split = re.compile(f"[{marks}]").split
    cell_at = re.compile(cell_pattern.format(marks=marks), re.DOTALL).match
    start = int(text.startswith("\ufeff"))
    while start < len(text):
        end = _end_of_line(text, start)
        if '"' not in (line := text[start:end]) and "\\" not in line:
            cells = split(line)
        else:
            cells, end = [], start - 1
            while (end < start or text.startswith((*marks,), end)) and (cell := cell_at(text, end + 1)):
                effort.spend(_PER_MARK)
                cells.append(cell[0])
                end = cell.end()
        effort.spend(_PER_ROW + _PER_CELL * len(cells) + (end - start) // 2)
        yield start, end, cells
        start = line_end.end() if (line_end := _LINE_END.match(text, end)) else len(text)
