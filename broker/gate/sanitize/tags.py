"""Raw HTML. A tag can fetch only through an attribute, or as a script or style sheet; all other tags stay."""

import html
import re

import nh3

from broker.gate.sanitize.edits import Edit, Span
from broker.gate.sanitize.urls import IMAGE_REMOVED, Hosts

_INERT = {"alt", "title", "class", "id", "lang", "align", "width", "height", "colspan", "rowspan", "start", "open"}
_URL_ATTRIBUTE = {"a": "href", "img": "src"}
_OPENER = re.compile(r"<([A-Za-z][^\s/<>]{0,64}+)")
_WITHOUT_VALUES = re.compile(r"[^=>]*+")
_REST_OF_TAG = re.compile(r"""(?:[^<>"']|"[^<>"]*+"|'[^<>']*+'){0,1000}+>""")
_AUTOLINK = re.compile(r"<(https://[^\s<>]++)>")
_CLOSERS = {name: re.compile(f"</{name}\\s*+>|\\Z", re.IGNORECASE) for name in ("script", "style")}


def tag_edits(text: str, prose: list[Span], hosts: Hosts, has_html: bool = True) -> list[Edit]:
    edits: list[Edit] = []
    done, stop, closers = 0, -1, dict(_CLOSERS)
    # Without HTML, a renderer escapes what no `>` closes, such as the comparison in `i<n; x=1`.
    unclosed = len(text) if has_html else text.rfind(">")
    for start, end in prose:
        for opener in _OPENER.finditer(text, start, end):
            at, name = opener.start(), opener[1].lower()
            if at < done or (at > unclosed and text[at - 1 : at].isalnum()):
                continue
            broken = at, at + 1, "< "  # no parser takes this for a tag, and every character is still there to read
            if name in _CLOSERS:
                closer = closers[name].search(text, at) if name in closers else None
                if closer and closer[0]:
                    done = closer.end()
                    edits.append((at, done, ""))
                else:
                    closers.pop(name, None)
                    edits.append(broken)
                continue
            if at > stop:  # the next `=` or `>`, found once for all the openers before it
                stop = found.end() if (found := _WITHOUT_VALUES.match(text, at)) else at
            if text[stop : stop + 1] != "=":
                continue
            if link := _AUTOLINK.match(text, at):  # as HTML, its query would be attributes; the bare URL links as well
                edits.append((at, link.end(), link[1]))
                continue
            rest = _REST_OF_TAG.match(text, opener.end()) if name in nh3.ALLOWED_TAGS else None
            if rest is None:
                edits.append(broken)
            elif (tag := _rebuilt(name, rest[0], hosts)) is not None:
                edits.append((at, rest.end(), tag))
    return edits


def _rebuilt(name: str, rest: str, hosts: Hosts) -> str | None:
    """The tag with only its harmless attributes, or None if it has no others."""
    attributes: dict[str, str] = {}

    def note(_element: str, attribute: str, value: str) -> None:
        attributes[attribute] = value

    # Read as a <span>, because a table cell on its own would be dropped unread.
    source = f"<span{rest}".encode(errors="replace").decode()
    nh3.clean(source, tags={"span"}, attributes={"span": {*_INERT, "href", "src"}}, attribute_filter=note)
    kept = {
        attribute: value
        for attribute, value in attributes.items()
        if attribute in _INERT or (attribute == _URL_ATTRIBUTE.get(name) and hosts.allows(value))
    }
    if name == "img" and "src" not in kept:
        return IMAGE_REMOVED
    written = "".join(f' {attribute}="{html.escape(value)}"' for attribute, value in kept.items())
    return None if rest in (f"{written}>", f"{written}/>", f"{written} />") else f"<{name}{written}>"
