"""Tells clients that their lists have changed: many list once, and then run for days.

A notice holds nothing and authorizes nothing, so every listener gets the same ones.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from broker.core.reasons import Reason, Refusal

CHANGED = {
    "toolsListChanged": "notifications/tools/list_changed",
    "promptsListChanged": "notifications/prompts/list_changed",
}
LOOK_EVERY_S = 0.5  # an approval comes from another process, so nothing here hears of it
MAX_LISTENERS = 1000  # of one agent


class Notices:
    def __init__(self, edition: Callable[[], Awaitable[object]], is_over: Callable[[], bool] = lambda: False) -> None:
        """`edition` differs whenever the lists may have changed."""
        self._edition, self._is_over = edition, is_over
        self._seen: object = None
        self._look_at = 0.0
        self._listeners: Counter[str] = Counter()

    async def follow(
        self, agent: str, begin: Callable[[], Awaitable[object]], tell: Callable[[], Awaitable[object]]
    ) -> None:
        """Calls `tell` for each change after `begin`, until the broker stops. May raise Refusal before `begin`."""
        if self._listeners[agent] >= MAX_LISTENERS:
            raise Refusal(Reason.OVERLOADED, f"this agent has {MAX_LISTENERS} streams of notices open")
        self._listeners[agent] += 1
        try:
            self._look_at = 0  # the client may have seen more than the last look did
            told = await self._latest()
            await begin()
            while not self._is_over():
                await asyncio.sleep(LOOK_EVERY_S)
                if told != (told := await self._latest()):
                    await tell()
        finally:
            self._listeners[agent] -= 1

    async def _latest(self) -> object:
        """All listeners share one look."""
        if (now := time.monotonic()) >= self._look_at:
            self._look_at = now + LOOK_EVERY_S
            with suppress(Refusal):
                self._seen = await self._edition()
        return self._seen
