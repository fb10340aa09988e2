"""How far an edit of a policy can reach, so that a comparison need not follow every tool down every chain."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from broker.core import jsontext
from broker.core.permissions import own_limits
from broker.core.policy import AgentPolicy, Policy, Role, ToolAccess

Links = Mapping[str, Iterable[str]]


def within_reach(old: Policy, new: Policy) -> tuple[Policy, Policy]:
    """Both, with their roles cut down to the tools and agents through which access could differ."""
    everyone = [*old.agents.values(), *new.agents.values()]
    below: dict[str, set[str]] = {}
    above: dict[str, set[str]] = {}
    for agent in everyone:
        for child in agent.delegates_to:
            below.setdefault(agent.name, set()).add(child)
            above.setdefault(child, set()).add(agent.name)
    rerouted = _closure(_reached_differently(old, new), below)
    edited = set(_edited_tools(old, new))
    callers = {agent.name for agent in everyone if not edited.isdisjoint(agent.tools)}
    tools = edited.union(*(agent.tools for agent in everyone if agent.name in rerouted))
    agents = _closure(rerouted | callers, above)

    def cut(policy: Policy) -> Policy:
        roles = {
            name: Role({tool: role.tools[tool] for tool in tools & role.tools.keys()}, role.agents & agents)
            for name, role in policy.roles.items()
        }
        return replace(policy, roles=roles)

    return cut(old), cut(new)


def _reached_differently(old: Policy, new: Policy) -> Iterator[str]:
    for before, after in _roles(old, new):
        yield from before.agents ^ after.agents
    yield from old.agents.keys() ^ new.agents.keys()
    for first, second in _agents(old, new):
        yield from first.delegates_to ^ second.delegates_to
        if _place(old, first) != _place(new, second):
            yield first.name


def _place(policy: Policy, agent: AgentPolicy) -> object:
    max_depth = (agent.limits or policy.limits).max_depth if agent.entry else None
    return max_depth, agent.acts_as, agent.remote is None, agent.skills


def _edited_tools(old: Policy, new: Policy) -> Iterator[str]:
    own: list[ToolAccess] = [
        {name: (own_limits(tool),) for name, tool in policy.tools.items()} for policy in (old, new)
    ]
    yield from _differing(own[0], own[1])
    for before, after in _roles(old, new):
        yield from _differing(before.tools, after.tools)
    for first, second in _agents(old, new):
        yield from _differing(first.tools, second.tools)
        yield from _differing(first.passes, second.passes)


def _differing(old: ToolAccess, new: ToolAccess) -> Iterator[str]:
    # Not by ==, to which `true` is 1.
    return (name for name in old | new if jsontext.encode(old.get(name)) != jsontext.encode(new.get(name)))


def _roles(old: Policy, new: Policy) -> list[tuple[Role, Role]]:
    return [(old.roles.get(name, Role()), new.roles.get(name, Role())) for name in old.roles | new.roles]


def _agents(old: Policy, new: Policy) -> list[tuple[AgentPolicy, AgentPolicy]]:
    absent = [AgentPolicy(name) for name in old.agents | new.agents]
    return [(old.agents.get(each.name, each), new.agents.get(each.name, each)) for each in absent]


def _closure(names: Iterable[str], links: Links) -> set[str]:
    found: set[str] = set()
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += links.get(name, ())
    return found
