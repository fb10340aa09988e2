"""Where a text could send its reader, whether it is shown as plain text, as Markdown or as HTML.

No one parser will do, since renderers disagree on what is markup. So the words are searched for links, and whatever
could be the target of a tag or of a Markdown link is searched again, as it would reach a browser's URL parser.
"""

import html
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import filterfalse

from broker.core.effort import Effort
from broker.core.link_targets import MORE, targets_in

PUNCTUATION = "\"'`()[]<>{},.;:!?*\u2018\u2019\u201c\u201d\u00ab\u00bb"
ANYWHERE = "?"
"""Stands for a link whose host is in doubt. It is no host, so it is neither trusted nor named."""
HOST_AHEAD = r"[^ \t\r\n/?\#\[\]()]*?(?:\.[\w%]|@\S)|\[[0-9a-f]*+:"
"""A pattern for what must follow a bare `//` before a renderer makes a link of it."""

MAX_STEPS = 8_000_000
"""For one decision, which holds up every other. What is charged must not depend on the order of a set."""
_PER_LINK, _PER_NEW_ENTITY, _PER_ESCAPE, _PER_WORD, _PER_SIGN = 25, 50, 20, 14, 6

_FLAGS = re.IGNORECASE | re.VERBOSE
_BARE_SLASHES = rf"""//(?i:(?<![^("'=<\s]//)(?=\w)|(?<![^\W_]//)(?<!///)/*+(?={HOST_AHEAD}))"""
# Where a browser, or a chat or mail client that makes links of plain text, would see one begin.
_LINK_START = re.compile(
    rf"""https?:[/\\]* | :[/\\]{{2}} | mailto: | {_BARE_SLASHES}
      | (?<![\w@./\\-]) (?= (?:[\w-]++\.)++[^\W\d][\w-]++(?::\d++)?/ | \d++(?:\.\d++){{3}}[:/]
                          | [\w-]++(?:\.[\w-]++)*?
                            \.(?:com|net|org|info|biz|io|co|ai|app|dev|xyz|me|ru|cn|example)_*+(?![@.-]?\w) )
      | (?=www\.)(?<![^\W_])(?<![@./\\-])""",
    _FLAGS,
)
# Every word in which a link starts has one of these marks. Each begins with one sign, so it is found far sooner.
_MARKS = [
    re.compile(r"\.(?:[^\W\d]|\d++[:/]|(?<=[wW]{3}\.))"),
    re.compile(r":(?:[/\\]{2}|(?i:(?<=[pso]:)))"),
    re.compile(_BARE_SLASHES),
]
_ANY_MARK = re.compile("|".join(mark.pattern for mark in _MARKS))
# Looser ones: a text without any of these has no target that a browser could read as a link.
_HINTS = [re.compile(hint) for hint in (r"\.(?:[\w-]|(?<=[wW]{3}\.))", r":(?:[/\\]|(?i:(?<=[pso]:)))", r"/[/\\]")]
_CUT_MARKS = [re.compile(r"/[\t\r\n]"), re.compile(r":(?<![^\s>]:)")]  # by a line break, in an attribute
_STRETCH_CHARS = 1024
# A link, and what some renderers would take for more of its host.
_LINK_TEXT = re.compile(r'([^\s<>"]*+)([^ \t\r\n/?#]*+)')
_LONGER_HOST = re.compile(r'"[^\s<>:]*?[.%\u3002\uff0e\uff61][\w%]')
_HOST = re.compile(r'[^\s<>"]*+')

_AS_WRITTEN = re.compile(r"(?:https?://)?+(?:[^\\&@:/\s]++|/(?![/.%])| )*+")
_LINE_BREAK = re.compile(r"[^\S ][\s>]*+")
_ESCAPE = re.compile(r"\\(?:([0-9A-Fa-f]{1,6}+)(?:\r\n|\s)?|(.))", re.DOTALL)  # CSS's, which include Markdown's
# A scheme, or slashes. The first sign stands apart, in both cases, so that a search skips to it.
_AUTHORITY = r"""(?-i:[hHfFwWmM/\\]) (?<![^\W_].)
    (?: (?:(?<=h)ttps?|(?<=f)tp|(?<=w)ss?|(?<=m)ailto):[/\\]*+ | (?<=[/\\])(?<![/\\].)[/\\]++ )"""
_WITH_USER = re.compile(rf"{_AUTHORITY} (?:(?!{_AUTHORITY})[^/?\#@])*+ @", _FLAGS)
# Without a dot or the look of an IP address, it is more likely a pattern or a comment in code.
_BEFORE_HOST = re.compile(
    rf"{_AUTHORITY} (?= (?:(?!{_AUTHORITY})[^\s/\\?\#])*? (?:[.%]\w|[^\0-~]) | \[[0-9a-f]*+: | \d{{8}} | 0x )", _FLAGS
)
_ENTITY = re.compile(r"(&(?:#x?0*+[0-9a-f]{0,8};?|\w{1,32};|amp))", re.IGNORECASE)
_PADDING = re.compile("(?<=#)0+(?=[0-9])|(?<=#[xX])0+(?=[0-9A-Fa-f])")
_MAX_DECODINGS = 4  # a frame's document is an attribute, and is decoded once more than the page around it
# Targets within targets, each read in several ways, can come to many times the text, and all of it would be searched.
_MAX_GROWTH, _SPARE_CHARS = 2, 256 * 1024
_JOINED_ON = re.compile(f"{MORE[1:]}(?<=[^ ]..)")  # a line break or an escape has taken the space before it
_STEP_BACK = re.compile(r"[/\\](?:\.|%2[eE]){2}(?![.\w])")


def links_in(texts: list[str], effort: Effort) -> Iterator[str]:
    """Each without its scheme. An address, `@host`, is one that a link before it could take for its own host."""
    text = " ".join(texts)
    words = _marked_words(text, effort)
    if not (words or "&" in text or "\\" in text or (("<" in text or "]" in text) and _may_hide_a_link(text))):
        return  # as for most texts
    if "&" in text and (as_html := _unescaped(text, effort)) != text:
        words |= _marked_words(as_html, effort)
    if targets := _targets(texts, text, effort):
        decoded = _as_decoded(targets, effort)
        if decoded is None or len(decoded) > _MAX_GROWTH * len(text) + _SPARE_CHARS or _is_in_doubt(decoded, effort):
            yield ANYWHERE
            return
        words |= _marked_words(_BEFORE_HOST.sub(" https://", decoded), effort)
    pieces = _LINK_START.split(_joined(words, effort))[1:]
    effort.spend(_PER_LINK * len(pieces))
    for piece in pieces:  # each ends where the next begins, if not before
        if found := _LINK_TEXT.match(piece):
            if link := found[1].rstrip(PUNCTUATION):
                yield link
            if found[2] and "/" not in found[1]:
                yield from _further_hosts(found[2])


def may_leave_its_page(texts: list[str], effort: Effort) -> bool:
    """Whether a link could go on past what seems to end it, and then climb to another page of its site."""
    text = " ".join(texts)
    if _LINK_START.search(_joined(filter(_STEP_BACK.search, _marked_words(text, effort)), effort)):
        return True
    return bool(_STEP_BACK.search(_as_decoded(_targets(texts, text, effort), effort) or ""))


def without_line_breaks(url: str) -> str:
    """A URL parser skips tabs and line ends, and Markdown drops the indent and quote marks of the next line."""
    return _LINE_BREAK.sub("", url)


def _may_hide_a_link(text: str) -> bool:
    return any(hint.search(text) for hint in (_HINTS + _CUT_MARKS if "<" in text else _HINTS))


def _joined(words: Iterable[str], effort: Effort) -> str:
    """To be searched for the starts of links."""
    text = " ".join(words)
    effort.spend(2 * len(text) + text.count(".") + text.count(":") + text.count("/"))
    return text


def _is_in_doubt(targets: str, effort: Effort) -> bool:
    """Whether one has a user, or would run into another text. The charge covers the search for hosts too."""
    effort.spend(len(targets) // 2 + _PER_SIGN * sum(map(targets.count, ":/\\")))
    return "@" in targets and bool(_WITH_USER.search(targets) or _JOINED_ON.search(targets))


def _further_hosts(rest: str) -> Iterator[str]:
    if "@" in rest and (host := _HOST.match(rest, rest.rindex("@"))):
        yield host[0].rstrip(PUNCTUATION)
        rest = rest[host.end() :]
    if _LONGER_HOST.match(rest):
        yield ANYWHERE


def _targets(texts: list[str], text: str, effort: Effort) -> str:
    """Those that a browser could read otherwise than as the words in them, with an end of any host between."""
    if "<" not in text and "]" not in text:
        return ""
    return " ? ".join(sorted(filterfalse(_AS_WRITTEN.fullmatch, targets_in(texts, effort))))


def _as_decoded(targets: str, effort: Effort) -> str | None:
    """After any of the steps that renderers take, one reading after another. None if they do not come to an end."""
    readings = latest = {targets, _without_escapes(targets, effort)}
    for _ in range(_MAX_DECODINGS):
        if not (latest := {_unescaped(each, effort) for each in latest} - readings):
            break
        readings = readings | latest
    else:
        return None
    readings |= {_without_escapes(each, effort) for each in readings}
    for reading in list(readings):
        unbroken, breaks = _LINE_BREAK.subn("", reading)
        effort.spend(len(reading) // 4 + _PER_SIGN * breaks)
        readings.add(unbroken)
    return " ? ".join({target for reading in readings for target in reading.split(" ? ")})  # most read the same in all


def _without_escapes(text: str, effort: Effort) -> str:
    effort.spend(_PER_ESCAPE * text.count("\\"))
    return _ESCAPE.sub(_escaped, text)


def _escaped(escape: re.Match[str]) -> str:
    return escape[2] or chr(min(int(escape[1], 16), 0x10FFFF))


def _unescaped(text: str, effort: Effort) -> str:
    effort.spend(len(text) // 8 + _PER_SIGN * text.count("&"))
    pieces = _ENTITY.split(text)
    effort.spend(_PER_NEW_ENTITY * len(set(pieces[1::2])))
    pieces[1::2] = map(cache(lambda entity: html.unescape(_PADDING.sub("", entity))), pieces[1::2])
    return "".join(pieces)


def _marked_words(text: str, effort: Effort) -> set[str]:
    """Only the stretches that have a mark are split into words, and a wide space ends none."""
    words, start = set(), 0
    while start < len(text):
        end = text.find(" ", start + _STRETCH_CHARS) + 1 or len(text)
        for mark in _MARKS:
            if mark.search(text, start, end):
                words.update(text[start:end].replace("\n", " ").split(" "))
                break
        start = end
    if words:
        words = set(filter(_ANY_MARK.search, words))
        effort.spend(_PER_WORD * len(words))
    return words
