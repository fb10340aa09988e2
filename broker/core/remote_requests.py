"""What may be sent to a remote agent. `gate.delegate` and the A2A gateway both ask here."""

import msgspec

from broker.core import (
    breaker,
    budget,
    delegation,
    disabled,
    endings,
    handoffs,
    jsontext,
    labels,
    pins,
    rates,
    remote_ids,
    standing,
)
from broker.core.amounts import Amounts
from broker.core.chain import Chain
from broker.core.delegation import Delegation, DelegationRequest, Terms
from broker.core.errands import schedule
from broker.core.handoffs import Content
from broker.core.ledger import Ledger, Row
from broker.core.policy import MINUTE_MS, AgentPolicy, Policy, Rate
from broker.core.principals import User
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.redaction import masked
from broker.core.remote import Approved
from broker.core.remote_state import CardCheck, Reply
from broker.core.state import Grant, Outcome

READ_RATE = Rate(6000, MINUTE_MS)  # for each owner: reads cost no budget, and each is recorded
ONE_STEP = Amounts(steps=1)
SENDING_MS = 30_000


class Leave(msgspec.Struct):
    """Leave to talk to a remote agent, as plain values that outlast the transaction."""

    peer: Approved
    trace_id: str
    holder: str  # the grant that asked
    time_ms: int
    job: str = ""
    turn: int = 0
    task_id: str = ""
    context_id: str = ""
    keeps_result: bool = True  # nobody holds a standing task's grant, and so nobody can ask for its jobs


class Sending(msgspec.Struct):
    """A message that was admitted. Without `content` it is a repeat, and must not be sent again."""

    leave: Leave
    user: User
    content: Content | None = None
    left: Amounts = Amounts()
    skills: frozenset[str] = frozenset()
    receipt: str = ""  # of a later message
    was_approved: bool = False
    earlier_reply: str = ""


class Receipt(Row, kw_only=True):
    """A message after the first, so that repeating it does nothing."""

    kind = "remote-message:"
    fingerprint: str


def approved(ledger: Ledger, policy: Policy, name: str) -> Approved:
    definition = policy.agents.get(name)
    if definition is None or definition.remote is None:
        raise Refusal(Reason.AGENT_NOT_ALLOWED, "the policy has no remote agent of that name")
    remote, pin, check = definition.remote, pins.usable(ledger, "card", name), ledger.get(CardCheck, name)
    if pin.notes.get("source") != remote.card:
        raise Refusal(Reason.CARD_NOT_APPROVED, f"the card of {name} has not been fetched from its new address")
    if check and check.failing_since and ledger.now - check.failing_since > remote.max_stale_ms:
        raise Refusal(Reason.CARD_NOT_APPROVED, f"the card of {name} has been out of reach for over `max_stale`")
    return Approved(name, remote, pin.approved_hash, pin.approved)


def reachable(caller: Chain, name: str) -> Approved:
    caller.authority.for_child(caller.permissions(), name, None)
    return approved(caller.ledger, caller.authority.policy, name)


def vet(chain: Chain, callee: AgentPolicy, asked: frozenset[str] | None) -> Terms:
    return _terms_with(approved(chain.ledger, chain.authority.policy, callee.name), callee, asked)


def _terms_with(peer: Approved, callee: AgentPolicy, asked: frozenset[str] | None) -> Terms:
    if asked and callee.skills.isdisjoint(asked):
        raise Refusal(Reason.TOOL_NOT_ALLOWED, f"none of those skills is among the `skills` of {callee.name}")
    facts = {
        "card": peer.card_hash,
        "cost_source": "self_reported" if peer.remote.price_micros is None else "configured",
    }
    return Terms(price_of(callee), facts, peer)


def price_of(callee: AgentPolicy) -> Amounts:
    return Amounts(cost_micros=(callee.remote and callee.remote.price_micros) or 0)


def leave_for(caller: Chain, peer: Approved, job: Chain | None) -> Leave:
    time_ms = min(caller.time_left_ms(), caller.authority.policy.agents[peer.name].timeout_ms)
    if job is None:
        return Leave(peer, caller.task.id, caller.grant.id, time_ms)
    if job.grant.open:
        time_ms = min(time_ms, job.time_left_ms())
    leave = Leave(peer, job.task.id, caller.grant.id, time_ms, job.grant.id)
    return about(leave, job.grant) if job.grant.remote_job else leave


def about(leave: Leave, job: Grant) -> Leave:
    row = job.known_remote_job
    return msgspec.structs.replace(leave, job=job.id, turn=row.turn, task_id=row.task_id, context_id=row.context_id)


def first_sending(caller: Chain, made: Delegation) -> Sending | None:
    """None for a repeat, and for a job of one of our own agents."""
    job = made.job
    if made.peer is None:
        return None
    leave = Leave(made.peer, job.task.id, caller.grant.id, job.time_left_ms(), job.grant.id)
    return Sending(leave, job.task.user, made.content, made.left, job.permissions().skills, "", made.was_approved)


def _later_sending(
    caller: Chain, job: Chain, content: Content | None, receipt: str = "", *, was_approved: bool = False
) -> Sending:
    leave = leave_for(caller, approved(job.ledger, job.authority.policy, job.grant.agent), job)
    return Sending(
        leave, job.task.user, content, budget.remaining(job), job.permissions().skills, receipt, was_approved
    )


def first_message(
    caller: Chain, peer: Approved, request: DelegationRequest, content: Content, context_id: str
) -> Sending:
    """From an A2A client, to a `peer` that is `reachable`.

    `request.id` names the message and its content, so that a retry finds the same job.
    """
    ledger = caller.ledger
    message_id, first, job = _made_by(caller, request.agent, request.id)
    for root in standing.just_before(caller) if caller.task.follows and job is None else ():
        *_, earlier = _made_by(root, request.agent, request.id)
        if earlier and ledger.now - earlier.grant.issued_at < standing.RETRY_MS:
            job = earlier
    if job:
        return _repeat(caller, job)
    if context_id:
        remote_ids.require_context(caller, request.agent, context_id)
    if first:
        message_id = f"{message_id}:{first.known_remote_job.successors + 1}"
    request = msgspec.structs.replace(request, id=message_id)
    made = delegation.delegate(
        caller, request, lambda _, callee, asked: _terms_with(peer, callee, asked), written_from=content
    )
    sending = first_sending(caller, made)
    assert sending  # it is no repeat, and the agent is remote
    if first:
        first.known_remote_job.successors += 1
        ledger.put(first)
    if context_id:
        remote_ids.claim(caller, made.job, "", context_id)
    return sending


def _made_by(parent: Chain, agent: str, message_id: str) -> tuple[str, Grant | None, Chain | None]:
    """The message's ID here, its first job, and the job that stands for it, unless it may be sent anew."""
    ledger = parent.ledger
    grant = ledger.get_new(Grant, parent.child_id(message_id))
    if grant is None:
        return message_id, None, None
    if grant.agent != agent:  # the same message to another agent is no retry
        return _made_by(parent, agent, f"{agent}:{message_id}")
    first = grant
    if first.remote_job and first.remote_job.successors:
        grant = ledger.need(Grant, parent.child_id(f"{message_id}:{first.remote_job.successors}"))
    return message_id, first, None if grant.remote_job and grant.remote_job.spent else parent.below(grant)


def _repeat(caller: Chain, job: Chain) -> Sending:
    endings.expire_if_overdue(job)
    row, kept = job.grant.remote_job, job.ledger.get(Reply, job.grant.id)
    if row is None and job.grant.open:
        raise Refusal(Reason.STILL_RUNNING, "this message is on its way", hint="Send it again in a moment.")
    if row is None or not (row.task_id or kept):
        hint = "This message may have been acted on. To send it again, give it a new messageId."
        raise Refusal(Reason.OUTCOME_UNKNOWN, "the answer to this message was lost", hint=hint)
    repeat = _later_sending(caller, job, None)
    repeat.earlier_reply = kept.reply if kept else ""
    return repeat


def later_message(caller: Chain, job: Chain, message_id: str, content: Content, *, must_wait: bool) -> Sending:
    """Each one is egress again, is priced again, and counts a step, so that no exchange goes on for ever."""
    ledger, name = caller.ledger, job.grant.agent
    reachable(caller, name)
    receipt_id, fingerprint = job.row_id(job.grant.id, message_id), jsontext.fingerprint(content.as_arguments())
    if receipt := ledger.get(Receipt, receipt_id):
        if receipt.fingerprint != fingerprint:
            raise Refusal(Reason.ID_REUSED, "this ID sent another message")
        return _later_sending(caller, job, None)
    endings.expire_if_overdue(job)
    row = job.grant.remote_job
    if not job.grant.open:
        raise Refusal(Reason.GRANT_ENDED, f"the job has ended: {job.grant.state}", cause="remote_ended")
    if row is None or not row.task_id or (must_wait and row.state == "working"):
        raise Refusal(Reason.INVALID_REQUEST, "the job is not waiting for input")
    if job.parent().grant.id != caller.grant.id:  # the job set labels for its parent alone
        read(caller, name, "reply", row.task_id)
    callee = caller.authority.policy.agents[name]
    if content.input is not None or not content.goal:
        handoffs.checked(callee, Content(content.goal or "input", input=content.input))
    terms = vet(caller, callee, None)
    price = terms.price + ONE_STEP
    budget.check(job, price)
    content, facts = delegation.clear_for_egress(caller, callee, content)

    budget.charge(job, price)
    ledger.put(Receipt(id=receipt_id, fingerprint=fingerprint))
    ledger.delete(Outcome, job.grant.id)
    row.state, row.turn, row.spent, row.sending_until = "working", row.turn + 1, True, ledger.now + SENDING_MS
    # A time-out is the peer's fault again, unless the caller has used up most of its time.
    job.grant.timeout_is_its_own |= row.has_waited and job.time_left_ms() > callee.timeout_ms // 2
    schedule(ledger, job.grant, ledger.now + 1000)
    facts |= {"price": price, "from": caller.grant.id, **terms.facts}
    job.record(Kind.REMOTE_MESSAGE, facts, masked(content.as_arguments(), caller.authority.redacted_names))
    return _later_sending(caller, job, content, receipt_id, was_approved="approval" in facts)


def read(caller: Chain, name: str, method: str, task_id: str = "", *, cancels: bool = False) -> Leave:
    """Any request that carries no content. What comes back is the peer's word all the same, so it sets labels."""
    ledger, peer = caller.ledger, reachable(caller, name)
    disabled.require_agent(ledger, caller.task.user.tenant, name)
    job = remote_ids.job_of(caller, name, task_id) if task_id else None
    if job:
        endings.expire_if_overdue(job)
    if not (job and (cancels or job.grant.open)):  # an open breaker must not strand work that is under way
        breaker.check(caller, name)
    rate_key = f"remote:{remote_ids.owner_of(caller, name)}"
    if not rates.has_room(ledger, rate_key, READ_RATE):
        raise Refusal(Reason.RATE_LIMITED, f"more than {READ_RATE.count} reads a minute", cause="remote_reads")
    rates.count(ledger, rate_key, READ_RATE)
    if job and cancels:
        job.grant.known_remote_job.spent = True
        ledger.put(job.grant)
    added = sorted(caller.authority.policy.agents[name].returns)
    labels.add(caller, added)
    facts = {"peer": name, "method": method, "card": peer.card_hash, "adds_labels": added}
    caller.record(Kind.REMOTE_READ, facts | {"job": job.grant.id} if job else facts)
    return leave_for(caller, peer, job)
