"""What an auditor sees of tasks: a list of those that match a search, and one task's tree with its replay."""

import asyncio
from dataclasses import dataclass
from typing import Any, NamedTuple

from broker.audit.events import Event, Filter, event_of
from broker.audit.replay import Replay, replay
from broker.audit.trace import Trace
from broker.audit.tree import Tree, build_tree
from broker.core.principals import Person
from broker.core.records import SYSTEM, Kind
from broker.service.audit import AuditApi, reader
from broker.service.runtime import Service
from broker.store.log import LAST_POSITION, Found, Log
from broker.v1 import audit_pb2 as pb

SEARCHED_AT_ONCE = 500
MAX_SEARCHED = 50_000  # records for one page, which may then be short
LONG_TASK_RECORDS = 2000
MAX_KEPT = 2
KEPT_SECONDS = 60  # briefly, since a tree holds text that may be erased


class Listed(NamedTuple):
    start: Event
    state: str
    kinds: dict[str, int]
    match: Event  # the newest record that the search found


async def search(
    service: Service, person: Person, wanted: Filter, cursor: int, limit: int
) -> tuple[list[Listed], int | None]:
    """Each task once over all pages, where its newest match stands. Also the next page's cursor."""

    def page(log: Log, terms: dict[str, Any]) -> tuple[list[Listed], int | None]:
        rows: list[Listed] = []
        seen, before = {SYSTEM}, cursor or LAST_POSITION
        for size in (limit + 1, *[SEARCHED_AT_ONCE] * (MAX_SEARCHED // SEARCHED_AT_ONCE)):
            matches = log.tasks_matching(terms, before, size)
            for position, task in matches:
                if task not in seen:
                    if len(rows) == limit:
                        return rows, before
                    seen.add(task)
                    if not (cursor and _newest(log, terms | {"trace_id": task}, cursor - 1)):
                        found, _ = log.search({}, position - 1, position + 1, 1, oldest_first=False)
                        rows += (_listed(log, match) for match in found)
                before = position
            if len(matches) < size:
                return rows, None
        return rows, before

    return await AuditApi(service).read_matching(person, wanted, page)


def _listed(log: Log, match: Found) -> Listed:
    task = match.entry.record.task
    kinds, state = log.count({"trace_id": task}, "kind", len(Kind)), "open"
    if Kind.TASK_CLOSED in kinds and (root := _newest(log, {"trace_id": task, "kind": Kind.GRANT_ENDED})):
        state = root.entry.record.facts["state"]  # no grant ends after the root
    [start], _ = log.chain(task, 0, 1)
    return Listed(event_of(start.entry), state, kinds, event_of(match.entry))


def _newest(log: Log, terms: dict[str, Any], after: int = 0) -> Found | None:
    return next(iter(log.search(terms, after, LAST_POSITION, 1, oldest_first=False)[0]), None)


@dataclass
class _Kept:
    tree: Tree
    replayed: Replay | None = None
    work: asyncio.Task[None] | None = None
    untried: Trace | None = None  # until its replay begins


class TaskViews:
    """A long task is kept while somebody pages through it, and is shown before its replay is done."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._kept: dict[str, _Kept] = {}

    async def open(self, person: Person, trace_id: str) -> tuple[Tree, Replay | None]:
        """The replay of a long task that is still growing may be of its earlier records only."""
        kept = self._kept.get(trace_id)
        if kept is None or await self._has_grown(person, kept.tree):
            trace = await reader(self._service, person).trace(trace_id)
            if len(trace.entries) <= LONG_TASK_RECORDS:
                return await asyncio.to_thread(lambda: (build_tree(trace), replay(trace)))
            tree = await asyncio.to_thread(build_tree, trace)
            kept = self._keep(tree)
            kept.tree, kept.untried = tree, trace
        if kept.untried and (kept.work is None or kept.work.done()):
            kept.work, kept.untried = self._service.spawn(_replay_into(kept, kept.untried)), None
        return kept.tree, kept.replayed

    async def _has_grown(self, person: Person, tree: Tree) -> bool:
        """Refuses whoever may not see the task. An erasure adds a record too."""
        request = pb.TraceRequest(trace_id=tree.trace_id, first=len(tree.entries))
        return bool((await AuditApi(self._service).get_trace(person, request)).records)

    def _keep(self, tree: Tree) -> _Kept:
        if tree.trace_id not in self._kept:
            if len(self._kept) == MAX_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[tree.trace_id] = _Kept(tree)
            asyncio.get_running_loop().call_later(KEPT_SECONDS, self._kept.pop, tree.trace_id, None)
        return self._kept[tree.trace_id]


async def _replay_into(kept: _Kept, trace: Trace) -> None:
    kept.replayed = await asyncio.to_thread(replay, trace)
