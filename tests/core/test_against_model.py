"""Random policies and random requests get the same answers from the core as from a small independent model.

Every step starts from stored bytes, so a row that was changed and not `put` shows up too.
"""

import json
from collections import Counter

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from broker.core import budget, calls, delegation, endings, jsontext, outcomes, tasks
from broker.core.amounts import Cap
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger, RowCache, RowSource
from broker.core.principals import User
from broker.core.reasons import Reason, Refusal
from broker.policy import policy_from_document
from tests.core.model import AMOUNTS, Model

TOOLS, AGENTS = ["x", "y", "z"], ["a", "b", "c", "d"]


def random_policy(random):
    def entries(most):
        ranges = [sorted(random.choices([0, 0, 1, 3, 4, 4], k=2)) for _ in range(random.randint(0, most))]
        return [{random.choice(TOOLS): {"n": {"min": low, "max": high}}} for low, high in ranges]

    def some(names):
        return [name for name in names if random.random() < 0.85]

    return {
        "version": 1,
        "limits": {
            "max_depth": random.randint(1, 3),
            "max_fan_out": random.randint(1, 3),
            "max_delegations": random.randint(2, 8),
            "max_idle_steps": 1000,
            "max_repeats": 1000,
            "budget": {
                "tool_calls": random.randint(0, 6),
                "steps": random.randint(1, 9),
                "tokens": random.randint(5, 30),
            },
        },
        "tools": {name: {"tier": "write", "returns": []} for name in TOOLS},
        "roles": {name: {"tools": entries(8), "agents": ["a", *some(AGENTS[1:])]} for name in ("r", "s")},
        "agents": {
            name: {
                "entry": name == "a",
                "tools": entries(8),
                "passes": entries(6),
                "delegates_to": some(sorted(set(AGENTS) - {name})),
            }
            for name in AGENTS
        },
    }


class Core(RowSource):
    """The real rules, over a dict."""

    def __init__(self, policy, roles):
        self.authority, self.stored = Authority(policy_from_document(jsontext.encode(policy))), {}
        user, request = User("alice", tuple(roles), "42"), tasks.TaskRequest("1", "Help")
        self.root = self.transact(lambda ledger: tasks.start(ledger, self.authority, "a", user, request).grant.id)

    def read(self, key):
        return self.stored.get(key)

    def read_range(self, after, before, limit):
        return sorted((key, value) for key, value in self.stored.items() if value and after < key < before)[:limit]

    def transact(self, decision):
        ledger = Ledger(self, RowCache(), 1000)
        try:
            return decision(ledger)
        finally:
            self.stored.update(ledger.encoded_changes())

    def look(self, grant_id, question):
        return self.transact(lambda ledger: question(Chain.load(ledger, self.authority, grant_id)))

    def answer(self, grant_id, decision, *, must_be_open=True):
        def decide(chain):
            records = chain.task.records
            if must_be_open:
                endings.require_open(chain)
            is_repeat = decision(chain) == "repeat"
            return "repeat" if is_repeat or chain.task.records == records else "ok"

        try:
            return self.look(grant_id, decide)
        except Refusal as refusal:
            return "not_allowed" if refusal.reason in ("tool_not_allowed", "argument_not_allowed") else refusal.reason

    def delegate(self, grant_id, id, agent, tools, cap):
        request = delegation.DelegationRequest(id, agent, "Go", "alice", "[]", "", Cap(**cap), tools)
        return self.answer(grant_id, lambda chain: delegation.delegate(chain, request, None).job)

    def call(self, grant_id, id, tool, amount):
        def run(chain):
            leave = calls.admit(chain, calls.CallRequest(tool, json.dumps({"n": amount}), id), None)
            return outcomes.report(chain, leave.call_id, leave.run, outcomes.Report("done")) if leave.run else "repeat"

        return self.answer(grant_id, run)

    def reserve(self, grant_id, id, tokens):
        return self.answer(grant_id, lambda chain: budget.reserve(chain, id, tokens, 0))

    def settle(self, grant_id, id, tokens):
        return self.answer(grant_id, lambda chain: budget.settle(chain, id, tokens, 0), must_be_open=False)

    def end(self, grant_id):
        return self.answer(grant_id, lambda chain: endings.end(chain, Reason.CANCELLED), must_be_open=False)

    def may_call(self, grant_id):
        def pairs(chain):
            access = chain.permissions().calls
            return {
                (tool, n) for tool in access for n in AMOUNTS if any(each.allows({"n": n}) for each in access[tool])
            }

        return self.look(grant_id, pairs)


def random_request(random, grant):
    [action] = random.choices(
        ["delegate", "call", "reserve", "settle", "end"], [8, 8, 4, 4, 1 if grant.parent else 0.1]
    )
    id = random.choice("12345")
    if action == "delegate":
        tools = random.choice([None, frozenset(random.sample(TOOLS, random.randint(0, 3)))])
        cap = {name: random.randint(0, 12) for name in ("tool_calls", "steps", "tokens") if random.random() < 0.4}
        return action, (id, random.choice(AGENTS), tools, cap)
    if action == "call":
        anything = (random.choice(TOOLS), random.choice(AMOUNTS))
        return action, (id, *random.choice([anything, *sorted(grant.calls)[:3]]))
    return action, () if action == "end" else (id, random.randint(0, 12))


def test_the_core_agrees_with_the_model():
    seen = Counter()

    @settings(max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True), st.sampled_from([["r"], ["r", "s"]]))
    def compare(random, roles):
        policy = random_policy(random)
        model, core = Model(policy, roles), Core(policy, roles)
        ids, history = {model.root: core.root}, []
        for _ in range(60):
            grant = random.choice(list(ids))
            grant, action, arguments = (
                random.choice(history) if history and random.random() < 0.2 else (grant, *random_request(random, grant))
            )
            history.append((grant, action, arguments))
            left_before = core.look(core.root, budget.remaining)
            expected = getattr(model, action)(grant, *arguments)
            assert getattr(core, action)(ids[grant], *arguments) == expected, (action, arguments)
            seen[action, expected] += 1

            left = core.look(ids[grant], budget.remaining)
            assert {name: getattr(left, name) for name in grant.cap} == grant.left()
            if expected != "ok":  # a retry never charges twice, and a refusal never charges
                assert core.look(core.root, budget.remaining) == left_before
            elif action in ("call", "reserve", "delegate"):  # nothing is admitted past a limit
                assert min(left.steps, left.tool_calls, left.tokens) >= 0
            if (action, expected) == ("delegate", "ok"):  # delegation never widens
                child = grant.jobs[arguments[0]]
                ids[child] = core.look(ids[grant], lambda chain, id=arguments[0]: chain.child_id(id))
                assert core.may_call(ids[child]) == child.calls <= grant.holds

    compare()
    assert len(seen) == 27, sorted(seen)  # every answer that the model can give was compared
