"""The operating figures of a period, from the audit log, within the tenants that an auditor may see."""

import statistics
from collections import Counter

import msgspec

from broker.audit.client import Audit
from broker.audit.events import Event, Filter
from broker.core.reasons import Reason
from broker.core.records import Kind
from broker.service import blocks

MAX_EVENTS = 20_000  # of people's decisions; beyond that, the newest are used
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


async def measure(audit: Audit, since: int) -> Figures:
    kinds: Counter[str] = Counter()
    for kind in COUNTED:  # one by one, so that the index passes over the other half of the log
        kinds.update(await audit.count(Filter(kind=kind, since=since), "kind"))
    blocked = await audit.count(Filter(kind=Kind.REFUSED, since=since), "reason")
    decisions = await _newest(audit, Filter(kind=Kind.APPROVAL_DECIDED, since=since))
    reviews = await _newest(audit, Filter(kind=Kind.BLOCK_REVIEWED, since=since))
    marks = [mark for mark in blocks.standing_marks(reviews).values() if mark.facts["refused_at"] >= since]
    return Figures(
        tasks=kinds[Kind.TASK_STARTED],
        actions=kinds[Kind.CALL_AUTHORIZED] + kinds[Kind.DELEGATED],
        blocked=blocked,
        reviewed=len(marks),
        false_blocks=sorted((mark for mark in marks if mark.outcome == blocks.FALSE_BLOCK), key=lambda mark: -mark.at),
        approvals=_approvals(kinds, decisions),
        breaches=await _breaches(audit, blocked, since),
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


async def _breaches(audit: Audit, blocked: dict[str, int], since: int) -> list[Breach]:
    found: list[Breach] = []
    for reason in LIMITS:
        # A grant runs out of time once, whether or not its agent then tries again.
        kind = Kind.GRANT_ENDED if reason is Reason.DEADLINE_EXCEEDED else Kind.REFUSED
        if reason in blocked or kind is Kind.GRANT_ENDED:
            causes = await audit.count(Filter(kind=kind, reason=reason, since=since), "cause")
            found += (Breach(kind, reason, cause, count) for cause, count in causes.items())
    return sorted(found, key=lambda breach: -breach.count)


async def _newest(audit: Audit, wanted: Filter) -> list[Event]:
    events: list[Event] = []
    cursor, more = 0, True
    while more and len(events) < MAX_EVENTS:
        page = await audit.search(wanted, cursor=cursor, limit=1000)
        events += (msgspec.structs.replace(event, text=None) for event in page.events)
        cursor, more = page.cursor, page.more
    return events
