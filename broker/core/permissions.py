"""What a grant may do. Authority only narrows: each hop keeps the intersection of its parent's and its own policy's."""

import operator
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import msgspec

from broker.core import jsontext
from broker.core.limits import ArgumentLimits
from broker.core.policy import Policy, Tier, Tool, ToolAccess
from broker.core.schemas import property_names
from broker.core.shortlist import Shortlist

Alternatives = tuple[ArgumentLimits, ...]


class Digested(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """A value with one encoding, and so the same digest in every process."""

    @cached_property
    def digest(self) -> str:
        return jsontext.digest(self.encode())

    def encode(self) -> bytes:
        return jsontext.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return msgspec.json.decode(data, type=cls)


class Permissions(Digested, frozen=True):
    calls: ToolAccess = {}  # what the holder may call itself
    holds: ToolAccess = {}  # what it may call or pass on
    agents: frozenset[str] = frozenset()  # that the user may reach, the same all down the chain
    delegates_to: frozenset[str] = frozenset()
    skills: frozenset[str] = frozenset()  # of a remote agent

    def describe(self) -> dict[str, Any]:
        """Plain JSON in the policy's words. Each tool has a list of alternatives."""
        passes = {name: held for name, held in self.holds.items() if held != self.calls.get(name)}
        return {
            "tools": describe_access(self.calls),
            "passes": describe_access(passes),
            "delegates_to": sorted(self.delegates_to),
            "skills": sorted(self.skills),
        }


def describe_access(access: ToolAccess) -> dict[str, list[dict[str, Any]]]:
    return {name: [limits.describe() for limits in access[name]] for name in sorted(access)}


def own_limits(tool: Tool) -> ArgumentLimits:
    """What a tool's definition asks of every call, with the arguments that it names if it takes no others."""
    if tool.tier not in (Tier.EXTERNAL, Tier.DESTRUCTIVE):
        return tool.args
    waiver = tool.approval.unless_args.by_name if tool.approval.unless_args else {}
    names = frozenset(tool.args.by_name).union(
        tool.inject,
        tool.destinations,
        tool.max_total_micros,
        waiver,
        tool.approval.unless_total_micros,
        property_names(tool.schema) if tool.schema else (),
    )
    return ArgumentLimits(tool.args.by_name, names)


def user_permissions(policy: Policy, roles: Iterable[str]) -> Permissions:
    """What a user's roles add up to. The tools' own limits are copied in, so loosening one widens no live grant."""
    known = [policy.roles[name] for name in sorted(set(roles)) if name in policy.roles]
    offered: dict[str, list[ArgumentLimits]] = {}
    for role in known:
        for name, alternatives in role.tools.items():
            offered.setdefault(name, []).extend(alternatives)
    holds = {name: kept for name, each in offered.items() if (kept := meet([own_limits(policy.tools[name])], each))}
    agents = frozenset(name for role in known for name in role.agents)
    return Permissions(holds=holds, agents=agents, delegates_to=agents)


def root_permissions(policy: Policy, roles: Iterable[str], agent_name: str) -> Permissions:
    return narrow(policy, user_permissions(policy, roles), agent_name, None)


def narrow(policy: Policy, parent: Permissions, agent_name: str, tools: frozenset[str] | None) -> Permissions:
    """The parent's ∩ the agent's own ∩ what was asked. An agent that the parent may not reach gets nothing."""
    agent = policy.agents.get(agent_name)
    if agent is None or agent_name not in parent.delegates_to:
        return Permissions(agents=parent.agents)
    if agent.remote is not None:
        return Permissions(agents=parent.agents, skills=agent.skills if tools is None else agent.skills & tools)
    asked = parent.holds if tools is None else {name: parent.holds[name] for name in tools if name in parent.holds}
    calls = {
        name: _resimplify(alternatives, [limits.seal() for limits in alternatives])
        for name, alternatives in _common(asked, agent.tools).items()
    }
    passes = _common(asked, agent.passes)
    holds = calls | {name: _resimplify(passed, [*passed, *calls.get(name, ())]) for name, passed in passes.items()}
    return Permissions(calls, holds, parent.agents, parent.agents & agent.delegates_to)


def intersect(a: Permissions, b: Permissions) -> Permissions:
    if a.digest == b.digest:
        return a
    return Permissions(
        _common(a.calls, b.calls),
        _common(a.holds, b.holds),
        a.agents & b.agents,
        a.delegates_to & b.delegates_to,
        a.skills & b.skills,
    )


def covers(parent: Permissions, child: Permissions) -> bool:
    """True only if `child` can call, pass on and reach nothing beyond what `parent` holds.

    A remote agent's skills come from the policy and not from the parent, so they are not compared.
    """
    return child.agents | child.delegates_to <= parent.agents and all(
        all_within(alternatives, parent.holds.get(name, ()))
        for access in (child.calls, child.holds)
        for name, alternatives in access.items()
    )


def all_within(inner: Alternatives, outer: Alternatives) -> bool:
    both = [*outer, *inner]
    shortlist = Shortlist(both)
    for number in range(len(outer)):
        shortlist.add(number)
    return all(
        any(limits.within(outer[other]) for other in shortlist.maybe_wider(number))
        or (limits.impossible and any(map(limits.within, outer)))
        for number, limits in enumerate(inner, len(outer))
    )


def meet(a: Iterable[ArgumentLimits], b: Iterable[ArgumentLimits]) -> Alternatives:
    others = list(b)
    return simplify([first & second for first in a for second in others])


def simplify(alternatives: list[ArgumentLimits]) -> Alternatives:
    """The same choice in a fixed order, without what is impossible, repeated or covered by another alternative."""
    possible = [limits for limits in alternatives if not limits.impossible]
    if len(possible) < 2:
        return tuple(possible)
    ordered = [limits for _, limits in sorted({jsontext.encode(limits): limits for limits in possible}.items())]
    kept = Shortlist(ordered)
    for number, limits in enumerate(ordered):
        if not any(limits.adds_nothing_to(ordered[other]) for other in kept.maybe_wider(number)):
            for other in kept.maybe_narrower(number):
                if ordered[other].adds_nothing_to(limits):
                    kept.remove(other)
            kept.add(number)
    return tuple(ordered[number] for number in kept.selected())


def _resimplify(simple: Alternatives, derived: list[ArgumentLimits]) -> Alternatives:
    """Most hops leave most tools as they were, and simplifying again would encode and compare their alternatives."""
    return (
        simple
        if len(simple) == len(derived) and all(map(operator.is_, simple, derived, strict=True))
        else simplify(derived)
    )


def _common(held: ToolAccess, other: ToolAccess) -> ToolAccess:
    """`held` is part of some Permissions, and so is simplified already."""
    return {
        name: kept
        for name in sorted(held.keys() & other.keys())
        if (kept := _resimplify(held[name], [first & second for first in held[name] for second in other[name]]))
    }
