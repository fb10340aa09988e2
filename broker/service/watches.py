"""Streams and long waits are authorized once, so this looks again while they last, and cuts those that must stop."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from broker.core import endings, remote_requests
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.reasons import Reason, Refusal
from broker.core.remote_requests import Leave
from broker.core.remote_state import ENDED, RemoteJob
from broker.service.runtime import Service

T = TypeVar("T")


class Watch:
    def __init__(self, leave: Leave) -> None:
        self.leave = leave
        self._refusal: Refusal | None = None
        self._waiting: asyncio.Timeout | None = None

    async def during(self, work: Awaitable[T]) -> T:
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

    @contextmanager
    def over(self, leave: Leave) -> Iterator[Watch]:
        watch = Watch(leave)
        self.open.add(watch)
        try:
            yield watch
        finally:
            self.open.discard(watch)

    async def check(self) -> None:
        if not (watched := list(self.open)):
            return
        try:
            if self._service.draining:
                raise Refusal(Reason.UNAVAILABLE, "the broker is stopping", hint="Subscribe to the task again.")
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
        remote_requests.reachable(caller, leave.peer.name)
        job, row = caller.at(leave.job).grant, ledger.get(RemoteJob, leave.job)
        if job.ending and not (row and row.state in ENDED):  # if the peer ended it, its last events are on their way
            raise Refusal(job.ending, "the job has ended")
    except Refusal as refusal:
        return refusal
    return None
