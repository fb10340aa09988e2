"""Examples of what a policy must allow, ask about and deny, kept in a file beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from pydantic import Field, model_validator

from broker.core import jsontext
from broker.core.policy import Label, Policy
from broker.core.principals import User
from broker.core.reasons import Reason
from broker.core.tasks import TaskRequest
from broker.files import Document, Fault, Place, unknown
from broker.policy.fields import Name, Section
from broker.policy.reach import Names
from broker.policy.rehearsal import Outcome, Rehearsal, Verdict, rehearsals_under

NO_REQUEST = "An example"


class CallModel(Section):
    tool: str
    args: dict[str, Any] = Field(default_factory=dict)


class CaseModel(Section):
    roles: tuple[str, ...] | None = None  # left out for an agent with `acts_as`
    user: Name = "user"
    tenant: Name = "default"
    chain: Annotated[tuple[str, ...], Field(min_length=1)]
    request: Annotated[str, Field(pattern=r"\S")] = NO_REQUEST
    labels: tuple[Label, ...] = ()
    channel: str = ""
    inputs: dict[str, Any] = Field(default_factory=dict)
    before: tuple[CallModel, ...] = ()
    tool: str | None = None
    args: dict[str, Any] = Field(default_factory=dict)
    expect: Outcome
    reason: Reason | None = None
    receives: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.reason and self.expect != "deny":
            raise Fault(("reason",), "goes with `expect: deny`")
        if self.receives is not None and self.expect == "deny":
            raise Fault(("receives",), "a tool that is denied receives nothing")
        for key in ("args", "before", "receives"):
            if key in self.model_fields_set and self.tool is None:
                raise Fault((key,), "needs `tool`")
        return self


class CasesModel(Section):
    cases: Annotated[dict[Name, CaseModel], Field(min_length=1)]


class Result(msgspec.Struct):
    name: str
    passed: bool
    expected: str
    got: str
    detail: str


def cases_beside(policy_path: Path) -> Path:
    return policy_path.with_suffix(f".tests{policy_path.suffix}")


def run_cases(policy: Policy, path: Path) -> list[Result]:
    """Raises InputError if the file is faulty."""
    source = Document.read(path)
    cases = source.validate(CasesModel).cases
    if faults := [fault for name, case in cases.items() for fault in _misspelt(policy, case, ("cases", name))]:
        raise source.error(faults)
    rehearsal = rehearsals_under(policy)
    return [_run(rehearsal(*_used_by(policy, case)), name, case) for name, case in cases.items()]


def _used_by(policy: Policy, case: CaseModel) -> tuple[frozenset[str], Names]:
    acts_as = policy.agents[case.chain[0]].acts_as
    roles = acts_as.roles if acts_as and case.roles is None else case.roles or ()
    tools = frozenset(filter(None, [case.tool, *(call.tool for call in case.before)]))
    return frozenset(roles), Names(tools, frozenset(case.chain))


def _misspelt(policy: Policy, case: CaseModel, place: Place) -> Iterator[Fault]:
    """A misspelt name is denied, so its case would pass and show nothing."""
    checks: list[tuple[str, str, Any, Any]] = [
        ("roles", "role", case.roles or (), policy.roles),
        ("chain", "agent", case.chain, policy.agents),
        ("inputs", "agent", case.inputs, case.chain[1:]),
        ("before", "tool", [call.tool for call in case.before], policy.tools),
        ("tool", "tool", [case.tool] if case.tool else [], policy.tools),
    ]
    for key, kind, names, known in checks:
        yield from (Fault((*place, key), unknown(kind, name, known)) for name in names if name not in known)
    entry = policy.agents.get(case.chain[0])
    if case.roles is None and entry and entry.acts_as is None:
        yield Fault((*place, "roles"), "this key is required, unless the entry agent has `acts_as`")


def _run(stage: Rehearsal, name: str, case: CaseModel) -> Result:
    expected = str(Verdict(case.expect, case.reason))
    user = None if case.roles is None else User(case.user, tuple(sorted(case.roles)), case.tenant)
    request = TaskRequest(name, case.request, "example", list(case.labels), case.channel)
    verdict, chain = stage.start(case.chain[0], user, request)
    step = f"starting {case.chain[0]}"
    # Only the last step is judged. An earlier refusal fails the case, even one that expects a refusal.
    for agent in case.chain[1:]:
        if chain is None:
            return _not_reached(name, expected, verdict, step)
        handoff = {"goal": NO_REQUEST, "input": case.inputs.get(agent)}
        (verdict, chain), step = stage.delegate(chain, agent, handoff, approve=True), f"delegating to {agent}"
    received = None
    if case.tool is not None:
        for call in (*case.before, CallModel(tool=case.tool, args=case.args)):
            if chain is None or verdict.outcome == "deny":
                return _not_reached(name, expected, verdict, step)
            verdict, received = stage.call(chain, call.tool, call.args, approve=True)
            step = f"calling {call.tool}"
    passed = verdict.outcome == case.expect and case.reason in (None, verdict.reason)
    if passed and case.receives is not None and jsontext.fingerprint(received) != jsontext.fingerprint(case.receives):
        return Result(name, False, expected, str(verdict), f"the tool receives {jsontext.encode(received).decode()}")
    return Result(name, passed, expected, str(verdict), verdict.detail)


def _not_reached(name: str, expected: str, verdict: Verdict, step: str) -> Result:
    return Result(name, False, expected, f"{verdict} at an earlier step, {step}", verdict.detail)
