"""Asks markdown-it where links, images and code are. It gives no positions within a block, so its rules note them."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from broker.gate.sanitize.edits import Edit, Span
from broker.gate.sanitize.urls import IMAGE_REMOVED, LINK_REMOVED, Hosts

# The parser looks ahead from each of these, so within one paragraph their number is bounded.
MAX_OPENERS = 2000  # [ and <
MAX_DECLARATIONS = 20  # <! and <?
MAX_NESTING = 20  # it passes over deeper blocks in silence
MAX_LOOKS_PER_LINE = 20

_WORTH_PARSING = re.compile(r"[`<]|\]\(")

Rule = Callable[[StateInline, bool], bool]


@dataclass
class Reading:
    edits: list[Edit] = field(default_factory=list)
    code: list[Span] = field(default_factory=list)
    # What a renderer would emit, whatever became of the positions:
    html: list[str] = field(default_factory=list)
    leaks: bool = False


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True  # other renderers link what this one would leave as text

    def normalizeLink(self, url: str) -> str:
        return url


def _noting(rule: Rule) -> Rule:
    def noted(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        matched = rule(state, silent)
        if matched and not silent and state.src is state.env["source"]:  # an image's label is parsed apart
            for token in state.tokens[count : count + 2]:
                if token.type != "text":
                    token.meta["span"] = start, state.pos
                    if token.type == "link_open" and token.markup != "autolink":
                        token.meta["label_end"] = state.md.helpers.parseLinkLabel(state, start)
                    break
        return matched

    return noted


class _TooCostly(Exception):
    pass


def _meter(state: StateBlock, *_: object) -> bool:
    """A block rule that never matches. Lazy quotes are scanned again and again, and short table rows are filled out."""
    state.env["looks_left"] -= 1
    if state.env["looks_left"] < 0 or len(state.tokens) > 4 * len(state.src) + 1000:
        raise _TooCostly
    return False


@cache
def _parser(tables: bool) -> MarkdownIt:
    parser = _Parser("commonmark", {"maxNesting": MAX_NESTING}).disable(["inline", "emphasis", "entity", "text_join"])
    parser.block.ruler.before("table", "meter", _meter, {"alt": ["paragraph", "reference", "blockquote", "list"]})
    rules = {"backticks": "backtick", "link": "link", "image": "image", "autolink": "autolink"}
    for name, function in rules.items():
        parser.inline.ruler.at(name, _noting(getattr(rules_inline, function)))
    return parser.enable("table") if tables else parser


def read(text: str, hosts: Hosts, tables: bool) -> Reading | None:
    """None for text past the limits above."""
    parser, reading = _parser(tables), Reading()
    starts = [0, *(line_end.end() for line_end in re.finditer(r"\r\n?|\n", text)), len(text)]
    env: dict[str, Any] = {"looks_left": MAX_LOOKS_PER_LINE * len(starts) + 1000}
    try:
        blocks = parser.parse(text, env)
    except _TooCostly:
        return None
    cursor = 0
    for block in blocks:
        first, last = block.map or (0, 0)
        if block.level >= MAX_NESTING - 1:
            return None
        if block.type in ("fence", "code_block"):
            reading.code.append((starts[first], starts[last]))
        elif block.type == "html_block":
            reading.html.append(block.content)
        elif block.type == "inline":
            source = env["source"] = block.content
            place, cursor = _placer(text, starts, first, source, cursor)
            if not _WORTH_PARSING.search(source) and not (env.get("references") and "[" in source):
                continue
            if source.count("[") + source.count("<") > MAX_OPENERS:
                return None
            if source.count("<!") + source.count("<?") > MAX_DECLARATIONS:
                return None
            for token in _walk(parser.inline.parse(source, parser, env, [])):
                _note(token, place, hosts, reading)
    reading.code.sort()
    return reading


def _walk(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from _walk(token.children or [])


def _note(token: Token, place: Callable[[int], int] | None, hosts: Hosts, reading: Reading) -> None:
    if token.type == "html_inline":
        reading.html.append(token.content)
    url = str(token.attrs.get("href") or token.attrs.get("src") or "")
    is_address = token.markup == "autolink" and url.startswith("mailto:") and "?" not in url
    foreign = not is_address and not hosts.allows(url)
    reading.leaks |= foreign
    if place is None or "span" not in token.meta:
        return
    start, end = token.meta["span"]
    if token.type == "code_inline":
        reading.code.append((place(start), place(end)))
    elif foreign and "label_end" in token.meta:  # the label stays
        reading.edits += [
            (place(start), place(start + 1), ""),
            (place(token.meta["label_end"]), place(end), f" {LINK_REMOVED}"),
        ]
    elif foreign:
        reading.edits.append((place(start), place(end), IMAGE_REMOVED if token.type == "image" else LINK_REMOVED))


def _placer(
    text: str, starts: list[int], first: int, source: str, cursor: int
) -> tuple[Callable[[int], int] | None, int]:
    """Maps positions in a block's content to the text, where its lines follow quote marks, bullets or other cells.

    Also returns where the content ends. There is no map if the parser rewrote a line.
    """
    offsets, shifts, offset = [], [], 0
    for number, line in enumerate(source.split("\n"), first):
        bare = line.lstrip()
        found = text.find(bare, max(cursor, starts[number]), starts[number + 1])
        if found < 0:
            return None, starts[number + 1]
        offsets.append(offset)
        shifts.append(found - offset - (len(line) - len(bare)))
        cursor, offset = found + len(bare), offset + len(line) + 1
    return lambda position: position + shifts[bisect_right(offsets, position) - 1], cursor
