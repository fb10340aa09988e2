"""Removes images and links that lead to hosts which are not allowed, since showing one can send data out.

The parsers say what is a link, a tag or code. Renderers differ at the edges, so whatever merely resembles a link or a
tag outside code is broken up as well. An edit can join its neighbours into new markup, so the result is parsed again
until nothing is left to do. Text that does not settle, or is too intricate to parse in linear time, loses all markup.
"""

import re
from collections.abc import Iterable

from broker.gate.sanitize.edits import apply, outside
from broker.gate.sanitize.urls import Hosts
lazy from broker.gate.sanitize.markdown import read
lazy from broker.gate.sanitize.tags import tag_edits

MAX_PASSES = 4

_MARKUP = re.compile(r"<[A-Za-z]|\][(:]")
_ANY_OPENER = re.compile(r"<(?=[^\s<])|\](?=[(:])")


def sanitize(text: str, allowed_hosts: Iterable[str] = ()) -> str:
    """`text`, fit to be shown as Markdown or plain text. Hosts match exactly unless written `*.`, over https only."""
    hosts = Hosts(allowed_hosts)
    for _ in range(MAX_PASSES):
        cleaned = _clean_once(text, hosts)
        if cleaned is None:
            break
        if cleaned == text:
            return text
        text = cleaned
    text = apply(text, hosts.bare_url_edits(text))
    return _ANY_OPENER.sub(lambda opener: "< " if opener[0] == "<" else "]\\", text)


def _clean_once(text: str, hosts: Hosts) -> str | None:
    """The same text if it is clean, and None if the parsers cannot vouch for it."""
    if not (_MARKUP.search(text) or hosts.bare_url_edits(text)):
        return text
    # A table cell ends a code span, so code is only what is code both with tables and without.
    for tables in (True, False) if "|" in text else (True,):
        reading = read(text, hosts, tables)
        if reading is None:
            return None
        prose = outside(reading.code, len(text))
        edits = [*reading.edits, *tag_edits(text, prose, hosts, has_html=bool(reading.html))]
        edits += hosts.bare_url_edits(text, reading.code)
        if edits := edits or hosts.near_link_edits(text, prose):
            return apply(text, edits)
        if reading.leaks or any(tag_edits(html, [(0, len(html))], hosts) for html in reading.html):
            return None
    return text
