"""`broker policy diff`."""

import json
import random
from contextlib import suppress

import pytest
import yaml
from msgspec.structs import replace

from broker import ApprovalRequired, Broker, Denied
from broker.core.authority import Authority
from broker.core.principals import User
from broker.core.tasks import TaskRequest
from broker.policy import acme_policy_path, policy_from_document
from broker.policy.diff import access_changes
from broker.policy.reach import Edit
from broker.policy.rehearsal import Rehearsal
from broker.policy.replay import Replayer
from tests.support.fleet import echo, merged


@pytest.fixture
def diff(command, write, example_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(changes, *options, old=example_path):
        new = write(merged(yaml.safe_load(old.read_bytes()), changes), "new.yaml")
        assert command("diff", old, new, *options)[0] == 0
        return json.loads(command("diff", old, new, "--json", *options)[1])

    return run


def access(report):
    return {(each["role"], each["agent"], each["change"], each["name"]) for each in report["access"]}


def test_no_change(diff, command, example_path):
    assert diff({}) == {"access": [], "settings": [], "recorded": None}
    assert command("diff", example_path, example_path, "--exit-code")[0] == 0
    diff({"trifecta": "deny"})
    assert command("diff", example_path, "new.yaml", "--exit-code")[0] == 1


def test_changes_are_shown_after_every_intersection(diff):
    assert access(diff({"tools": {"issue_refund": {"args": {"amount_usd": {"max": 500}}}}})) == set()
    report = diff({"tools": {"issue_refund": {"args": {"amount_usd": {"max": 10}}}}})
    assert access(report) == {("support_agent", "tickets", "narrower", "issue_refund")}
    assert report["access"][0]["after"] == "amount_usd: min 0, max 10"
    assert [change["path"] for change in report["settings"]] == ["/tools/issue_refund/args/amount_usd/max"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            {"agents": {"search": {"tools": ["search_docs", "read_contact"]}}},
            {("employee", "search", "loses", "fetch_url"), ("support_agent", "search", "gains", "read_contact")},
        ),
        (
            {"tools": {"send_email": {"args": {"bcc": {"optional": True}}}}},
            {(role, "orchestrator", "wider", "send_email") for role in ("employee", "support_agent")},
        ),
        (
            {"tools": {"delete_document": {"args": {"id": {"pattern": "D.*"}}}}},
            {("support_agent", "tickets", "different", "delete_document")},
        ),
        (
            {"people": {"approver": {"roles": ["finance"]}}},
            {("manager", "", "loses", "approver"), ("finance", "", "gains", "approver")},
        ),
        ({"agents": {"travel": {"skills": ["search_flights", "book"]}}}, {("employee", "travel", "gains", "book")}),
        (
            {"limits": {"max_depth": 1}},
            {(role, "tickets", "loses", "search") for role in ("employee", "support_agent")},
        ),
    ],
)
def test_who_gains_and_loses(diff, changes, expected):
    assert access(diff(changes)) == expected


def test_a_gain_that_takes_two_roles(diff):
    changes = {
        "tools": {"wipe": {"tier": "write", "returns": []}},
        "roles": {"finance": {"tools": ["wipe"]}},
        "agents": {"orchestrator": {"tools": ["send_email", "read_report", "wipe"]}},
    }
    assert access(diff(changes)) == {("(several roles together)", "orchestrator", "gains", "wipe")}


def record_a_task(policy, folder):
    with Broker.embedded(policy, folder) as hub:
        user = hub.user("sam", roles=["support_agent"])
        root = hub.agent("orchestrator").start_task(user, request="Help", conversation=None)
        gate = hub.agent("tickets").accept(root.delegate("tickets", goal="Help").grant)
        gate.call("create_ticket", {"title": "Late parcel", "queue": "it"}, echo)
        gate.call("issue_refund", {"amount_usd": 15}, echo)
        with pytest.raises(ApprovalRequired) as asked:
            gate.call("issue_refund", {"amount_usd": 25}, echo)
        hub.person("meg", roles=["manager"]).approve(asked.value.approval_id)
        gate.call("issue_refund", {"amount_usd": 25}, echo)
        for tool, args in (("issue_refund", {"amount_usd": 40}), ("delete_document", {"id": "DOC-1"})):
            with suppress(Denied):
                gate.call(tool, args, echo)


def changed(report):
    return [(each["action"], each["before"], each["after"]) for each in report["recorded"]["changed"]]


def test_recorded_calls_that_would_change(diff, example_path, tmp_path):
    record_a_task(example_path, tmp_path / "state")
    assert diff({})["recorded"] == {"tasks": 1, "decisions": 7, "not_replayable": 0, "changed": []}
    assert diff({}, "--last", "0")["recorded"] is None
    assert changed(diff({"tools": {"issue_refund": {"max_total": {"amount_usd": 30}}}})) == [
        ("issue_refund", "ask", "deny (tool_limit_exceeded)")
    ]
    assert changed(diff({"agents": {"tickets": {"tools": ["create_ticket", "issue_refund"]}}})) == [
        ("issue_refund", "deny (argument_not_allowed)", "ask"),
        ("delete_document", "ask", "deny (tool_not_allowed)"),
    ]
    # A label that an earlier call would have added reaches the calls after it.
    assert changed(diff({"tools": {"create_ticket": {"returns": ["untrusted", "sensitive"]}}})) == [
        ("issue_refund", "allow", "ask")
    ]
    assert ("agent:tickets", "allow", "deny (depth_exceeded)") in changed(diff({"limits": {"max_depth": 0}}))
    cut_off = changed(diff({"agents": {"orchestrator": {"delegates_to": []}}}))
    assert len(cut_off) == 6 and {after for *_, after in cut_off} == {"deny (agent_not_allowed)"}


def test_a_redacted_argument_is_not_guessed_at(diff, write, example_path, tmp_path):
    old = write(
        merged(yaml.safe_load(example_path.read_bytes()), {"tools": {"issue_refund": {"redact": ["amount_usd"]}}})
    )
    record_a_task(old, tmp_path / "elsewhere")
    recorded = diff({"tools": {"issue_refund": {"max_calls": 9}}}, "--dir", "elsewhere", old=old)["recorded"]
    assert (recorded["not_replayable"], recorded["changed"]) == (3, [])


def test_a_query_is_replayed_as_it_was_written(diff, tmp_path):
    with Broker.embedded(acme_policy_path(), tmp_path / "state") as hub:
        user = hub.user("ana", roles=["analyst"], tenant="42")
        root = hub.agent("orchestrator").start_task(user, request="Sales", conversation=None)
        gate = hub.agent("sql").accept(root.delegate("sql", goal="Sales").grant)
        gate.call("run_sql", {"query": "SELECT amount FROM orders"}, echo)
    report = diff({"tools": {"run_sql": {"approval": "always"}}}, old=acme_policy_path())
    assert changed(report) == [("run_sql", "allow", "ask")]


def random_policy(seed_of):
    """Each part is drawn from its own seed, so that two policies can differ in only a few."""
    tools, agents, roles = [f"t{n}" for n in range(5)], [f"a{n}" for n in range(7)], ["r0", "r1"]

    def draw(part):
        return random.Random(f"{part} {seed_of(part)}")

    def some(part, names, share):
        dice = draw(part)
        return [name for name in names if dice.random() < share]

    def entries(part, share):
        limits = [{}, {}, {"n": {"max": 5}}, {"n": {"one_of": [1]}}, {"n": {"one_of": [True]}}, {"m": {}}]
        return [{name: draw(part + name).choice(limits)} for name in some(part, tools, share)]

    def agent(name):
        kind = draw(f"{name} kind").choice(["entry", "entry", "scheduled", "remote", *["plain"] * 3])
        if kind == "remote":
            return {"remote": {"owner": "desk", "card": "card.json"}, "skills": some(f"{name} skills", "xy", 0.5)}
        scheduled = {"acts_as": {"roles": some(f"{name} acts", roles, 0.6), "tenant": "1"}}
        return (scheduled if kind == "scheduled" else {}) | {
            "entry": kind != "plain",
            "tools": entries(f"{name} tools", 0.3),
            "passes": entries(f"{name} passes", 0.7),
            "delegates_to": some(f"{name} delegates", agents, 0.25),
            "budget": {"tool_calls": draw(f"{name} budget").choice([1, 9, 9])},
        }

    def tool(name):
        return {
            "tier": draw(name).choice(["read", "external"]),
            "returns": some(f"{name} returns", ["untrusted", "sensitive"], 0.4),
            "max_calls": draw(f"{name} calls").choice([1, 9]),
        }

    document = {
        "version": 1,
        "limits": {"max_depth": draw("depth").randrange(4)},
        "tools": {name: tool(name) for name in tools},
        "trifecta": draw("trifecta").choice(["ask", "deny"]),
        "roles": {name: {"tools": entries(name, 0.8), "agents": some(f"{name} agents", agents, 0.8)} for name in roles},
        "agents": {name: agent(name) for name in agents},
    }
    return policy_from_document(json.dumps(document).encode())


@pytest.fixture(scope="module")
def edits():
    return [
        Edit(
            random_policy(lambda _, seed=seed: seed),
            random_policy(lambda part, seed=seed: seed + (random.Random(f"edit {part} {seed}").random() < 0.04)),
        )
        for seed in range(100)
    ]


def test_leaving_out_what_an_edit_cannot_reach_hides_no_change(edits, monkeypatch):
    focused = [access_changes(edit) for edit in edits]
    monkeypatch.setattr(
        "broker.policy.reach.cut",
        lambda policy, roles, _: replace(policy, roles={name: policy.roles[name] for name in roles}),
    )
    assert focused == [access_changes(edit) for edit in edits]
    assert sum(map(bool, focused)) > 40


def random_task(policy, dice):
    """The records of a few hops, with a few calls at each."""
    stage = Rehearsal(Authority(policy))
    user = User("ann", dice.choice([("r0",), ("r1",), ("r0", "r1")]), "1")
    entry = dice.choice([name for name, agent in policy.agents.items() if agent.entry] or ["a0"])
    _, chain = stage.start(entry, user, TaskRequest("1", "Help"))
    while chain:
        tools, agents = sorted(chain.permissions().calls), sorted(chain.permissions().delegates_to)
        for tool in dice.choices(tools, k=3) if tools else ():
            stage.call(chain, tool, dice.choice([{}, {"n": 1}, {"m": 1}]), approve=dice.random() < 0.7)
        chain = agents and stage.delegate(chain, dice.choice(agents), {"goal": "Help"}, approve=True)[1]
    return stage.ledger.entries


def test_replaying_only_what_an_edit_touches_hides_no_change(edits, monkeypatch):
    dice = random.Random(0)
    tasks = [[random_task(edit.old, dice) for _ in range(4)] for edit in edits]

    def replay_all():
        replayers = [Replayer(edit) for edit in edits]
        for replayer, recorded in zip(replayers, tasks, strict=True):
            for entries in recorded:
                replayer.add_task(entries)
        return [replayer.report for replayer in replayers]

    focused = replay_all()
    monkeypatch.setattr(Edit, "touches", lambda *_: True)
    monkeypatch.setattr("broker.policy.rehearsal.cut", lambda policy, *_: policy)
    assert focused == replay_all()
    assert sum(bool(report.changed) for report in focused) > 10


def test_a_task_that_an_edit_does_not_touch_is_counted_and_not_decided_again(diff, example_path, tmp_path, monkeypatch):
    record_a_task(example_path, tmp_path / "state")
    monkeypatch.delattr(Rehearsal, "start")
    recorded = diff({"tools": {"fetch_url": {"max_calls": 1}}, "roles": {"employee": {"tools": []}}})["recorded"]
    assert recorded == {"tasks": 1, "decisions": 7, "not_replayable": 0, "changed": []}
