"""The `agents` section."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from broker.core.policy import ActsAs, AgentPolicy, ApprovalRule, Label, TaskLimits
from broker.files import DurationMs, Fault
from broker.policy.arguments import ToolEntry, build_access
from broker.policy.budgets import BudgetModel, LimitsModel
from broker.policy.fields import JsonSchema, Name, Section, given
from broker.policy.isolation import require_closed
from broker.policy.remote import RemoteModel
from broker.policy.tools import Approval

_SPIFFE_ID = re.compile(r"spiffe://[a-z0-9._-]{1,255}(/(?!\.\.?(/|$))[A-Za-z0-9._-]+)+")
_ENTRY_ONLY = ("limits", "acts_as", "channel")
_LOCAL_ONLY = ("identity", "entry", "tools", "passes", "delegates_to", "ungated", "isolated")
_REMOTE_ONLY = ("skills", "approval")


class JwtIdentityModel(Section):
    issuer: Name
    subject: Name


def _identity(value: Any) -> Any:
    # Validating the mapping here keeps the union's branch names out of the error's place.
    if isinstance(value, dict):
        return JwtIdentityModel.model_validate(value)
    if not isinstance(value, str) or not _SPIFFE_ID.fullmatch(value):
        raise ValueError("expected a SPIFFE ID such as spiffe://acme.example/agent/search, or {issuer, subject}")
    return value


class ActsAsModel(Section):
    roles: tuple[str, ...]
    tenant: Name


class AgentModel(Section):
    identity: Annotated[str | JwtIdentityModel, BeforeValidator(_identity)] | None = None
    """By default spiffe://<trust domain>/agent/<name>."""
    entry: bool = False
    """May start a task for a user."""
    limits: LimitsModel | None = None
    """For the tasks that it starts, over the policy's."""
    acts_as: ActsAsModel | None = None
    """Roles and a tenant of its own, in place of a user."""
    channel: Name | None = None
    """Pins the channel of the tasks that it starts."""
    tools: tuple[ToolEntry, ...] = ()
    """May call, and pass on."""
    passes: tuple[ToolEntry, ...] = ()
    """May only pass on."""
    delegates_to: tuple[str, ...] = ()
    ungated: frozenset[Name] = frozenset()
    """What an adapter cannot gate, such as a hosted tool, and may run all the same. It makes the task untrusted."""
    input: JsonSchema | None = None
    result: JsonSchema | None = None
    returns: frozenset[Label] = frozenset({"untrusted"})
    isolated: bool = False
    """Keeps `untrusted` to its own subtree. Needs a `result` of enums, numbers and booleans."""
    budget: BudgetModel | None = None
    """A cap on each job that it is given."""
    timeout: DurationMs | None = None
    approval: Approval | None = None
    """For hand-offs to a remote agent."""
    remote: RemoteModel | None = None
    skills: frozenset[Name] = frozenset()

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        misplaced = dict.fromkeys(() if self.entry else _ENTRY_ONLY, "only an agent with `entry: true` takes this")
        if self.remote:
            misplaced |= dict.fromkeys(_LOCAL_ONLY, "a remote agent runs nothing of ours, so it does not take this")
        else:
            misplaced |= dict.fromkeys(_REMOTE_ONLY, "only an agent with `remote` takes this")
        for key, cause in misplaced.items():
            if getattr(self, key):
                raise Fault((key,), cause)
        if self.remote and "untrusted" not in self.returns:
            raise Fault(("returns",), "a remote agent's result is always untrusted")
        if self.ungated and (self.isolated or "untrusted" not in self.returns):
            raise Fault(("ungated",), "what runs without a gate is untrusted: leave out `isolated`, and `returns: []`")
        if self.isolated:
            if self.result is None:
                raise Fault(("isolated",), "needs a `result` schema of enums, numbers and booleans")
            require_closed(self.result, ("result",))
        return self

    def build(self, name: str, limits: TaskLimits) -> AgentPolicy:
        jwt = self.identity if isinstance(self.identity, JwtIdentityModel) else None
        return AgentPolicy(
            name=name,
            spiffe_id=self.identity if isinstance(self.identity, str) else "",
            issuer=jwt.issuer if jwt else "",
            subject=jwt.subject if jwt else "",
            limits=self.limits.over(limits) if self.limits else None,
            acts_as=ActsAs(tuple(sorted(set(self.acts_as.roles))), self.acts_as.tenant) if self.acts_as else None,
            tools=build_access(self.tools),
            passes=build_access(self.passes),
            delegates_to=frozenset(self.delegates_to),
            ungated=self.ungated,
            budget=(self.budget or BudgetModel()).build(),
            approval=self.approval.build() if self.approval else ApprovalRule(),
            remote=self.remote.build() if self.remote else None,
            **given(self, "entry", "channel", "input", "result", "returns", "isolated", "skills", timeout_ms="timeout"),
        )
