"""Redacting or erasing one thing must excuse nothing else, and must not make an honest task fail."""

import pytest

from tests.audit.forger import Forgery, problem_of, report_of, with_args, with_facts, without
from tests.support.fleet import Embedded, echo, policy_with
from tests.support.history import asks

MASK = "[redacted]"
POLICY = policy_with(
    tools={
        "issue_refund": {"redact": ["card"], "inject": {"clerk": "user.id"}},
        "send_email": {"redact": ["body"]},
        "read_contact": {"redact": ["who.phone"], "args": {"who.team": {"one_of": ["it"]}}},
    },
    rules={"small": {"tools": ["issue_refund"], "args": {"amount_usd": {"max": 27}}}},
)


@pytest.fixture(scope="module")
def redacting(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("redacting"), POLICY) as hub:
        root = hub.start()
        tickets = hub.child(root, "tickets")[1]
        tickets.call("issue_refund", {"amount_usd": 5, "card": "4111"}, echo)
        hub.manager.approve(asks(tickets, "issue_refund", {"amount_usd": 25, "card": "4111"}))
        tickets.call("issue_refund", {"amount_usd": 25, "card": "4111"}, echo)
        tickets.call("read_contact", {"who": {"team": "it", "phone": "555"}}, echo)
        root.call("send_email", {"to": "alice@acme.example", "subject": "Done", "body": "Private"}, echo)
        root.finish(None)
        hub.trace_id = root.trace_id
        yield hub


def test_what_is_redacted_is_named(redacting):
    report = report_of(redacting, redacting.trace_id)
    assert report.verdict == "verified"
    assert any("the arguments of issue_refund: redacted in part (card)" in line for line in report.not_proved)


def erased_too(log, **args):
    with_args(log.call("send_email"), **args)
    log.erase(log.records[0])


FORGERIES = {
    "a limit": (lambda log: with_args(log.call("issue_refund"), amount_usd=3000), "breaks its limit"),
    "a limit beside it": (lambda log: log.call("read_contact")["text"]["args"]["who"].update(team="hr"), "its limit"),
    "an unnamed argument": (lambda log: with_args(log.call("send_email"), bcc="eve@evil.example"), "its limit"),
    "a total": (lambda log: with_facts(log.call("issue_refund"), totals={"amount_usd": 1}), "totals"),
    "a waiver": (lambda log: with_args(log.call("issue_refund"), amount_usd=21), "needed a person's"),
    "an approval": (lambda log: without(log.call("issue_refund", 1), "approval", "payload"), "needed a person's"),
    "what was approved": (lambda log: with_args(log.call("issue_refund", 1), amount_usd=26), "the person approved"),
    "a rule": (lambda log: with_args(log.call("issue_refund"), amount_usd=28), "rule_violated"),
    "an injected value": (lambda log: with_args(log.call("issue_refund"), clerk="bob"), "is injected"),
    "a destination": (lambda log: with_args(log.call("send_email"), to="eve@partner.example"), "needed a person's"),
    "a link": (lambda log: with_args(log.call("send_email"), subject="https://evil.example/x"), "needed a person's"),
    "a destination, with the request erased": (lambda log: erased_too(log, to="eve@partner.example"), "a person's"),
    "a mask of the forger's own": (
        lambda log: log.call("issue_refund")["text"].update(args={"amount_usd": MASK, "clerk": "alice"}),
        "argument_not_allowed",
    ),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_redacted_argument_excuses_nothing_else(redacting, name):
    (forge, expected), log = FORGERIES[name], Forgery(redacting, redacting.trace_id)
    forge(log)
    assert expected in problem_of(log)


def test_erased_arguments_excuse_no_approval_and_the_erasure_is_named(redacting):
    log = Forgery(redacting, redacting.trace_id)
    log.erase(*(record for record in log.records if record["text"]))
    report = log.report()
    assert report.verdict == "verified"
    assert any("erased it at" in line for line in report.not_proved)
    without(log.call("issue_refund", 1), "approval", "payload")
    assert "needed a person's" in problem_of(log)


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("issue_refund", {"amount_usd": 5, "card": "amount_usd"}),
        ("issue_refund", {"amount_usd": 5.00001, "card": "5.00001"}),
        ("issue_refund", {"amount_usd": 5, "note": MASK}),
        ("issue_refund", {"amount_usd": 5, "card": MASK, MASK: 1}),
        ("send_email", {"to": "alice@acme.example", "subject": "x", "body": "acme.example"}),
        ("send_email", {"to": "alice@acme.example", "subject": "https://docs.acme.example/", "body": "docs.acme"}),
        ("send_email", {"to": "alice@acme.example", "subject": "x", "body": "subject"}),
    ],
)
def test_an_agent_cannot_spoil_honest_evidence_by_what_it_has_redacted(redacting, tool, args):
    root = redacting.start()
    gate = root if tool == "send_email" else redacting.child(root, "tickets")[1]
    gate.call(tool, args, echo)
    root.finish(None)
    report = report_of(redacting, root.trace_id)
    assert (report.verdict, report.problems) == ("verified", [])
