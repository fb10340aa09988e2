"""Rates. No window of the stated length ever admits more than the stated count."""

from broker.core.ledger import Ledger, Row
from broker.core.policy import Rate

# Requests are counted in slices, so that a row's size does not grow with the rate. A request is forgotten up to
# one slice late, never early.
SLICES = 16


class Window(Row, kw_only=True):
    kind = "rate:"
    counts: dict[int, int] = {}  # by the time at which they are forgotten


def has_room(ledger: Ledger, key: str, rate: Rate) -> bool:
    window = ledger.get(Window, key)
    return (sum(count for until, count in window.counts.items() if until > ledger.now) if window else 0) < rate.count


def count(ledger: Ledger, key: str, rate: Rate) -> None:
    window = ledger.get(Window, key) or Window(id=key)
    width = max(1, rate.per_ms // SLICES)
    until = (ledger.now // width + 1) * width + rate.per_ms
    if until not in window.counts:
        window.counts = {time: count for time, count in window.counts.items() if time > ledger.now}
    window.counts[until] = window.counts.get(until, 0) + 1
    ledger.put(window)
