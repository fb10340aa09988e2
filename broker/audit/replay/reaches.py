"""Replays how far a call or a hand-off reached. Earlier releases missed some links that this one finds.

A log does not prove which release wrote it. So the search of 0.1.0 and 0.2.0 is kept here, never to change: a record
may differ from today's rules only as a release could have made it differ, and a missed link is always a warning.
"""

import html
import math
import re
from collections.abc import Callable, Container
from functools import partial
from typing import Any

from broker.audit.replay.run import Finding, Run
from broker.core import flow
from broker.core.chain import Chain
from broker.core.destinations import Reach, ReachOfLinks, reach_of, reach_of_call, reach_of_links
from broker.core.jsontext import leaves
from broker.core.limits import Arguments
from broker.core.links import PUNCTUATION
from broker.core.policy import Tool, TrustedDestinations

_LINK_START = re.compile(
    r"""https?:[/\\]* | :[/\\]{2} | (?<![^("'=<\s])//(?=\w) | mailto:
      | (?<![\w@./\\-]) (?= www\. | (?:[\w-]++\.)++[^\W\d][\w-]++(?::\d++)?/ | \d++(?:\.\d++){3}[:/]
                          | [\w-]++(?:\.[\w-]++)*?
                            \.(?:com|net|org|info|biz|io|co|ai|app|dev|xyz|me|ru|cn|example)\b(?![@.-]?\w) )""",
    re.IGNORECASE | re.VERBOSE,
)
_LINK_END = re.compile(r'[\s<>"]')
_SCHEME = r"\s*+(?:https?:[/\\]*+|[/\\]{2})"
_HOST_IN_MARKUP = re.compile(
    rf"""(?:=|\][(:])\s*+
         (?: "{_SCHEME}([^"/?\#]*+) | '{_SCHEME}([^'/?\#]*+) | <{_SCHEME}([^>/?\#]*+) | {_SCHEME}([^\s/?\#]*+) )""",
    re.IGNORECASE | re.VERBOSE,
)
_RUNS_ON = re.compile(r"[@\s]|[\"<>][^\"<>]*\.\w")
_ENTITY = re.compile(r"&#x?[0-9a-f]{1,4000};?|&\w{1,32};", re.IGNORECASE)
_MARK = re.compile(r"\.[\w-]|www\.|[pso]:|[:/][/\\]", re.IGNORECASE)


def of_call(run: Run, tool: Tool, args: Arguments) -> Reach:
    if not tool.destinations:
        return Reach.OTHER
    named = flow.named_by_user(run.chain)
    return judged(run, tool.name, lambda of_links: reach_of_call(tool, args, run.policy.trusted, named, of_links))


def of_handoff(run: Run, caller: Chain, callee: str, args: Arguments) -> Reach:
    named = flow.named_by_user(caller)
    return judged(run, callee, lambda of_links: max(Reach.NAMED, of_links(args, run.policy.trusted, named)))


def judged(run: Run, receiver: str, reach_by: Callable[[ReachOfLinks], Reach]) -> Reach:
    """Today's answer, unless the record has the earlier releases'."""
    recorded, todays = Reach[run.facts["reach"].upper()], reach_by(reach_of_links)
    if recorded is todays:
        return todays
    in_full = reach_by(partial(reach_of_links, steps=math.inf))  # releases up to 0.3.0 never gave up a search
    if (
        recorded is not in_full
        and recorded is not reach_by(_earlier_reach_of_links)
        and not reach_by(_reach_of_each_alone) <= recorded < in_full
    ):
        return todays
    if recorded < in_full:
        warning = (
            f"What was sent to {receiver} holds a link that may lead outside the trusted hosts, and was allowed as if "
            "it held none. Releases up to 0.3.0 missed some such links, and later ones do not. The log does not prove "
            "that one of those was in use"
        )
        run.warnings.append(Finding(run.record.seq, run.record.kind, warning))
    return recorded


def _reach_of_each_alone(value: Any, trusted: TrustedDestinations, named: Container[str]) -> Reach:
    """Release 0.3.0 joined the texts in the order of their keys, which no record keeps. It found at least this."""
    each = (reach_of_links(text, trusted, named, steps=math.inf) for text in {*leaves(value)[0]})
    return max(each, default=Reach.TRUSTED)


def _earlier_reach_of_links(value: Any, trusted: TrustedDestinations, named: Container[str]) -> Reach:
    text = " ".join(leaves(value)[0])
    if (as_html := _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)) != text:
        text += " " + as_html
    words = " ".join(filter(_MARK.search, set(text.split())))
    if words and any(_RUNS_ON.search("".join(host).strip()) for host in _HOST_IN_MARKUP.findall(text)):
        return Reach.OTHER
    links = {_LINK_END.split(piece, 1)[0].rstrip(PUNCTUATION) for piece in _LINK_START.split(words)[1:]}
    return max((reach_of("url", link, trusted, named) for link in links if link), default=Reach.TRUSTED)
