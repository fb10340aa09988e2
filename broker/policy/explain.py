"""What is left at each hop of a chain, and who removed the rest. It runs the broker's own intersection."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

from broker.core.permissions import Permissions, all_within, narrow, user_permissions
from broker.core.policy import Policy
from broker.errors import InputError
from broker.files import unknown
from broker.policy.wording import alternatives_text

USER = "user"


class ToolAtHop(msgspec.Struct):
    access: Literal["holds", "calls", "passes"]  # the user holds; an agent calls, or only passes on
    limits: list[dict[str, Any]]  # alternatives
    summary: str
    narrowed: bool  # by this hop


class Hop(msgspec.Struct):
    holder: str
    tools: dict[str, ToolAtHop] = {}
    removed: dict[str, str] = {}  # each tool that is lost at this hop, and why
    delegates_to: list[str] = []
    skills: list[str] = []
    refused: str = ""  # why the chain cannot reach this agent


class Explanation(msgspec.Struct):
    roles: list[str]
    chain: list[str]
    tool: str | None
    allowed: bool  # the chain can form, and its last agent may call `tool`
    verdict: str
    hops: list[Hop]


def explain(policy: Policy, roles: Sequence[str], chain: Sequence[str], tool: str | None = None) -> Explanation:
    _require_known("role", roles, policy.roles)
    _require_known("agent", chain, policy.agents)
    _require_known("tool", [] if tool is None else [tool], policy.tools)
    shown = [tool] if tool else sorted(policy.tools)
    held = user_permissions(policy, roles)
    hops = [Hop(USER, delegates_to=sorted(held.agents))]
    for name in shown:
        if name in held.holds:
            hops[0].tools[name] = _tool_at_hop("holds", held, name, narrowed=False)
        elif any(name in policy.roles[role].tools for role in roles):
            hops[0].removed[name] = "the roles' limits and the tool's own have nothing in common"
        else:
            hops[0].removed[name] = f"no role of the user ({', '.join(roles)}) lists it"
    for depth, agent in enumerate(chain):
        if refused := chain_fault(policy, held, chain[: depth + 1]):
            hops.append(Hop(agent, refused=refused))
            return Explanation(list(roles), list(chain), tool, False, f"the chain stops at {agent}: {refused}", hops)
        parent, held = held, narrow(policy, held, agent, None)
        hops.append(describe_hop(policy, agent, parent, held, shown))
    allowed = tool is None or tool in (held.calls if chain else held.holds)
    return Explanation(list(roles), list(chain), tool, allowed, _verdict(hops, tool), hops)


def chain_fault(policy: Policy, parent: Permissions, chain: Sequence[str]) -> str:
    """Why the last agent of `chain` cannot be reached from the holder of `parent`; empty if it can."""
    *above, name = chain
    entry = policy.agents[chain[0]]
    max_depth = (entry.limits or policy.limits).max_depth
    if not entry.entry:
        return "it is not an entry agent, so it cannot start a task"
    if name not in parent.agents:
        return "no role of the user lists it under `agents`"
    if name in above:
        return "it is already in the chain"
    if name not in parent.delegates_to:
        return f"{above[-1]} does not list it under `delegates_to`"
    if len(above) > max_depth:
        return f"it would be {len(above)} hops below the entry agent, and max_depth is {max_depth}"
    return ""


def _require_known(kind: str, names: Iterable[str], known: dict[str, Any]) -> None:
    for name in names:
        if name not in known:
            raise InputError(unknown(kind, name, known))


def describe_hop(policy: Policy, name: str, parent: Permissions, held: Permissions, shown: list[str]) -> Hop:
    agent = policy.agents[name]
    hop = Hop(name, delegates_to=sorted(held.delegates_to), skills=sorted(held.skills))
    for tool in filter(parent.holds.__contains__, shown):
        if tool in held.holds:
            unsealed = [msgspec.structs.replace(each, sealed=False) for each in held.calls.get(tool, held.holds[tool])]
            narrowed = not all_within(parent.holds[tool], tuple(unsealed))
            hop.tools[tool] = _tool_at_hop("calls" if tool in held.calls else "passes", held, tool, narrowed)
        elif agent.remote:
            hop.removed[tool] = f"{name} is a remote agent, which gets no tools"
        elif tool in agent.tools or tool in agent.passes:
            hop.removed[tool] = f"the limits of {name} and those above it have nothing in common"
        else:
            hop.removed[tool] = f"{name} lists it under neither `tools` nor `passes`"
    return hop


def _tool_at_hop(
    access: Literal["holds", "calls", "passes"], held: Permissions, tool: str, narrowed: bool
) -> ToolAtHop:
    alternatives = held.calls.get(tool, held.holds[tool])
    return ToolAtHop(access, [each.describe() for each in alternatives], alternatives_text(alternatives), narrowed)


def _verdict(hops: list[Hop], tool: str | None) -> str:
    last = hops[-1]
    if tool is None:
        return f"{last.holder} is left with {len(last.tools)} of the user's {len(hops[0].tools)} tools"
    if tool not in last.tools:
        return f"{last.holder} may not call {tool}: {next(hop.removed[tool] for hop in hops if tool in hop.removed)}"
    if last.tools[tool].access == "passes":
        return f"{last.holder} may pass {tool} on, but not call it"
    return f"{last.holder} may call {tool} ({last.tools[tool].summary})"
