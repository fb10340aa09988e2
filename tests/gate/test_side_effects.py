import asyncio
import copy
import json
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker import Agent, Broker, ToolFailed, current_call
from broker.core.reasons import Reason, Refusal
from broker.embedded import InProcess
from tests.support.fleet import cli, echo, must_not_run, policy_with, refused

REFUND = ("issue_refund", {"amount_usd": 15})


@pytest.fixture
def gate(hub):
    return hub.child(hub.start(), "tickets")[1]


def raising(error):
    def tool(**args):
        raise error

    return tool


def make_unknown(gate):
    with pytest.raises(ConnectionError):
        gate.call(*REFUND, raising(ConnectionError("cut off after sending")))
    with refused("outcome_unknown") as caught:
        gate.call(*REFUND, must_not_run)
    return caught.value.call_id


def test_a_retry_pays_once_even_from_a_sibling(hub):
    root = hub.start()
    (_, first), (_, second) = hub.child(root, "tickets"), hub.child(root, "tickets")
    receipt = first.call("issue_refund", {"amount_usd": 15, "order": 7}, lambda **args: {"key": current_call().id})
    for gate in [first, second] * 10:
        assert gate.call("issue_refund", {"order": 7, "amount_usd": 15.0}, must_not_run) == receipt
    assert root.status().remaining.tool_calls == 29
    assert len(hub.records(root.trace_id, "call_replayed")) == 6
    assert (
        hub.child(hub.start(), "tickets")[1].call("issue_refund", {"amount_usd": 15, "order": 7}, lambda **args: "new")
        == "new"
    )


def test_a_stored_result_is_only_for_those_who_may_make_the_call(hub):
    root = hub.start()
    hub.child(root, "tickets")[1].call(*REFUND, echo)
    with refused("tool_not_allowed"):
        hub.child(root, "tickets", tools=[])[1].call(*REFUND, must_not_run)


def test_ids_tell_apart_calls_that_are_meant_to_repeat(gate):
    small = ("issue_refund", {"amount_usd": 5})
    assert [gate.call(*small, lambda amount_usd, id=id: id, id) for id in "aba"] == ["a", "b", "a"]
    assert gate.status().remaining.tool_calls == 28
    with refused("id_reused"):
        gate.call("issue_refund", {"amount_usd": 6}, must_not_run, "a")


def test_reads_run_each_time_unless_they_have_an_id(gate):
    counter = iter(range(9))
    assert [gate.call("read_contact", {}, lambda: next(counter), id) for id in (None, None, "x", "x")] == [0, 1, 2, 2]


def test_only_a_known_failure_may_run_again(gate):
    with pytest.raises(ToolFailed):
        gate.call(*REFUND, raising(ToolFailed("declined")))
    assert gate.call(*REFUND, echo) == REFUND[1]  # and the first 15 is in no total, or this would ask


def test_a_repeat_during_the_call_does_not_run(gate):
    def repeat(amount_usd):
        with refused("outcome_unknown"):
            gate.call(*REFUND, must_not_run, reconcile=raising(ToolFailed("not there yet")))
        return "paid"

    assert gate.call(*REFUND, repeat) == "paid"


def test_a_crash_between_effect_and_report_is_settled_by_an_operator(hub, gate):
    program = f"""
import os, sys
from broker import Broker
gate = Broker.embedded(sys.argv[1], sys.argv[2]).agent("tickets").accept(sys.argv[3])
gate.call(*{REFUND}, lambda amount_usd: os._exit(9))"""
    assert (
        subprocess.run([sys.executable, "-c", program, hub.policy_path, hub.folder, gate.grant], check=False).returncode
        == 9
    )
    with refused("outcome_unknown"):
        gate.call(*REFUND, must_not_run)
    [call] = json.loads(cli("task", "show", gate.trace_id, "--dir", hub.folder, "--json").stdout)["unsettled_calls"]
    assert (
        cli(
            "task", "settle", call["call_id"], "--happened", "--result", '{"receipt": 1}', "--dir", hub.folder
        ).returncode
        == 0
    )
    assert gate.call(*REFUND, must_not_run) == {"receipt": 1}


def test_an_operator_can_let_it_run_again(hub, gate):
    call_id = make_unknown(gate)
    with refused("forbidden"):
        hub.manager.settle(call_id, happened=False)
    hub.operator.settle(call_id, happened=False)
    assert gate.call(*REFUND, lambda amount_usd: current_call().id) == call_id


def test_an_operators_word_on_one_run_says_nothing_of_the_next(hub, gate):
    call_id = make_unknown(gate)
    hub.operator.settle(call_id, happened=False)
    make_unknown(gate)
    with refused("invalid_request"):
        hub.operator.settle(call_id, happened=False)
    with refused("outcome_unknown"):
        gate.call(*REFUND, must_not_run)
    [unsettled] = hub.operator.task(gate.trace_id).unsettled_calls
    hub.operator.settle(call_id, happened=False, run=unsettled.run)
    assert (unsettled.run, gate.call(*REFUND, echo)) == (2, REFUND[1])


def test_a_reconcile_hook_settles_it(gate):
    call_id = make_unknown(gate)
    for unsure in (lambda amount_usd: None, raising(OSError())):
        with refused("outcome_unknown"):
            gate.call(*REFUND, must_not_run, reconcile=unsure)
    assert gate.call(*REFUND, must_not_run, reconcile=lambda amount_usd: {"found": current_call().id}) == {
        "found": call_id
    }


def test_a_reconcile_hook_can_say_that_nothing_happened(gate):
    make_unknown(gate)
    assert gate.call(*REFUND, echo, reconcile=raising(ToolFailed())) == REFUND[1]


def test_a_look_from_before_the_tool_stopped_settles_nothing(gate):
    began, looked = threading.Event(), threading.Event()

    def pay_and_break_off(amount_usd):
        began.set()
        looked.wait(60)
        raise ConnectionError("cut off after sending")

    def look_too_early(amount_usd):
        looked.set()
        assert isinstance(first.exception(60), ConnectionError)
        raise ToolFailed("it was not there when I looked")

    with ThreadPoolExecutor() as threads:
        first = threads.submit(gate.call, *REFUND, pay_and_break_off)
        began.wait(60)
        with refused("outcome_unknown"):
            gate.call(*REFUND, must_not_run, reconcile=look_too_early)


def test_a_look_at_one_run_does_not_settle_the_next(gate):
    def look_while_another_runs_it(amount_usd):
        with pytest.raises(ConnectionError):
            gate.call(*REFUND, raising(ConnectionError("cut off after sending")), reconcile=raising(ToolFailed()))
        raise ToolFailed("it was not there when I looked")

    make_unknown(gate)
    with refused("outcome_unknown"):
        gate.call(*REFUND, must_not_run, reconcile=look_while_another_runs_it)


def test_a_slow_tool_with_no_timeout_is_never_taken_for_stopped(hub, gate):
    def is_slow(amount_usd):
        hub.clock.advance(300)
        with refused("outcome_unknown"):
            gate.call(*REFUND, must_not_run, reconcile=raising(ToolFailed("not there yet")))
        return "paid once"

    assert gate.call(*REFUND, is_slow) == "paid once"


def test_a_hook_is_believed_once_a_silent_tool_has_had_its_time(hub_with):
    hub = hub_with(tools={"issue_refund": {"timeout": "30s"}})
    _, gate = hub.child(hub.start(), "tickets")

    def go_silent(amount_usd):
        hub.clock.advance(61)
        return gate.call(*REFUND, lambda amount_usd: "second run", reconcile=raising(ToolFailed()))

    assert gate.call(*REFUND, go_silent) == "second run"


def test_a_leap_of_the_clock_gives_a_silent_tool_its_time_again(tmp_path, monkeypatch):
    def is_slow(amount_usd):
        monkeypatch.setattr(time, "time_ns", lambda true=time.time_ns: true() + 90 * 10**9)
        with refused("outcome_unknown"):
            gate.call(*REFUND, must_not_run, reconcile=raising(ToolFailed("not there yet")))
        raise ConnectionError

    (tmp_path / "policy.yaml").write_text(json.dumps(policy_with(tools={"issue_refund": {"timeout": "30s"}})))
    with Broker.embedded(tmp_path / "policy.yaml", tmp_path / "state") as hub:
        root = hub.agent("orchestrator").start_task(hub.user("alice", ["support_agent"], "42"), conversation=None)
        gate = hub.agent("tickets").accept(root.delegate("tickets", goal="Refund").grant)
        with pytest.raises(ConnectionError):
            gate.call(*REFUND, is_slow)
        assert gate.call(*REFUND, echo, reconcile=raising(ToolFailed())) == REFUND[1]  # it has said that it stopped


def test_another_agents_hook_leaves_the_outcome_unknown(hub_with):
    hub = hub_with(agents={"orchestrator": {"tools": ["issue_refund"], "passes": []}})
    root = hub.start()
    make_unknown(hub.child(root, "tickets")[1])
    for hook in (raising(ToolFailed()), lambda amount_usd: "found"):
        with refused("outcome_unknown") as caught:
            root.call(*REFUND, must_not_run, reconcile=hook)
        assert "Do not try again" in caught.value.hint


@pytest.mark.parametrize("style", ["sync", "aio"])
async def test_a_tool_that_times_out_may_still_have_its_effect(hub_with, style):
    hub = hub_with(tools={"issue_refund": {"timeout": "20ms"}})
    _, gate = hub.child(hub.start(), "tickets")
    release = threading.Event()
    with refused("tool_timeout"):
        await getattr(gate, style).call(*REFUND, lambda amount_usd: release.wait(60))
    with refused("outcome_unknown"):
        gate.call(*REFUND, must_not_run, reconcile=raising(ToolFailed()))
    release.set()


class LosesFirstAnswers(InProcess):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.seen = set()

    def call(self, method, request, seconds):
        answer, key = super().call(method, request, seconds), (method, request.SerializeToString())
        if key not in self.seen:
            self.seen.add(key)
            raise Refusal(Reason.UNAVAILABLE)
        return answer


def test_a_client_that_lost_the_first_reply_retries_safely(hub):
    root = Agent(LosesFirstAnswers(hub.engine, "orchestrator")).start_task(
        hub.user("alice", ["support_agent"]), "Hi", conversation=None
    )
    job = root.delegate("tickets", goal="Refund")
    gate, runs = Agent(LosesFirstAnswers(hub.engine, "tickets")).accept(job.grant), []
    gate.spend(tokens=9).settle(tokens=5)
    gate.call(*REFUND, lambda amount_usd: runs.append(amount_usd))
    gate.finish("paid")
    assert (job.result(), runs, root.status().remaining[:3]) == ("paid", [15], (19, 29, 199_995))
    kinds = "task_started delegated reserved settled call_authorized call_reported grant_ended"
    assert [record.kind for record in hub.records(root.trace_id)] == kinds.split()


class KeepsCopies(InProcess):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.copies = defaultdict(list)

    def call(self, method, request, seconds):
        self.copies[method].append(copy.deepcopy(request))
        return super().call(method, request, seconds)


@pytest.mark.parametrize("call", [REFUND, ("read_contact", {})], ids=["side effect", "read"])
def test_a_copy_of_a_request_that_arrives_after_its_run_failed_is_not_charged(hub, gate, call):
    """As when a broker that hung wakes up, after the client has gone to another."""
    transport = KeepsCopies(hub.engine, "tickets")
    for _ in range(2):
        with pytest.raises(ToolFailed):
            Agent(transport).accept(gate.grant).call(*call, raising(ToolFailed()))
    for late in list(transport.copies["Broker.Admit"]):
        with pytest.raises(Refusal, match="id_reused"):
            transport.call("Broker.Admit", late, 60)
    assert gate.status().remaining.tool_calls == 28
    assert gate.call(*call, echo) == call[1]


def test_a_report_that_is_retried_after_the_next_run_began_changes_nothing(hub, gate):
    transport = KeepsCopies(hub.engine, "tickets")
    with pytest.raises(ToolFailed):
        Agent(transport).accept(gate.grant).call(*REFUND, raising(ToolFailed()))
    make_unknown(gate)
    before = hub.records(gate.trace_id)
    transport.call("Broker.Report", transport.copies["Broker.Report"][0], 60)
    assert hub.records(gate.trace_id) == before
    with refused("outcome_unknown"):
        gate.call(*REFUND, must_not_run)


def test_the_record_is_durable_before_the_tool_runs(hub, gate):
    assert gate.call(*REFUND, lambda amount_usd: hub.records(gate.trace_id)[-1].kind) == "call_authorized"


def test_an_outcome_is_recorded_even_after_the_task_has_closed(hub, gate):
    gate.call(*REFUND, lambda amount_usd: hub.operator.revoke(gate.trace_id))
    assert [record.kind for record in hub.records(gate.trace_id)[-3:]] == [
        "task_closed",
        "call_reported",
        "task_closed",
    ]


def test_an_inner_tools_failure_says_nothing_of_the_outer_tools_effect(gate):
    def pay_and_file(amount_usd):
        gate.call("create_ticket", {"title": "Refund paid", "queue": "it"}, raising(ToolFailed("queue closed")))

    with pytest.raises(ToolFailed):
        gate.call(*REFUND, pay_and_file)
    with refused("outcome_unknown"):
        gate.call(*REFUND, must_not_run)
    with refused("outcome_unknown"):  # nor does it when a hook's own read fails
        gate.call(*REFUND, must_not_run, reconcile=lambda **_: gate.call("read_contact", {}, raising(ToolFailed())))


class ReadTimeout(OSError):
    """As HTTP clients name it."""


@pytest.mark.parametrize("error", [TimeoutError, ReadTimeout, KeyboardInterrupt, asyncio.CancelledError])
def test_a_tool_that_gave_up_waiting_may_still_have_its_effect(hub, gate, error):
    def give_up_late(amount_usd):
        hub.clock.advance(90)
        raise error

    with pytest.raises(error):
        gate.call(*REFUND, give_up_late)
    with refused("outcome_unknown"):
        gate.call(*REFUND, must_not_run, reconcile=raising(ToolFailed()))
    hub.clock.advance(61)
    assert gate.call(*REFUND, echo, reconcile=raising(ToolFailed())) == REFUND[1]


def test_a_generator_is_not_admitted(gate):
    def pay(amount_usd):
        yield amount_usd

    with pytest.raises(TypeError, match="generator"):
        gate.call(*REFUND, pay)
    assert gate.call(*REFUND, echo) == REFUND[1]


def test_a_result_is_delivered_though_the_policy_drops_the_tool_meanwhile(hub, gate):
    def pay(amount_usd):
        hub.set_policy(policy_with(agents={"tickets": {"tools": ["read_contact"]}}))
        gate.call("read_contact", {}, echo)
        return "paid"

    assert gate.call(*REFUND, pay) == "paid"
    assert hub.operator.task(gate.trace_id).unsettled_calls == []


def test_a_run_that_is_resumed_from_its_start_repeats_no_write_and_no_delegation(hub_with):
    hub, paid = hub_with(limits={"max_fan_out": 2, "max_delegations": 2}), []
    for _ in range(3):
        root = hub.start(id="run-1")
        for step in (1, 2):
            _, gate = hub.child(root, "tickets", id=f"step-{step}")
            gate.call("issue_refund", {"amount_usd": step}, lambda amount_usd: paid.append(amount_usd))
    assert (paid, root.status().remaining.tool_calls) == ([1, 2], 28)
