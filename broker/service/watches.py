"""Streams and long waits are authorized once, so this looks again while they last, and cuts those that must stop."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager

from broker.core import endings, remote_requests
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.reasons import Reason, Refusal
from broker.core.remote_requests import Leave
from broker.core.remote_state import ENDED
from broker.service.runtime import Service

MAX_OPEN = 5000
MAX_FOR_A_JOB = 32  # subscribing and repeating a message cost no budget, so one job could otherwise take them all
COME_BACK = "The task goes on. Subscribe to it, or send the same message again with the same messageId."


class Watch:
    def __init__(self, leave: Leave) -> None:
        self.leave = leave
        self._refusal: Refusal | None = None
        self._waiting: asyncio.Timeout | None = None

    async def during[T](self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(0 if self._refusal else None) as self._waiting:
                result = await work
        except TimeoutError:
            if self._refusal is None:
                raise
        finally:
            self._waiting = None
        if self._refusal:
            raise self._refusal
        return result

    def cut(self, refusal: Refusal) -> None:
        if self._refusal is None:
            self._refusal = refusal
            if self._waiting:
                self._waiting.reschedule(0)


class Watches:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.open: set[Watch] = set()
        self.by_job: Counter[str] = Counter()

    def require_room(self) -> None:
        if len(self.open) >= MAX_OPEN:
            raise Refusal(Reason.OVERLOADED, f"{MAX_OPEN} streams and waits are open")

    @contextmanager
    def over(self, leave: Leave, *, sends: bool = False) -> Iterator[Watch]:
        """One that `sends` a message is never refused: that has been admitted and paid for."""
        if not sends and self.by_job[leave.job] >= MAX_FOR_A_JOB:
            hint = f"{MAX_FOR_A_JOB} streams and waits are open on this task."
            raise Refusal(Reason.RATE_LIMITED, hint, hint=hint)
        watch = Watch(leave)
        self.open.add(watch)
        self.by_job[leave.job] += 1
        try:
            yield watch
        finally:
            self.open.discard(watch)
            self.by_job[leave.job] -= 1
            if not self.by_job[leave.job]:
                del self.by_job[leave.job]

    async def check(self) -> None:
        if not (watched := list(self.open)):
            return
        try:
            if self._service.draining:
                raise Refusal(Reason.UNAVAILABLE, "the broker is stopping", hint=COME_BACK)
            verdicts = await self._service.decide(
                lambda ledger, authority: [_objection(ledger, authority, watch.leave) for watch in watched]
            )
        except Refusal as refusal:
            verdicts = [None if refusal.reason is Reason.OVERLOADED else refusal] * len(watched)
        for watch, verdict in zip(watched, verdicts, strict=True):
            if verdict:
                watch.cut(verdict)


def _objection(ledger: Ledger, authority: Authority, leave: Leave) -> Refusal | None:
    try:
        caller = Chain.load(ledger, authority, leave.holder)
        endings.require_open(caller)
        if remote_requests.reachable(caller, leave.peer.name) != leave.peer:
            raise Refusal(Reason.UNAVAILABLE, "the agent has another card or other settings now", hint=COME_BACK)
        job = caller.at(leave.job).grant
        # If the peer ended it, its last events are on their way.
        if job.ending and not (job.remote_job and job.remote_job.state in ENDED):
            raise Refusal(job.ending, "the job has ended")
    except Refusal as refusal:
        return refusal
    return None
