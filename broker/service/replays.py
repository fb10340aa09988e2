"""Finds unsafe actions by replaying tasks from their records.

Replaying a busy month takes minutes, so it runs in the background once somebody asks, newest first, and remembers how
far it got. Asking again replays only the tasks that have acted since.
"""

import asyncio
import time
from dataclasses import dataclass, field

import msgspec

from broker.audit.client import Audit
from broker.audit.events import Filter
from broker.audit.replay import replay
from broker.core.people import tenant_scope
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind, Record
from broker.service.audit import reader
from broker.service.runtime import Service

PATIENCE_SECONDS = 0.5
FEW_ACTIONS = 2000
COMMIT_LAG_MS = 10_000  # a record is stamped before it is committed, perhaps by another machine's clock
PAGE = 500
ACTIONS = (Kind.TASK_STARTED, Kind.DELEGATED, Kind.CALL_AUTHORIZED, Kind.REMOTE_MESSAGE)


class Unsafe(msgspec.Struct):
    trace_id: str
    seq: int
    at: int
    problems: list[str]


class Replayed(msgspec.Struct):
    unsafe: list[Unsafe]  # newest first
    unsure_tasks: int  # with checks that need text which was erased or redacted
    since: int  # every action between these two times has been replayed
    until: int
    complete: bool
    fault: str  # why the last try stopped short


@dataclass
class _Progress:
    since: int
    until: int
    unsafe: dict[str, list[Unsafe]] = field(default_factory=dict)
    unsure_at: dict[str, int] = field(default_factory=dict)
    work: asyncio.Task[None] | None = None
    fault: str = ""


class Replays:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._by_tenant: dict[str | None, _Progress] = {}

    async def since(self, person: Person, since: int, actions: int) -> Replayed:
        """Says what it has so far. If the period has few `actions`, it first waits a moment for the replay to end."""
        service, now = self._service, self._service.store.clock() + 1
        progress = self._by_tenant.setdefault(tenant_scope(service.policy, person, "auditor"), _Progress(now, now))
        if progress.work is None or progress.work.done():
            progress.work = service.spawn(_extend(reader(service, person), progress, since, now))
            await asyncio.wait([progress.work], timeout=PATIENCE_SECONDS if actions <= FEW_ACTIONS else 0)
        unsafe = [each for found in progress.unsafe.values() for each in found if each.at >= since]
        return Replayed(
            sorted(unsafe, key=lambda each: -each.at),
            sum(at >= since for at in progress.unsure_at.values()),
            max(since, progress.since),
            progress.until,
            complete=progress.since <= since and progress.until >= now - COMMIT_LAG_MS and not progress.fault,
            fault=progress.fault,
        )


async def _extend(audit: Audit, progress: _Progress, since: int, now: int) -> None:
    done: set[str] = set()
    rest_after = time.monotonic() + PATIENCE_SECONDS

    async def cover(wanted: Filter, *, going_back: bool) -> None:
        cursor, more = 0, True
        while more:
            page = await audit.search(wanted, cursor=cursor, limit=PAGE)
            for record, _, _ in page.entries:
                if record.kind in ACTIONS and record.task not in done:
                    done.add(record.task)
                    started = time.monotonic()
                    await _replay(audit, progress, record)
                    if started > rest_after:  # a long replay leaves decisions most of the processor
                        await asyncio.sleep(2 * (time.monotonic() - started))
                if going_back:
                    progress.since = min(progress.since, record.at + COMMIT_LAG_MS)
            cursor, more = page.cursor, page.more

    try:
        await cover(Filter(since=progress.until - COMMIT_LAG_MS), going_back=False)
        progress.until = now
        if since < progress.since:
            await cover(Filter(since=since, until=progress.since), going_back=True)
            progress.since = since
        progress.fault = ""
    except Refusal as refusal:
        progress.fault = refusal.detail


async def _replay(audit: Audit, progress: _Progress, action: Record) -> None:
    trace_id = action.task
    try:
        trace = await audit.trace(trace_id)
    except Refusal as refusal:
        if refusal.reason not in (Reason.NOT_FOUND, Reason.INTERNAL):
            raise
        # Or removing one record would stop the replay, and hide every older task.
        progress.unsafe[trace_id] = [Unsafe(trace_id, action.seq, action.at, [f"it cannot be read: {refusal.detail}"])]
        return
    result = await asyncio.to_thread(replay, trace)
    # Timed by the latest action, since all that follows rests on it. A warning, too, is of what today's rules refuse.
    if findings := result.violations or result.warnings[:1]:
        progress.unsafe[trace_id] = [Unsafe(trace_id, each.seq, action.at, [each.problem]) for each in findings]
    if result.not_replayable:
        progress.unsure_at[trace_id] = trace.entries[-1].record.at
