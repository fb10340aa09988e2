"""What a remote agent says of its task. A job keeps its fan-out slot until the task ends or its deadline passes."""

from contextlib import suppress
from typing import Any

import msgspec

from broker.core import budget, endings, pins, remote_ids
from broker.core.amounts import Amounts
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.errands import Errand, schedule
from broker.core.ledger import Ledger
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.remote_requests import Leave, Receipt, approved, leave_for
from broker.core.remote_state import ENDED, RemoteJob, Reply, State
from broker.core.state import Grant, Outcome

SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS = 250, 5000
MAX_CANCEL_ATTEMPTS = 20  # over about nine hours
_WAITS = {"input_required": Reason.INPUT_REQUIRED, "auth_required": Reason.AUTH_REQUIRED}
# A job's ending, and whether the breaker hears of a failure.
_ENDINGS = {
    "failed": (Reason.PEER_FAILED, True),
    "rejected": (Reason.PEER_DECLINED, None),
    "canceled": (Reason.CANCELLED, None),
}


class Sighting(msgspec.Struct):
    state: State
    task_id: str = ""
    context_id: str = ""
    updated: str = ""
    message: str = ""
    result: Any = None
    reply: str = ""
    reported: Amounts = Amounts()  # the peer's own total so far
    objection: str = ""  # why this must not be passed on
    answers_message: bool = False

    @property
    def result_text(self) -> str:
        return msgspec.json.encode(self.result).decode()


class Failure(msgspec.Struct):
    message: str
    callers_fault: bool = False
    sent: bool = True
    task_is_gone: bool = False
    receipt: str = ""


def note(job: Chain, leave: Leave, seen: Sighting) -> None:
    """Raises Refusal if what was seen must not reach the caller."""
    ledger, grant, turn = job.ledger, job.grant, leave.turn
    endings.expire_if_overdue(job)
    if (pin := pins.find(ledger, "card", grant.agent)) and pin.status == "revoked":
        endings.end(job, Reason.REVOKED)  # its first message was in flight, so `end_all` could not find it
    row = grant.remote_job = grant.remote_job or RemoteJob()
    objection = _take_ids(job, row, seen) or seen.objection
    ledger.put(grant)
    _charge_reported(job, row, seen.reported)
    if seen.answers_message and turn == row.turn:
        row.sending_until = 0
    # A question that was seen before the latest message went out has been answered.
    is_stale = seen.state not in ENDED and (turn != row.turn or ledger.now < row.sending_until)
    was_cut_short = not grant.open and row.state not in ENDED
    before = row.state
    if row.state not in ENDED and not is_stale:
        row.state, row.updated = seen.state, seen.updated
    if row.state in ENDED or not row.task_id:
        schedule(ledger, grant, 0)
    elif not row.errand_at and not row.cancel_attempts:
        schedule(ledger, grant, ledger.now + (SHORTEST_PAUSE_MS if grant.open else 0))

    if objection:
        if grant.open:
            endings.give_up(job, Reason.INVALID_RESULT, objection, failed=True)
        raise Refusal(Reason.INVALID_RESULT, objection)
    if not grant.open:
        if grant.ending is Reason.INVALID_RESULT or (was_cut_short and seen.answers_message):
            raise Refusal(grant.ending or Reason.GRANT_ENDED, "the job ended before this answer came")
        if seen.state == "completed":
            endings.checked_result(job, seen.result_text, seen.result)
    elif row.state == "completed":
        outcome = Outcome(id=grant.id, result=seen.result_text)
        endings.succeed(job, outcome, seen.result)
        if seen.reply:
            ledger.put(Reply(id=grant.id, reply=seen.reply))
        if leave.keeps_result:
            ledger.put(outcome)
        elif before in _WAITS:
            ledger.delete(Outcome, grant.id)
    elif row.state in _ENDINGS:
        reason, failed = _ENDINGS[row.state]
        endings.give_up(job, reason, seen.message, failed=failed)
    elif not is_stale:
        _note_progress(job, row, seen, changed=seen.answers_message or row.state != before)


def _take_ids(job: Chain, row: RemoteJob, seen: Sighting) -> str:
    if row.task_id:
        if seen.task_id not in ("", row.task_id):
            return "the agent answered about another task"
        if seen.context_id and not row.context_id:
            remote_ids.claim(job.parent(), job, "", seen.context_id)
            row.context_id = seen.context_id
        return ""
    if not remote_ids.claim(job.parent(), job, seen.task_id, seen.context_id):
        return "the agent answered with another caller's task"
    row.task_id, row.context_id = seen.task_id, seen.context_id
    return ""


def _note_progress(job: Chain, row: RemoteJob, seen: Sighting, changed: bool) -> None:
    ledger, grant = job.ledger, job.grant
    if waits_for := _WAITS.get(row.state):
        question = Outcome(id=grant.id, message=seen.message, at=ledger.now, waits_for=waits_for)
        ledger.put(question)
        # If time runs out now it is the caller that was slow, and the peer's breaker should not hear of it.
        row.has_waited, grant.timeout_is_its_own = row.has_waited or grant.timeout_is_its_own, False
    elif changed:
        ledger.delete(Outcome, grant.id)
    if changed:
        job.record(Kind.REMOTE_UPDATE, {"state": row.state}, {"task_id": row.task_id, "message": seen.message})


def _charge_reported(job: Chain, row: RemoteJob, reported: Amounts) -> None:
    if reported == row.reported:
        return
    definition, news = job.authority.policy.agents.get(job.grant.agent), reported - row.reported
    is_priced = definition and definition.remote and definition.remote.price_micros is not None
    change = Amounts(tokens=max(0, news.tokens), cost_micros=0 if is_priced else max(0, news.cost_micros))
    if change != Amounts() and row.state not in ENDED:
        row.reported += change
        budget.charge(job, change)
        job.record(Kind.REMOTE_COST, {"change": change, "cost_source": "self_reported"})


def note_failure(job: Chain, failure: Failure, *, of_message: bool) -> None:
    """Raises Refusal if the job's own ending says more than the failure does."""
    ledger, grant = job.ledger, job.grant
    endings.expire_if_overdue(job)
    row = grant.remote_job = grant.remote_job or RemoteJob()
    ledger.put(grant)
    if of_message:
        row.sending_until = 0
        if failure.callers_fault or not failure.sent:  # only a known failure may run again
            row.spent = True
            ledger.delete(Receipt, failure.receipt)
        if not failure.sent and grant.open:
            _refund(job)
    if failure.task_is_gone and row.task_id and row.state not in ENDED:
        row.state = "failed"
        schedule(ledger, grant, 0)
    if not grant.open:
        if of_message and grant.ending:
            raise Refusal(grant.ending, "the job ended before an answer came")
    elif row.task_id and row.state not in ENDED:
        if of_message:
            job.record(Kind.REMOTE_UPDATE, {"state": row.state, "undelivered": True}, {"message": failure.message})
    elif failure.callers_fault and not row.task_id:
        endings.give_up(job, Reason.PEER_DECLINED, failure.message, failed=None)
    else:
        endings.give_up(job, Reason.PEER_FAILED, failure.message, failed=True)


def _refund(job: Chain) -> None:
    definition = job.authority.policy.agents.get(job.grant.agent)
    price = (definition and definition.remote and definition.remote.price_micros) or 0
    if refund := min(price, job.grant.used.cost_micros):
        change = Amounts(cost_micros=-refund)
        budget.charge(job, change)
        job.record(Kind.REMOTE_COST, {"change": change, "cost_source": "not_sent"})


def take_errands(ledger: Ledger, authority: Authority, limit: int) -> list[tuple[Leave, bool]]:
    """What is due, each with whether to cancel. Taking an errand puts it off, so brokers share the work."""
    taken = []
    for errand in ledger.scan(Errand, limit=limit):
        if errand.at > ledger.now:
            break
        if ledger.get(Grant, errand.job) is None:
            ledger.delete(Errand, errand.id)
            continue
        job = Chain.load(ledger, authority, errand.job)
        row = job.grant.known_remote_job
        endings.expire_if_overdue(job)
        if job.grant.open:
            pause_ms = min(max((ledger.now - job.grant.issued_at) // 4, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS)
        else:
            row.cancel_attempts += 1
            pause_ms = min(1000 << row.cancel_attempts, 3_600_000)
        schedule(ledger, job.grant, ledger.now + pause_ms if row.cancel_attempts < MAX_CANCEL_ATTEMPTS else 0)
        with suppress(Refusal):  # not even a cancellation goes to an agent whose card is out of order
            leave = leave_for(job.parent(), approved(ledger, authority.policy, job.grant.agent), job)
            taken.append((leave, not job.grant.open))
    return taken


def note_cancelled(job: Chain, outcome: str) -> None:
    """The peer has answered a cancellation, whatever it said."""
    if outcome == "canceled":
        job.grant.known_remote_job.state = "canceled"
    schedule(job.ledger, job.grant, 0)
    job.record(Kind.REMOTE_CANCELLED, {"outcome": outcome})


def end_all(ledger: Ledger, authority: Authority, name: str, operator: str) -> None:
    for errand in ledger.scan(Errand):
        job = Chain.load(ledger, authority, errand.job)
        if job.grant.agent == name:
            endings.end(job, Reason.REVOKED, facts={"by": operator})
