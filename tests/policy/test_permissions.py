import os
import random
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.core import jsontext
from broker.core.limits import ArgumentLimits, Limit
from broker.core.permissions import Permissions, all_within, covers, intersect, narrow, root_permissions, simplify
from broker.core.policy import AgentPolicy, Policy, Role, Tier, Tool
from broker.core.reasons import Refusal
from broker.core.rulebook import Rulebook
from broker.policy import load_policy

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def some(*choices):
    return st.lists(st.sampled_from(choices), min_size=1, max_size=2, unique_by=repr).map(tuple)


def limits_of(**bounds):
    optional = {"optional": st.booleans(), "max_items": st.sampled_from([None, None, None, 2])}
    return st.fixed_dictionaries({}, optional=bounds | optional).map(lambda chosen: Limit(**chosen))


HOSTS = some("a.example", "x.a.example", "*.a.example", "*.example", "b.example")
LIMITS = {
    "n": limits_of(min=st.integers(0, 2), max=st.integers(1, 3), one_of=some(1, True, 2.0, "1")),
    "to": limits_of(email_domains=HOSTS, max_length=st.sampled_from([11, 13]), pattern=some(".*a.*", "u@.*")),
    "o.url": limits_of(url_hosts=HOSTS),
    "path": limits_of(path_under=st.sampled_from([("/s",), ("/s/a",), ("/s/ab",), ("/t",)])),
}
VALUES = {
    "n": [None, 0, 1, True, 2, 4, "1", [], [1, 2], [1, 1, 1]],
    "to": [None, "u@a.example", "U <u@x.a.example>", "v@b.example", ["u@a.example"], []],
    "o.url": [None, "https://a.example", "https://y.x.a.example", ["https://b.example"], "x"],
    "path": [None, "f", "/s/a/f", "/s/ab/f", "/t", ["../f"]],
}


def call(name, value):
    return {"o": {"url": value}} if name == "o.url" else {name: value}


CALLS = [
    call(a, x) | call(b, y)
    for a in VALUES
    for b in VALUES
    if a <= b
    for x in VALUES[a]
    for y in VALUES[b][: 3 if a < b else 0]
] + [call(name, value) for name in VALUES for value in VALUES[name]]


@st.composite
def argument_limits(draw, names):
    return ArgumentLimits({name: draw(LIMITS[name]) for name in sorted(draw(st.sets(st.sampled_from(names))))})


@st.composite
def policies(draw, names):
    def access(least=1):
        listed = draw(st.lists(argument_limits(names), min_size=least, max_size=2))
        return {"t": tuple(listed)} if listed else {}

    agents = frozenset("abc")
    return Policy(
        "",
        b"",
        tools={
            "t": Tool("t", draw(st.sampled_from([Tier.READ, Tier.EXTERNAL])), frozenset(), draw(argument_limits(names)))
        },
        roles={name: Role(access(), agents) for name in "qr"},
        agents={name: AgentPolicy(name, tools=access(), passes=access(0), delegates_to=agents) for name in "abc"},
    )


NAMES = st.shared(st.lists(st.sampled_from(list(LIMITS)), min_size=1, max_size=2, unique=True))
POLICIES = NAMES.flatmap(policies)


def received(policy, access, calls=CALLS):
    """What the tool would get from each call that is allowed."""
    book = Rulebook.build(policy, Permissions(calls=access))
    results = []
    for args in calls:
        try:
            results.append(book.check("t", args, {}))
        except Refusal:
            continue
    return results


def allows_all(policy, access, calls):
    return len(received(policy, access, calls)) == len(calls)


@seeded
@given(st.sampled_from(list(LIMITS)).flatmap(lambda name: st.tuples(st.just(name), LIMITS[name], LIMITS[name])))
def test_an_intersection_allows_exactly_what_both_sides_do(drawn):
    name, a, b = drawn
    for value in VALUES[name]:
        both = not a.broken_by(value) and not b.broken_by(value)
        allowed = not (a & b).broken_by(value)
        assert allowed == both or (value == [] and both)  # a required list may not be empty once it has a bound
        assert allowed == (not (b & a).broken_by(value))
        assert not (allowed and (a & b).impossible)
        if a.within(b) and not a.broken_by(value):
            assert not b.broken_by(value)
    assert (a & b).within(a) and (a & b).within(b)


@settings(seeded, max_examples=80)
@given(POLICIES)
def test_a_child_never_gets_what_a_caller_above_it_is_refused(policy):
    chain = [root_permissions(policy, ["q", "r"], "a")]
    for name in "bc":
        chain.append(narrow(policy, chain[-1], name, None))
        assert covers(chain[-2], chain[-1]) and covers(chain[0], chain[-1])
        assert Permissions.decode(chain[-1].encode()).digest == chain[-1].digest
    ran = received(policy, chain[-1].calls)
    for name, above in zip("ab", chain, strict=False):
        if not policy.agents[name].passes:
            assert allows_all(policy, above.calls, ran)
    for args in ran:
        assert policy.tools["t"].args.allows(args)
        assert any(limits.allows(args) for role in policy.roles.values() for limits in role.tools["t"])
        for agent in policy.agents.values():
            assert any(limits.allows(args) for limits in agent.tools["t"] + agent.passes.get("t", ()))


@settings(seeded, max_examples=60)
@given(POLICIES)
def test_roles_add_up(policy):
    together = root_permissions(policy, ["q", "r", "unknown"], "a")
    assert together.digest == root_permissions(policy, ["r", "q"], "a").digest
    for role in "qr":
        assert allows_all(policy, together.calls, received(policy, root_permissions(policy, [role], "a").calls))


@settings(seeded, max_examples=50)
@given(POLICIES, POLICIES)
def test_a_reload_tightens_at_once_and_never_widens(old, new):
    granted, today = (root_permissions(policy, ["q"], "a") for policy in (old, new))
    ran = received(new, intersect(granted, today).calls)
    assert allows_all(old, granted.calls, ran) and allows_all(new, today.calls, ran)
    if covers(msgspec.structs.replace(granted, holds=granted.calls), today):
        assert all(any(each.allows(args) for each in granted.calls["t"]) for args in received(new, today.calls))


def test_the_example_chain(example):
    root = root_permissions(example, ["support_agent"], "orchestrator")
    tickets = narrow(example, root, "tickets", None)
    assert root.delegates_to == {"search", "tickets"}
    assert tickets.describe()["tools"]["issue_refund"] == [{"amount_usd": {"min": 0, "max": 30}}]
    assert tickets.describe()["passes"] == {"search_docs": [{}]}
    assert set(narrow(example, tickets, "search", None).calls) == {"search_docs"}
    assert set(narrow(example, root, "tickets", frozenset({"create_ticket", "send_email"})).holds) == {"create_ticket"}
    assert narrow(example, root, "tickets", frozenset()).holds == {}
    assert covers(root, tickets) and not covers(tickets, root)


def test_covers_sees_a_wider_limit_and_a_further_agent(example):
    root = root_permissions(example, ["support_agent"], "orchestrator")
    wider = {"issue_refund": (ArgumentLimits({"amount_usd": Limit(min=0, max=51)}),)}
    assert not covers(root, Permissions(calls=wider))
    assert not covers(root, Permissions(holds=wider))
    assert not covers(root, Permissions(delegates_to=frozenset({"travel"})))


def test_an_agent_out_of_reach_gets_nothing(example):
    root = root_permissions(example, ["support_agent"], "orchestrator")
    for permissions in (
        narrow(example, root, "travel", None),
        narrow(example, root, "removed", None),
        root_permissions(example, ["manager", "unknown"], "orchestrator"),
    ):
        assert not (permissions.holds or permissions.skills or permissions.delegates_to)


def test_a_remote_agent_gets_skills_and_no_tools(example):
    root = root_permissions(example, ["employee"], "orchestrator")
    assert narrow(example, root, "travel", None) == Permissions(
        agents=root.agents, skills=frozenset({"search_flights"})
    )
    assert narrow(example, root, "travel", frozenset({"book", "send_email"})) == Permissions(agents=root.agents)


def test_alternatives_stay_few_down_a_long_chain(write):
    tools = [f"t{number}" for number in range(10)]
    agents = [f"a{number}" for number in range(8)]

    def capped(most):
        return [{tool: {"n": {"max": most}}} for tool in tools]

    document = {
        "version": 1,
        "tools": {tool: {"tier": "external", "returns": []} for tool in tools},
        "roles": {f"r{most}": {"tools": capped(most), "agents": agents} for most in range(20)},
        "agents": {name: {"tools": capped(15), "passes": capped(18), "delegates_to": agents} for name in agents},
    }
    policy = load_policy(write(document))
    permissions = root_permissions(policy, policy.roles, "a0")
    for name in agents[1:]:
        permissions = narrow(policy, permissions, name, None)
    assert permissions.describe()["tools"]["t0"] == [{"n": {"max": 15}}]
    assert len(permissions.holds["t0"]) == 1


def test_digests_do_not_depend_on_the_process():
    script = (
        "from broker.policy import *; from broker.core.permissions import *; from broker.core.rulebook import *\n"
        "policy = load_policy(acme_policy_path())\n"
        "held = narrow(policy, root_permissions(policy, set(policy.roles), 'orchestrator'), 'tickets', None)\n"
        "print(policy.digest, held.digest, Rulebook.build(policy, held).digest)"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1


def random_alternative(draw, names):
    """Drawn without Hypothesis, which takes seconds over as many. Meets give nested roots and empty settings."""
    settings = {
        "one_of": [1, True, 1.0, "a", "b"],
        "email_domains": ["a.example", "b.example", "*.example"],
        "url_hosts": ["a.example", "x.a.example", "*.a.example"],
        "pattern": ["a", "b", "c"],
        "path_under": ["/s", "/s/a", "/t"],
    }

    def limit(kind):
        values = tuple(draw.sample(settings[kind], 1 if kind == "path_under" else draw.randint(1, 2)))
        return Limit(**{kind: values}, max=draw.choice([None, None, 2]), optional=draw.random() < 0.3)

    def plain():
        by_name = {name: limit(name) for name in names if draw.random() < 0.9}
        return ArgumentLimits(by_name, frozenset(by_name) if draw.random() < 0.4 else None)

    limits = plain() & plain() if draw.random() < 0.3 else plain()
    return limits.seal() if draw.random() < 0.7 else limits


def test_the_shortlist_changes_no_result():
    draw = random.Random(0)
    for _ in range(400):
        names = draw.sample(["one_of", "email_domains", "url_hosts", "pattern", "path_under"], draw.randint(1, 2))
        many = [random_alternative(draw, names) for _ in range(draw.randint(2, 20))]
        kept = []
        for _, limits in sorted({jsontext.encode(each): each for each in many if not each.impossible}.items()):
            if not any(limits.adds_nothing_to(other) for other in kept):
                kept = [*(other for other in kept if not other.adds_nothing_to(limits)), limits]
        assert jsontext.encode(simplify(many)) == jsontext.encode(kept)
        for limits in many[:3]:
            assert all_within((limits,), tuple(many[3:])) == any(map(limits.within, many[3:]))


@pytest.mark.parametrize("kind", ["one_of", "email_domains", "url_hosts", "pattern", "path_under"])
def test_an_entry_for_each_customer_is_not_compared_with_every_other(kind, monkeypatch):
    compared, within = [], ArgumentLimits.within
    monkeypatch.setattr(ArgumentLimits, "within", lambda a, b: compared.append(a) or within(a, b))
    entries = [ArgumentLimits({"a": Limit(one_of=("same",)), "b": Limit(**{kind: (f"/{n}",)})}) for n in range(200)]
    kept = simplify([*entries, ArgumentLimits({"c": Limit(max=1)})])
    assert len(kept) == 201 and all_within(kept, kept)
    assert len(compared) < 1000
