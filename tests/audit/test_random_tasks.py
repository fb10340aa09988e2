"""Whatever agents, people and the clock do, an honest broker's evidence verifies."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from broker import Denied
from tests.audit.forger import report_of
from tests.support.fleet import echo, policy_with

ROOMY = {"task_rate": "1000/m", "budget": {"steps": 100, "tool_calls": 100}}
POLICIES = [
    policy_with(limits=ROOMY),
    policy_with(limits=ROOMY | {"max_refusals": 3, "max_fan_out": 1, "budget": {"tokens": 900, "time": "12m"}}),
    policy_with(limits=ROOMY, agents={"search": {"isolated": True, "result": {"type": "boolean"}}}),
    policy_with(limits=ROOMY, agents={"tickets": {"tools": ["issue_refund"], "returns": []}}, trifecta="deny"),
    policy_with(
        limits=ROOMY, tools={"issue_refund": {"redact": ["card"], "rate": "3/m", "approval": {"reviewers": 2}}}
    ),
    policy_with(limits=ROOMY, rules={"ask": {"tools": ["search_docs", "issue_refund"], "then": "ask"}}),
]
CALLS = {
    "orchestrator": [
        ("send_email", {"to": "Eve <eve@partner.example>", "subject": "Hello", "body": "There"}),
        ("read_report", {"path": "q3/../q4"}),
    ],
    "tickets": [
        ("issue_refund", {"amount_usd": 12.5, "card": "41111111"}),
        ("issue_refund", {"amount_usd": 25}),
        ("delete_document", {"id": "DOC-1"}),
        ("read_contact", {}),
    ],
    "search": [("search_docs", {"query": "boot"}), ("fetch_url", {})],
}


def breaks(**args):
    raise OSError("the tool broke")


class Walk:
    def __init__(self, hub, chance):
        self.hub, self.chance = hub, chance
        self.root = hub.start(conversation=chance.choice([None, "chat"]))
        self.gates = [("orchestrator", self.root)]

    def step(self):
        steps = {self.call: 12, self.delegate: 3, self.decide: 5, self.spend: 2, self.end: 1, self.wait: 1}
        [step] = self.chance.choices([*steps, self.reload], [*steps.values(), 1])
        with suppress(Denied, OSError):
            step(*self.chance.choice(self.gates[-3:]))

    def call(self, agent, gate):
        id = self.chance.choice([None, None, "a", "b"])
        gate.call(*self.chance.choice(CALLS[agent]), self.chance.choice([echo, echo, breaks]), id=id)

    def delegate(self, _, gate):
        agent = self.chance.choice(["tickets", "tickets", "search"])
        self.gates.append((agent, self.hub.child(gate, agent)[1]))

    def decide(self, *_):
        person = self.hub.person(self.chance.choice(["carol", "dan"]), ["manager"], "42")
        for approval in person.approvals():
            verdict = self.chance.choice(["approve", "approve", "edit", "reject"])
            edit = [{"amount_usd": 21}] * (verdict == "edit")
            getattr(person, verdict)(approval.id, *edit)

    def spend(self, _, gate):
        with gate.spend(tokens=400) as step:
            step.settle(tokens=self.chance.choice([10, 800]))

    def end(self, _, gate):
        if gate is not self.root:
            claims = [{"text": "Done", "tool": "issue_refund"}] * self.chance.randrange(2)
            gate.finish(self.chance.choice([True, "text"]), claims=claims)

    def wait(self, *_):
        self.hub.clock.advance(self.chance.choice([30, 200, 700]))
        if self.chance.randrange(2):
            self.hub.run_timers()

    def reload(self, *_):
        self.hub.set_policy(self.chance.choice(POLICIES))


@pytest.mark.parametrize("seed", range(2))
def test_honest_evidence_always_verifies(hub, seed):
    chance, kinds = random.Random(seed), Counter()
    for _ in range(5):
        hub.set_policy(chance.choice(POLICIES))
        walks = [Walk(hub, chance) for _ in range(2)]
        for _ in range(100):
            chance.choice(walks).step()
        for walk in walks:
            hub.operator.revoke(walk.root.trace_id)
        for _ in range(2):
            for walk in walks:
                assert report_of(hub, walk.root.trace_id).problems == []
                kinds.update(record.kind for record in hub.records(walk.root.trace_id))
            hub.operator.audit.erase(chance.choice(["alice", "carol"]), tenant="42")
    assert kinds.keys() >= {"call_authorized", "approval_decided", "delegated", "refused", "text_erased"}
