"""Asking a person. An approval covers one grant, one action, one payload and the labels that were shown, once.

This is the agent's side: nothing here can approve. People's decisions are in `reviews`.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

import msgspec

from broker.core import jsontext
from broker.core.chain import Chain
from broker.core.destinations import Reach
from broker.core.ledger import Row
from broker.core.policy import ApprovalRule
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.redaction import masked

State = Literal["pending", "approved", "rejected", "used", "expired", "withdrawn"]
HANDOFF_PREFIX = "agent:"


class Question(msgspec.Struct):
    action: str
    args: dict[str, Any]  # checked
    fingerprint: str
    reach: Reach
    why: list[str]
    risks: list[str]
    rule: ApprovalRule
    redact: Sequence[str]


class Approval(Row, kw_only=True):
    kind = "approval:"
    grant: str
    action: str
    args: str
    edit: str = ""  # an approver's arguments, before checking
    salt: str
    why: list[str]
    risks: list[str]
    labels: list[str]
    rule: ApprovalRule
    preview: str = ""
    state: State = "pending"
    approved_by: list[str] = []
    created_at: int
    expires_at: int

    @property
    def payload(self) -> str:
        return payload_digest(self.salt, self.args)

    def state_at(self, now: int) -> State:
        return "expired" if self.state in ("pending", "approved") and now >= self.expires_at else self.state


class Asked(Row, kw_only=True):
    """Finds the approval for a grant and a payload."""

    kind = "asked:"
    approval: str


class Inbox(Row, kw_only=True):
    """Lists a tenant's pending approvals."""

    kind = "inbox:"
    tenant: str
    approval: str


class Announcement(Row, kw_only=True):
    """A pending approval that the webhook has yet to deliver. It has the approval's ID."""

    kind = "announcement:"
    tries: int = 0
    next_try_at: int = 0


def payload_digest(salt: str, args: str) -> str:
    return hashlib.sha256((salt + args).encode()).hexdigest()


def inbox_id(tenant: str, approval_id: str = "") -> str:
    return f"{len(tenant)}:{tenant}:{approval_id}"


def standing(chain: Chain, fingerprint: str, labels: list[str], rule: ApprovalRule) -> Approval | None:
    """The question or answer that holds for this payload now."""
    if not chain.task.has_asked:
        return None
    asked = chain.ledger.get(Asked, chain.row_id(chain.grant.id, fingerprint))
    if asked is None:
        return None
    approval = chain.ledger.need(Approval, asked.approval)
    in_time = chain.ledger.now < approval.expires_at
    if approval.state == "rejected":
        return approval if in_time else None
    if approval.state not in ("pending", "approved"):
        return None
    stricter = rule.reviewers > approval.rule.reviewers or rule.not_requester > approval.rule.not_requester
    if in_time and not stricter and set(labels) <= set(approval.labels):
        return approval
    lapse(chain, approval, "withdrawn" if in_time else "expired")
    return None


def require(chain: Chain, question: Question, labels: list[str], approval: Approval | None) -> None:
    """Return if the action needs nobody, or is approved. The caller then goes on to `use` the approval."""
    if approval is None:
        if question.why:
            _ask(chain, question, labels)
    elif approval.state == "rejected":
        raise Refusal(Reason.APPROVAL_REJECTED, "a person rejected this", hint="A person said no. Do not try again.")
    elif approval.state == "pending":
        raise waiting_for(approval.id)
    elif jsontext.fingerprint(question.args) != jsontext.fingerprint(msgspec.json.decode(approval.args)):
        lapse(chain, approval, "withdrawn")  # an edit that the policy now reads differently
        raise Refusal(Reason.APPROVAL_CLOSED, "the approved arguments no longer check to the same values")


def use(chain: Chain, approval: Approval | None) -> dict[str, str]:
    """Returns the facts for the record of the action."""
    if approval is None:
        return {}
    approval.state = "used"
    chain.ledger.put(approval)
    return {"approval": approval.id, "payload": approval.payload}


def waiting_for(approval_id: str) -> Refusal:
    hint = "A person must approve this first. It has not been done."
    return Refusal(Reason.APPROVAL_REQUIRED, f"approval {approval_id} is pending", hint=hint, approval_id=approval_id)


def pending_below(chain: Chain) -> list[Approval]:
    live = (key for key, expiry in chain.task.waiting.items() if expiry > chain.ledger.now)
    return [approval for key in live if chain.covers((approval := chain.ledger.need(Approval, key)).grant)]


def follow(chain: Chain, approval_id: str, preview: str) -> Approval:
    approval = chain.ledger.get(Approval, approval_id)
    if approval is None or not chain.covers(approval.grant):
        raise Refusal(Reason.NOT_FOUND, "no such approval at or below this grant")
    undecided = approval.state == "pending" and not approval.approved_by
    if preview and undecided and not approval.preview and approval.grant == chain.grant.id:
        approval.preview = preview
        chain.ledger.put(approval)
    return approval


def lapse(chain: Chain, approval: Approval, state: State) -> None:
    leave_inbox(chain, approval, state)
    chain.at(approval.grant).record(
        Kind.APPROVAL_LAPSED, {"approval": approval.id, "action": approval.action, "state": state}
    )


def leave_inbox(chain: Chain, approval: Approval, state: State) -> None:
    if approval.state == "pending":
        _bank_pause(chain)
        del chain.task.waiting[approval.id]
        chain.ledger.delete(Inbox, inbox_id(chain.task.user.tenant, approval.id))
        chain.ledger.delete(Announcement, approval.id)
        chain.wake_by(chain.ledger.now)  # the task's clock may be running again
    approval.state = state
    chain.ledger.put(approval)


def point_to(chain: Chain, fingerprint: str, approval: Approval) -> None:
    chain.ledger.put(Asked(id=chain.row_id(chain.grant.id, fingerprint), approval=approval.id))


def payload_text(approval: Approval, question: Question) -> dict[str, Any]:
    """With the salt, an auditor can match the arguments to the payload; or guess at a redacted one, so then not."""
    shown = masked(question.args, question.redact)
    return {"args": shown, "payload_salt": approval.salt} if shown == question.args else {"args": shown}


def _ask(chain: Chain, question: Question, labels: list[str]) -> NoReturn:
    ledger, task = chain.ledger, chain.task
    if sum(expiry > ledger.now for expiry in task.waiting.values()) >= chain.limits.max_pending_approvals:
        raise Refusal(Reason.RATE_LIMITED, "too many approvals are pending in this task", cause="max_pending_approvals")
    approval = Approval(
        id=chain.row_id("approval", str(task.records)),
        grant=chain.grant.id,
        action=question.action,
        args=jsontext.encode(question.args).decode(),
        salt=ledger.random(),
        why=question.why,
        risks=question.risks,
        labels=labels,
        rule=question.rule,
        created_at=ledger.now,
        expires_at=min(ledger.now + question.rule.expires_ms, task.expires_at),
    )
    ledger.put(approval)
    ledger.put(Inbox(id=inbox_id(task.user.tenant, approval.id), tenant=task.user.tenant, approval=approval.id))
    ledger.put(Announcement(id=approval.id))
    point_to(chain, question.fingerprint, approval)
    _bank_pause(chain)
    task.waiting[approval.id] = approval.expires_at
    task.has_asked = True
    chain.wake_by(approval.expires_at)
    facts = {
        "approval": approval.id,
        "action": approval.action,
        "payload": approval.payload,
        "why": approval.why,
        "risks": approval.risks,
        "labels": labels,
        "reviewers": question.rule.reviewers,
        "not_requester": question.rule.not_requester,
        "expires_at": approval.expires_at,
    }
    chain.record(Kind.APPROVAL_REQUESTED, facts, payload_text(approval, question))
    raise waiting_for(approval.id)


def _bank_pause(chain: Chain) -> None:
    task = chain.task
    task.paused_ms += task.pause_so_far(chain.ledger.now)
    task.waiting_since = chain.ledger.now
    chain.ledger.put(task)
