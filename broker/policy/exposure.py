"""Where private data, untrusted content and a way out meet, and what stands in the way.

Labels belong to a whole task, so an agent is exposed to what any agent under the same entry agent reads.
"""

from collections.abc import Iterator

import msgspec

from broker.core.limits import ArgumentLimits
from broker.core.policy import ApprovalRule, Label, Policy, Tier, Tool
from broker.policy.chains import Reached
from broker.policy.wording import limits_text


class WayOut(msgspec.Struct):
    name: str  # a tool, or a remote agent
    kind: str
    guards: list[str]


class Exposure(msgspec.Struct):
    agent: str
    chain: tuple[str, ...]
    alone: bool  # its own tools bring all three
    private_data: list[str]
    untrusted_content: list[str]
    ways_out: list[WayOut]


def exposures(policy: Policy, tasks: dict[str, list[Reached]]) -> Iterator[Exposure]:
    for task in tasks.values():
        private = sorted({source for each in task for source in _sources(policy, each, "sensitive")})
        untrusted_in: dict[frozenset[str], set[str]] = {}
        for each in task:
            untrusted_in.setdefault(each.isolated_in, set()).update(_sources(policy, each, "untrusted"))
        for each in task:
            untrusted = {name for scope, names in untrusted_in.items() if scope <= each.isolated_in for name in names}
            untrusted.discard(_result_of(each.chain[-1]))
            if private and untrusted and (ways_out := list(_ways_out(policy, each))):
                own = {label for name in each.permissions.calls for label in policy.tools[name].returns}
                yield Exposure(each.chain[-1], each.chain, len(own) == 2, private, sorted(untrusted), ways_out)


def _result_of(agent: str) -> str:
    return f"the result of {agent}"


def _sources(policy: Policy, reached: Reached, label: Label) -> Iterator[str]:
    yield from (name for name in reached.permissions.calls if label in policy.tools[name].returns)
    agent = policy.agents[reached.chain[-1]]
    if len(reached.chain) > 1 and label in agent.returns and not (agent.isolated and label == "untrusted"):
        yield _result_of(agent.name)


def _ways_out(policy: Policy, reached: Reached) -> Iterator[WayOut]:
    stop = "refused" if policy.trifecta == "deny" else "a person must approve, with a warning"
    for name, alternatives in sorted(reached.permissions.calls.items()):
        tool = policy.tools[name]
        if tool.tier is Tier.WRITE and tool.shared:
            kind, guard = "shared write", "a person must approve"
        elif tool.tier is Tier.EXTERNAL and tool.destinations:
            kind, guard = "external", f"{stop}, unless every destination is trusted"
        elif tool.tier in (Tier.EXTERNAL, Tier.DESTRUCTIVE):
            kind, guard = tool.tier.value, stop
        else:
            continue
        yield WayOut(name, kind, [guard, *_own_guards(policy, tool, alternatives)])
    if len(reached.chain) <= (policy.agents[reached.chain[0]].limits or policy.limits).max_depth:
        for name in sorted(reached.permissions.delegates_to):
            if policy.agents[name].remote:
                yield WayOut(name, "remote agent", [stop, *_approval(policy.agents[name].approval)])


def _own_guards(policy: Policy, tool: Tool, alternatives: tuple[ArgumentLimits, ...]) -> Iterator[str]:
    for name in tool.destinations:
        if all(name in each.by_name and each.by_name[name].bounds for each in alternatives):
            choices = {limits_text(ArgumentLimits({name: each.by_name[name]})) for each in alternatives}
            yield "  OR  ".join(sorted(choices))
    yield from _approval(tool.approval)
    if tool.max_calls is not None:
        yield f"at most {tool.max_calls} calls in a task"
    yield from (f"rule {rule.name}" for rule in policy.rules if tool.name in rule.tools and rule.mode == "block")


def _approval(rule: ApprovalRule) -> Iterator[str]:
    if rule.required:
        yield "its own approval rule" if rule.unless_args else "always needs approval"
