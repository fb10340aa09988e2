"""`gate.delegate` to an unmodified a2a-sdk agent."""

import json

import pytest

from broker.protocol import extension
from tests.support.fleet import Embedded, Served, refused
from tests.support.remote import TOKEN, approve, eventually, policy_for
from tests.support.vendor import INTERFACES


def start(hub, **options):
    return hub.start(roles=["employee"], **options)


def order(*parts, used=None):
    """A goal that makes the vendor answer with these parts."""
    return json.dumps({"parts": parts, "metadata": used and {extension.URI: {"used": used}}})


def until_the_vendor_has_it(hub, root, jobs=1):
    eventually(lambda: len(hub.records(root.trace_id, "remote_update")) >= jobs)


def spent(hub, root):
    return hub.operator.task(root.trace_id).grants[0].used


@pytest.mark.parametrize(("binding", "version"), INTERFACES)
def test_result_reply_and_cancel_on_every_binding(hub_for, vendor, binding, version):
    hub = hub_for({"remote": {"binding": binding, "version": version}})
    card = hub.operator.fetch_card("travel")
    assert (card.endpoint, card.version) == (vendor.urls[binding], version)
    root = start(hub)
    job = root.delegate("travel", goal="ask")
    with refused("input_required"):
        job.result(30)
    assert (job.message, job.grant) == ("about ask", "")
    job.reply("Oslo")
    assert job.result(30) == "did Oslo"

    root.delegate("travel", goal="wait", id="slow")
    eventually(lambda: len(vendor.executor.messages) == 3)
    root.job("slow").cancel()
    with refused("cancelled"):
        root.job("slow").result(30)
    eventually(lambda: vendor.executor.cancelled)


def test_a_vendor_learns_the_hand_off_and_nothing_else(hub_for, vendor):
    hub = hub_for()
    root = start(hub)
    root.delegate("travel", goal="go", input={"to": "Oslo"}, constraints=["economy"], budget={"cost_usd": 0.5}).result(
        30
    )
    start(hub, user="bob").delegate("travel", goal="go").result(30)
    alice, bob = vendor.executor.messages
    terms = alice["metadata"][extension.URI]
    assert [alice["parts"][0]["text"], alice["parts"][1]["data"]] == ["go", {"to": "Oslo"}]
    assert (terms["constraints"], terms["skills"]) == (["economy"], ["search_flights"])
    assert terms["budget"]["cost_usd"] == "0.500000"
    assert terms["user"] != bob["metadata"][extension.URI]["user"]
    _, headers = vendor.requests[0]
    assert headers["authorization"] == f"Bearer {TOKEN}"
    assert headers["traceparent"].split("-")[1] == root.trace_id
    everything = json.dumps([vendor.requests, alice])
    assert "alice" not in everything
    assert root.grant not in everything
    assert "untrusted" in root.status().labels


def test_a_repeat_is_sent_once(hub_for, vendor):
    root = start(hub_for())
    for _ in range(2):
        job = root.delegate("travel", goal="ask", id="trip")
    with refused("input_required"):
        job.result(30)
    for _ in range(2):
        job.reply("Oslo", id="answer")
    assert job.result(30) == "did Oslo"
    assert len(vendor.executor.messages) == 2
    with refused("id_reused"):
        job.reply("Paris", id="answer")


def test_shapes_of_result(hub_for):
    root = start(hub_for())
    assert root.delegate("travel", goal="chat").result(30) == "hello"
    assert root.delegate("travel", goal="chunks").result(30) == "one two"
    assert root.delegate("travel", goal=order({"data": {"a": "b"}})).result(30) == {"a": "b"}
    mixed = [{"text": "a"}, {"data": ["b"]}]
    assert root.delegate("travel", goal=order(*mixed)).result(30) == {"parts": mixed}


def test_results_must_fit_the_schema_and_name_only_allowed_hosts(hub_for):
    schema = {"type": "object", "properties": {"price": {"type": "string"}}, "required": ["price"]}
    root = start(
        hub_for(
            {"result": schema, "remote": {"url_hosts": ["files.vendor.example"]}},
            trusted_destinations={"url_hosts": ["*.example"]},
        )
    )
    price = {"data": {"price": "5"}}
    good, bad = {"url": "https://files.vendor.example/a"}, {"url": "https://evil.example/a"}
    assert root.delegate("travel", goal=order(price, good)).result(30) == {"price": "5"}
    for goal in (order({"data": {}}), order(price, bad)):
        with refused("invalid_result"):
            root.delegate("travel", goal=goal).result(30)


def test_a_task_holds_its_slot_until_it_ends(hub_for, vendor):
    root = start(hub_for(limits={"max_fan_out": 1}))
    job = root.delegate("travel", goal="wait")
    with refused("fan_out_exceeded"):
        root.delegate("travel", goal="go")
    vendor.executor.released.set()
    assert job.result(30) == "did wait"
    assert root.delegate("travel", goal="go").result(30) == "did go"


@pytest.mark.parametrize("ending", ["parent", "deadline"])
def test_the_vendor_is_told_when_a_job_ends(hub_for, vendor, ending):
    hub = hub_for({"timeout": "1m"})
    root = start(hub)
    job = root.delegate("travel", goal="wait")
    until_the_vendor_has_it(hub, root)
    if ending == "deadline":
        hub.clock.advance(61)
        with refused("deadline_exceeded"):
            job.result(30)
    else:
        root.finish(None)
    eventually(lambda: vendor.executor.cancelled)


def test_a_program_that_exits_at_once_still_cancels(tmp_path, vendor):
    with Embedded(tmp_path, policy_for(vendor)) as hub:
        approve(hub)
        start(hub).delegate("travel", goal="wait").cancel()
    eventually(lambda: vendor.executor.cancelled)


def test_failures_open_the_breaker_and_questions_and_refusals_do_not(hub_for, vendor):
    hub = hub_for({"timeout": "1m"}, breaker={"failures": 2})
    root = start(hub)
    for goal, reason in [("no", "peer_declined"), ("ask", "input_required"), ("sign in", "auth_required")] * 2:
        with refused(reason):
            root.delegate("travel", goal=goal).result(30)
    hub.clock.advance(61)
    hub.run_timers()
    with refused("peer_failed"):
        root.delegate("travel", goal="fail").result(30)
    vendor.status = 503
    with refused("peer_failed"):
        root.delegate("travel", goal="go").result(30)
    with refused("breaker_open"):
        root.delegate("travel", goal="go")


def test_a_price_is_charged_for_each_message_and_overrides_the_vendors_word(hub_for):
    hub = hub_for({"remote": {"price_usd": 0.75}})
    root = start(hub)
    job = root.delegate("travel", goal="ask")
    with refused("input_required"):
        job.result(30)
    job.reply(order({"text": "done"}, used={"cost_usd": "0.3"}))
    job.result(30)
    assert spent(hub, root).cost_micros == 1_500_000
    with refused("budget_exceeded"):
        root.delegate("travel", goal="go")


def test_a_message_that_never_left_costs_nothing(hub_for, monkeypatch):
    hub = hub_for({"remote": {"price_usd": 0.75}})
    monkeypatch.delenv("TRAVEL_TOKEN")
    root = start(hub)
    with refused("peer_failed"):
        root.delegate("travel", goal="go").result(30)
    assert spent(hub, root).cost_micros == 0


@pytest.mark.parametrize(("said", "micros"), [("0.25", 250_000), ("-5", 0), ("NaN", 0), ("lots", 0)])
def test_self_reported_cost_is_labelled(hub_for, said, micros):
    hub = hub_for()
    root = start(hub)
    root.delegate("travel", goal=order({"text": "done"}, used={"cost_usd": said})).result(30)
    assert spent(hub, root).cost_micros == micros
    sources = [record.facts["cost_source"] for record in hub.records(root.trace_id, "remote_cost")]
    assert sources == ["self_reported"] * bool(micros)


def test_replies_are_egress_and_an_approvers_edit_is_what_is_sent(hub_for, vendor):
    hub = hub_for()
    job = start(hub).delegate("travel", goal="ask")
    with refused("input_required"):
        job.result(30)
    with refused("approval_required") as asked:
        job.reply("see https://evil.example/secret")
    hub.manager.edit(asked.value.approval_id, {"goal": "Oslo"})
    job.reply("see https://evil.example/secret")
    assert job.result(30) == "did Oslo"


def test_only_the_policys_skills_may_be_asked_for(hub_for):
    with refused("tool_not_allowed"):
        start(hub_for()).delegate("travel", goal="go", tools=["book_flights"])


def test_nothing_reaches_an_agent_before_its_card_is_approved(tmp_path, vendor):
    with Embedded(tmp_path, policy_for(vendor)) as hub:
        for _ in range(2):
            with refused("card_not_approved"):
                start(hub).delegate("travel", goal="go")
            hub.operator.fetch_card("travel")
    assert vendor.requests == []


def test_a_remote_task_survives_a_crash_of_the_broker(tmp_path, vendor):
    with Served(tmp_path, policy_for(vendor)) as fleet:
        approve(fleet)
        root = start(fleet)
        job = root.delegate("travel", goal="wait")
        eventually(lambda: len(vendor.requests) > 1)  # it asks after the task only once the ID is on disk
        fleet.stop(kill=True)
        vendor.executor.released.set()
        fleet.serve()
        assert job.result(60) == "did wait"
    assert len(vendor.executor.messages) == 1


def test_a_job_outlives_a_history_that_is_too_large_for_one_answer(hub_for):
    document = {"text": "x" * 2_200_000}
    job = hub_for().start(roles=["employee"]).delegate("travel", goal="ask", input=document)
    with refused("input_required"):
        job.result(30)
    job.reply("Oslo", input=document)
    assert job.result(30) == "did Oslo"
