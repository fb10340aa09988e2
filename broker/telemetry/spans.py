"""Pairs the record that begins something with the record that ends it, as a span in the GenAI conventions.

Only the process that commits the ending gives out the span. It reads from the store whatever it has not seen of the
task, so several brokers, or one that restarted, give each span once and whole.
"""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from broker.audit.events import topics
from broker.core.records import Entry, Kind, Record
from broker.core.tracing import run_id, span_id

PROVIDER = "a2a-trust-broker"
MAX_TASKS = 10_000  # one that is forgotten is read back
READ_AT_ONCE = 1000


@dataclass
class Span:
    start: Record
    end: Record
    name: str
    id: str
    parent: str
    attributes: dict[str, Any]
    error: str = ""


@dataclass
class _Seen:
    records: int = 0
    open: dict[str, Record] = field(default_factory=dict)


class Pairing:
    def __init__(self, read: Callable[[str, int, int], Awaitable[list[Entry]]]) -> None:
        self._read = read
        self._tasks: OrderedDict[str, _Seen] = OrderedDict()

    async def ended_by(self, record: Record) -> list[Span]:
        seen = self._tasks.pop(record.task, None) or _Seen()
        while seen.records < record.seq:
            missed = await self._read(record.task, seen.records, min(READ_AT_ONCE, record.seq - seen.records))
            if not missed:
                break
            for entry in missed:
                _advance(seen, entry.record)
        spans = _advance(seen, record)
        if record.kind != Kind.TASK_CLOSED:
            self._tasks[record.task] = seen
            if len(self._tasks) > MAX_TASKS:
                self._tasks.popitem(last=False)
        return spans


def _advance(seen: _Seen, record: Record) -> list[Span]:
    seen.records = record.seq + 1
    match record.kind:
        case Kind.TASK_STARTED | Kind.DELEGATED | Kind.CALL_AUTHORIZED | Kind.APPROVAL_REQUESTED:
            seen.open[_subject(record)] = record
        case Kind.APPROVAL_DECIDED if record.facts["state"] == "pending":
            pass
        case Kind.GRANT_ENDED | Kind.CALL_REPORTED | Kind.APPROVAL_DECIDED | Kind.APPROVAL_LAPSED:
            start = seen.open.pop(_subject(record), None)
            return [_span(start, record)] if start else []
        case Kind.REFUSED:
            return [_span(record, record)]
        case Kind.TASK_CLOSED:
            return list(_never_reported(seen, record))
    return []


def _never_reported(seen: _Seen, closing: Record) -> Iterator[Span]:
    while seen.open:
        yield _span(seen.open.popitem()[1], closing)


def _subject(record: Record) -> str:
    facts = record.facts
    match record.kind:
        case Kind.CALL_AUTHORIZED | Kind.CALL_REPORTED:
            return run_id(facts["call"], facts["run"])
        case Kind.APPROVAL_REQUESTED | Kind.APPROVAL_DECIDED | Kind.APPROVAL_LAPSED:
            return str(facts["approval"])
        case Kind.REFUSED:
            return f"{record.task}/{record.seq}"
    return record.grant


def _span(start: Record, end: Record) -> Span:
    fact, about = start.facts.get, topics(end)
    outcome = about.outcome or "unknown"
    common = {"gen_ai.agent.name": start.agent, "broker.tenant": start.tenant, "broker.outcome": outcome}
    span = Span(start, end, "", span_id(_subject(start)), span_id(start.grant), common)
    own: dict[str, Any]
    if start.kind in (Kind.TASK_STARTED, Kind.DELEGATED):
        above, used = start.grant.rpartition(".")[0], end.facts.get("used", {})
        span.name, span.parent = f"invoke_agent {start.agent}", span_id(above) if above else fact("parent_span", "")
        span.error = "" if outcome == "completed" else outcome
        own = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": PROVIDER,
            "broker.grant.id": start.grant,
            "broker.depth": start.grant.count("."),
            **{f"broker.used.{name}": amount for name, amount in used.items()},
        }
    elif start.kind == Kind.CALL_AUTHORIZED:
        span.name, span.error = f"execute_tool {fact('tool')}", "" if outcome == "done" else outcome
        own = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": fact("tool"),
            "gen_ai.tool.call.id": fact("call"),
            "broker.tool.tier": fact("tier"),
            "broker.labels": fact("labels"),
            "broker.approval.id": fact("approval"),
        }
    elif start.kind == Kind.APPROVAL_REQUESTED:
        span.name = f"approval {fact('action')}"
        own = {"broker.approval.id": fact("approval"), "broker.risks": fact("risks")}
    else:
        span.name, span.error = f"refused {fact('action')} {fact('tool') or fact('peer', '')}".rstrip(), about.reason
        own = {"gen_ai.tool.name": fact("tool"), "broker.peer": fact("peer"), "broker.cause": about.cause}
    own["error.type"] = span.error
    common.update((name, value) for name, value in own.items() if value or value == 0)
    return span
