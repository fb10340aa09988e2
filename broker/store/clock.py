"""The ledger's time. It never goes back and never stands still, so what has expired stays expired."""

import time

from broker.core.ledger import Ledger, Row


class Reached(Row, kw_only=True):
    kind = "clock:"
    at: int = 0


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


class SteadyClock:
    """Follows a wall clock. While that is behind a time that was reached before, it counts on from there."""

    def __init__(self) -> None:
        self._latest = 0.0
        self._read_at = time.monotonic()

    def set(self, ledger: Ledger, wall: int) -> None:
        stored, read_at = _stored(ledger), time.monotonic()
        if wall >= max(stored, self._latest):
            self._latest = wall
        else:
            self._latest = max(stored, self._latest + 1000 * (read_at - self._read_at))
        self._read_at = read_at
        ledger.now = int(self._latest)

    def keep(self, ledger: Ledger, if_older_ms: int) -> None:
        """Store the time, for other processes and for after a restart."""
        if ledger.now - _stored(ledger) >= if_older_ms:
            ledger.put(Reached(id="", at=ledger.now))


def _stored(ledger: Ledger) -> int:
    reached = ledger.get(Reached, "")
    return reached.at if reached else 0
