"""What the current policy lets a chain of agents do.

A grant can use what both it and the current policy allow: tightening acts at once, and loosening widens nothing.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import msgspec

from broker.core.ledger import Ledger, Row
from broker.core.permissions import Permissions, intersect, narrow, root_permissions
from broker.core.policy import Duty, People, Policy, TaskLimits
from broker.core.principals import User, own_user_id
from broker.core.reasons import Reason, Refusal
from broker.core.rulebook import Rulebook
from broker.core.state import Grant, Task

MAX_REMEMBERED = 2048


class StoredPolicy(Row, kw_only=True):
    """Every policy that was ever in force, by digest, for auditors."""

    kind = "policy:"
    document: str


class StoredPermissions(Row, kw_only=True):
    kind = "permissions:"
    encoded: str


class Authority:
    """One policy, with the intersections that it has been asked for remembered."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._remembered: dict[Hashable, Any] = {}

    @property
    def people(self) -> dict[Duty, People]:
        return self.policy.people

    @cached_property
    def redacted_names(self) -> tuple[str, ...]:
        return tuple(sorted({name for tool in self.policy.tools.values() for name in tool.redact}))

    @cached_property
    def names_by_card(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name, agent in self.policy.agents.items():
            if agent.remote:
                names.setdefault(agent.remote.card, []).append(name)
        return names

    def for_root(self, roles: tuple[str, ...], agent: str) -> Permissions:
        definition = self.policy.agents.get(agent)
        if definition is None or not definition.entry:
            raise Refusal(Reason.NOT_ENTRY_AGENT, f"{agent} is not an entry agent")
        permissions = self._once(("root", roles, agent), lambda: root_permissions(self.policy, roles, agent))
        if agent not in permissions.agents:
            raise Refusal(Reason.AGENT_NOT_ALLOWED, f"none of the user's roles may use {agent}")
        return permissions

    def for_child(self, parent: Permissions, agent: str, tools: frozenset[str] | None) -> Permissions:
        if agent not in parent.delegates_to:
            raise Refusal(
                Reason.AGENT_NOT_ALLOWED, "the agent is outside the user's `agents` or the `delegates_to` list"
            )
        if tools:  # made-up names change nothing, and are not worth remembering
            skills = self.policy.agents[agent].skills
            tools = frozenset(name for name in tools if name in parent.holds or name in skills)
        return self._once((parent.digest, agent, tools), lambda: narrow(self.policy, parent, agent, tools))

    def in_force(self, ledger: Ledger, task: Task, grants: Sequence[Grant]) -> Permissions:
        issued = self.load(ledger, grants[-1].permissions)
        if grants[-1].policy == self.policy.digest:
            return issued
        today = self.for_root(self._roles_in_force(task.user, grants[0].agent), grants[0].agent)
        for grant in grants[1:]:
            today = self.for_child(today, grant.agent, None)
        return self._once(("both", issued.digest, today.digest), lambda: intersect(issued, today))

    def rulebook(self, permissions: Permissions) -> Rulebook:
        return self._once(("rules", permissions.digest), lambda: Rulebook.build(self.policy, permissions))

    def limits(self, entry_agent: str) -> TaskLimits:
        definition = self.policy.agents.get(entry_agent)
        return (definition and definition.limits) or self.policy.limits

    def limits_in_force(self, task: Task, root: Grant) -> TaskLimits:
        if root.policy == self.policy.digest:
            return task.limits
        today = self.limits(root.agent)
        return self._once(("limits", task.limits, today), lambda: _tighter(task.limits, today))

    def load(self, ledger: Ledger, digest: str) -> Permissions:
        return self._once(digest, lambda: Permissions.decode(ledger.need(StoredPermissions, digest).encoded.encode()))

    def save(self, ledger: Ledger, permissions: Permissions) -> None:
        if ledger.get(StoredPermissions, permissions.digest) is None:
            ledger.put(StoredPermissions(id=permissions.digest, encoded=permissions.encode().decode()))

    def _roles_in_force(self, user: User, entry_agent: str) -> tuple[str, ...]:
        """A person's roles are their token's. Those of an agent that acts by itself are the policy's to take away."""
        if user.id != own_user_id(entry_agent):
            return user.roles
        definition = self.policy.agents.get(entry_agent)
        return definition.acts_as.roles if definition and definition.acts_as else ()

    def _once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        value: T | None = self._remembered.get(key)
        if value is None:
            if len(self._remembered) >= MAX_REMEMBERED:
                self._remembered.clear()
            value = self._remembered[key] = compute()
        return value


def _tighter(first: TaskLimits, second: TaskLimits) -> TaskLimits:
    fields = msgspec.structs.asdict(first)
    numbers = {name: min(value, getattr(second, name)) for name, value in fields.items() if isinstance(value, int)}
    return msgspec.structs.replace(first, budget=first.budget.least(second.budget), **numbers)
