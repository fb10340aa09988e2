"""Does a task over again, from its records, and finds any step that the rules would have refused.

No rule is written here. Each record is put to the core's own decision, on a ledger in memory, and what the core then
records must agree with the log. The replay stops at the first disagreement, since all that follows would rest on it.
"""

from collections import Counter
from collections.abc import Callable

import msgspec

from broker.audit.links import MALFORMED, changed_document, first_break
from broker.audit.replay import calls, consent, grants, remote
from broker.audit.replay.run import Finding, Run, Violation
from broker.audit.trace import Trace
from broker.core.reasons import Refusal
from broker.core.records import Entry, Kind

__all__ = ["OUTSIDE_TASKS", "STEPS", "Finding", "Replay", "replay"]


def _no_effect(run: Run) -> None:
    """It gives no authority and spends nothing."""


STEPS: dict[str, Callable[[Run], None]] = {
    Kind.TASK_STARTED: grants.start,
    Kind.DELEGATED: grants.delegate,
    Kind.GRANT_ENDED: grants.end,
    Kind.TASK_CLOSED: grants.close,
    Kind.TEXT_ERASED: grants.require_closed,
    Kind.CALL_AUTHORIZED: calls.authorize,
    Kind.CALL_REPORTED: calls.report,
    Kind.CALL_REPLAYED: calls.repeat,
    Kind.RESOURCES_LISTED: calls.list_resources,
    Kind.CLAIMED: calls.claim,
    Kind.RESERVED: calls.reserve,
    Kind.SETTLED: calls.settle,
    Kind.APPROVAL_REQUESTED: consent.request,
    Kind.APPROVAL_DECIDED: consent.decide,
    Kind.APPROVAL_LAPSED: consent.lapse,
    Kind.REMOTE_MESSAGE: remote.message,
    Kind.REMOTE_READ: remote.read,
    Kind.REMOTE_COST: remote.cost,
    Kind.REMOTE_UPDATE: _no_effect,
    Kind.REMOTE_CANCELLED: _no_effect,
    Kind.REFUSED: grants.refuse,
    Kind.BLOCK_REVIEWED: _no_effect,
    Kind.BREAKER_CHANGED: _no_effect,
}
OUTSIDE_TASKS: set[str] = {
    Kind.POLICY_LOADED,
    Kind.KEYS_CHANGED,
    Kind.LABELS_CLEARED,
    Kind.DISABLED,
    Kind.ENABLED,
    Kind.STORE_RESTORED,
    Kind.CARD_UNREACHABLE,
    Kind.SIGNED_IN,
}
"""Kinds of the system chain alone. In a task they are a violation, as is any kind that is not in STEPS."""


class Replay(msgspec.Struct):
    violations: list[Finding]
    not_replayable: list[Finding]
    closed: bool
    counts: dict[str, int]  # of the records that were replayed, by kind
    warnings: list[Finding]


def replay(trace: Trace) -> Replay:
    run, entries = Run(trace), trace.entries
    count, problem = first_break(entries)
    if digest := changed_document(trace.documents):
        count, problem = 0, f"the document {digest} was changed"
    for number, entry in enumerate(entries[:count]):
        if refused := _step(run, entry):
            count, problem = number, refused
            break
    violations = [Finding(count, entries[count].record.kind, problem)] if problem else []
    closed = bool(entries) and entries[-1].record.kind == Kind.TASK_CLOSED
    counts = dict(Counter(entry.record.kind for entry in entries[:count]))
    return Replay(violations, run.not_replayable, closed, counts, run.warnings)


def _step(run: Run, entry: Entry) -> str:
    if entry.record.kind not in STEPS:
        return "this release knows no such kind of record in a task"
    try:
        run.begin(entry)
        STEPS[entry.record.kind](run)
    except Violation as violation:
        return str(violation)
    except Refusal as refusal:
        return f"the rules refuse it: {refusal}"
    except MALFORMED as error:
        return f"it is malformed, or names something that the task does not have ({error!r:.200})"
    return ""
