"""Group commit. No decision's answer leaves before the transaction that holds it is on disk."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from broker.core.ledger import Ledger, RowCache
from broker.core.reasons import Reason, Refusal
from broker.core.records import Entry
from broker.store.backend import Backend, StoreError

T = TypeVar("T")
Queued = tuple[Callable[[Ledger], Any], asyncio.Future[Any]]

MAX_QUEUED = 4096
MAX_BATCH = 256
MAX_BATCH_SECONDS = 0.05  # of deciding; after that, large requests yield to the next transaction
MAX_CACHE_BYTES = 32 * 1024 * 1024

log = logging.getLogger("broker.store")


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


class Store:
    def __init__(self, backend: Backend, clock: Callable[[], int] = wall_clock_ms) -> None:
        self.backend = backend
        self.clock = clock
        self.healthy = True
        self.listeners: list[Callable[[list[Entry]], None]] = []
        """Called with the records of each of this process's commits. They must be quick."""
        self._cache = RowCache()
        self._queue: deque[Queued] = deque()
        self._committer: asyncio.Task[None] | None = None
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self._closed = False

    def run(self, decision: Callable[[Ledger], T]) -> asyncio.Future[T]:
        """Queue a decision. What it returns must not hold rows that the caller reads later: they go on changing."""
        if self._closed:
            raise Refusal(Reason.UNAVAILABLE, "the broker is stopping")
        if len(self._queue) >= MAX_QUEUED:
            raise Refusal(Reason.OVERLOADED, "the broker's queue is full")
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[T] = loop.create_future()
        self._queue.append((decision, answer))
        if self._committer is None:
            self._committer = loop.create_task(self._drain())
        return answer

    async def wait_for_change(self, keys: Iterable[str], seconds: float) -> None:
        """Return when this process commits a change to one of these rows, or else after `seconds`."""
        changed, keys = asyncio.Event(), set(keys)
        for key in keys:
            self._watchers.setdefault(key, set()).add(changed)
        timer = asyncio.get_running_loop().call_later(seconds, changed.set)
        try:
            await changed.wait()
        finally:
            timer.cancel()
            for key in keys:
                self._watchers[key].discard(changed)
                if not self._watchers[key]:
                    del self._watchers[key]

    async def drain(self) -> None:
        """Take no more decisions, and commit those that are queued."""
        self._closed = True
        if self._committer:
            await self._committer

    async def close(self) -> None:
        await self.drain()
        self.backend.close()

    async def _drain(self) -> None:
        while self._queue:
            batch: list[Queued] = []
            try:
                await self._transact(batch)
                self.healthy = True
            except Exception as error:
                self._fail(batch, error)
        self._committer = None

    async def _transact(self, batch: list[Queued]) -> None:
        if await self.backend.begin() or self._cache.weight > MAX_CACHE_BYTES:
            self._cache.clear()
        ledger = Ledger(self.backend, self._cache, self.clock())
        results = self._decide(ledger, batch)
        if results is None:
            return
        await self.backend.commit(ledger.encoded_changes(), ledger.entries, ledger.erased)
        for (_, answer), result in zip(batch, results, strict=True):
            _answer(answer, result)
        for key in self._watchers.keys() & ledger.changed.keys() if self._watchers else ():
            for watcher in self._watchers[key]:
                watcher.set()
        for listener in self.listeners if ledger.entries else ():
            try:
                listener(ledger.entries)
            except Exception:
                log.exception("a listener failed")

    def _decide(self, ledger: Ledger, batch: list[Queued]) -> list[Any] | None:
        """Move decisions from the queue to `batch`, and run them. None if the transaction had to be discarded."""
        results: list[Any] = []
        stop_at = time.monotonic() + MAX_BATCH_SECONDS
        while self._queue and len(batch) < MAX_BATCH and time.monotonic() < stop_at:
            decision, answer = queued = self._queue.popleft()
            if answer.done():  # its caller has gone
                continue
            batch.append(queued)
            try:
                results.append(decision(ledger))
            except Refusal as refusal:
                results.append(refusal)
            except StoreError:
                raise
            except Exception:
                log.exception("a decision failed")
                batch.pop()
                _answer(answer, Refusal(Reason.INTERNAL, "the broker could not decide this; its log says why"))
                self._discard()
                self._queue.extendleft(reversed(batch))
                return None
        return results

    def _discard(self) -> None:
        self._cache.clear()
        self.backend.rollback()

    def _fail(self, batch: list[Queued], error: Exception) -> None:
        if self.healthy:
            log.error("the store failed: %s", error, exc_info=not isinstance(error, StoreError))
        self.healthy = False
        self._discard()
        batch += self._queue
        self._queue.clear()
        for _, answer in batch:
            _answer(answer, Refusal(Reason.UNAVAILABLE, "the broker's store cannot be written"))


def _answer(answer: asyncio.Future[Any], result: Any) -> None:
    if answer.done():
        return
    if isinstance(result, Refusal):
        answer.set_exception(result)
    else:
        answer.set_result(result)
