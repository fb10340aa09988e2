"""A naive broker of sets and integers. It shares no code with the real one, which the tests compare it with."""

from dataclasses import dataclass, field

AMOUNTS = range(5)  # every value that the tools' one argument takes


def allowed(entries):
    """The (tool, amount) pairs that a policy's list of tools allows."""
    pairs = set()
    for entry in entries:
        [(tool, limits)] = entry.items()
        pairs |= {(tool, n) for n in AMOUNTS if limits["n"]["min"] <= n <= limits["n"]["max"]}
    return pairs


@dataclass(eq=False)
class Grant:
    agent: str
    parent: Grant | None
    holds: set
    calls: set
    cap: dict
    open: bool = True
    jobs: dict = field(default_factory=dict)
    requests: dict = field(default_factory=dict)
    own_calls: int = 0
    holds_of_tokens: dict = field(default_factory=dict)
    settled: dict = field(default_factory=dict)

    def line(self):
        return [*(self.parent.line() if self.parent else []), self]

    def subtree(self):
        return [self, *(grant for child in self.jobs.values() for grant in child.subtree())]

    def used(self):
        grants = self.subtree()
        return {
            "tool_calls": sum(grant.own_calls for grant in grants),
            "steps": sum(len(grant.holds_of_tokens) for grant in grants),
            "tokens": sum(sum(grant.holds_of_tokens.values()) for grant in grants),
        }

    def left(self):
        return {name: min(grant.cap[name] - grant.used()[name] for grant in self.line()) for name in self.cap}

    def affords(self, **wanted):
        return all(left >= wanted.get(name, 0) for name, left in self.left().items())


class Model:
    """Each method returns "ok", "repeat" or the reason for refusing."""

    def __init__(self, policy, roles):
        self.policy, self.limits = policy, policy["limits"]
        self.reachable = {agent for role in roles for agent in policy["roles"][role]["agents"]}
        of_user = allowed(entry for role in roles for entry in policy["roles"][role]["tools"])
        self.root = self._grant("a", None, of_user, dict(self.limits["budget"]))

    def _grant(self, agent, parent, offered, cap):
        own = self.policy["agents"][agent]
        return Grant(
            agent, parent, offered & allowed(own["tools"] + own["passes"]), offered & allowed(own["tools"]), cap
        )

    def delegate(self, parent, id, agent, tools, cap):
        if not parent.open:
            return "grant_ended"
        if id in parent.jobs:
            return "repeat" if parent.requests["job", id] == (agent, tools, cap) else "id_reused"
        if agent in [grant.agent for grant in parent.line()]:
            return "cycle"
        if len(parent.line()) > self.limits["max_depth"]:
            return "depth_exceeded"
        if agent not in self.reachable or agent not in self.policy["agents"][parent.agent]["delegates_to"]:
            return "agent_not_allowed"
        if sum(child.open for child in parent.jobs.values()) >= self.limits["max_fan_out"]:
            return "fan_out_exceeded"
        if len(self.root.subtree()) - 1 >= self.limits["max_delegations"]:
            return "delegations_exceeded"
        if not parent.affords():
            return "budget_exceeded"
        offered = {pair for pair in parent.holds if tools is None or pair[0] in tools}
        caps = {name: min(most, cap.get(name, most)) for name, most in parent.cap.items()}
        parent.jobs[id] = self._grant(agent, parent, offered, caps)
        parent.requests["job", id] = (agent, tools, cap)
        return "ok"

    def call(self, grant, id, tool, amount):
        if not grant.open:
            return "grant_ended"
        if (tool, amount) not in grant.calls:
            return "not_allowed"
        if ("call", id) in grant.requests:
            return "repeat" if grant.requests["call", id] == (tool, amount) else "id_reused"
        if not grant.affords(tool_calls=1):
            return "budget_exceeded"
        grant.own_calls += 1
        grant.requests["call", id] = (tool, amount)
        return "ok"

    def reserve(self, grant, id, tokens):
        if not grant.open:
            return "grant_ended"
        if id in grant.holds_of_tokens:
            return "repeat" if grant.requests["hold", id] == tokens else "id_reused"
        if not grant.affords(steps=1, tokens=tokens):
            return "budget_exceeded"
        grant.holds_of_tokens[id] = grant.requests["hold", id] = tokens
        return "ok"

    def settle(self, grant, id, tokens):
        if id not in grant.holds_of_tokens:
            return "not_found"
        if id in grant.settled:
            return "repeat" if grant.settled[id] == tokens else "id_reused"
        grant.settled[id] = tokens
        grant.holds_of_tokens[id] = tokens if grant.open else max(tokens, grant.holds_of_tokens[id])
        return "ok"

    def end(self, grant):
        was_open = grant.open
        for each in grant.subtree():
            each.open = False
        return "ok" if was_open else "repeat"
