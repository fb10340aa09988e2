import msgspec
import pytest

from broker import Claim, ToolFailed
from tests.support.fleet import echo, refused

TICKET = {"title": "Laptop will not boot", "queue": "it"}


def fail_with(error):
    def tool(**args):
        raise error

    return tool


def test_claims_are_checked_against_what_the_subtree_executed(hub):
    root = hub.start()
    hub.child(root, "tickets")[1].call("issue_refund", {"amount_usd": 1}, echo)  # a sibling's work
    job, gate = hub.child(root, "tickets")
    gate.call("create_ticket", TICKET, lambda **args: {"id": "INC-1042", "state": "open"})
    hub.child(gate, "search")[1].call("search_docs", {"q": "boot"}, echo)
    with pytest.raises(ToolFailed):
        gate.call("issue_refund", {"amount_usd": 2}, fail_with(ToolFailed()))
    with pytest.raises(OSError):
        gate.call("issue_refund", {"amount_usd": 3}, fail_with(OSError()))
    expected = [
        (Claim("Filed INC-1042", "create_ticket", {"queue": "it"}, {"id": "INC-1042"}), "verified"),
        (Claim("Searched", "search_docs", {"q": "boot"}), "verified"),
        (Claim("Closed INC-1042", "create_ticket", result={"state": "closed"}), "contradicted"),
        (Claim("Told payroll", "create_ticket", {"queue": "payroll"}), "contradicted"),
        (Claim("Deleted", "delete_document", verdict="verified"), "contradicted"),
        (Claim("Refunded", "issue_refund", {"amount_usd": 1}), "contradicted"),
        (Claim("Refunded", "issue_refund", {"amount_usd": 2}), "contradicted"),
        (Claim("Refunded", "issue_refund", {"amount_usd": 3.0}), "unverified"),
        (Claim("The laptop works now"), "unverified"),
    ]
    gate.finish("Done", claims=[claim for claim, _ in expected])
    assert job.result() == "Done"
    assert [claim.verdict for claim in job.claims] == [verdict for _, verdict in expected]
    assert [record.facts["verdict"] for record in hub.records(root.trace_id, "claimed")] == [
        verdict for _, verdict in expected
    ]


@pytest.mark.parametrize(("state", "verdict", "failures"), [("closed", "verified", []), ("open", "contradicted", [1])])
def test_the_parent_checks_a_claim_in_the_system_of_record(hub, state, verdict, failures):
    job, gate = hub.child(hub.start(), "tickets")
    gate.finish("Done", claims=["ticket INC-1042 is closed"])
    job.result()
    checked = job.check_claim(
        0, "read_report", {"path": "INC-1042"}, lambda path: state, lambda found: found == "closed"
    )
    assert checked.verdict == verdict
    assert [breaker.failures for breaker in hub.operator.breakers()] == failures


def test_only_a_read_checks_a_claim(hub):
    job, gate = hub.child(hub.start(), "tickets")
    gate.finish("Done", claims=["It is closed"])
    with refused("invalid_request"):
        job.check_claim(0, "send_email", {"to": "ann@acme.example", "subject": "", "body": ""}, echo, bool)


def test_a_claim_may_give_an_argument_as_it_was_asked_for(hub_with):
    hub = hub_with(agents={"tickets": {"tools": ["send_email", "read_report"]}})
    job, gate = hub.child(hub.start(), "tickets")
    gate.call("send_email", {"to": "Ann <ann@ACME.example>", "subject": "", "body": ""}, echo)
    gate.call("read_report", {"path": "q3.csv"}, echo)
    claims = [Claim("Sent", "send_email", {"to": to}) for to in ("Ann <ann@ACME.example>", "ann@acme.example", "Ann")]
    gate.finish("Done", claims=[*claims, Claim("Read", "read_report", {"path": "q3.csv"})])
    job.result()
    assert [claim.verdict for claim in job.claims] == ["verified", "verified", "contradicted", "verified"]


def test_each_stored_result_is_parsed_once_for_all_claims(hub, monkeypatch):
    job, gate = hub.child(hub.start(), "tickets")
    gate.call("create_ticket", TICKET, lambda **args: {"id": 1})
    parsed, decode = [], msgspec.json.decode
    monkeypatch.setattr(msgspec.json, "decode", lambda text, **rest: parsed.append(text) or decode(text, **rest))
    gate.finish("Done", claims=[Claim("Filed", "create_ticket", result={"id": id}) for id in (1.0, True, 2)])
    assert parsed.count('{"id":1}') == 1
    job.result()
    assert [claim.verdict for claim in job.claims] == ["verified", "contradicted", "contradicted"]
