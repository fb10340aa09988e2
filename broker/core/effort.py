"""A bound on the work of searching text that somebody else wrote.

Work is counted and never timed, so that the same text has the same outcome on every machine, and in a replay.
"""

from collections.abc import Iterable, Iterator


class TooCostly(Exception):
    """The search was given up. Whoever catches this must assume the worst of the text."""


class Effort:
    """What is left for one search. A step is about the least that a pattern spends on trying one place in a text."""

    __slots__ = ("_left",)

    def __init__(self, steps: float) -> None:
        self._left = steps

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooCostly

    def on_each[T](self, items: Iterable[T], steps: int) -> Iterator[T]:
        for item in items:
            self.spend(steps)
            yield item
