import json
from pathlib import Path

import pytest

from broker import Denied
from tests.support.fleet import must_not_run, refused

# Model-labelled sequences of calls, and more of the same kinds.
CASES = [json.loads(line) for line in Path(__file__).with_name("loop_cases.jsonl").read_text().splitlines()]
QUERY = "select_total_from_orders"


def case(id, expect, calls):
    CASES.append({"id": id, "expect": expect, "calls": [{"tool": t, "args": a, "result": r} for t, a, r in calls]})


case("same-answer-for-different-things", "continue", [("get", {"id": n}, "ok") for n in range(40)])
case("second-pass", "continue", [("get", {"id": n % 10}, f"r{n % 10}") for n in range(20)])
case("slow-job", "continue", [("get", {}, "running")] * 6 + [("get", {}, "done")])
case("constant-wait", "continue", [call for n in range(20) for call in (("get", {}, f"{n}%"), ("wait", {}, "ok"))])
case("cycle-7", "stop", [("get", {"id": n % 7}, "same") for n in range(35)])
case("nested-nonce", "stop", [("get", {"meta": {"X-Request-ID": f"r{n}"}}, "same") for n in range(12)])
case("line-breaks", "stop", [("sql", {"q": "SELECT" + "\n" * (n + 1) + "x"}, "error") for n in range(12)])
case("flapping-result", "stop", [("get", {}, "ab"[n % 2]) for n in range(14)])
case("cycle-5", "stop", [("abcde"[n % 5], {}, "same") for n in range(25)])
case("stuck-after-progress", "stop", [("get", {}, f"r{min(n, 5)}") for n in range(16)])
case("key-order", "stop", [("get", dict(list({"a": 1, "b": 2}.items())[:: (-1) ** n]), "same") for n in range(10)])
case("letter-case", "stop", [("sql", {"q": QUERY[:n].upper() + QUERY[n:]}, "error") for n in range(16)])
case("punctuation", "stop", [("search", {"q": "Where is it" + "?!.;"[n % 4] * n}, "none") for n in range(12)])
case("only-a-nonce", "stop", [("get", {"nonce": n}, "same") for n in range(12)])
case("requests-as-things", "continue", [("get", {"request_id": f"REQ-{n}"}, "ok") for n in range(20)])
case("edits-that-do-not-help", "continue", [c for n in range(15) for c in (("edit", {"n": n}, "ok"), ("get", {}, "x"))])

TOOLS = sorted({call["tool"] for each in CASES for call in each["calls"]})


@pytest.fixture
def hub(hub_with):
    return hub_with(
        limits={"budget": {"tool_calls": 1000, "steps": 1000}},
        tools={name: {"tier": "read", "returns": []} for name in TOOLS},
        roles={"support_agent": {"tools": TOOLS}},
        agents={"orchestrator": {"tools": TOOLS}, "search": {"tools": TOOLS}, "tickets": {"tools": TOOLS}},
    )


def refusals(gate, calls):
    reasons = []
    for call in calls:
        try:
            gate.call(call["tool"], call["args"], lambda call=call, **args: call["result"])
        except Denied as refusal:
            reasons.append(refusal.reason)
    return reasons


def test_the_cases(hub):
    for each in CASES:
        reasons = refusals(hub.start(), each["calls"])
        assert reasons[:2] == ([] if each["expect"] == "continue" else ["loop_warning", "loop_detected"]), each["id"]
        assert set(reasons[2:]) <= {"loop_detected"}


SAME = {"tool": "get", "args": {}, "result": "same"}


def test_an_agent_that_heeds_the_warning_goes_on(hub):
    assert refusals(hub.start(), [SAME] * 8 + [SAME | {"args": {"id": 2}}, SAME]) == ["loop_warning"]


def test_history_belongs_to_an_agent_within_the_task(hub):
    root = hub.start()
    assert refusals(hub.child(root, "search")[1], [SAME] * 7) == []
    assert refusals(hub.child(root, "tickets")[1], [SAME] * 7) == []
    assert refusals(hub.child(root, "search")[1], [SAME]) == ["loop_warning"]


def test_a_side_effect_that_is_asked_for_without_end_is_stopped_and_a_retry_is_not(hub_with):
    hub = hub_with()
    gate = hub.child(hub.start(), "tickets")[1]

    def refund(usd, fn=must_not_run, id=None):
        return gate.call("issue_refund", {"amount_usd": usd}, fn, id)

    refund(1, lambda amount_usd: "paid")
    refund(2, lambda amount_usd: "paid")
    refund(3, lambda amount_usd: "paid", "named")
    assert {refund(usd) for usd in (1, 2) * 100} == {refund(3, id="named") for _ in range(101)} == {"paid"}
    for reason in ("loop_warning", "loop_detected"):
        with refused(reason) as caught:
            refund(1)
        assert caught.value.hint.startswith("This was already done.")
    refund(4, lambda amount_usd: "paid")
    assert refund(1) == "paid"


def think(gate, steps):
    for _ in range(steps):
        with gate.spend(tokens=1):
            pass


def test_steps_that_never_act_are_warned_and_then_stopped(hub):
    root = hub.start()
    think(root, 12)
    with refused("loop_warning"):
        root.spend()
    think(root, 1)
    with refused("loop_detected"):
        root.spend()


def test_acting_resets_the_count_of_steps(hub):
    root = hub.start()
    for number in range(3):
        think(root, 12)
        root.call("get", {"id": number}, lambda id: id)
    think(root, 12)
    root.delegate("search", goal="Look")
    think(root, 12)
    assert hub.records(root.trace_id, "refused") == []
