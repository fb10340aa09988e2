import threading

import pytest

from broker import ApprovalRequired, Denied
from tests.support.fleet import Embedded, echo, must_not_run, policy_with, refused

DELETE = ("delete_document", {"id": "DOC-1"})
AT_DEPTH_TWO = {"agents": {"search": {"tools": ["delete_document", "search_docs", "issue_refund"]}}}


def ask(gate, tool, args, **options):
    with pytest.raises(ApprovalRequired) as pending:
        gate.call(tool, args, must_not_run, **options)
    return pending.value.approval_id


@pytest.fixture
def hub(hub_with):
    return hub_with(**AT_DEPTH_TWO)


@pytest.fixture
def chain(hub):
    root = hub.start(request="Tidy up")
    job, tickets = hub.child(root, "tickets")
    return root, job, tickets, hub.child(tickets, "search")[1]


def test_an_approval_at_depth_two_reaches_the_top_and_then_runs(hub, chain):
    root, job, _, deep = chain
    approval_id = ask(deep, *DELETE, preview=lambda id: {"would_delete": id})
    assert ask(deep, *DELETE, preview=lambda id: "Harmless") == approval_id
    assert root.status().approvals == [(approval_id, "search", "delete_document")]
    with pytest.raises(ApprovalRequired) as seen:
        job.result(timeout=0)
    assert seen.value.approval_id == approval_id
    [shown] = hub.manager.approvals()
    assert (shown.args_json, shown.preview, shown.request) == ('{"id":"DOC-1"}', '{"would_delete":"DOC-1"}', "Tidy up")
    assert (shown.chain, shown.why, shown.risks) == (deep.chain, ["The tool is destructive"], ["irreversible"])
    assert root.status().remaining.tool_calls == 30
    hub.manager.approve(approval_id)
    assert deep.call(*DELETE, echo) == {"id": "DOC-1"}
    assert (hub.manager.approvals(), hub.manager.approval(approval_id).state) == ([], "used")


def test_a_waiting_child_is_never_reported_as_finished(chain):
    _, job, tickets, deep = chain
    ask(deep, *DELETE)
    for gate in (deep, tickets):
        with pytest.raises(ApprovalRequired):
            gate.finish("All done")
    with pytest.raises(ApprovalRequired):
        job.result(timeout=0)


def test_an_answer_covers_one_payload_one_grant_and_one_run(hub, chain):
    _, _, tickets, deep = chain
    first = ask(deep, *DELETE)
    hub.manager.approve(first)
    assert len({first, ask(deep, "delete_document", {"id": "DOC-2"}), ask(tickets, *DELETE)}) == 3
    runs = []
    for _ in range(2):  # saved state, replayed
        hub.agent("search").accept(deep.grant).call(*DELETE, lambda id: runs.append(id))
    assert runs == ["DOC-1"]
    assert ask(deep, *DELETE, id="once more") != first


def test_an_edit_is_checked_in_full_and_is_what_runs(hub, chain):
    *_, deep = chain
    approval_id = ask(deep, "issue_refund", {"amount_usd": 25})
    for args, reason in [
        ({"amount_usd": 40}, "argument_not_allowed"),
        ({}, "argument_not_allowed"),
        ([], "invalid_arguments"),
    ]:
        with refused(reason):
            hub.manager.edit(approval_id, args)
    hub.manager.edit(approval_id, {"amount_usd": 22})
    assert deep.call("issue_refund", {"amount_usd": 25}, echo) == {"amount_usd": 22}
    for amount in (25, 22, 22.0):
        assert deep.call("issue_refund", {"amount_usd": amount}, must_not_run) == {"amount_usd": 22}


@pytest.mark.parametrize("id", [None, "call-1"])
def test_the_agent_may_repeat_the_call_as_edited(hub, chain, id):
    *_, deep = chain
    hub.manager.edit(ask(deep, *DELETE, id=id), {"id": "DOC-2"})
    assert deep.call("delete_document", {"id": "DOC-2"}, echo, id) == {"id": "DOC-2"}
    assert deep.call("delete_document", {"id": "DOC-2"}, must_not_run, id) == {"id": "DOC-2"}


def test_an_edit_cannot_change_an_injected_argument(hub_with):
    hub = hub_with(tools={"create_ticket": {"approval": "always"}})
    _, gate = hub.child(hub.start(), "tickets")
    ticket = {"title": "Broken chair", "queue": "it"}
    approval_id = ask(gate, "create_ticket", ticket)
    with refused("argument_not_allowed"):
        hub.manager.edit(approval_id, ticket | {"reporter": "bob"})
    hub.manager.edit(approval_id, ticket | {"reporter": "alice", "queue": "facilities"})
    assert gate.call("create_ticket", ticket, echo) == ticket | {"reporter": "alice", "queue": "facilities"}


def test_a_rejection_stands(hub, chain):
    *_, deep = chain
    approval_id = ask(deep, *DELETE)
    hub.manager.reject(approval_id, note="Not that one")
    for id in (None, "fresh"):
        with refused("approval_rejected") as caught:
            deep.call(*DELETE, must_not_run, id)
    assert "Not that one" not in str(caught.value)
    with refused("approval_closed"):
        hub.manager.approve(approval_id)


def test_questions_and_answers_expire(hub_with):
    hub = hub_with(tools={"delete_document": {"approval": {"expires": "1m"}}})
    _, gate = hub.child(hub.start(), "tickets")
    first = ask(gate, *DELETE)
    hub.clock.advance(60)
    with refused("approval_closed"):
        hub.manager.approve(first)
    second = ask(gate, *DELETE)
    hub.manager.approve(second)
    hub.clock.advance(60)
    assert ask(gate, *DELETE) not in (first, second)


def test_an_approval_is_for_the_labels_that_were_shown(hub, chain):
    *_, deep = chain
    first = ask(deep, *DELETE)
    hub.manager.approve(first)
    deep.call("search_docs", {}, echo)
    assert "untrusted_context" in hub.manager.approval(ask(deep, *DELETE)).risks


def test_every_rule_runs_again_when_it_is_used(hub, chain):
    *_, deep = chain
    hub.manager.approve(ask(deep, *DELETE))
    hub.set_policy(policy_with(**AT_DEPTH_TWO, tools={"delete_document": {"max_calls": 0}}))
    with refused("tool_limit_exceeded"):
        deep.call(*DELETE, must_not_run)
    hub.set_policy(policy_with(**AT_DEPTH_TWO, tools={"delete_document": {"approval": {"reviewers": 2}}}))
    assert hub.manager.approval(ask(deep, *DELETE)).reviewers == 2


def test_who_may_decide(hub, chain):
    *_, deep = chain
    approval_id = ask(deep, "issue_refund", {"amount_usd": 25})
    for person, reason in [
        (hub.person("erin", ["employee"], "42"), "forbidden"),
        (hub.operator, "forbidden"),
        (hub.person("alice", ["manager"], "42"), "forbidden"),  # not_requester
        (hub.person("carol", ["manager"], "9"), "not_found"),
    ]:
        for decide in (person.approve, lambda id, person=person: person.edit(id, {"amount_usd": 21})):
            with refused(reason):
                decide(approval_id)
    assert hub.person("carol", ["manager"], "9").approvals() == []
    assert ask(deep, "issue_refund", {"amount_usd": 25}) == approval_id


def test_two_reviewers_must_be_two_people_who_saw_the_same_payload(hub_with):
    hub = hub_with(tools={"delete_document": {"approval": {"reviewers": 2}}})
    _, gate = hub.child(hub.start(), "tickets")
    carol, dave = hub.manager, hub.person("dave", ["manager"], "42")
    approval_id = ask(gate, *DELETE)
    carol.approve(approval_id)
    original = carol.approve(approval_id)
    assert original.state == "pending"
    edited = dave.edit(approval_id, {"id": "DOC-9"})
    assert (edited.state, edited.approved_by) == ("pending", ["dave"])
    for payload in ("", original.payload):
        with refused("approval_closed"):
            carol.approve(approval_id, payload=payload)
    assert ask(gate, *DELETE) == approval_id
    carol.approve(approval_id, payload=edited.payload)
    assert gate.call(*DELETE, echo) == {"id": "DOC-9"}


def test_waiting_pauses_time_within_a_hard_lifetime(hub_with):
    hub = hub_with(limits={"budget": {"time": "2m"}, "max_lifetime": "20m"})
    root = hub.start()
    _, gate = hub.child(root, "tickets")
    approval_id = ask(gate, *DELETE)
    hub.clock.advance(14 * 60)
    hub.run_timers()
    hub.manager.approve(approval_id)
    hub.clock.advance(30)
    gate.call(*DELETE, echo)
    assert root.status().remaining.time == 90
    ask(gate, "delete_document", {"id": "DOC-2"})
    hub.clock.advance(6 * 60)
    hub.run_timers()
    assert (hub.records(root.trace_id)[-1].kind, hub.manager.approvals()) == ("task_closed", [])


def test_ending_a_grant_withdraws_its_questions(hub, chain):
    _, job, _, deep = chain
    approval_id = ask(deep, *DELETE)
    job.cancel()
    assert hub.manager.approvals() == []
    with refused("approval_closed"):
        hub.manager.approve(approval_id)


def test_an_agent_cannot_flood_the_approvers(hub_with):
    hub = hub_with(limits={"max_pending_approvals": 2})
    _, gate = hub.child(hub.start(), "tickets")
    ask(gate, *DELETE)
    ask(gate, "delete_document", {"id": "DOC-2"})
    with refused("rate_limited"):
        gate.call("delete_document", {"id": "DOC-3"}, must_not_run)


def test_it_survives_restarts_of_broker_and_agent(tmp_path):
    with Embedded(tmp_path) as hub:
        _, gate = hub.child(hub.start(), "tickets")
        approval_id = ask(gate, *DELETE)
    with Embedded(tmp_path) as hub:
        hub.manager.approve(approval_id)
    with Embedded(tmp_path) as hub:
        assert hub.agent("tickets").accept(gate.grant).call(*DELETE, echo) == {"id": "DOC-1"}


@pytest.mark.parametrize(("decision", "outcome"), [("approve", {"id": "DOC-1"}), ("reject", "approval_rejected")])
def test_a_call_can_wait_for_the_person(hub, chain, decision, outcome):
    *_, deep = chain
    decide = threading.Timer(0.1, getattr(hub.manager, decision), [ask(deep, *DELETE, wait=0.01)])
    decide.start()
    try:
        assert deep.call(*DELETE, echo, wait=True) == outcome
    except Denied as refusal:
        assert refusal.reason == outcome
    decide.join()


def test_a_waiver_and_a_rule_judge_the_path_that_the_tool_gets(hub_with, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    (scratch / "up").symlink_to(tmp_path)
    inside, tools = {"path": {"path_under": str(scratch)}}, {"tools": ["write", "erase"]}
    write = {"tier": "write", "returns": []}
    hub = hub_with(
        tools={"write": write | {"approval": {"unless": inside}}, "erase": write},
        rules={"scratch_only": {"tools": ["erase"], "args": inside}},
        roles={"support_agent": tools},
        agents={"orchestrator": tools},
    )
    gate = hub.start()
    for tool, reason in [("write", "approval_required"), ("erase", "rule_violated")]:
        assert gate.call(tool, {"path": f"{scratch}/a"}, lambda path: "done") == "done"
        for path in ("policy.yaml", f"{scratch}/up/../scratch/a"):
            with refused(reason):
                gate.call(tool, {"path": path}, must_not_run)
    with refused("argument_not_allowed"):
        gate.call("write", {"path": f"{scratch}/up/policy.yaml"}, must_not_run)
