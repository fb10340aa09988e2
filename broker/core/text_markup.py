"""What a named element of XML or HTML holds, and what follows one that is a label."""

import re
from collections.abc import Iterator

from broker.core.effort import Effort
from broker.core.text_spans import ALPHANUMERIC, MAX_INDENT, NEXT_TEXT, PER_CELL, PER_KEY, PER_MARK, Span, holding

_TAG = re.compile(r"<(?P<closes>/?)(?P<name>[\w:.-]++)(?P<attributes>[^<>]*+)>")
_MARKUP = re.compile(rf"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|{_TAG.pattern}", re.DOTALL)
_CLOSING_TAG = re.compile(r"</([\w:.-]++)")
_AFTER_TAG = re.compile(r"(?:\A|>(?:\r?\n\s*+)?)\Z")
_END_OF_TABLE = re.compile(r"</table>|\Z", re.IGNORECASE)
_VOID_TAGS = ("input", "meta", "link", "img")
_LABEL_TAG = re.compile("a|b|i|p|em|strong|code|span|label|button|option|title|li|dt|h[1-6]", re.IGNORECASE)
_ATTRIBUTE_VALUE = re.compile(r""""[^"]*+"?|'[^']*+'?""")


def in_elements(text: str, name: re.Pattern[str], tag_with_name: re.Pattern[str], effort: Effort) -> Iterator[Span]:
    """`<name>`, in any namespace, and `<field id="name">`: what it holds, and its other attributes."""
    effort.spend(len(text) // 2 + PER_CELL * text.count("<"))
    end, closed = 0, set(_CLOSING_TAG.findall(text))
    while tag := tag_with_name.search(text, end):
        effort.spend(PER_KEY)
        end = tag.end()
        values = list(effort.on_each(_ATTRIBUTE_VALUE.finditer(text, *tag.span("attributes")), PER_MARK))
        others = [value for value in values if not name.fullmatch(value[0][1:-1])]
        if len(others) < len(values) or name.fullmatch(tag["name"].replace(":", ".").rpartition(".")[2]):
            yield from (Span(*value.span(), '"') for value in others)
            if not tag[0].endswith("/>") and (tag["name"] in closed or _is_cut_short(text, tag)):
                end = _end_of_element(text, tag, effort)
                yield holding(text, tag.end(), end)


def _is_cut_short(text: str, tag: re.Match[str]) -> bool:
    """Of an element that is never closed. It may be a placeholder instead, as in `Bearer <token>`."""
    is_in_markup = _AFTER_TAG.search(text, max(0, tag.start() - MAX_INDENT), tag.start())
    return tag["name"].lower() not in _VOID_TAGS and bool(is_in_markup or ALPHANUMERIC.match(text, tag.end()))


def after_markup(text: str, heading: re.Match[str], _: Effort) -> tuple[int, int]:
    if not heading["cell"] and _LABEL_TAG.fullmatch(heading["tag"]) and (value := NEXT_TEXT.match(text, heading.end())):
        return value.span(1)
    return heading.end(), end.start() if (end := _END_OF_TABLE.search(text, heading.end())) else len(text)


def _end_of_element(text: str, opening: re.Match[str], effort: Effort) -> int:
    depth = 1
    for tag in effort.on_each(_MARKUP.finditer(text, opening.end()), PER_MARK):
        if tag["name"] == opening["name"] and not tag[0].endswith("/>"):
            depth += -1 if tag["closes"] else 1
            if not depth:
                return tag.start()
    return len(text)
