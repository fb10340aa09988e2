"""How grants end. Whatever ends a grant ends its whole subtree in the same transaction."""

from typing import Any

import msgspec

from broker.core import approvals, breaker, claims, disabled, errands, jsontext, labels
from broker.core.approvals import Approval
from broker.core.chain import Chain
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.redaction import masked
from broker.core.schemas import schema_problem
from broker.core.state import Claim, Grant, Outcome

RECORDED_RESULT_CHARS = 65_536


def require_open(chain: Chain) -> None:
    expire_if_overdue(chain)
    grant = chain.grant
    if grant.ending is Reason.DEADLINE_EXCEEDED:
        raise Refusal(Reason.DEADLINE_EXCEEDED, "the grant's time ran out", hint="Stop now.", cause="time")
    if not grant.open:
        raise Refusal(Reason.GRANT_ENDED, f"the grant has ended: {grant.state}", hint="Stop now.")


def complete(chain: Chain, result_text: str, claimed: list[Claim]) -> None:
    fingerprint = jsontext.digest(jsontext.encode((result_text, claimed)))
    if _is_repeat(chain, fingerprint):
        return
    require_open(chain)
    if len(chain.grants) > 1 and (pending := approvals.pending_below(chain)):
        raise approvals.waiting_for(pending[0].id)  # pending is never success
    outcome = Outcome(id=chain.grant.id, result=result_text, claims=claimed, fingerprint=fingerprint)
    succeed(chain, outcome)
    chain.ledger.put(outcome)


def succeed(chain: Chain, outcome: Outcome, written_from: Any = None) -> None:
    """For an open grant. A result that breaks the agent's schema ends the job as a failure, and is refused."""
    try:
        result = checked_result(chain, outcome.result, written_from)
    except Refusal as refusal:
        end(chain, Reason.INVALID_RESULT, failed=True, text={"message": refusal.detail})
        raise
    if chain.authority.policy.agents[chain.grant.agent].result is not None:
        outcome.result = msgspec.json.encode(result).decode()  # the schema never saw a repeated key's first value
    claims.judge(chain, outcome.claims)
    outcome.at = chain.ledger.now
    is_short = len(outcome.result) <= RECORDED_RESULT_CHARS
    text = {"result": masked(result, chain.authority.redacted_names)} if is_short else None
    lied = any(claim.verdict == "contradicted" for claim in outcome.claims)
    end(chain, None, failed=lied, text=text, says_more=bool(outcome.claims))


def give_up(chain: Chain, reason: Reason, message: str, *, failed: bool | None) -> None:
    """End a job without a result, with the peer's own words for why."""
    fingerprint = jsontext.digest(jsontext.encode((reason, message)))
    if _is_repeat(chain, fingerprint):
        return
    require_open(chain)
    if approvals.pending_below(chain):
        failed = None  # an agent that trips over a pending approval is not unhealthy
    chain.ledger.put(Outcome(id=chain.grant.id, message=message, at=chain.ledger.now, fingerprint=fingerprint))
    end(chain, reason, failed=failed, text={"message": message})


def end(
    chain: Chain,
    reason: Reason | None,
    *,
    failed: bool | None = None,
    facts: dict[str, Any] | None = None,
    text: dict[str, Any] | None = None,
    says_more: bool = False,
) -> None:
    """`reason` is None for success. `failed` is what the peer's breaker hears; None is nothing."""
    if not chain.grant.open:
        return
    for approval_id in list(chain.task.waiting):
        approval = chain.ledger.need(Approval, approval_id)
        if chain.covers(approval.grant):
            approvals.lapse(chain, approval, "withdrawn")
    if chain.grant.open_children:
        inherited = reason if reason in (Reason.REVOKED, Reason.DEADLINE_EXCEEDED) else Reason.CANCELLED
        for grant in reversed(open_below(chain)):  # children before their parents
            _close(chain.at(grant.id), inherited, None, {"with": chain.grant.id}, None, says_more=False)
    _close(chain, reason, failed, facts or {}, text, says_more=says_more)
    if len(chain.grants) == 1:
        chain.cancel_wake()
        chain.task.closed = True
        chain.record_closing()


def expire_if_overdue(chain: Chain) -> None:
    if chain.grant.open and chain.time_left_ms() <= 0:
        expire(chain)
    end_if_disabled(chain)


def end_if_disabled(chain: Chain) -> None:
    if chain.grant.open and (affected := disabled.first_affected(chain)):
        grant_id, row = affected
        end(chain.at(grant_id), Reason.REVOKED, facts={"by": row.by, "cause": "disabled"})


def expire(chain: Chain) -> None:
    """End whatever in the task is overdue, and set its timer for whatever will be next."""
    root, task, now = chain.at(chain.task.id), chain.task, chain.ledger.now
    root.cancel_wake()
    for approval_id, expiry in list(task.waiting.items()):
        if expiry <= now:
            approvals.lapse(root, chain.ledger.need(Approval, approval_id), "expired")
    holders = [root.at(grant.id) for grant in (root.grant, *open_below(root))]
    # In order of deadline, so that a peer that hung is blamed even if its parent has since run out too.
    for holder in sorted(holders, key=lambda holder: holder.grant.deadline_ms):
        grant = holder.grant
        if grant.open and holder.time_left_ms() <= 0:
            hung = grant.timeout_is_its_own and task.elapsed_ms(now) >= grant.deadline_ms
            end(holder, Reason.DEADLINE_EXCEEDED, failed=hung or None)
    if root.grant.open:
        root.cancel_wake()
        soonest = now + min(holder.time_left_ms() for holder in holders if holder.grant.open)
        root.wake_by(min(task.expires_at, *task.waiting.values()) if task.waiting else soonest)


def open_below(chain: Chain) -> list[Grant]:
    """In the order of their IDs. Those that have ended are never read: a standing task may have very many."""
    below = []
    for level in sorted(chain.grant.open_children):
        child = chain.below(chain.ledger.need(Grant, f"{chain.grant.id}.{level}"))
        below += [child.grant, *open_below(child)]
    return below


def _close(
    chain: Chain,
    reason: Reason | None,
    failed: bool | None,
    facts: dict[str, Any],
    text: dict[str, Any] | None,
    *,
    says_more: bool,
) -> None:
    grant = chain.grant
    grant.open, grant.ending = False, reason
    chain.ledger.put(grant)
    if grant.remote_job and grant.remote_job.errand_at:  # a task that still runs is to be cancelled now
        errands.schedule(chain.ledger, grant, chain.ledger.now)
    facts = {"state": grant.state, "used": grant.used, **facts}
    if grant.isolated and (reason or says_more):  # anything but its closed result is free text
        labels.add(chain.parent(), [labels.UNTRUSTED])
        facts["adds_labels"] = [labels.UNTRUSTED]
    chain.record(Kind.GRANT_ENDED, facts, text)
    if len(chain.grants) > 1:
        parent = chain.grants[-2]
        parent.open_children.remove(grant.id.rpartition(".")[2])
        chain.ledger.put(parent)
        breaker.report(chain, grant.agent, grant.breaker_generation, failed)


def _is_repeat(chain: Chain, fingerprint: str) -> bool:
    outcome = None if chain.grant.open else chain.ledger.get(Outcome, chain.grant.id)
    return outcome is not None and outcome.fingerprint == fingerprint


def checked_result(chain: Chain, result_text: str, written_from: Any = None) -> Any:
    result = jsontext.decode(result_text.encode() or b"null", "result", Reason.INVALID_RESULT, written_from)
    definition = chain.authority.policy.agents.get(chain.grant.agent)
    if definition is None or (chain.grant.isolated and not definition.isolated):
        raise Refusal(Reason.INVALID_RESULT, "the policy no longer has the schema that this job began with")
    if definition.result is not None and (problem := schema_problem(definition.result, result)):
        raise Refusal(Reason.INVALID_RESULT, f"result: {problem}", hint="The result does not fit its schema.")
    return result
