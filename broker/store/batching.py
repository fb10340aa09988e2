"""Group commit. No decision's answer leaves before the transaction that holds it is on disk."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from broker.core.ledger import Ledger, Row, RowCache
from broker.core.reasons import Reason, Refusal
from broker.core.records import Entry
from broker.store.backend import Backend, StoreError, WrongGuess
from broker.store.clock import SteadyClock, wall_clock_ms
from broker.store.fairness import FairQueue

MAX_QUEUED = 4096
MAX_WAITED_FOR = 16  # waiting for a whole crowd would leave its other processes idle during each sync
TRY_MORE_EVERY = 32  # batches
LULL_SECONDS_EACH, MAX_LULL_SECONDS = 0.000_2, 0.001
IDLE_TURN_SECONDS, MAX_CATCH_UP_SECONDS = 0.000_025, 0.005  # a quicker turn of the loop had nothing to do
MAX_BATCH = 256
MAX_BATCH_SECONDS = 0.05  # of deciding; after that, large requests yield to the next transaction
MAX_CACHE_BYTES = 8 * 1024 * 1024
# How old the stored time may get while nothing else is written: when a tenant was answered, and when idle.
TIME_KEPT_MS, IDLE_TIME_KEPT_MS = 1000, 60_000

log = logging.getLogger("broker.store")


class Moved(Row, kw_only=True):
    """A copy of this store has taken its place. Deciding on both would spend each budget twice."""

    kind = "moved:"
    to: str
    done: bool = False  # until then, the copy may or may not exist
    tells_port: bool = False  # release 0.1.0 left a server's port out of `to`

    @property
    def advice(self) -> str:
        if self.done:
            return f"it was moved to {self.to}: set `store` in broker.yaml, and restart the brokers"
        return f"a move to {self.to} is under way, or was cut short: let it finish, or run the same command again"


class Queued(msgspec.Struct):
    decision: Callable[[Ledger], Any]
    answer: asyncio.Future[Any]
    tenant: str


class Store:
    def __init__(self, backend: Backend, clock: Callable[[], int] | None = None) -> None:
        """Without a `clock`, decisions go by the database's."""
        self.backend = backend
        self.clock = clock or wall_clock_ms
        self.healthy = True
        self.listeners: list[Callable[[list[Entry]], None]] = []
        """Called with the records of each of this process's commits. They must be quick."""
        self.foreign_turns = 0  # those that began with another process's writes, or may have
        self._cache = RowCache()
        self._own_clock = clock
        self._steady = SteadyClock(notes_leaps=clock is None)
        self._synced = False
        self._queue: FairQueue[Queued] = FairQueue()
        self._committer: asyncio.Task[None] | None = None
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self._closed = False
        self._expected = 1  # the size of batch that the present load can fill
        self._met = itertools.count(1)
        self._is_growing = False

    @property
    def queued(self) -> int:
        return len(self._queue)

    def run[T](self, decision: Callable[[Ledger], T], tenant: str = "") -> asyncio.Future[T]:
        """Queue a decision. What it returns must not hold rows that the caller reads later: they go on changing."""
        if self._closed:
            raise Refusal(Reason.UNAVAILABLE, "the broker is stopping")
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[T] = loop.create_future()
        if not self._queue.offer(tenant, Queued(decision, answer, tenant), MAX_QUEUED):
            raise Refusal(Reason.OVERLOADED, "the broker's queue is full")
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
        may_guess = True
        while self._queue:
            await self._gather()
            await self._let_the_loop_catch_up()
            batch: list[Queued] = []
            try:
                await self._transact(batch, may_guess)
                self.healthy = may_guess = True
            except WrongGuess:
                await self._discard()
                self._queue.put_back(batch)
                may_guess = False
            except Exception as error:
                await self._fail(batch, error)
        self._committer = None

    async def _gather(self) -> None:
        """Let a batch fill while requests keep coming, since a commit costs as much as several decisions.

        The size that is waited for grows each time it is met, and shrinks at a lull, so a lone caller soon
        stops waiting. gRPC hands requests over one by one, so a crowd looks like a lone caller until it is waited for.
        """
        lull_seconds = min(self._expected * LULL_SECONDS_EACH, MAX_LULL_SECONDS)
        waiting, grew_at = len(self._queue), time.monotonic()
        while waiting < self._expected:
            await asyncio.sleep(0)  # a timer would take a whole millisecond
            if len(self._queue) > waiting:
                waiting, grew_at = len(self._queue), time.monotonic()
            elif time.monotonic() - grew_at > lull_seconds:
                self._expected = max(1, self._expected * 3 // 4)
                self._is_growing = False
                return
        tries_more = next(self._met) % TRY_MORE_EVERY == 0 or self._is_growing
        self._expected = min(waiting + max(waiting // 4, tries_more), self._expected + 4, MAX_WAITED_FOR)
        self._is_growing = tries_more

    async def _let_the_loop_catch_up(self) -> None:
        """Requests that are half read join this batch, and others leave to be worked on during its sync."""
        began = now = time.perf_counter()
        while 1 < len(self._queue) < MAX_BATCH and now - began < MAX_CATCH_UP_SECONDS:
            await asyncio.sleep(0)
            before, now = now, time.perf_counter()
            if now - before < IDLE_TURN_SECONDS:
                return

    async def _transact(self, batch: list[Queued], may_guess: bool) -> None:
        now, stale = await self.backend.begin(may_guess=may_guess)
        self.foreign_turns += stale is None or bool(stale)
        if stale is None or self._cache.weight > MAX_CACHE_BYTES:
            self._cache.clear()
        for key in stale or ():
            self._cache.rows.pop(key, None)
        ledger = Ledger(self.backend, self._cache, self._own_clock() if self._own_clock else now)
        results = await self.backend.reading(lambda: self._decide(ledger, batch, may_guess))
        await self.backend.commit(ledger.encoded_changes(), ledger.entries, ledger.erased)
        self._synced = True
        for queued, result in zip(batch, results, strict=True):
            _answer(queued.answer, result)
        for key in self._watchers.keys() & ledger.changed.keys() if self._watchers else ():
            for watcher in self._watchers[key]:
                watcher.set()
        if ledger.entries:
            asyncio.get_running_loop().call_soon(self._tell_listeners, ledger.entries)  # the answers leave first

    def _tell_listeners(self, entries: list[Entry]) -> None:
        for listener in self.listeners:
            try:
                listener(entries)
            except Exception:
                log.exception("a listener failed")

    def _decide(self, ledger: Ledger, batch: list[Queued], may_guess: bool) -> list[Any]:
        """Move decisions from the queue to `batch`, and run them."""
        results: list[Any] = []
        if moved := ledger.get(Moved, ""):
            raise StoreError(moved.advice)
        self._steady.set(ledger, ledger.now)
        stop_at = time.monotonic() + MAX_BATCH_SECONDS
        while self._queue and len(batch) < MAX_BATCH and time.monotonic() < stop_at:
            queued = self._queue.take()
            if queued.answer.done():  # its caller has gone
                continue
            batch.append(queued)
            try:
                results.append(queued.decision(ledger))
            except Refusal as refusal:
                results.append(refusal)
            except StoreError:
                raise
            except Exception:
                if not may_guess:  # otherwise a guess may be to blame, and it gets another run
                    log.exception("a decision failed")
                    why = "the broker could not decide this; its log says why"
                    _answer(queued.answer, Refusal(Reason.INTERNAL, why))
                raise WrongGuess from None
        # After a crash or a failed commit, rows can be read that were never synced. Any write syncs them too.
        if ledger.changed or not self._synced:
            self._steady.keep(ledger, 0)
        else:
            self._steady.keep(ledger, TIME_KEPT_MS if any(queued.tenant for queued in batch) else IDLE_TIME_KEPT_MS)
        return results

    async def _discard(self) -> None:
        self._cache.clear()
        await self.backend.rollback()

    async def _fail(self, batch: list[Queued], error: Exception) -> None:
        if self.healthy:
            log.error("the store failed: %s", error, exc_info=not isinstance(error, StoreError))
        self.healthy = self._synced = False
        await self._discard()
        self._queue.put_back(batch)
        while self._queue:
            _answer(self._queue.take().answer, Refusal(Reason.UNAVAILABLE, "the broker's store cannot be written"))


def _answer(answer: asyncio.Future[Any], result: Any) -> None:
    if answer.done():
        return
    if isinstance(result, Refusal):
        answer.set_exception(result)
    else:
        answer.set_result(result)
