"""Checks on what a parent sends down. To a remote agent, a hand-off is an external call to a named destination."""

from typing import Any

import msgspec

from broker.core import flow, jsontext
from broker.core.approvals import HANDOFF_PREFIX, Question
from broker.core.chain import Chain
from broker.core.destinations import Reach, reach_of_links
from broker.core.policy import AgentPolicy, Tier
from broker.core.reasons import Reason, Refusal
from broker.core.schemas import schema_problem
from broker.core.state import Handoff


class Content(msgspec.Struct, forbid_unknown_fields=True):
    """The part of a hand-off that the parent writes."""

    goal: str
    constraints: Any = []
    input: Any = None

    def as_arguments(self) -> dict[str, Any]:
        return {"goal": self.goal, "constraints": self.constraints, "input": self.input}

    def as_text(self) -> tuple[str, str]:
        """The constraints and the input, as `parse` takes them."""
        data = "" if self.input is None else jsontext.encode(self.input).decode()
        return jsontext.encode(self.constraints).decode(), data

    def as_row(self, grant_id: str) -> Handoff:
        constraints, data = self.as_text()
        return Handoff(id=grant_id, goal=self.goal, constraints=constraints, input=data)


def parse(callee: AgentPolicy, goal: str, constraints: str, input: str, written_from: Content | None) -> Content:
    if not constraints:
        raise Refusal(Reason.INVALID_HANDOFF, "the hand-off has no constraints; send [] for none")
    known = written_from or Content(goal, None, None)
    return checked(
        callee,
        Content(
            goal,
            jsontext.decode(constraints.encode(), "constraints", Reason.INVALID_HANDOFF, known.constraints),
            jsontext.decode(input.encode(), "input", Reason.INVALID_HANDOFF, known.input) if input else None,
        ),
    )


def from_edit(callee: AgentPolicy, edit: dict[str, Any]) -> Content:
    try:
        return checked(callee, msgspec.convert(edit, Content))
    except msgspec.ValidationError as error:
        raise Refusal(Reason.INVALID_HANDOFF, str(error)) from None


def checked(callee: AgentPolicy, content: Content) -> Content:
    if not content.goal or content.goal.isspace():
        raise Refusal(Reason.INVALID_HANDOFF, "the hand-off has no goal", hint="Give a goal.")
    if callee.input is not None and (
        problem := schema_problem(callee.input, {} if content.input is None else content.input)
    ):
        raise Refusal(Reason.INVALID_HANDOFF, f"input: {problem}", hint="The input does not fit the agent's schema.")
    return content


def question(
    chain: Chain, callee: AgentPolicy, content: Content, labels: list[str], *, for_a_person: bool = False
) -> Question:
    args = content.as_arguments()
    how_far = max(Reach.NAMED, reach_of_links(args, chain.authority.policy.trusted, flow.named_by_user(chain)))
    why = flow.why_ask(chain.authority.policy, Tier.EXTERNAL, True, how_far, labels)
    if callee.approval.required:
        why.append("The policy requires approval for hand-offs to this agent")
    action = HANDOFF_PREFIX + callee.name
    is_shown = why or for_a_person
    risks = flow.risks(Tier.EXTERNAL, how_far, labels, args, 1) if is_shown else []
    # It only files and finds approvals, which most tasks never have.
    fingerprint = f"{action}:{jsontext.fingerprint(args)}" if is_shown or chain.task.has_asked else ""
    return Question(action, args, fingerprint, how_far, why, risks, callee.approval, chain.authority.redacted_names)
