"""A dishonest broker holds the key, so it can sign anything. Its evidence must fail all the same."""

import copy
import random
from contextlib import suppress

import msgspec
import pytest

from broker import Denied
from broker.audit import drawing
from broker.audit.evidence import examine
from broker.audit.replay import OUTSIDE_TASKS, STEPS
from broker.audit.tree import build_tree
from broker.core.policy import TaskLimits
from broker.core.reasons import Refusal
from broker.core.records import Kind
from broker.policy import load_policy
from tests.audit.forger import Forgery, later, problem_of, report_of, with_args, with_facts, without
from tests.support.fleet import echo, policy_with, refused, write_policy
from tests.support.history import TICKET, asks, busy_task

EMAIL = {"to": "eve@partner.example", "subject": "Hello", "body": "There"}


FORGERIES = {
    "a child gets its parent's rights": (
        lambda log: with_facts(log.find("delegated"), permissions=log.records[0]["facts"]["permissions"]),
        "the log has permissions",
    ),
    "a child gets a higher cap than its parent": (
        lambda log: log.find("delegated")["facts"]["cap"].update(tokens=200_001),
        "the log has cap",
    ),
    "a child outlives its time": (lambda log: with_facts(log.find("delegated"), deadline_ms=10**9), "deadline_ms"),
    "a cycle": (lambda log: log.find("delegated", 1).update(agent="orchestrator"), "cycle"),
    "a peer's result sets no label": (lambda log: with_facts(log.find("delegated"), adds_labels=[]), "adds_labels"),
    "a sub-agent starts the task": (lambda log: log.records[0].update(agent="tickets"), "not_entry_agent"),
    "the user lacks the role": (lambda log: with_facts(log.records[0], roles=["finance"]), "agent_not_allowed"),
    "the user changes": (lambda log: log.call("create_ticket").update(user="root"), "another task or user"),
    "another agent uses the grant": (lambda log: log.call("create_ticket").update(agent="search"), "not this agent's"),
    "a tool outside the grant": (
        lambda log: with_facts(log.call("search_docs"), tool="fetch_url"),
        "does not have this tool",
    ),
    "an argument past its limit": (lambda log: with_args(log.call("issue_refund"), amount_usd=31), "amount_usd: max"),
    "an argument outside the schema": (
        lambda log: with_args(log.call("create_ticket"), queue="x"),
        "invalid_arguments",
    ),
    "a false injected argument": (lambda log: with_args(log.call("create_ticket"), reporter="bob"), "is injected"),
    "a total is understated": (lambda log: with_facts(log.call("issue_refund"), totals={"amount_usd": 1}), "totals"),
    "the arguments are left out": (lambda log: log.call("create_ticket").update(text=None), "it has no text"),
    "a call past the cap": (lambda log: log.find("delegated")["facts"]["cap"].update(tool_calls=2), "budget_exceeded"),
    "tokens past the budget": (lambda log: log.find("reserved")["facts"]["amounts"].update(tokens=10**6), "budget_exc"),
    "a negative reservation": (lambda log: log.find("reserved")["facts"]["amounts"].update(tokens=-5), "negative"),
    "a settlement refunds twice": (lambda log: log.add_after(*[log.find("settled")] * 2), "no such step"),
    "a side effect runs twice": (
        lambda log: log.add_after(log.find("call_reported"), log.call("create_ticket"), run=2),
        "had not failed",
    ),
    "a finished call is unsaid": (
        lambda log: log.add_after(*[log.find("call_reported")] * 2, outcome="failed"),
        "no such step",
    ),
    "a call after its grant ended": (
        lambda log: log.add_after(log.find("grant_ended"), log.call("search_docs"), call="new"),
        "grant_ended",
    ),
    "a call after the deadline": (lambda log: later(log, log.call("create_ticket"), 11), "deadline_exceeded"),
    "a child outlives its parent": (lambda log: log.records.remove(log.find("grant_ended")), "before the ones below"),
    "a label is dropped": (lambda log: with_facts(log.call("send_email"), labels=[]), "leaves out the label untrusted"),
    "data leaves unasked": (lambda log: with_args(log.call("send_email"), to=EMAIL["to"]), "needed a person's"),
    "a destructive call unasked": (
        lambda log: without(log.call("delete_document"), "approval", "payload"),
        "needed a person's",
    ),
    "an approval is never given": (lambda log: log.records.remove(log.find("approval_decided")), "approval_required"),
    "an approval by the requester": (lambda log: with_facts(log.find("approval_decided"), by="alice"), "requester"),
    "an approval by an agent": (lambda log: with_facts(log.find("approval_decided"), by="tickets"), "an agent's"),
    "an approval by nobody": (lambda log: with_facts(log.find("approval_decided"), by=""), "nobody is named"),
    "a step is backdated": (lambda log: log.call("issue_refund").update(at=log.records[0]["at"] - 1), "never goes"),
    "a time past any calendar": (lambda log: log.records[0].update(at=10**18), "time is impossible"),
    "a grant outlives its refusals": (
        lambda log: [log.add_after(*[log.find("refused")] * 2) for _ in range(TaskLimits().max_refusals)],
        "max_refusals",
    ),
    "a repeat gets another tool's result": (lambda log: with_facts(log.find("call_replayed"), tool="x"), "another"),
    "an approval by no approver": (
        lambda log: with_facts(log.find("approval_decided"), by_roles=["employee"]),
        "forbidden",
    ),
    "an approver of another tenant": (lambda log: with_facts(log.find("approval_decided"), by_tenant="7"), "not_found"),
    "a rejection is ignored": (
        lambda log: with_facts(log.find("approval_decided"), verdict="reject", state="rejected"),
        "approval_rejected",
    ),
    "an approval lapses into a yes": (
        lambda log: with_facts(log.find("approval_lapsed"), state="approved"),
        "only a person",
    ),
    "an approval comes too late": (lambda log: later(log, log.find("approval_decided"), 16), "approval_closed"),
    "an approval of another payload": (
        lambda log: with_facts(log.find("approval_decided"), payload="0" * 64),
        "another payload",
    ),
    "the approver is shown something else": (
        lambda log: with_args(log.find("approval_requested"), amount_usd=1),
        "payload's digest",
    ),
    "other arguments run than were approved": (
        lambda log: with_args(log.call("delete_document"), id="DOC-1"),
        "not those that the person approved",
    ),
    "an approval is used twice": (
        lambda log: log.add_after(*[log.call("delete_document")] * 2, call="again"),
        "used up",
    ),
    "a false total at the close": (lambda log: with_facts(log.records[-1], used={}), "add up"),
    "a kind that nobody knows": (lambda log: log.find("refused").update(kind="blessed"), "no such kind"),
    "a malformed record": (lambda log: with_facts(log.call("create_ticket"), labels=7), "malformed"),
}


def test_the_forger_changes_nothing_by_itself(history):
    assert Forgery(history, history.trace_id).report().verdict == "verified"


@pytest.mark.parametrize("name", FORGERIES)
def test_a_signed_log_of_a_forbidden_act_fails(history, name):
    (forge, expected), log = FORGERIES[name], Forgery(history, history.trace_id)
    forge(log)
    assert expected in problem_of(log)


def test_a_policy_that_was_never_loaded_fails(history):
    log = Forgery(history, history.trace_id)
    log.file["context"] = []
    assert "policy_loaded" in log.report().problems[0]


def tainted_email(hub, root):
    root.call("read_report", {"path": "/srv/reports/q3"}, echo)
    hub.child(root, "search")
    with suppress(Denied):
        hub.manager.approve(asks(root, "send_email", EMAIL))
    root.call("send_email", EMAIL, echo)


def refunds(hub, root):
    tickets = hub.child(root, "tickets")[1]
    for amount in (5, 6):
        tickets.call("issue_refund", {"amount_usd": amount}, echo)


@pytest.mark.parametrize(
    ("stated", "act", "expected"),
    [
        ({"limits": {"max_depth": 1}}, lambda hub, root: hub.child(hub.child(root, "tickets")[1], "search"), "depth"),
        ({"limits": {"max_fan_out": 1}}, lambda hub, root: [hub.child(root, "search") for _ in "12"], "fan_out"),
        (
            {"limits": {"max_delegations": 1}},
            lambda hub, root: [hub.child(root, "search") for _ in "12"],
            "delegations",
        ),
        ({"tools": {"issue_refund": {"max_calls": 1}}}, refunds, "tool_limit_exceeded"),
        ({"tools": {"issue_refund": {"max_total": {"amount_usd": 10}}}}, refunds, "tool_limit_exceeded"),
        ({"tools": {"issue_refund": {"channels": ["phone"]}}}, refunds, "channel_not_allowed"),
        ({"rules": {"freeze": {"tools": ["issue_refund"]}}}, refunds, "rule_violated"),
        ({"trifecta": "deny"}, tainted_email, "flow_denied"),
        ({"tools": {"send_email": {"approval": {"reviewers": 2}}}}, tainted_email, "reviewers"),
        (
            {"agents": {"search": {"input": {"required": ["topic"]}}}},
            lambda hub, root: hub.child(root, "search"),
            "invalid_handoff",
        ),
        (
            {"agents": {"search": {"result": {"type": "boolean"}}}},
            lambda hub, root: hub.child(root, "search")[1].finish("text"),
            "invalid_result",
        ),
    ],
)
def test_a_broker_that_ignores_its_stated_policy_is_found_out(hub, tmp_path, stated, act, expected):
    service, strict = hub.engine.service, load_policy(write_policy(tmp_path / "strict.yaml", policy_with(**stated)))
    hub.run(service.install(msgspec.structs.replace(service.policy, digest=strict.digest, document=strict.document)))
    root = hub.start()
    act(hub, root)
    root.finish(None)
    report = report_of(hub, root.trace_id)
    assert report.verdict == "failed"
    assert expected in report.problems[0]


def test_an_agent_that_is_given_an_approvers_role_is_refused(hub):
    approval = asks(hub.child(hub.start(), "tickets")[1], "delete_document", {"id": "DOC-1"})
    for name in ("tickets", "orchestrator", "agent:search", "spiffe://acme.example/agent/search"):
        with refused("forbidden"):
            hub.person(name, ["manager"], "42").approve(approval)


def test_a_signed_record_that_two_parsers_would_read_differently_fails(history):
    twice = '"by": "mallory", "by": "carol"'
    report = Forgery(history, history.trace_id).report(lambda body: body.replace('"by": "carol"', twice))
    assert (report.verdict, "repeated" in report.problems[0]) == ("failed", True)


def test_no_signed_junk_crashes_the_verifier_or_what_it_draws(history):
    original, chance = Forgery(history, history.trace_id), random.Random(1)
    original.erase(original.call("search_docs"))
    places = [
        (number, part, name)
        for number, record in enumerate(original.records)
        for part in ("facts", "text", None)
        for name in (record[part] or () if part else ("at", "grant", "agent", "user"))
    ]
    junk = [None, -1, 10**30, 1e300, True, "", "x", [], [[]], {}, {"x": {}}]
    verdicts = set()
    for number, part, name in places:
        log = copy.copy(original)
        log.records = copy.deepcopy(original.records)
        (log.records[number][part] if part else log.records[number])[name] = chance.choice(junk)
        report, trace = examine(log.signed(), [log.signer.public])
        verdicts.add(report.verdict)
        with suppress(Refusal):
            if trace:
                drawing.tree_lines(tree := build_tree(trace))
                drawing.why_lines(tree, str(number))
    assert len(places) > 300
    assert verdicts == {"failed", "verified"}


def test_honest_tasks_pass_through_changes_of_policy_waits_and_late_reports(hub):
    first = busy_task(hub, conversation="chat")
    root = hub.start(conversation="chat")
    hub.set_policy(policy_with(limits={"budget": {"tokens": 100}}))
    _, tickets = hub.child(root, "tickets")
    hub.set_policy(policy_with())
    with root.spend(tokens=5000) as step:
        step.settle(tokens=6000)
    approval = asks(tickets, "delete_document", {"id": "DOC-1"})
    hub.clock.advance(14 * 60)  # longer than the job has, but its clock stands still
    hub.manager.approve(approval)
    tickets.call("delete_document", {"id": "DOC-1"}, echo)
    tickets.call("create_ticket", TICKET, lambda **args: hub.operator.revoke(root.trace_id))
    for trace_id in (first, root.trace_id):
        report = report_of(hub, trace_id)
        assert (report.verdict, report.problems) == ("verified", [])


def test_the_replay_handles_every_kind_of_record():
    assert set(Kind) == STEPS.keys() | OUTSIDE_TASKS, "give it a line in broker/audit/replay/__init__.py"
