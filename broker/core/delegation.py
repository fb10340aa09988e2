"""Delegation. A child's grant is its parent's, intersected with the callee's policy and with what was asked."""

from collections.abc import Callable
from typing import Any

import msgspec

from broker.core import approvals, breaker, budget, disabled, endings, handoffs, jsontext, labels, loops, proposals
from broker.core.amounts import Amounts, Cap
from broker.core.chain import Chain
from broker.core.handoffs import Content
from broker.core.policy import AgentPolicy
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.redaction import masked
from broker.core.remote import Approved
from broker.core.state import Grant

FREE = Amounts()


class DelegationRequest(msgspec.Struct):
    id: str
    agent: str
    goal: str
    user: str
    constraints: str
    input: str
    cap: Cap | None
    tools: frozenset[str] | None


class Terms(msgspec.Struct):
    """What the registry says of a hand-off to a remote agent."""

    price: Amounts = FREE
    facts: dict[str, Any] = {}
    peer: Approved | None = None


class Delegation(msgspec.Struct):
    """A repeat has only its `job`."""

    job: Chain
    content: Content | None = None  # as admitted, which an approver may have edited
    peer: Approved | None = None
    left: Amounts = FREE  # for a remote job, once its price is paid
    was_approved: bool = False


def clear_for_egress(chain: Chain, callee: AgentPolicy, content: Content) -> tuple[Content, dict[str, Any]]:
    """Apply the flow table to something that `chain` would send to a remote agent, and use up its approval if any.

    Returns what may be sent, which an approver may have edited, and the facts for its record.
    """
    current_labels = labels.current(chain)
    question = handoffs.question(chain, callee, content, current_labels)
    approval = approvals.standing(chain, question.fingerprint, current_labels, callee.approval)
    if approval and approval.edit and approval.state == "approved":
        content = handoffs.from_edit(callee, proposals.parse_arguments(approval.edit))
        question = handoffs.question(chain, callee, content, current_labels)
    approvals.require(chain, question, current_labels, approval)
    return content, {"labels": current_labels, "reach": question.reach.name.lower(), **approvals.use(chain, approval)}


def delegate(
    chain: Chain,
    request: DelegationRequest,
    vet_remote: Callable[[Chain, AgentPolicy, frozenset[str] | None], Terms],
    clear: Callable[[Chain, AgentPolicy, Content], tuple[Content, dict[str, Any]]] = clear_for_egress,
    *,
    written_from: Content | None = None,
) -> Delegation:
    ledger, authority, parent, limits = chain.ledger, chain.authority, chain.grant, chain.limits
    # 1. A repeat gets the same job, and costs nothing.
    child_id = chain.child_id(request.id)
    fingerprint = jsontext.digest(jsontext.encode(request))
    if earlier := ledger.get_new(Grant, child_id):
        if earlier.fingerprint != fingerprint:
            raise Refusal(Reason.ID_REUSED, "this ID made another delegation")
        return Delegation(chain.below(earlier))
    # 2. The shape of the tree, and who may reach whom.
    if request.agent in chain.agents:
        raise Refusal(Reason.CYCLE, f"{request.agent} is already in the chain")
    if len(chain.grants) > limits.max_depth:
        raise Refusal(Reason.DEPTH_EXCEEDED, f"max_depth is {limits.max_depth}", hint="Do the work yourself.")
    permissions = authority.for_child(chain.permissions(), request.agent, request.tools)
    disabled.require_agent(ledger, chain.task.user.tenant, request.agent)
    callee = authority.policy.agents[request.agent]
    # 3. The hand-off.
    if request.user != chain.task.user.id:
        raise Refusal(Reason.INVALID_HANDOFF, "the hand-off must name the task's user")
    if request.cap is None:
        raise Refusal(Reason.INVALID_HANDOFF, "the hand-off has no budget; send an empty one for all that is left")
    content = handoffs.parse(callee, request.goal, request.constraints, request.input, written_from)
    # 4. Room in the task.
    if len(parent.open_children) >= limits.max_fan_out:
        endings.expire(chain)
        if len(parent.open_children) >= limits.max_fan_out:
            raise Refusal(
                Reason.FAN_OUT_EXCEEDED, f"max_fan_out is {limits.max_fan_out}", hint="Wait for a job to end."
            )
    if chain.task.delegations >= limits.max_delegations:
        raise Refusal(Reason.DELEGATIONS_EXCEEDED, f"max_delegations is {limits.max_delegations}")
    # 5. The peer: its card, its health, and the money to pay it.
    terms = vet_remote(chain, callee, request.tools) if callee.remote else None
    breaker.check(chain, callee.name)
    left = budget.require(budget.remaining(chain))
    # From the parent's cap and not from what is left, which grows again when a reservation settles for less.
    cap = budget.capped(budget.capped(parent.cap, callee.budget), request.cap)
    # 6. What leaves for a vendor is egress. This is last, since it uses up an approval.
    facts: dict[str, Any] = {}
    if terms:
        left = budget.require(left.least(cap) - terms.price)
        content, facts = clear(chain, callee, content)
        facts |= {"remote": True, "price": terms.price, **terms.facts}

    # Nothing refuses from here on.
    allowed_ms = callee.budget.within(callee.timeout_ms)
    time_ms = request.cap.within(min(allowed_ms, chain.time_left_ms()))
    child = Grant(
        id=child_id,
        agent=callee.name,
        policy=authority.policy.digest,
        permissions=permissions.digest,
        cap=cap,
        deadline_ms=chain.task.elapsed_ms(ledger.now) + time_ms,
        issued_at=ledger.now,
        fingerprint=fingerprint,
        job_id=request.id,
        remote=terms is not None,
        isolated=callee.isolated,
        taints_parent=labels.UNTRUSTED in callee.returns and not callee.isolated and not callee.ungated,
        breaker_generation=breaker.enter(chain, callee.name, time_ms),
        timeout_is_its_own=time_ms == allowed_ms,
    )
    parent.open_children.append(child_id.rpartition(".")[2])
    chain.task.delegations += 1
    authority.save(ledger, permissions)
    ledger.put(parent)
    ledger.put(child)
    if not terms:  # a remote agent is sent its hand-off, and never comes for it
        ledger.put(content.as_row(child_id))
    added = sorted(callee.returns - {labels.UNTRUSTED} if callee.isolated else callee.returns)
    labels.add(chain, added)
    loops.note_action(chain)
    chain.wake_by(ledger.now + time_ms)

    job = chain.below(child)
    if terms:
        budget.charge(job, terms.price)
    facts |= {
        "policy": child.policy,
        "permissions": child.permissions,
        "cap": cap,
        "deadline_ms": child.deadline_ms,
        "adds_labels": added,
    }
    text = masked(content.as_arguments(), authority.redacted_names)
    if request.tools is not None:
        text["asked_tools"] = sorted(request.tools)
        facts["asked"] = sorted(
            name for name in request.tools if name in authority.policy.tools or name in callee.skills
        )
    if callee.ungated:
        facts["ungated"] = sorted(callee.ungated)
    if child.isolated:
        facts["isolated"] = True
    job.record(Kind.DELEGATED, facts, text)
    return Delegation(job, content, terms.peer, left, "approval" in facts) if terms else Delegation(job, content)
