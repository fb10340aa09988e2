"""Patterns for paths below a folder: `*`, `?` and `[]` within a name, and `**` for any number of folders.

A pattern covers what it matches and all beneath. It marks what to keep out of, so letter case and Unicode's two ways
to write an accent are ignored, as some file systems ignore them.
"""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import dropwhile

Glob = tuple[str, ...]

MAX_CHOICES = 256  # from one pattern
_INNERMOST = re.compile(r"\{([^{},]*,[^{}]*)\}")


def checked(text: str) -> str:
    """Raises ValueError for a pattern that would match nothing, and so keep nothing out."""
    if {"", ".", ".."} & set(text.removesuffix("/").split("/")) or "\\" in text or text.startswith(("~", "!")):
        raise ValueError("expected a pattern that starts inside the folder, such as .git, secrets/*.json or **/.env")
    return text.removesuffix("/").removesuffix("/**")


def choices(pattern: str) -> list[str]:
    """The further patterns that braces stand for, as in `*.{pem,key}`. Raises ValueError for too many."""
    found: list[str] = []
    pending = [pattern]
    while pending:
        text = pending.pop()
        if group := _INNERMOST.search(text):
            choices = group[1].split(",")
            if len(found) + len(pending) + len(choices) > MAX_CHOICES:
                raise ValueError(f"its braces stand for more than {MAX_CHOICES} patterns")
            pending += [text[: group.start()] + each.strip() + text[group.end() :] for each in choices]
        else:
            found.append(text)
    return sorted(set(found) - {pattern})


def _folded(name: str) -> str:
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name.casefold())


class Position:
    """What is left of some patterns in one folder."""

    def __init__(self, globs: frozenset[Glob]) -> None:
        self._any_depth = frozenset(glob for glob in globs if glob[0] == "**")
        heads = [list(dropwhile("**".__eq__, glob)) or ["*"] for glob in globs]
        self._steps = [(re.compile(fnmatch.translate(first)), tuple(rest)) for first, *rest in heads]
        self._is_step = re.compile("|".join(first.pattern for first, _ in self._steps) or "(?!)").match

    def enter(self, name: str, *, any_depth: bool = True) -> Position | bool:
        """True if `name` is matched, False if nothing below it can be, and otherwise the position inside it."""
        rests = self._any_depth if any_depth else frozenset()
        if self._is_step(name := _folded(name)):
            rests |= {rest for first, rest in self._steps if first.match(name)}
        return () in rests or (bool(rests) and _position(rests))


_position = lru_cache(maxsize=1024)(Position)


def start(patterns: Iterable[str]) -> Position:
    return _position(frozenset(tuple(_folded(pattern).strip("/").split("/")) for pattern in patterns))


def covers(position: Position, path: str) -> bool:
    """`path` is normalised, and starts in the folder that `position` is for."""
    for name in path.strip("/").split("/"):
        inside = position.enter(name)
        if isinstance(inside, bool):
            return inside
        position = inside
    return False
