"""Who gains and loses what between two policies, after every intersection."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from broker.core import jsontext
from broker.core.documents import Change, differences
from broker.core.limits import ArgumentLimits
from broker.core.permissions import Alternatives, all_within, simplify
from broker.core.policy import Policy
from broker.policy.chains import chains_by_entry
from broker.policy.reach import Edit
from broker.policy.wording import alternatives_text

EVERY_ROLE = "(several roles together)"
ITSELF = "(no user: acts_as)"

Kind = Literal["agent", "tool", "skill", "duty"]
Holdings = dict[tuple[str, Kind, str], Alternatives]
"""(agent, kind, name) to the limits on it."""
_WHOLE = (ArgumentLimits(),)


class AccessChange(msgspec.Struct):
    role: str
    agent: str  # through which; empty for a duty
    kind: Kind
    name: str
    change: Literal["gains", "loses", "wider", "narrower", "different"]
    before: str
    after: str


def access_changes(edit: Edit) -> list[AccessChange]:
    roles = sorted(edit.old.roles | edit.new.roles)
    found: list[AccessChange] = []
    for role in roles:
        found += _compare(role, *(_of_roles(policy) | _duties(policy, role) for policy in edit.within_reach([role])))
    old, new = edit.within_reach(roles)
    # One role may list an agent and another the tool, so that only someone with both notices.
    told = {(change.agent, change.kind, change.name) for change in found}
    together = _compare(EVERY_ROLE, _of_roles(old), _of_roles(new))
    found += [change for change in together if (change.agent, change.kind, change.name) not in told]
    return [*found, *_compare(ITSELF, _of_scheduled(old), _of_scheduled(new))]


def setting_changes(old: Policy, new: Policy) -> list[Change]:
    """Every other edit, as it is written. The lists of tools and agents show in `access_changes` instead."""
    documents = [msgspec.json.decode(policy.document) for policy in (old, new)]
    for document in documents:
        document["roles"] = {name: {} for name in document.get("roles", {})}
        for agent in filter(None, document.get("agents", {}).values()):
            for key in ("tools", "passes", "delegates_to", "skills"):
                agent.pop(key, None)
    return differences(*documents)


def _of_roles(policy: Policy) -> Holdings:
    """For somebody with all of its roles."""
    return _holdings(policy, {name: policy.roles for name, agent in policy.agents.items() if agent.entry})


def _of_scheduled(policy: Policy) -> Holdings:
    return _holdings(policy, {name: agent.acts_as.roles for name, agent in policy.agents.items() if agent.acts_as})


def _holdings(policy: Policy, roles_by_entry: dict[str, Iterable[str]]) -> Holdings:
    found: Holdings = {}
    for entry, chains in chains_by_entry(policy, roles_by_entry).items():
        for chain, permissions, _ in chains:
            agent = chain[-1]
            if len(chain) == 1:
                found[agent, "agent", "(starting tasks)"] = _WHOLE
            if len(chain) <= (policy.agents[entry].limits or policy.limits).max_depth:
                found |= {(agent, "agent", name): _WHOLE for name in permissions.delegates_to}
            found |= {(agent, "skill", name): _WHOLE for name in permissions.skills}
            for name, alternatives in permissions.calls.items():
                earlier = found.get((agent, "tool", name))
                found[agent, "tool", name] = simplify([*earlier, *alternatives]) if earlier else alternatives
    return found


def _duties(policy: Policy, role: str) -> Holdings:
    return {
        ("", "duty", name): _WHOLE
        for duty, people in policy.people.items()
        if role in people.roles
        for name in ([duty, f"{duty} in every tenant"] if people.all_tenants else [duty])
    }


def _compare(role: str, old: Holdings, new: Holdings) -> Iterator[AccessChange]:
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key, ()), new.get(key, ())
        if jsontext.encode(before) == jsontext.encode(after):  # not ==, to which `true` is 1
            continue
        grows, shrinks = not all_within(after, before), not all_within(before, after)
        if grows or shrinks:
            texts = [_text(side) if key[1] == "tool" else "" for side in (before, after)]
            if not (before and after):
                yield AccessChange(role, *key, "gains" if after else "loses", *texts)
            else:
                yield AccessChange(
                    role, *key, "different" if grows == shrinks else "wider" if grows else "narrower", *texts
                )


def _text(alternatives: Alternatives) -> str:
    names = sorted({name for limits in alternatives for name in (limits.names or set()) - limits.by_name.keys()})
    return alternatives_text(alternatives) + (f"; also takes {', '.join(names)}" if names else "")
