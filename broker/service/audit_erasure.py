"""Erasure on request, the retention period, and the pruning of long-closed tasks."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from broker.audit.terms import id_as_recorded
from broker.core import erasure
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger, Row
from broker.core.records import SYSTEM, Kind, Record, decode_record
from broker.store.log import LAST_POSITION, Log
from broker.v1 import audit_pb2 as pb
lazy from broker.service.runtime import Service

SWEEP_SECONDS = 60
ROWS_KEPT_MS = 7 * 24 * 3_600_000  # after a task closes. Longer than a cancellation is retried for.
TASKS_AT_ONCE = 16  # other decisions wait behind these
MAX_NAMED = 1000


class Swept(Row, kw_only=True):
    """How far along the log each sweep has come. Every process that shares the store goes on from here."""

    kind = "swept:"
    position: int = 0


class Target(NamedTuple):
    task: str
    numbers: list[int]
    facts: dict[str, Any]


async def erase_person(service: Service, tenant: str, person: str, operator: str, rewrite: bool) -> pb.Erasure:
    sealer, done = service.sealer, pb.Erasure()
    await sealer.seal()
    person = await sealer.read(lambda log: id_as_recorded(log, ["user", "by"], person, tenant))
    facts = {"cause": "request", "person": person, "by": operator}
    tasks = await sealer.read(lambda log: log.tasks_of(tenant, person))
    for start in range(0, len(tasks), TASKS_AT_ONCE):
        some = [(task, facts) for task in tasks[start : start + TASKS_AT_ONCE]]
        targets = await sealer.read(partial(_targets, wanted=some, tenant=tenant))
        still_open = await service.decide(partial(_erase, targets=targets, tenant=tenant))
        done.open_tasks.extend(still_open[: MAX_NAMED - len(done.open_tasks)])
        done.records += sum(len(target.numbers) for target in targets if target.task not in still_open)
        done.tasks += sum(target.task not in (SYSTEM, *still_open) for target in targets)
    done.scrubbed = await sealer.read(lambda log: log.sql.scrub(rewrite=rewrite))
    return done


async def sweep(service: Service) -> None:
    if retention_ms := service.workspace.config.audit.retention:
        erased = await _sweep(service, "retention", {"kind": Kind.TASK_CLOSED}, retention_ms, _expire_tasks)
        erased |= await _sweep(service, "system retention", {"trace_id": SYSTEM}, retention_ms, _expire_system)
        if erased:
            await service.sealer.read(lambda log: log.sql.scrub(rewrite=False))
    await _sweep(service, "rows", {"kind": Kind.TASK_CLOSED}, ROWS_KEPT_MS, _prune)


Step = Callable[[Ledger, Authority], object]


async def _sweep(
    service: Service, name: str, wanted: dict[str, str], age_ms: int, plan: Callable[[Log, list[Record]], Step | None]
) -> bool:
    """Does what `plan` says about each record, once it is old enough. True if there was something to do."""
    now, acted = service.store.clock(), False

    def due(log: Log, after: int) -> tuple[int, Step | None]:
        # A record from the future is passed over: waiting for it would hold up all that follow.
        found, _ = log.search(wanted | {"until": now + 1}, after, LAST_POSITION, TASKS_AT_ONCE, oldest_first=True)
        old = list(takewhile(lambda record: record.at <= now - age_ms, (each.entry.record for each in found)))
        return (found[len(old) - 1].position, plan(log, old)) if old else (after, None)

    def advance(ledger: Ledger, authority: Authority, after: int, to: int, step: Step | None) -> int:
        swept = ledger.get(Swept, name) or Swept(id=name)
        if swept.position == after != to:  # or else another process has been here
            if step:
                step(ledger, authority)
            swept.position = to
            ledger.put(swept)
        return swept.position

    after = await service.decide(partial(advance, after=0, to=0, step=None))
    while True:
        to, step = await service.sealer.read(partial(due, after=after))
        if to == after:
            return acted
        after = await service.decide(partial(advance, after=after, to=to, step=step))
        acted |= step is not None


def _expire_tasks(log: Log, closings: list[Record]) -> Step | None:
    wanted = {record.task: {"cause": "retention", "before": record.at + 1} for record in closings}
    targets = _targets(log, list(wanted.items()), "")
    return partial(_erase, targets=targets, tenant="") if targets else None


def _expire_system(log: Log, records: list[Record]) -> Step | None:
    numbers = [record.seq for record in records if record.text]
    facts = {"cause": "retention", "before": max(record.at for record in records) + 1}
    return partial(_erase, targets=[Target(SYSTEM, numbers, facts)], tenant="") if numbers else None


def _prune(log: Log, closings: list[Record]) -> Step:
    def prune(ledger: Ledger, authority: Authority) -> None:
        for record in closings:
            erasure.prune(Chain.load(ledger, authority, record.task))

    return prune


def _targets(log: Log, wanted: Sequence[tuple[str, dict[str, Any]]], tenant: str) -> list[Target]:
    targets = []
    for task, facts in wanted:
        with_text = (decode_record(body) for _, body, has_text in log.bodies_of(task) if has_text)
        if numbers := [record.seq for record in with_text if erasure.covers(facts, tenant, record)]:
            targets.append(Target(task, numbers, facts))
    return targets


def _erase(ledger: Ledger, authority: Authority, targets: list[Target], tenant: str) -> list[str]:
    """Returns the tasks that are still open, and so were left."""
    still_open = []
    for task, numbers, facts in targets:
        if task == SYSTEM:
            erasure.erase_in_system(ledger, numbers, facts, tenant)
        elif (root := Chain.load(ledger, authority, task)).task.closed:
            erasure.erase_in_task(root, numbers, facts)
        else:
            still_open.append(task)
    return still_open
