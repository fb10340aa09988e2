"""A dishonest broker holds the key, so it can sign anything. Its evidence must fail all the same."""

import json
from contextlib import suppress

import msgspec
import pytest

from broker import Denied
from broker.audit import evidence_file, merkle
from broker.audit.evidence import verify
from broker.audit.notes import Checkpoint, parse_keys, to_base64
from broker.audit.replay import OUTSIDE_TASKS, STEPS
from broker.audit.trace import named_documents
from broker.core.records import Kind, decode_record, record_hash, text_digest
from broker.policy import load_policy
from tests.support.fleet import echo, policy_with, write_policy
from tests.support.history import TICKET, asks, auditor, busy_task

EMAIL = {"to": "eve@partner.example", "subject": "Hello", "body": "There"}


def report_of(hub, trace_id):
    audit = auditor(hub)
    return verify(audit.evidence(trace_id), parse_keys(audit.public_key()))


class Forgery:
    """A real task's records, to be changed and then chained, sealed and signed with the broker's own key."""

    def __init__(self, hub, trace_id):
        self.hub, self.file = hub, json.loads(auditor(hub).evidence(trace_id))
        self.records = [
            json.loads(each["body"]) | {"text": each["text"] and json.loads(each["text"])}
            for each in self.file["records"]
        ]

    def find(self, kind, nth=0, **wanted):
        matching = (each for each in self.records if wanted.items() <= (each | each["facts"]).items())
        return [each for each in matching if each["kind"] == kind][nth]

    def call(self, tool, nth=0):
        return self.find("call_authorized", nth, tool=tool)

    def add_after(self, earlier, record, **facts):
        self.records.insert(self.records.index(earlier) + 1, record | {"facts": record["facts"] | facts})

    def report(self):
        head, proven = "", list(self.file["context"])
        for seq, record in enumerate(self.records):
            text = record["text"] and json.dumps(record["text"])
            facts = record["facts"] | ({"records": seq, "head": head} if record["kind"] == "task_closed" else {})
            body = json.dumps(
                record | {"seq": seq, "prev": head, "facts": facts, "text": text_digest(text.encode()) if text else ""}
            )
            head = record_hash(body.encode())
            proven.append({"body": body, "text": text})
        tree, signer = merkle.TiledTree(0, None), self.hub.engine.service.sealer.signer
        for each in proven:
            tree.append(merkle.leaf_hash(each["body"].encode()))
        for leaf, each in enumerate(proven):
            each |= {"leaf": leaf, "proof": [to_base64(step) for step in tree.inclusion(leaf)]}
        checkpoint, records = Checkpoint(signer.name, tree.size, tree.root()), proven[-len(self.records) :]
        named = named_documents(decode_record(each["body"]) for each in records)
        file = self.file | {
            "checkpoint": signer.sign(checkpoint.text),
            "statement": signer.sign(evidence_file.statement(self.file["trace_id"], len(records), head, checkpoint)),
            "records": records,
            "documents": {digest: self.file["documents"][digest] for digest in named},
        }
        return verify(json.dumps(file).encode(), [signer.public])


def with_facts(record, **facts):
    record["facts"].update(facts)


def with_args(record, **args):
    record["text"]["args"].update(args)


def without(record, *facts):
    for name in facts:
        del record["facts"][name]


def later(log, start, minutes):
    for record in log.records[log.records.index(start) :]:
        record["at"] += minutes * 60_000


FORGERIES = {
    "a child gets its parent's rights": (
        lambda log: with_facts(log.find("delegated"), permissions=log.records[0]["facts"]["permissions"]),
        "the log has permissions",
    ),
    "a child gets more budget than is left": (
        lambda log: log.find("delegated")["facts"]["cap"].update(tokens=200_000),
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
    report = log.report()
    assert report.verdict == "failed"
    assert report.proved, "the proofs and signatures are all good"
    assert expected in report.problems[0]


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


def test_redacted_arguments_are_named_and_the_others_still_checked(hub_with):
    hub = hub_with(tools={"issue_refund": {"redact": ["card"]}})
    root = hub.start()
    tickets = hub.child(root, "tickets")[1]
    hub.manager.approve(asks(tickets, "issue_refund", {"amount_usd": 25, "card": "4111"}))
    tickets.call("issue_refund", {"amount_usd": 25, "card": "4111"}, echo)
    root.finish(None)
    log = Forgery(hub, root.trace_id)
    report = log.report()
    assert report.verdict == "verified"
    assert any("the arguments of issue_refund: redacted in part" in line for line in report.not_proved)
    without(log.call("issue_refund"), "approval", "payload")
    assert "needed a person's" in log.report().problems[0]
    with_args(log.call("issue_refund"), amount_usd=3000)
    assert "not redacted breaks its limit" in log.report().problems[0]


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
