"""Which URLs may stay, and where a renderer would find one in running text."""

import html
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from broker.core.addresses import host_matches, url_host
from broker.core.links import HOST_AHEAD, without_line_breaks
from broker.gate.sanitize.edits import Edit, Span

LINK_REMOVED = "[link removed]"
IMAGE_REMOVED = "[image removed]"

# A path on the page's own host, under any decoding: nothing that could become a scheme or a second slash.
_RELATIVE = re.compile(r'/(?![\x00-\x20/\\&])|[^\x00-\x20:/\\&<>?#\]]{1,256}+(?:[/?#\]]|[ \n\r]|\Z)|[?#)0-9"*{]|\Z')
_BARE = re.compile(
    r"(?:https?|ftps?|wss?)(?P<colon>:)(?=[/\\]++[^ \t\r\n/\\]|[\w-]{1,63}+\.\w)"
    r"|(?<![^\W_])(?<![@/.-])www\.(?![^\w \t\r\n]{0,16}+(?:[ \t\r\n]|\Z))"
    rf"|(?<![^\W_])(?<![:/])//(?={HOST_AHEAD})"
    r"|(?:mailto|xmpp):(?=[^\s?]{0,512}+\?)",
    re.IGNORECASE,
)
_HOST = re.compile(r"(?:https://)?+([a-z0-9_.-]{1,253}(?<=[a-z0-9])(?::[0-9]{1,5})?)", re.IGNORECASE | re.ASCII)
# After the host: a path, closing punctuation, or the next Markdown or JSON item. Else it may be part of a longer host.
_HOST_ENDS = re.compile(
    r"""(?:(?:['\u2019]s|\u2014[A-Za-z]++)?[.,;:!*_~)\]}'"`|\u201d\u2019\u00bb\u2026]{0,16}+"""
    r"""|(?:\]\(|"[,:])[\w"():,]{0,64}+)(?:[\s/?#<>]|\Z)"""
)
# A renderer reads on to a plain space. Before an @, in any spelling, the allowed name would be a user's name.
_NO_USER = re.compile(r"(?:[^ \t\r\n/?#@&]|&(?!#|commat)){0,1000}+(?:[ \t\r\n/?#]|\Z)")
_BEFORE_TARGET = re.compile(r"""(?:[(=<"']|\]:)\s*+\Z""")
_LOG_LINE = re.compile(r"\]: ++(?:\w++:[ \t\r\n]|[A-Z]:\\\w)")  # [ERROR]: KeyError: 7, or a Windows path
_REST = re.compile(r"""(?:[^\s<>"`()\[\]]|\([^\s<>"`()]{0,256}+\)|\[[^\s<>"`\[\]]{0,256}+\])*+""")
_ESCAPED_WORD = re.compile(r"(?<![^\s<>`])(?=[^\s<>`]*?(?:&#?\w{1,32};|\\[:/.]))[^\s<>`]++")
_ENTITY_START = re.compile(r"&(?=#?\w)")
_DESTINATION = re.compile(r"\][(:](?=[\s>]*+<?+())")


class Hosts:
    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = [host.strip().lower() for host in ([allowed] if isinstance(allowed, str) else allowed)]
        self.allows = cache(self._allows)  # one long reference may be used many times

    def _allows(self, url: str) -> bool:
        """For a URL as a parser has decoded it."""
        if host := url_host(url):
            return host_matches(host, self._allowed)
        return _RELATIVE.match(without_line_breaks(url)) is not None

    def bare_url_edits(self, text: str, code: Sequence[Span] = ()) -> list[Edit]:
        """Remove URLs that renderers turn into links. In code they stay readable, as https[:]//host."""

        def in_code(position: int) -> bool:
            index = bisect_right(code, (position, len(text))) - 1
            return index >= 0 and position < code[index][1]

        edits, done = [], 0
        for match in self._foreign(text):
            if in_code(match.start()):
                if match["colon"]:
                    edits.append((*match.span("colon"), "[:]"))
                elif match[0] == "//" and _BEFORE_TARGET.search(text, max(match.start() - 16, 0), match.start()):
                    edits.append((*match.span(), "[//]"))  # not every renderer agrees on what is code
            elif match.start() >= done:
                rest = _REST.match(text, match.end())
                done = match.end() + len(rest[0].rstrip(".,;:!?*_~'") if rest else "")
                edits.append((match.start(), done, LINK_REMOVED))
        if "&" in text or "\\" in text:  # some renderers look for URLs after decoding
            for word in _ESCAPED_WORD.finditer(text):
                decoded = html.unescape(
                    re.sub(r"\\([:/.])", r"\1", re.sub(r"(?<=&#)0+|(?<=[0-9]{9})[0-9]+", "", word[0]))
                )
                if self._count(decoded) > self._count(word[0]):
                    readable = _ENTITY_START.sub("[&]", word[0]) if in_code(word.start()) else LINK_REMOVED
                    edits += [(*word.span(), readable)] if readable != word[0] else []
        return edits

    def near_link_edits(self, text: str, prose: list[Span]) -> list[Edit]:
        """Break up `](` and `]:` before a foreign URL, which a more lenient renderer might take for a link."""
        return [
            (match.start(), match.start() + 1, "]\\")
            for start, end in prose
            for match in _DESTINATION.finditer(text, start, end)
            if not (_RELATIVE.match(text, match.start(1)) or _LOG_LINE.match(text, match.start()))
            and not self._starts_allowed(text, match.start(1))
        ]

    def _foreign(self, text: str) -> Iterator[re.Match[str]]:
        return (match for match in _BARE.finditer(text) if not self._starts_allowed(text, match.start()))

    def _count(self, text: str) -> int:
        return sum(1 for _ in self._foreign(text))

    def _starts_allowed(self, text: str, position: int) -> bool:
        match = _HOST.match(text, position)
        if not (match and _HOST_ENDS.match(text, match.end()) and _NO_USER.match(text, match.end())):
            return False
        host = url_host(f"https://{match[1]}")
        return host is not None and host_matches(host, self._allowed)
