"""A connection's time limit, which moves with every request."""

import asyncio
import math
from collections.abc import Callable


class Deadline:
    """Setting a timer is dear, so one serves many requests: it is only ever brought forward."""

    def __init__(self, on_expiry: Callable[[], None]) -> None:
        self._on_expiry = on_expiry
        self._loop = asyncio.get_running_loop()
        self._at = self._looks_at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def after(self, seconds: float) -> None:
        """In place of the limit before. It may be infinite."""
        self._at = self._loop.time() + seconds
        if self._at < self._looks_at:
            self._look_when_due()

    def cancel(self) -> None:
        self._looks_at = math.inf
        if self._timer:
            self._timer.cancel()

    def _look_when_due(self) -> None:
        self.cancel()
        if self._at < math.inf:
            self._looks_at, self._timer = self._at, self._loop.call_at(self._at, self._look)

    def _look(self) -> None:
        if self._at > self._looks_at:
            self._look_when_due()
        else:
            self._looks_at = math.inf
            self._on_expiry()
