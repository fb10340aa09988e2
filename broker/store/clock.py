"""The ledger's time. It never goes back and never stands still, so what has expired stays expired."""

import time

from broker.core.ledger import Ledger, Row

LEAP_MS = 5000


class Reached(Row, kw_only=True):
    kind = "clock:"
    at: int = 0
    leapt_at: int = 0


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


class SteadyClock:
    """Follows a wall clock. While that is behind a time that was reached before, it counts on from there."""

    def __init__(self, *, notes_leaps: bool) -> None:
        self._notes_leaps = notes_leaps
        self._latest = 0.0
        self._leapt_at = 0
        self._read_at = time.monotonic()

    def set(self, ledger: Ledger, wall: int) -> None:
        stored, read_at = _stored(ledger), time.monotonic()
        counted = max(stored.at, self._latest + 1000 * (read_at - self._read_at))
        if self._notes_leaps and self._latest and wall > counted + LEAP_MS:
            self._leapt_at = wall
        self._latest = wall if wall >= max(stored.at, self._latest) else counted
        self._read_at = read_at
        ledger.now, ledger.leapt_at = int(self._latest), max(stored.leapt_at, self._leapt_at)

    def keep(self, ledger: Ledger, if_older_ms: int) -> None:
        """Store the time, for other processes and for after a restart."""
        stored = _stored(ledger)
        if ledger.now - stored.at >= if_older_ms or ledger.leapt_at > stored.leapt_at:
            ledger.put(Reached(id="", at=ledger.now, leapt_at=ledger.leapt_at))


def _stored(ledger: Ledger) -> Reached:
    return ledger.get(Reached, "") or Reached(id="")
