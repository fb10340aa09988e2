"""A stretch of a tool's text that is to be masked, and what the searches for one have in common."""

import re
from typing import Literal, NamedTuple

# What `Effort` is charged, beside a step for each character that a slow pattern passes over.
PER_KEY, PER_ROW, PER_MARK, PER_CELL = 80, 40, 13, 2

QUOTED = re.compile(r""""(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?""", re.DOTALL)
PUNCTUATION = re.compile(QUOTED.pattern + r"|[][(){},\n]", re.DOTALL)
_LINE = re.compile(r"[^\r\n]*+")
MAX_INDENT = 200  # a key that is further along its line counts as not indented
NEXT_TEXT = re.compile(r"(?:[\s:]++|<[^<>]*+>)*+([^<\r\n]*+)")
ALPHANUMERIC = re.compile(r"[^\W_]")


class Span(NamedTuple):
    start: int
    end: int
    quote: str = ""  # to put around the mask
    holds: Literal["json", "text"] | None = None  # if it is a value, to be masked wherever else it stands


def holding(text: str, start: int, end: int) -> Span:
    """Without the space around it."""
    held = text[start:end]
    start += len(held) - len(held := held.lstrip())
    return Span(start, start + len(held.rstrip()), "", "text")


def end_of_line(text: str, start: int) -> int:
    return line.end() if (line := _LINE.match(text, start)) else start
