"""How far an edit of a policy can reach, so that a comparison need not follow every tool down every chain.

All of it rests on one fact: what becomes of a tool down a chain depends on no other tool, and on no agent outside it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from functools import cache, cached_property
from typing import NamedTuple

from msgspec.structs import replace

from broker.core import jsontext
from broker.core.permissions import own_limits
from broker.core.policy import AgentPolicy, Policy, Role

Links = Mapping[str, Iterable[str]]


class Names(NamedTuple):
    tools: frozenset[str]
    agents: frozenset[str]


def cut(policy: Policy, roles: Iterable[str], kept: Names) -> Policy:
    """With only these roles, and only these names in them. Less is intersected, and those names fare as before."""

    def part_of(role: Role) -> Role:
        return Role({tool: role.tools[tool] for tool in role.tools.keys() & kept.tools}, role.agents & kept.agents)

    return replace(policy, roles={name: part_of(policy.roles[name]) for name in roles if name in policy.roles})


class Edit:
    """From one policy to another."""

    def __init__(self, old: Policy, new: Policy) -> None:
        self.old, self.new = old, new
        absent = [AgentPolicy(name) for name in old.agents | new.agents]
        self._agents = [(old.agents.get(each.name, each), new.agents.get(each.name, each)) for each in absent]
        self._below = {first.name: first.delegates_to | second.delegates_to for first, second in self._agents}
        self._above = _reversed(self._below)
        self._calls = {first.name: first.tools.keys() | second.tools.keys() for first, second in self._agents}
        self._callers = _reversed(self._calls)
        self._by_agents = _joined(
            Names(_differing(a.tools, b.tools) | _differing(a.passes, b.passes), a.delegates_to ^ b.delegates_to)
            for a, b in self._agents
        )
        roles = {name: (old.roles.get(name, Role()), new.roles.get(name, Role())) for name in old.roles | new.roles}
        self._by_role = {
            name: Names(_differing(a.tools, b.tools), a.agents ^ b.agents) for name, (a, b) in roles.items()
        }
        self._reach_of = cache(self._reach)

    def within_reach(self, roles: Collection[str]) -> tuple[Policy, Policy]:
        """Both, cut down to the tools and agents through which access could differ for somebody with these roles."""
        reach = self._reach_of(_joined(self._by_role[name] for name in roles))
        return cut(self.old, roles, reach), cut(self.new, roles, reach)

    def touches(self, roles: Iterable[str], used: Names) -> bool:
        """False only if both decide alike in a task of somebody with these roles, which uses only these names."""
        edits = [self._by_agents, self._redefined, *(self._by_role[name] for name in roles if name in self._by_role)]
        return self._is_general or any(used.tools & each.tools or used.agents & each.agents for each in edits)

    @cached_property
    def _redefined(self) -> Names:
        own = [
            {name: replace(agent, tools={}, passes={}, delegates_to=frozenset()) for name, agent in each.agents.items()}
            for each in (self.old, self.new)
        ]
        return Names(_differing(self.old.tools, self.new.tools), _differing(*own))

    @cached_property
    def _is_general(self) -> bool:
        """Whether anything differs but tools, roles and agents, so that a new section counts without a word here."""
        old, new = (
            replace(each, digest="", document=b"", tools={}, roles={}, agents={}) for each in (self.old, self.new)
        )
        return jsontext.encode(old) != jsontext.encode(new)

    def _reach(self, by_roles: Names) -> Names:
        edited, moved = _joined([by_roles, self._by_agents, self._by_definitions])
        rerouted = _closure(moved, self._below)
        callers = _linked(edited, self._callers)
        return Names(edited | _linked(rerouted, self._calls), _closure(rerouted | callers, self._above))

    @cached_property
    def _by_definitions(self) -> Names:
        own = [{name: own_limits(tool) for name, tool in each.tools.items()} for each in (self.old, self.new)]
        return Names(_differing(*own), frozenset(self._reached_differently()))

    def _reached_differently(self) -> Iterator[str]:
        yield from self.old.agents.keys() ^ self.new.agents.keys()
        entries_by_depth: dict[int, set[str]] = {}
        for first, second in self._agents:
            depths = {(first.limits or self.old.limits).max_depth, (second.limits or self.new.limits).max_depth}
            if _place(first) != _place(second):
                yield first.name
            elif first.entry and len(depths) > 1:
                entries_by_depth.setdefault(min(depths), set()).add(first.name)
        for depth, entries in entries_by_depth.items():  # those one hop past the lesser depth come or go
            level: Set[str] = entries
            for _ in range(depth + 1):
                level = _linked(level, self._below)
            yield from level


def _place(agent: AgentPolicy) -> object:
    return agent.entry, agent.acts_as, agent.remote is None, agent.skills


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> frozenset[str]:
    # Not by ==, to which `true` is 1.
    encode = jsontext.encode
    return frozenset(name for name in old.keys() | new.keys() if encode(old.get(name)) != encode(new.get(name)))


def _joined(parts: Iterable[Names]) -> Names:
    tools: set[str] = set()
    agents: set[str] = set()
    for part in parts:
        tools |= part.tools
        agents |= part.agents
    return Names(frozenset(tools), frozenset(agents))


def _reversed(links: Links) -> Links:
    found: dict[str, list[str]] = {}
    for source, targets in links.items():
        for target in targets:
            found.setdefault(target, []).append(source)
    return found


def _linked(names: Iterable[str], links: Links) -> frozenset[str]:
    return frozenset().union(*(links.get(name, ()) for name in names))


def _closure(names: frozenset[str], links: Links) -> frozenset[str]:
    found = latest = names
    while latest := _linked(latest, links) - found:
        found |= latest
    return found
