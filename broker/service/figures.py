"""The operating figures of a period, from the audit log, within the tenants that an auditor may see."""

import statistics
from collections import Counter
from typing import Any

import msgspec

from broker.audit.events import Event, Filter, event_of
from broker.core.principals import Person
from broker.core.reasons import Reason
from broker.core.records import Kind
from broker.service import blocks
from broker.service.audit import AuditApi
from broker.service.runtime import Service
from broker.store.log import LAST_POSITION, Log

MAX_EVENTS = 20_000  # of people's decisions; beyond that, the newest are used
MAX_COUNTS = 1000
HASTY_MS = 5000
COUNTED = (
    Kind.TASK_STARTED,
    Kind.DELEGATED,
    Kind.CALL_AUTHORIZED,
    Kind.APPROVAL_REQUESTED,
    Kind.APPROVAL_DECIDED,
    Kind.APPROVAL_LAPSED,
    Kind.BLOCK_REVIEWED,
)
# Each is a refusal's reason, or for a deadline the ending of a grant.
LIMITS = (
    Reason.BUDGET_EXCEEDED,
    Reason.DEADLINE_EXCEEDED,
    Reason.LOOP_DETECTED,
    Reason.TOOL_LIMIT_EXCEEDED,
    Reason.DEPTH_EXCEEDED,
    Reason.FAN_OUT_EXCEEDED,
    Reason.DELEGATIONS_EXCEEDED,
)


class Breach(msgspec.Struct):
    kind: str
    reason: str
    cause: str
    count: int


class Approvals(msgspec.Struct):
    requested: int
    approved: int
    rejected: int
    lapsed: int  # expired or withdrawn
    waits_ms: list[int]  # from each question to the decision that settled it, ascending

    @property
    def median_ms(self) -> float:
        return statistics.median(self.waits_ms)

    @property
    def hasty(self) -> int:
        return sum(wait < HASTY_MS for wait in self.waits_ms)


class Figures(msgspec.Struct):
    tasks: int
    actions: int  # calls and delegations that were allowed
    blocked: dict[str, int]  # by reason, the commonest first
    reviewed: int
    false_blocks: list[Event]  # the marks, newest first
    approvals: Approvals
    breaches: list[Breach]
    sampled: bool  # there were more than MAX_EVENTS decisions or marks


async def measure(service: Service, person: Person, since: int) -> Figures:
    return await AuditApi(service).read_matching(person, Filter(since=since), _measure)


def _measure(log: Log, period: dict[str, Any]) -> Figures:
    kinds: Counter[str] = Counter()
    for kind in COUNTED:  # one by one, so that the index passes over the other half of the log
        kinds.update(log.count(period | {"kind": kind}, "kind", 1))
    blocked = log.count(period | {"kind": Kind.REFUSED}, "reason", MAX_COUNTS)
    decisions = _newest(log, period | {"kind": Kind.APPROVAL_DECIDED})
    reviews = blocks.standing_marks(_newest(log, period | {"kind": Kind.BLOCK_REVIEWED}))
    marks = [mark for mark in reviews.values() if mark.facts["refused_at"] >= period.get("since", 0)]
    return Figures(
        tasks=kinds[Kind.TASK_STARTED],
        actions=kinds[Kind.CALL_AUTHORIZED] + kinds[Kind.DELEGATED],
        blocked=blocked,
        reviewed=len(marks),
        false_blocks=sorted((mark for mark in marks if mark.outcome == blocks.FALSE_BLOCK), key=lambda mark: -mark.at),
        approvals=_approvals(kinds, decisions),
        breaches=_breaches(log, period, blocked),
        sampled=max(kinds[Kind.APPROVAL_DECIDED], kinds[Kind.BLOCK_REVIEWED]) > MAX_EVENTS,
    )


def _approvals(kinds: Counter[str], newest_first: list[Event]) -> Approvals:
    """An approval counts once, by its last word, however many people had a say."""
    settled = {event.facts["approval"]: event for event in reversed(newest_first) if event.outcome != "pending"}
    outcomes = Counter(event.outcome for event in settled.values())
    return Approvals(
        requested=kinds[Kind.APPROVAL_REQUESTED],
        approved=outcomes["approved"],
        rejected=outcomes["rejected"],
        lapsed=kinds[Kind.APPROVAL_LAPSED],
        waits_ms=sorted(event.at - event.facts["asked_at"] for event in settled.values()),
    )


def _breaches(log: Log, period: dict[str, Any], blocked: dict[str, int]) -> list[Breach]:
    found: list[Breach] = []
    for reason in LIMITS:
        # A grant runs out of time once, whether or not its agent then tries again.
        kind = Kind.GRANT_ENDED if reason is Reason.DEADLINE_EXCEEDED else Kind.REFUSED
        if reason in blocked or kind is Kind.GRANT_ENDED:
            causes = log.count(period | {"kind": kind, "reason": reason}, "cause", MAX_COUNTS)
            found += (Breach(kind, reason, cause, count) for cause, count in causes.items())
    return sorted(found, key=lambda breach: -breach.count)


def _newest(log: Log, wanted: dict[str, Any]) -> list[Event]:
    events: list[Event] = []
    before, more = LAST_POSITION, True
    while more and len(events) < MAX_EVENTS:
        page, more = log.search(wanted, 0, before, MAX_EVENTS - len(events), oldest_first=False)
        events += (event_of(found.entry._replace(text=None)) for found in page)
        before = page[-1].position if more else 0
    return events
