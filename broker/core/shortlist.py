"""Finds the few alternatives that one could be within, or contain, so that not every pair has to be compared.

A policy with an entry for each of a thousand customers tells them apart by a value, a host, a folder or a pattern.
Those are an alternative's marks. It can be within another only if it has one of the marks that the other needs.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from broker.core.limits import ArgumentLimits

Marks = list[Hashable]

_ANY: Marks = [None]  # which every alternative has
_FEW = 8  # up to here, comparing every pair is quicker


class Shortlist:
    """A changing selection from `alternatives`, by number. One that is impossible may be within more than it lists."""

    def __init__(self, alternatives: Sequence[ArgumentLimits]) -> None:
        self._has = self._needs = [_ANY] * len(alternatives)
        if len(alternatives) > _FEW:
            self._has = [_marks(limits) for limits in alternatives]
            counts = Counter(mark for marks in self._has for mark in marks)
            self._needs = [
                min(_demands(limits), key=lambda marks: sum(counts[mark] for mark in marks)) for limits in alternatives
            ]
        self._having: defaultdict[Hashable, set[int]] = defaultdict(set)
        self._needing: defaultdict[Hashable, set[int]] = defaultdict(set)

    def add(self, number: int) -> None:
        for mark in self._has[number]:
            self._having[mark].add(number)
        for mark in self._needs[number]:
            self._needing[mark].add(number)

    def remove(self, number: int) -> None:
        for mark in self._has[number]:
            self._having[mark].discard(number)
        for mark in self._needs[number]:
            self._needing[mark].discard(number)

    def selected(self) -> list[int]:
        return sorted(self._having[None])

    def maybe_wider(self, number: int) -> Iterator[int]:
        return (other for mark in self._has[number] for other in self._needing.get(mark, ()))

    def maybe_narrower(self, number: int) -> set[int]:
        return {other for mark in self._needs[number] for other in self._having.get(mark, ())}


def _marks(limits: ArgumentLimits) -> Marks:
    marks = list(_ANY)
    for name, limit in limits.by_name.items():
        for choices in (limit.one_of, limit.email_domains, limit.url_hosts):
            marks += [(name, first) for first in (choices or ())[:1]]
        marks += [(name, each) for each in (*(limit.pattern or ()), *(limit.path_under or ()))]
    return marks


def _demands(limits: ArgumentLimits) -> Iterator[Marks]:
    """Whatever is within `limits` has a mark from each of these lists."""
    for name, limit in limits.by_name.items():
        if limit.optional:  # an alternative that never takes the argument is within it
            continue
        if limit.one_of:
            yield [(name, choice) for choice in limit.one_of]
        for hosts in (limit.email_domains, limit.url_hosts):
            if hosts and not any(host.startswith("*.") for host in hosts):
                yield [(name, host) for host in hosts]
        for each in (*(limit.pattern or ()), *(limit.path_under or ())):
            yield [(name, each)]
    yield _ANY
