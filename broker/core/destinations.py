"""Where a call would send data: inside the trust boundary, to somewhere that the user named, or elsewhere."""

import re
from collections.abc import Callable, Container
from enum import IntEnum
from functools import lru_cache
from typing import Any

from broker.core.addresses import host_matches, is_clean_page, parse_email, url_host
from broker.core.arguments import flatten, reach
from broker.core.effort import Effort, TooCostly
from broker.core.jsontext import leaves
from broker.core.links import MAX_STEPS, PUNCTUATION, links_in, may_leave_its_page
from broker.core.policy import Tool, TrustedDestinations


class Reach(IntEnum):
    """Ordered, so that a call's reach is the greatest of its destinations'."""

    TRUSTED = 0
    NAMED = 1
    OTHER = 2


ReachOfLinks = Callable[[Any, TrustedDestinations, Container[str]], Reach]

_SCHEME = re.compile(r"https?://", re.IGNORECASE)
_TOKEN = re.compile(r"[^\s,;<>\"|]+")
_LONG_CHARS = 32 * 1024
_STEPS_PER_ADDRESS = 80


class Named:
    """The whole tokens of a user's request. It is read only once a destination needs them."""

    def __init__(self, request: str) -> None:
        self._request = request

    def __contains__(self, spelling: object) -> bool:
        return spelling in (_of_long_request if len(self._request) > _LONG_CHARS else _of_request)(self._request)


def _tokens_of(request: str) -> frozenset[str]:
    tokens = _TOKEN.findall(request.replace("](", " "))  # chat clients write links as [label](to) or <to|label>
    return frozenset(_plain(token.strip(PUNCTUATION).removeprefix("mailto:")) for token in set(tokens)) - {""}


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


def reach_of_call(
    tool: Tool,
    args: dict[str, Any],
    trusted: TrustedDestinations,
    named: Container[str],
    of_links: ReachOfLinks | None = None,
) -> Reach:
    declared = [reach_of(kind, value, trusted, named) for kind, value in destinations_of(tool, args)]
    if not declared or Reach.OTHER in declared:
        return Reach.OTHER
    return max(*declared, (of_links or reach_of_links)(searched_for_links(tool, args), trusted, named))


def searched_for_links(tool: Tool, args: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in args.items() if name not in tool.destinations and name not in tool.inject}


def reach_of_links(value: Any, trusted: TrustedDestinations, named: Container[str], steps: float = MAX_STEPS) -> Reach:
    try:
        return _reach_of_texts(leaves(value)[0], trusted, named, Effort(steps))
    except TooCostly:
        return Reach.OTHER


def _reach_of_texts(texts: list[str], trusted: TrustedDestinations, named: Container[str], effort: Effort) -> Reach:
    furthest, trusted_sites = Reach.TRUSTED, set()
    for link in links_in(texts, effort):
        site, _, page = link.partition("/")
        if site in trusted_sites and is_clean_page(page):
            continue
        effort.spend(_STEPS_PER_ADDRESS)
        if site.startswith("@") and reach_of("email", f"anybody{link}", trusted, ()) is Reach.TRUSTED:
            continue
        how_far = reach_of("url", link.removeprefix("@"), trusted, named)
        if how_far is Reach.OTHER:
            return how_far
        if how_far is Reach.TRUSTED:
            trusted_sites.add(site)
        furthest = max(furthest, how_far)
    return Reach.OTHER if furthest is Reach.NAMED and may_leave_its_page(texts, effort) else furthest


def reach_of(kind: str, value: Any, trusted: TrustedDestinations, named: Container[str]) -> Reach:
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
