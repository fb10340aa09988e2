"""What is valid in a policy, yet probably not what its author meant."""

from collections.abc import Iterator

from broker.core.arguments import in_tree, name_tree
from broker.core.policy import Policy, Tier, Tool
from broker.policy.chains import Reached


def warnings_for(policy: Policy, tasks: dict[str, list[Reached]]) -> Iterator[str]:
    everyone = [reached for task in tasks.values() for reached in task]
    if not tasks:
        yield "no agent has `entry: true`, so no task can start"
    for name in sorted(policy.agents.keys() - {reached.chain[-1] for reached in everyone}):
        yield f"agents.{name}: no chain reaches it; check `entry`, `delegates_to` and the roles' `agents`"
    for name, agent in policy.agents.items():
        if agent.remote and not agent.skills:
            yield f"agents.{name}: it lists no `skills`, so nothing may be asked of it"
    in_use: dict[str, list[Reached]] = {}
    for reached in everyone:
        for name in reached.permissions.calls:
            in_use.setdefault(name, []).append(reached)
    for name, tool in policy.tools.items():
        if name in in_use:
            yield from (f"tools.{name}: {warning}" for warning in _about_tool(tool, in_use[name]))
        else:
            yield f"tools.{name}: nobody can call it; a role, the calling agent and each agent above it must list it"
    approvers = policy.people.get("approver")
    may_ask = any(tool.tier is not Tier.READ or tool.approval.required for tool in policy.tools.values())
    if may_ask and not (approvers and approvers.roles):
        yield "people.approver: no role may approve, so a call that asks a person can never run"


def _about_tool(tool: Tool, callers: list[Reached]) -> Iterator[str]:
    alternatives = [limits for reached in callers for limits in reached.permissions.calls[tool.name]]
    if tool.tier is Tier.EXTERNAL and not tool.destinations:
        yield "it declares no `destinations`, so every call asks a person once a task has read untrusted content"
    if tool.destinations and tool.tier is not Tier.EXTERNAL:
        yield "`destinations` decide only what an external tool may do; is its tier right?"
    if tool.schema is None and any(limits.names == frozenset() for limits in alternatives):
        yield f"a tool of tier {tool.tier} takes only the arguments that the policy names, and none is named"
    for reached in callers:
        for limits in reached.permissions.calls[tool.name]:
            named = name_tree(limits.by_name if limits.names is None else limits.names)
            if closed := [name for name in limits.by_name if not in_tree(name, named)]:
                yield (
                    f"{' -> '.join(reached.chain)} is refused {', '.join(closed)}, as a caller above it would be; "
                    "name the argument on the tool"
                )
    unbounded = {
        name
        for limits in alternatives
        for name, limit in limits.by_name.items()
        if limit.max is not None and limit.min is None and limit.one_of is None
    }
    for name in sorted(unbounded):
        yield f"{name} has a `max` but no `min`, so that limit lets any negative number through"
