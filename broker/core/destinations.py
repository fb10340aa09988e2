"""Where a call would send data: inside the trust boundary, to somewhere that the user named, or elsewhere."""

import html
import re
from collections.abc import Container, Iterator
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any

from broker.core.addresses import host_matches, is_clean_page, parse_email, url_host
from broker.core.arguments import flatten, reach
from broker.core.jsontext import leaves
from broker.core.policy import Tool, TrustedDestinations


class Reach(IntEnum):
    """Ordered, so that a call's reach is the greatest of its destinations'."""

    TRUSTED = 0
    NAMED = 1
    OTHER = 2


_PUNCTUATION = "\"'`()[]<>{},.;:!?*\u2018\u2019\u201c\u201d\u00ab\u00bb"
_SCHEME = re.compile(r"https?://", re.IGNORECASE)
_TOKEN = re.compile(r"[^\s,;<>\"|]+")
# Where a browser, or a chat or mail client that makes links of plain text, would see one begin.
_LINK_START = re.compile(
    r"""https?:[/\\]* | :[/\\]{2} | (?<![^("'=<\s])//(?=\w) | mailto:
      | (?<![\w@./\\-]) (?= www\. | (?:[\w-]++\.)++[^\W\d][\w-]++(?::\d++)?/ | \d++(?:\.\d++){3}[:/]
                          | [\w-]++(?:\.[\w-]++)*?
                            \.(?:com|net|org|info|biz|io|co|ai|app|dev|xyz|me|ru|cn|example)\b(?![@.-]?\w) )""",
    re.IGNORECASE | re.VERBOSE,
)
# Every word in which a link starts has one of these marks. Each begins with one sign, so it is found far sooner.
_MARKS = [re.compile(mark) for mark in (r"\.(?:[\w-]|(?<=[wW]{3}\.))", r":(?:[/\\]|(?i:(?<=[pso]:)))", r"/[/\\]")]
_ANY_MARK = re.compile("|".join(mark.pattern for mark in _MARKS))
_LINK_TEXT = re.compile(r"[^\s<>\"]*")
# As the target of an HTML attribute or a Markdown link, a host runs on past what would end it in plain text.
_TARGET_STARTS = [re.compile(rf"""{sign}\s*+(["'<]?)\s*+(?i:https?:[/\\]*+|[/\\]{{2}})""") for sign in ("=", r"\][(:]")]
_HOST_AFTER = {quote: re.compile(f"[^{end}/?#]*") for quote, end in (('"', '"'), ("'", "'"), ("<", ">"), ("", r"\s"))}
_RUNS_ON = re.compile(r"[@\s]|[\"<>][^\"<>]*\.\w")
_ENTITY = re.compile(r"(&(?:#x?[0-9a-f]{1,4000};?|\w{1,32};))", re.IGNORECASE)
_STRETCH_CHARS = 1024
_LONG_CHARS = 32 * 1024


class Named:
    """The whole tokens of a user's request. It is read only once a destination needs them."""

    def __init__(self, request: str) -> None:
        self._request = request

    def __contains__(self, spelling: object) -> bool:
        return spelling in (_of_long_request if len(self._request) > _LONG_CHARS else _of_request)(self._request)


def _tokens_of(request: str) -> frozenset[str]:
    tokens = _TOKEN.findall(request.replace("](", " "))  # chat clients write links as [label](to) or <to|label>
    return frozenset(_plain(token.strip(_PUNCTUATION).removeprefix("mailto:")) for token in set(tokens)) - {""}


# Tokens take about ten times the memory of their text.
_of_request, _of_long_request = lru_cache(maxsize=16)(_tokens_of), lru_cache(maxsize=1)(_tokens_of)


def destinations_of(tool: Tool, args: dict[str, Any]) -> list[tuple[str, Any]]:
    """One that its name cannot reach cleanly is there too, and is neither trusted nor named."""
    return [
        (kind, value)
        for name, kind in tool.destinations.items()
        for value in flatten(reach(args, name))
        if value is not None and (kind, value) != ("email", "")
    ]


def reach_of_call(tool: Tool, args: dict[str, Any], trusted: TrustedDestinations, named: Container[str]) -> Reach:
    declared = [_reach(kind, value, trusted, named) for kind, value in destinations_of(tool, args)]
    if not declared or Reach.OTHER in declared:
        return Reach.OTHER
    rest = {name: value for name, value in args.items() if name not in tool.destinations and name not in tool.inject}
    return max(*declared, reach_of_links(rest, trusted, named))


def reach_of_links(value: Any, trusted: TrustedDestinations, named: Container[str]) -> Reach:
    furthest, text = Reach.TRUSTED, " ".join(leaves(value)[0])
    if "&" in text and (as_html := _unescaped(text)) != text:
        text += " " + as_html
    words = _marked_words(text)
    if words and _has_host_that_runs_on(text):
        return Reach.OTHER
    trusted_sites = set()
    for link in _links(" ".join(words)):
        site, _, page = link.partition("/")
        if site in trusted_sites and is_clean_page(page):
            continue
        how_far = _reach("url", link, trusted, named)
        if how_far is Reach.OTHER:
            return how_far
        if how_far is Reach.TRUSTED:
            trusted_sites.add(site)
        furthest = max(furthest, how_far)
    return furthest


def _unescaped(text: str) -> str:
    pieces = _ENTITY.split(text)
    pieces[1::2] = map(cache(html.unescape), pieces[1::2])
    return "".join(pieces)


def _has_host_that_runs_on(text: str) -> bool:
    """One target may begin inside another, and hides nothing by that."""
    hosts = set()
    for pattern in _TARGET_STARTS:
        read_to = dict.fromkeys(_HOST_AFTER, 0)
        for start in pattern.finditer(text):
            quote, at = start[1], start.end()
            if at >= read_to[quote] and (host := _HOST_AFTER[quote].match(text, at)):  # or it ends one that was read
                hosts.add(host[0].strip())
                read_to[quote] = host.end()
    return any(map(_RUNS_ON.search, hosts))


def _reach(kind: str, value: Any, trusted: TrustedDestinations, named: Container[str]) -> Reach:
    if isinstance(value, bool) or not isinstance(value, str | int):
        return Reach.OTHER
    text = str(value)
    if kind == "email":
        address = parse_email(text)
        if address is None:
            return Reach.OTHER
        is_trusted, spellings = host_matches(address.rpartition("@")[2], trusted.email_domains), [address]
    elif kind == "url":
        host = url_host("https://" + _without_scheme(text))
        if host is None:
            return Reach.OTHER
        # Naming one page does not name the rest of its site, where anybody might host a form.
        is_trusted, spellings = host_matches(host, trusted.url_hosts), [text, host]
    else:
        is_trusted, spellings = text in trusted.names, [text]
    if is_trusted:
        return Reach.TRUSTED
    return Reach.NAMED if any(_plain(spelling) in named for spelling in spellings) else Reach.OTHER


def _without_scheme(text: str) -> str:
    scheme = _SCHEME.match(text)
    return text[scheme.end() :] if scheme else text


def _plain(text: str) -> str:
    """Letter case matters in a path, and nowhere else."""
    host, slash, path = _without_scheme(text).rstrip("/").partition("/")
    return host.lower() + slash + path


def _links(text: str) -> Iterator[str]:
    """Each ends where the next begins, if not before."""
    for piece in _LINK_START.split(text)[1:]:
        if (found := _LINK_TEXT.match(piece)) and (link := found[0].rstrip(_PUNCTUATION)):
            yield link


def _marked_words(text: str) -> list[str]:
    """Once each. Only the stretches that have a mark are split into words."""
    words, start = set(), 0
    while start < len(text):
        end = text.find(" ", start + _STRETCH_CHARS) + 1 or len(text)
        for mark in _MARKS:
            if mark.search(text, start, end):
                words.update(text[start:end].split())
                break
        start = end
    return list(filter(_ANY_MARK.search, words))
