"""Where the value after a key ends: in JSON, YAML, TOML, a header, a query string or a printed object."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

from broker.core.effort import Effort
from broker.core.text_spans import (
    MAX_INDENT,
    NEXT_TEXT,
    PER_KEY,
    PER_MARK,
    PUNCTUATION,
    QUOTED,
    Span,
    end_of_line,
    holding,
)

_STRING = re.compile(f"(?:{QUOTED.pattern})++", re.DOTALL)  # as in 'it''s'
_WHOLE_STRING = re.compile(rf"{_STRING.pattern}(?![^\s,;)\]}}/>])", re.DOTALL)
# Where a backslash escapes nothing, as in YAML, or a quote needs no escape, as in TOML.
_OTHER_STRING = re.compile(r"""(?:'[^']*+')++|"{3}(?:[^"\\]++|\\.|"(?!""))*+"*+""", re.DOTALL)
_MORE_STRINGS = re.compile(rf"(?:\r?\n ++(?>{QUOTED.pattern})(?!\s*+:))*+", re.DOTALL)  # pprint wraps a long one so
_ESCAPED_QUOTES = ('\\"', "\\'")
_YAML_BREAKS = "\x85\u2028\u2029"
_NEXT_LINE = re.compile(rf"(?:[ \t]*+[\r\n]|[{_YAML_BREAKS}])++(?P<indent>[ \t]*+)(?P<text>[^\r\n]++)")
_MARGIN = re.compile(r"(?:[ \t]|[*-] |[0-9]++\. )*+")
_START_OF_KEY = re.compile(_MARGIN.pattern + r"""[\w."'*`-]*+""")
_STATEMENT = re.compile(r"\s*+(?:if|elif|while|for|with|except|def|class) ")  # its colon opens a block of code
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
_OPENING_TAG = re.compile(r"<\w")


def after_each(
    key: re.Pattern[str], text: str, value: Callable[[str, int, Effort], Span], effort: Effort
) -> Iterator[Span]:
    """A decoy key in another field may take the real key for part of its value. So the last key in a value counts."""
    effort.spend(len(text))
    end = 0
    for found, following in pairwise(chain(effort.on_each(key.finditer(text), 2 * PER_MARK), [None])):
        if found and not (following and following.start() < end):
            effort.spend(PER_KEY)
            yield (span := value(text, found.end(), effort))
            end = max(end, span.end)


def json_value(text: str, start: int, effort: Effort) -> Span:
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


def plain_value(text: str, start: int, effort: Effort) -> Span:
    """Of `name: value` and `name=value`: YAML, TOML, headers, XML's attributes, a printed object."""
    before = text[max(0, start - MAX_INDENT) : start]
    key = before.rstrip(" \t*").rstrip(":=").rstrip()
    sign = before[len(key) :]
    line = key.rpartition("\n")[2].rpartition("\r")[2].rpartition("\ufeff")[2].rpartition("\\n")[2]
    opens_line = _START_OF_KEY.fullmatch(line)
    if sign == ": " and _PROMPT.fullmatch(text, start - len(before) + max(map(before.rfind, "(=")), start + 2):
        return Span(start, start)
    if (end := _end_of_string(text, start)) > start:
        if opens_line and sign.startswith(" ="):  # in an INI file quotes are text, and the value goes on past them
            block = holding(text, start, max(end, _end_of_block(text, start, effort)))
            if text[end : block.end].strip(",;"):
                return block
        return Span(start, end, text[start], "text")
    if text.startswith(("'", '"', *_ESCAPED_QUOTES), start) or key.endswith(_ESCAPED_QUOTES):
        return holding(text, start, _end_of_block(text, start, effort))
    if _QUERY_KEY.match(before[::-1]) and (value := _QUERY_VALUE.match(text, start)):
        return holding(text, start, value.end())
    label = NEXT_TEXT.match(text, start) if text.startswith("</", start) else None
    if label and _OPENING_TAG.search(line) and not sign.endswith(" "):
        return holding(text, *label.span(1))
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
            effort.spend(2 * len(key) + PER_MARK * key.count("("))
            if _IN_PARENTHESES.search(key):
                ends.add("parenthesis")
        if "=" in sign and not is_alone:  # only YAML wraps a value
            ends.add("indented")
        _, is_below, whole_line = before.rpartition("\n")
        indent = len(whole_line) - len(whole_line.lstrip(" ")) if is_below and not listed else 0
        end = _end_in_line(text, start, ends, indent, effort)
    return holding(text, start, max(end, label.end() if label else end))


def _end_in_line(text: str, start: int, ends: set[str], indent: int, effort: Effort) -> int:
    """At the first of these marks that is outside the value's own brackets, or at a line no deeper than `indent`."""
    depth = 0
    past_brackets = _end_of_value(text, start, effort) if text.startswith((*"([{",), start) else start
    for mark in effort.on_each(_IN_LINE.finditer(text, past_brackets), PER_MARK):
        if mark.lastgroup == "line" or (not depth and mark.lastgroup in ends):
            return mark.start()
        if mark.lastgroup == "indented" and not depth and text[mark.end() : mark.end() + indent + 1].strip():
            return mark.start()
        depth = max(0, depth + (mark.lastgroup == "opens") - (mark.lastgroup in ("bracket", "parenthesis")))
    return len(text)


def _end_of_value(text: str, start: int, effort: Effort) -> int:
    if quoted := _STRING.match(text, start):
        return _end_by_any_reading(text, quoted)
    depth = 0
    for mark in effort.on_each(PUNCTUATION.finditer(text, start), PER_MARK):
        if not depth and mark[0] in ",\n)]}":
            return mark.start()
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if not depth and mark[0] in ")]}":
            return mark.end()
    return len(text)


def _end_of_block(text: str, start: int, effort: Effort) -> int:
    """The rest of the line, and the lines that are indented past the key. After a key alone, also a list or a line."""
    end = end_of_line(text, _end_of_value(text, start, effort) if text.startswith((*"([{\"'",), start) else start)
    before = text[max(0, start - MAX_INDENT) : start]
    margin = _MARGIN.match(before, max(before.rfind("\n"), before.rfind("\r")) + 1)
    column = len(margin[0]) if margin and (margin.start() or start <= MAX_INDENT) else 0
    if not before.isascii() and (unusual := max(map(before.rfind, _YAML_BREAKS))) >= 0:
        column = min(column, len(rest := before[unusual + 1 :]) - len(rest.lstrip(" ")))
    is_alone = end == start or text[start] in "&!#"  # or with only an anchor, a tag or a comment
    while line := _NEXT_LINE.match(text, end):
        effort.spend(2 * PER_MARK)
        is_item = is_alone and len(line["indent"]) == column and line["text"].startswith(("-", "* ", "#"))
        if not (len(line["indent"]) > column or is_item or (end == start and not _HAS_KEY.search(line["text"]))):
            break
        end = line.end()
    return end
