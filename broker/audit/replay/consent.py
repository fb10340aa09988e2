"""Replays approvals. The arguments may be erased or redacted, so here the payload's digest stands in for them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from broker.audit.replay.run import Run, Shown, Violation, require
from broker.core import approvals, endings, jsontext, reviews
from broker.core.approvals import HANDOFF_PREFIX, Approval, Question
from broker.core.chain import Chain
from broker.core.destinations import Reach
from broker.core.policy import ApprovalRule
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.core.redaction import masked


def request(run: Run) -> None:
    chain, facts = run.chain, run.facts
    endings.require_open(chain)
    action, payload = facts["action"], facts["payload"]
    require(facts["approval"] not in run.shown, "the approval's ID is not a new one")
    question = Question(action, {}, "", Reach.OTHER, ["recorded"], [], _terms(run, action)[0], ())
    try:
        approvals.require(chain, _about(question, payload), run.labels(chain), None)
    except Refusal as refusal:
        if refusal.reason is not Reason.APPROVAL_REQUIRED:
            raise
        _show(run, refusal.approval_id, action)
    run.agree("reviewers", "not_requester", "expires_at")


def decide(run: Run) -> None:
    facts, shown = run.facts, run.shown[run.facts["approval"]]
    person = msgspec.convert({"id": facts["by"], "roles": facts["by_roles"], "tenant": facts["by_tenant"]}, Person)
    require(bool(person.id), "nobody is named as its approver")
    chain, approval = reviews.find(run.ledger, run.authority, person, shown.id)
    require(chain.grant is run.chain.grant, "the approval is another grant's")
    if facts["verdict"] == "edit":  # the new arguments meet every check when they are used
        approval.args, approval.approved_by = jsontext.encode({"payload": facts["payload"]}).decode(), []
        approvals.point_to(chain, f"{approval.action}:{facts['payload']}", approval)
        _show(run, shown.id, approval.action)
    else:
        require(facts["payload"] == shown.payload, "the person decided on another payload than the one asked about")
    reviews.decide(chain, approval, person, "reject" if facts["verdict"] == "reject" else "approve", "", "", "")
    require(facts["verdict"] in ("approve", "edit", "reject"), "its verdict is not one that a person can give")
    run.agree("action", "state", "asked_at", "expires_at")


def lapse(run: Run) -> None:
    state = run.facts["state"]
    require(state in ("expired", "withdrawn"), "only a person can answer an approval")
    approvals.lapse(run.chain, run.ledger.need(Approval, run.shown[run.facts["approval"]].id), state)


def cover(run: Run, chain: Chain, question: Question, args: Any, labels: list[str]) -> Approval | None:
    """The approval that the record names, which must cover the action. Without one, the action must need none."""
    facts = run.facts
    if "approval" not in facts:
        if question.why:
            raise Violation(f"it needed a person's approval, and had none. {question.why[0]}")
        return None
    shown, question = run.shown[facts["approval"]], _about(question, facts["payload"])
    approval = approvals.standing(chain, question.fingerprint, labels, question.rule)
    if approval is None or approval.id != shown.id:
        raise Violation("its approval was used up, had lapsed, or was for another grant, action, payload or labels")
    approvals.require(chain, question, labels, approval)
    if args is not None and shown.args is not None:
        hidden = (*shown.redacted, *question.redact)
        is_same = jsontext.fingerprint(masked(args, hidden)) == jsontext.fingerprint(masked(shown.args, hidden))
        require(is_same, "its arguments are not those that the person approved")
    return approval


def _about(question: Question, payload: str) -> Question:
    return msgspec.structs.replace(question, args={"payload": payload}, fingerprint=f"{question.action}:{payload}")


def _terms(run: Run, action: str) -> tuple[ApprovalRule, Sequence[str]]:
    """Who may answer, and what is redacted."""
    if action.startswith(HANDOFF_PREFIX):
        return run.policy.agents[action.removeprefix(HANDOFF_PREFIX)].approval, run.authority.redacted_names
    return run.policy.tools[action].approval, run.policy.tools[action].redact


def _show(run: Run, own_id: str, action: str) -> None:
    facts, text, redacted = run.facts, run.text or {}, tuple(_terms(run, action)[1])
    if run.readable(f"what the approver saw of {action}", redacted):
        payload = approvals.payload_digest(text["payload_salt"], jsontext.encode(text["args"]).decode())
        require(payload == facts["payload"], "the payload's digest is not that of the arguments shown")
    run.shown[facts["approval"]] = Shown(own_id, facts["payload"], text.get("args"), redacted)
