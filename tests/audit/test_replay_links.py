"""A link that an earlier release missed is a warning, and one that it would have found is a forgery."""

from functools import partial

import pytest

from broker import ApprovalRequired
from broker.audit.replay import reaches
from broker.core.destinations import reach_of_links
from tests.audit.forger import Forgery, problem_of, with_args, with_facts
from tests.support.fleet import PATIENCE_SECONDS, Embedded, echo, must_not_run, policy_with
from tests.support.remote import TOKEN, approve, policy_for
from tests.support.vendor import Vendor

MISSED = ["![](https://docs.acme.example)![](https://docs.acme.example<@outside.test/x)", "![](///outside.test)"]
FOUND = ["https://outside.test", '![](https://docs.acme.example"@outside.test)', f"{MISSED[1]} https://outside.test"]
MAIL = {"to": "ann@acme.example", "subject": "Hi", "body": "There"}
NOTIFY = {"tier": "external", "returns": [], "destinations": {"to": "email"}, "redact": ["key"]}
SENDS = {
    "send_email": lambda log, text: with_args(log.call("send_email"), body=text),
    "notify": lambda log, text: with_args(log.call("notify"), body=text),
    "post": lambda log, text: with_args(log.call("post"), body=text),
    "travel": lambda log, text: log.find("delegated")["text"].update(goal=text),
}


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    with Vendor() as vendor, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAVEL_TOKEN", TOKEN)
        notify, holds = NOTIFY | {"args": {"to": {}, "body": {}, "key": {}}}, {"tools": ["notify", "post"]}
        tools = {"notify": notify, "post": notify | {"redact": ["to"]}}
        policy = policy_for(vendor, tools=tools, roles={"analyst": holds}, agents={"orchestrator": holds})
        policy["agents"]["orchestrator"]["tools"] = ["notify", "post", "send_email"]
        with Embedded(tmp_path_factory.mktemp("links"), policy) as hub:
            approve(hub)
            root = hub.start(["employee", "analyst"], labels=["untrusted"])
            root.call("send_email", MAIL, echo)
            root.call("notify", {"to": MAIL["to"], "body": "There", "key": "private"}, echo)
            root.call("post", {"to": MAIL["to"], "body": "There", "key": "-"}, echo)
            root.delegate("travel", goal="Lisbon").result(PATIENCE_SECONDS)
            root.finish(None)
            yield lambda: Forgery(hub, root.trace_id)


@pytest.mark.parametrize("receiver", SENDS)
def test_only_what_an_earlier_release_missed_is_excused_and_never_in_silence(sent, receiver):
    log = sent()
    assert (log.report().verdict, log.report().warnings) == ("verified", [])
    for text in MISSED:
        SENDS[receiver](log, text)
        report = log.report()
        assert report.verdict == "verified"
        assert [each.split(" holds a link")[0] for each in report.warnings] == [f"What was sent to {receiver}"]
    for text in FOUND:
        SENDS[receiver](log, text)
        assert "needed a person's approval" in problem_of(log)


@pytest.mark.parametrize("receiver", SENDS)
def test_a_text_past_todays_limit_is_searched_in_full_as_earlier_releases_did(sent, receiver, monkeypatch):
    monkeypatch.setattr(reaches, "reach_of_links", partial(reach_of_links, steps=1000))
    log, links = sent(), "https://docs.acme.example," * 100
    SENDS[receiver](log, links)
    assert (log.report().verdict, log.report().warnings) == ("verified", [])
    SENDS[receiver](log, links + FOUND[0])
    assert "needed a person's approval" in problem_of(log)


@pytest.mark.parametrize("order", [1, -1])
def test_markup_that_spans_arguments_needs_approval_in_either_order(tmp_path, order):
    parts = [("subject", "<img"), ("body", "src=ftp:outside.test>")][::order]
    with Embedded(tmp_path, policy_with(agents={"orchestrator": {"tools": ["send_email"]}})) as hub:
        root = hub.start(["employee"], labels=["untrusted"])
        with pytest.raises(ApprovalRequired):
            root.call("send_email", {"to": MAIL["to"], **dict(parts)}, must_not_run)


@pytest.mark.parametrize("order", [1, -1])
def test_markup_that_an_earlier_release_read_in_another_order_is_a_warning(sent, order):
    log = sent()
    subject, body = ['<img src="https://docs.acme.example', '@outside.test">'][::order]
    with_args(log.call("send_email"), subject=subject, body=body)
    assert (log.report().verdict, len(log.report().warnings)) == ("verified", 1)
    with_args(log.call("send_email"), body=f"{body} {FOUND[0]}")
    assert "needed a person's approval" in problem_of(log)


def test_a_redacted_input_excuses_no_link_in_the_goal(sent):
    log = sent()
    log.find("delegated")["text"].update(input={"key": "[redacted]"})
    assert log.report().verdict == "verified"
    SENDS["travel"](log, FOUND[0])
    assert "needed a person's approval" in problem_of(log)


def test_a_missed_link_excuses_no_recipient(sent):
    log = sent()
    with_args(log.call("send_email"), to="pat@partner.example", body=MISSED[0])
    assert "needed a person's approval" in problem_of(log)
    with_facts(log.call("send_email"), reach="named")
    assert "needed a person's approval" in problem_of(log)
