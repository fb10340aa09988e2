import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker import Denied
from tests.support.fleet import echo, must_not_run, policy_with, refused


def test_eight_parallel_children_share_a_limit_of_nine(hub_with):
    hub = hub_with(limits={"max_fan_out": 8, "budget": {"tool_calls": 9}})
    root = hub.start()
    gates, ran = [hub.child(root, "search")[1] for _ in range(8)], []

    def call(number):
        try:
            gates[number % 8].call("search_docs", {"page": number}, lambda page: ran.append(page))
        except Denied as refusal:
            return refusal.reason

    with ThreadPoolExecutor(16) as pool:
        reasons = list(pool.map(call, range(16)))
    assert (len(ran), reasons.count("budget_exceeded")) == (9, 7)


def test_a_childs_budget_is_a_cap_and_not_a_carve_out(hub_with):
    hub = hub_with(limits={"budget": {"tool_calls": 3}})
    root = hub.start()
    _, small = hub.child(root, "search", budget={"tool_calls": 1})
    _, large = hub.child(root, "search", budget={"tool_calls": 100})
    assert large.handoff.budget.tool_calls == 3
    small.call("search_docs", {"q": 1}, echo)
    with refused("budget_exceeded"):
        small.call("search_docs", {"q": 2}, must_not_run)
    large.call("search_docs", {"q": 2}, echo)
    large.call("search_docs", {"q": 3}, echo)
    with refused("budget_exceeded"):
        large.call("search_docs", {"q": 4}, must_not_run)


def test_delegating_again_gives_no_fresh_step_counter(hub_with):
    hub = hub_with(limits={"budget": {"steps": 2}})
    root = hub.start()
    for _ in range(2):
        _, gate = hub.child(root, "search")
        gate.spend()
        gate.finish()
    with refused("budget_exceeded"):
        hub.child(root, "search")[1].spend()


def test_reserve_then_settle(hub):
    root = hub.start()
    _, gate = hub.child(root, "search")
    with gate.spend(tokens=150_000, cost_usd=1.5) as step:
        with refused("budget_exceeded"):
            root.spend(cost_usd=0.500001)
        step.settle(tokens=1000, cost_usd=0.1)
    assert root.status().remaining[:4] == (19, 30, 199_000, 1.9)


def test_money_is_exact(hub_with):
    root = hub_with(limits={"budget": {"cost_usd": 0.3}}).start()
    for _ in range(3):
        root.spend(cost_usd=0.1)
    with refused("budget_exceeded"):
        root.spend(cost_usd=1e-9)


def test_an_abandoned_reservation_is_spent_in_full(hub):
    root = hub.start()
    job, gate = hub.child(root, "search")
    with pytest.raises(ConnectionError), gate.spend(tokens=500):
        raise ConnectionError("the stream was cut")
    late = gate.spend(tokens=300)
    job.cancel()
    late.settle(tokens=0)
    assert root.status().remaining.tokens == 200_000 - 800


def test_use_beyond_a_reservation_is_recorded_and_stops_the_task(hub):
    root = hub.start()
    root.spend(tokens=10).settle(tokens=250_000)
    assert root.status().remaining.tokens == -50_000
    assert hub.operator.task(root.trace_id).grants[0].used.tokens == 250_000  # what is shown is what is enforced
    for attempt in (
        root.spend,
        lambda: root.delegate("search", goal="Go"),
        lambda: root.call("read_report", {"path": "a"}, must_not_run),
    ):
        with refused("budget_exceeded"):
            attempt()


def test_a_retry_never_charges_twice(hub):
    root = hub.start()
    for _ in range(3):
        root.spend(tokens=100, id="step-1").settle(tokens=40)
    assert root.status().remaining[:3] == (19, 30, 199_960)
    with refused("id_reused"):
        root.spend(tokens=5, id="step-1")
    with refused("id_reused"):
        root.spend(tokens=100, id="step-1").settle(tokens=0)


@pytest.mark.parametrize("amount", [-1, math.nan, math.inf, True, "5", 10**30, 10**400, 10**5000], ids=lambda _: "")
def test_an_amount_must_be_a_sane_number(hub, amount):
    root = hub.start()
    for attempt in (
        lambda: root.spend(tokens=amount),
        lambda: root.spend().settle(cost_usd=amount),
        lambda: root.delegate("search", goal="Go", budget={"steps": amount}),
    ):
        with refused("invalid_request"):
            attempt()


def test_a_misspelt_budget_is_not_ignored(hub):
    with refused("invalid_request"):
        hub.start().delegate("search", goal="Go", budget={"toolcalls": 1})


def test_time_is_shared_too(hub):
    root = hub.start(budget={"time": "2m"})
    hub.clock.advance(90)
    _, gate = hub.child(root, "search", budget={"time": 600})
    assert gate.handoff.budget.time == 30
    hub.clock.advance(30)
    for each in (gate, root):
        with refused("deadline_exceeded"):
            each.spend()


def test_max_calls_and_max_total_count_over_the_task(hub_with):
    hub = hub_with(
        tools={
            "read_contact": {"max_calls": 1},
            "issue_refund": {
                "approval": {"unless": {"amount_usd": {"max_total": 50}}},
                "max_total": {"amount_usd": 50},
            },
        }
    )
    root = hub.start()
    (_, first), (_, second) = hub.child(root, "tickets"), hub.child(root, "tickets")
    first.call("issue_refund", {"amount_usd": 29.9}, echo)
    with refused("tool_limit_exceeded"):
        second.call("issue_refund", {"amount_usd": 20.11}, must_not_run)
    second.call("issue_refund", {"amount_usd": 20.1}, echo)
    first.call("read_contact", {"id": 1}, echo)
    with refused("tool_limit_exceeded"):
        second.call("read_contact", {"id": 2}, must_not_run)


@pytest.mark.parametrize("args", [{"amount": -5}, {"amount": "5"}, {"amount": True}, {}, {"amount": [1, -1]}])
def test_a_total_cannot_be_dodged(hub_with, args):
    root = hub_with(tools={"read_report": {"args": {"path": {"optional": True}}, "max_total": {"amount": 10}}}).start()
    with refused("argument_not_allowed"):
        root.call("read_report", args, must_not_run)


def test_a_tools_rate_is_for_each_user_across_tasks(hub_with):
    hub = hub_with(tools={"read_report": {"rate": "1/m"}})
    hub.start().call("read_report", {"path": "a"}, echo)
    with refused("rate_limited"):
        hub.start().call("read_report", {"path": "b"}, must_not_run)
    hub.start(user="bob").call("read_report", {"path": "b"}, echo)
    hub.clock.advance(65)
    hub.start().call("read_report", {"path": "b"}, echo)


def test_a_tool_can_be_restricted_to_channels(hub_with):
    hub = hub_with(tools={"read_report": {"channels": ["web"]}})
    for channel in ("slack", None):
        with refused("channel_not_allowed"):
            hub.start(channel=channel).call("read_report", {"path": "a"}, must_not_run)
    assert hub.start(channel="web").call("read_report", {"path": "a"}, lambda path: "read") == "read"


def test_a_reservation_that_is_given_back_is_there_for_a_child_made_meanwhile(hub):
    root = hub.start()
    with root.spend(tokens=190_000) as step:
        _, gate = hub.child(root, "tickets")
        assert gate.handoff.budget.tokens == 10_000
        step.settle(tokens=1_000)
    assert gate.status().remaining.tokens == 199_000


def test_a_tighter_budget_for_an_agent_acts_on_its_live_grants(hub):
    _, gate = hub.child(hub.start(), "tickets")
    gate.call("read_contact", {}, echo)
    hub.set_policy(policy_with(agents={"tickets": {"budget": {"tool_calls": 1}}}))
    with refused("budget_exceeded"):
        gate.call("read_contact", {}, must_not_run)


@pytest.mark.parametrize(
    "args",
    [
        {"lines": [{"usd": 1}, {}]},
        {"lines": [{"usd": 1}, {"usd": None}]},
        {"lines": [{"usd": 1}, 900]},
        {"lines": [{"usd": 1}], "lines.usd": 900},
        {"lines": [{"usd": 10**4299}]},
    ],
)
def test_a_total_needs_every_one_of_its_amounts(hub_with, args):
    pay = {"tier": "write", "returns": [], "approval": {"unless": {"lines.usd": {"max_total": 5}}}}
    capped = {"tier": "write", "returns": [], "max_total": {"lines.usd": 5}}
    tools = {"tools": ["pay", "capped"]}
    hub = hub_with(tools={"pay": pay, "capped": capped}, roles={"support_agent": tools}, agents={"orchestrator": tools})
    for tool in tools["tools"]:
        with refused("argument_not_allowed"):
            hub.start().call(tool, args, must_not_run)


async def test_what_is_shown_after_a_cancelled_stream_is_what_is_enforced(hub):
    root, streaming = hub.start(budget={"tokens": 1000}), asyncio.Event()

    async def stream():
        async with root.aio.spend(tokens=600):
            streaming.set()
            await asyncio.Event().wait()

    reader = asyncio.create_task(stream())
    await streaming.wait()
    reader.cancel()
    await asyncio.wait([reader])
    assert root.status().remaining.tokens == 400
    assert hub.operator.task(root.trace_id).grants[0].used.tokens == 600
    with refused("budget_exceeded"):
        root.spend(tokens=401)
    root.spend(tokens=400)
