import json

import pytest

from broker import ApprovalRequired, Denied
from tests.support.fleet import cli, must_not_run, refused


@pytest.fixture
def hub(hub_with):
    return hub_with(
        breaker={"failures": 3}, agents={"tickets": {"timeout": "1m", "result": {"type": ["null", "string"]}}}
    )


def new_job(hub, **options):
    return hub.child(hub.start(), "tickets", **options)


def trip(hub):
    for _ in range(3):
        new_job(hub)[1].fail("Broken")


def state(hub):
    return [(each.peer, each.tenant, each.state) for each in hub.operator.breakers()]


def time_out(hub, job, gate):
    hub.clock.advance(61)
    hub.run_timers()


def send_invalid_result(hub, job, gate):
    with refused("invalid_result"):
        gate.finish(5)


def trip_over_an_approval(hub, job, gate):
    with pytest.raises(ApprovalRequired):
        gate.call("delete_document", {"id": "DOC-1"}, must_not_run)
    gate.fail("ApprovalRequired")


def be_refused(hub, job, gate):
    with pytest.raises(Denied):
        gate.call("send_email", {}, must_not_run)
    gate.finish()


@pytest.mark.parametrize(
    "ending",
    [
        lambda hub, job, gate: gate.fail("Broken"),
        lambda hub, job, gate: gate.finish("Done", claims=[{"tool": "create_ticket"}]),
        time_out,
        send_invalid_result,
    ],
)
def test_what_counts(hub, ending):
    for _ in range(3):
        ending(hub, *new_job(hub))
    with refused("breaker_open"):
        new_job(hub)
    hub.child(hub.start(tenant="other"), "tickets")
    hub.child(hub.start(), "search")


@pytest.mark.parametrize(
    ("ending", "budget"),
    [
        (lambda hub, job, gate: gate.decline("No such ticket"), None),
        (lambda hub, job, gate: job.cancel(), None),
        (time_out, {"time": 59}),
        (trip_over_an_approval, None),
        (be_refused, None),
    ],
)
def test_what_does_not_count(hub, ending, budget):
    for _ in range(4):
        ending(hub, *new_job(hub, budget=budget))
    assert state(hub) == []


def test_one_trial_at_a_time_decides(hub):
    trip(hub)
    hub.clock.advance(30)
    _, trial = new_job(hub)
    with refused("breaker_open"):
        new_job(hub)
    trial.fail("Still broken")
    assert state(hub) == [("tickets", "42", "open")]
    with refused("breaker_open"):
        new_job(hub)
    hub.clock.advance(30)
    new_job(hub)[0].cancel()  # says nothing, and gives the permit back
    new_job(hub)[1].finish()
    assert state(hub) == [("tickets", "42", "closed")]


def test_a_late_success_does_not_close_a_breaker(hub):
    _, slow = new_job(hub)
    trip(hub)
    hub.clock.advance(30)
    new_job(hub)
    slow.finish()
    assert state(hub) == [("tickets", "42", "half-open")]


def test_a_peer_that_fails_two_jobs_in_three_trips_it(hub):
    for number in range(14):
        _, gate = new_job(hub)
        gate.finish() if number % 3 == 2 else gate.fail("Broken")
    assert state(hub) == [("tickets", "42", "open")]


def test_an_operator_lists_and_resets(hub):
    trip(hub)
    with refused("forbidden"):
        hub.manager.reset_breaker("tickets")
    listed = json.loads(cli("breaker", "list", "--dir", hub.folder, "--json").stdout)["breakers"]
    assert [(each["peer"], each["state"], each["failures"]) for each in listed] == [("tickets", "open", 3)]
    assert cli("breaker", "reset", "tickets", "--dir", hub.folder).returncode == 0
    new_job(hub)
    assert hub.records("system", "breaker_changed")[0].facts["state"] == "closed"
