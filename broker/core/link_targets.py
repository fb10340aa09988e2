"""What could be the target of a tag or of a Markdown link, in the texts of one message.

A tool may put those texts together in any order. So a tag in one counts for all the others, and a target that one
leaves open is read on into each of the others.
"""

import re
from collections import Counter
from collections.abc import Iterator

from broker.core.effort import Effort

MORE = " @\udfff"
"""Ends a target that another text could go on with. Its `@` is the worst that could follow a host."""

_PER_TEXT, _PER_TRY, _PER_TARGET, _PER_SIGN = 4, 40, 14, 6

_TAG_START = re.compile("<[A-Za-z]")
# One target may begin inside another. Then either both are found, or the outer runs on to the end of the inner.
# With each pattern are the openings that put a text inside such a target.
_IN_TAGS = {
    re.compile(r'=\s*+"(?=([^"]*+))'): ['="'],
    re.compile(r"=\s*+'(?=([^']*+))"): ["='"],
    re.compile(r"""=\s*+(?!["'])((?:[^ \t\r\n\f>=]++|=\s*+)*+)"""): ["=", "=="],
    re.compile(r"<((?i:https?|ftp|wss?):[^ \t\r\n<>]*+)"): [],  # Markdown's autolink
    re.compile(r"<(?i:style)(.*?)(?:</(?i:style)>|\Z)", re.DOTALL): ["<style"],
}
_AFTER_LABEL = re.compile(r"\][(:][\s>]*+((?:[^ \t\r\n\\\]]++|\\[\\\s]?|\](?:[(:][\s>]*+)?)*+)")
_AFTER_LABEL_IN_BRACKETS = re.compile(r"\][(:][\s>]*+<((?:[^>\n\\\]]++|\\[\\>\n]?|\](?:[(:][\s>]*+)?)*+)")
_OPENINGS = _IN_TAGS | {_AFTER_LABEL: ["]("], _AFTER_LABEL_IN_BRACKETS: ["](<", "](<]("]}
# The end of a page, of a tag or of base64. Its last line break cannot be in the middle of a link.
_AT_REST = re.compile(rf"(?:</\w++>|\A[A-Za-z0-9+/\s]*+=++|\A\s*+/?>)\s*+{MORE[1:]}\Z")

_SEVERAL = -1

type _Found = tuple[re.Pattern[str], list[str], int]  # with the place of the text that opened them, or _SEVERAL


def targets_in(texts: list[str], effort: Effort) -> set[str]:
    """Neither they nor the effort depend on the order of `texts`."""
    counts = Counter(texts)  # a table repeats its keys, and a text that is there twice can already follow itself
    texts = [*counts, *(text for text, count in counts.items() if count > 1)]
    targets: set[str] = set()
    opened_by: dict[str, int] = {}
    searched: dict[str, int] = {}
    finds = _within_each(texts, effort)
    while True:
        for pattern, found, place in finds:
            if found[-1].endswith(MORE[1:]):  # if any runs on to the end, the last does
                for opening in _OPENINGS[pattern]:
                    opened_by[opening] = place if opened_by.get(opening, place) == place else _SEVERAL
                if _AT_REST.search(found[-1]):
                    found[-1] = found[-1].removesuffix(MORE[1:]).rstrip() + MORE
            targets.update(found)
        if not (new := dict(opened_by.items() - searched.items())):
            effort.spend(_PER_TARGET * len(targets))
            return targets
        searched |= new
        finds = _going_on(new, texts, effort)


def _within_each(texts: list[str], effort: Effort) -> Iterator[_Found]:
    end = MORE if len(texts) > 1 else ""
    effort.spend(_PER_TEXT * len(texts))
    tags = {place: tag.start() for place, text in enumerate(texts) if "<" in text and (tag := _TAG_START.search(text))}
    for place, text in enumerate(texts):
        start = 0 if len(tags) > (place in tags) else tags.get(place)
        if start is not None and ("=" in text or "<" in text):
            effort.spend(_PER_TRY + _PER_SIGN * text.count("="))
            for pattern in _IN_TAGS:
                if found := pattern.findall(text + end, start):
                    yield pattern, found, place
        if "]" in text:
            effort.spend(_PER_TRY + _PER_SIGN * text.count("]"))
            for pattern in (_AFTER_LABEL, _AFTER_LABEL_IN_BRACKETS) if "<" in text else (_AFTER_LABEL,):
                if found := pattern.findall(text + end):
                    yield pattern, found, place


def _going_on(opened_by: dict[str, int], texts: list[str], effort: Effort) -> Iterator[_Found]:
    """No text follows itself."""
    for opening, opener in opened_by.items():
        effort.spend(_PER_TRY * len(texts) + sum(map(len, texts)) // 8)
        for place, text in enumerate(texts):
            if place != opener:
                continued = f"{opening} {text}{MORE}"
                for pattern in _OPENINGS:
                    if target := pattern.match(continued):
                        yield pattern, [target[1]], opener
