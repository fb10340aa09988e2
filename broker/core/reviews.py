"""A person's decision on an approval."""

import json
from typing import Any, Literal

from broker.core import approvals, disabled, handoffs, jsontext, labels, proposals
from broker.core.approvals import HANDOFF_PREFIX, Approval, Inbox, Question
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.people import require_duty, tenant_scope
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.redaction import hidden_in, masked

Verdict = Literal["approve", "edit", "reject"]


def inbox(ledger: Ledger, authority: Authority, person: Person, after: str, limit: int) -> list[Inbox]:
    tenant = tenant_scope(authority, person, "approver")
    return ledger.scan(Inbox, "" if tenant is None else approvals.inbox_id(tenant), after=after, limit=limit)


def find(ledger: Ledger, authority: Authority, person: Person, approval_id: str) -> tuple[Chain, Approval]:
    tenant_scope(authority, person, "approver")
    missing = "no such approval"
    approval = ledger.get(Approval, approval_id)
    if approval is None:
        raise Refusal(Reason.NOT_FOUND, missing)
    chain = Chain.load(ledger, authority, approval.grant)
    require_duty(authority, person, "approver", chain.task.user.tenant, missing)
    return chain, approval


def decide(chain: Chain, approval: Approval, person: Person, verdict: Verdict, edit: str, seen: str, note: str) -> None:
    now = chain.ledger.now
    if person.owns_folder:
        raise Refusal(Reason.FORBIDDEN, "a decision needs a named approver: sign in with --token, or --as and --role")
    disabled.require_person(chain.ledger, person)
    if _names_a_workload(chain, person.id):
        raise Refusal(Reason.FORBIDDEN, "only a person decides, and this ID is an agent's")
    state = approval.state_at(now)
    if verdict == "approve" and person.id in approval.approved_by and state in ("pending", "approved", "used"):
        return  # a repeat: one person is never two reviewers
    if state != "pending" and not (verdict == "reject" and state == "approved" and chain.grant.open):
        raise Refusal(Reason.APPROVAL_CLOSED, f"the approval is {state}")
    if verdict != "reject" and approval.rule.not_requester and person.id == chain.task.user.id:
        raise Refusal(Reason.FORBIDDEN, "somebody other than the requester must approve this")
    if verdict != "reject" and seen != approval.payload and (seen or approval.edit):
        raise Refusal(
            Reason.APPROVAL_CLOSED, "the arguments were edited: look again, and name the payload that you saw"
        )

    text: dict[str, Any] = {"note": note}
    if approval.preview:
        hidden = hidden_in(json.loads(approval.args), chain.authority.redacted_names)
        text["preview"] = masked(approval.preview, (), hidden)
    if verdict == "edit":
        text |= _apply_edit(chain, approval, edit)
    if verdict != "reject":
        approval.approved_by.append(person.id)
    if verdict == "reject" or len(approval.approved_by) >= approval.rule.reviewers:
        approvals.leave_inbox(chain, approval, "rejected" if verdict == "reject" else "approved")
        approval.expires_at = now + approval.rule.expires_ms
    chain.ledger.put(approval)
    facts = {
        "approval": approval.id,
        "action": approval.action,
        "verdict": verdict,
        "state": approval.state,
        "payload": approval.payload,
        "by": person.id,
        "by_roles": person.roles,
        "by_tenant": person.tenant,
        "asked_at": approval.created_at,
        "expires_at": approval.expires_at,
    }
    chain.record(Kind.APPROVAL_DECIDED, facts, text)


def _names_a_workload(chain: Chain, id: str) -> bool:
    """An identity provider may give a service account the audience and the role of an approver by mistake."""
    subjects = (agent.subject for agent in chain.authority.policy.agents.values() if agent.subject)
    return id.startswith(("agent:", "spiffe://")) or id in chain.agents or id in subjects


def _apply_edit(chain: Chain, approval: Approval, edit: str) -> dict[str, Any]:
    args = proposals.parse_arguments(edit)
    question: Question
    if approval.action.startswith(HANDOFF_PREFIX):
        callee = chain.authority.policy.agents.get(approval.action.removeprefix(HANDOFF_PREFIX))
        if callee is None:
            raise Refusal(Reason.AGENT_NOT_ALLOWED, "the agent is no longer in the policy")
        content = handoffs.from_edit(callee, args)
        question = handoffs.question(chain, callee, content, labels.current(chain), for_a_person=True)
    else:
        args = proposals.without_injected(chain, approval.action, args)
        proposal = proposals.propose(chain, approval.action, args)
        question = proposals.assess(chain, proposal, labels.current(chain), for_a_person=True).question
    approval.edit = jsontext.encode(args).decode()
    approval.args = jsontext.encode(question.args).decode()
    approval.risks = question.risks
    approval.preview = ""
    approval.approved_by = []
    approvals.point_to(chain, question.fingerprint, approval)
    return approvals.payload_text(approval, question)
