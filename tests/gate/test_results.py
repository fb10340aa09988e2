"""Results, secrets, redaction, paths and odd input."""

import base64
import math
import pickle
import traceback
from datetime import date

import pytest

from broker import Denied, current_call
from tests.support.fleet import echo, must_not_run, policy_with, refused

SECRET = "s3cr3t/value+1"
CARD = "4111111111111111"


def stored_text(hub, gate):
    return b"".join(entry.body + (entry.text or b"") for entry in hub.entries(gate.trace_id)).decode()


def tickets(hub):
    return hub.child(hub.start(), "tickets")[1]


def test_a_result_must_fit_its_schema_and_size(hub_with):
    gate = tickets(hub_with(tools={"issue_refund": {"result": {"type": "string"}, "max_result_bytes": 20}}))
    for amount, result in [(1, {"say": "hi"}), (2, "x" * 30)]:
        with refused("invalid_result"):
            gate.call("issue_refund", {"amount_usd": amount}, lambda amount_usd, result=result: result)
        with refused("invalid_result"):
            gate.call("issue_refund", {"amount_usd": amount}, must_not_run)
    assert gate.call("issue_refund", {"amount_usd": 3}, lambda amount_usd: "paid") == "paid"


@pytest.mark.parametrize(
    "value", [object(), {1: date(2027, 1, 1)}, {(1, 2): 3}, b"\xff", "\ud800", math.nan, 10**5000], ids=lambda _: ""
)
def test_a_result_need_not_be_json(hub, value):
    gate = tickets(hub)
    assert gate.call("issue_refund", {"amount_usd": 1}, lambda amount_usd: value) is value
    assert hub.records(gate.trace_id)[-1].facts["outcome"] == "done"


def test_a_tool_gets_its_secret_and_nobody_else_does(hub_with, monkeypatch, caplog):
    hub = hub_with(tools={"issue_refund": {"secret": {"env": "PAYMENTS_KEY"}}})
    gate = tickets(hub)
    with refused("internal"):
        gate.call("issue_refund", {"amount_usd": 1}, must_not_run)
    monkeypatch.setenv("PAYMENTS_KEY", SECRET)

    def leaky(amount_usd):
        secret = current_call().secret
        current_call().notes["used"] = secret
        return {"right": secret == SECRET, "debug": [f"Bearer {secret}", base64.b64encode(secret.encode()).decode()]}

    def failing(amount_usd):
        raise OSError("request failed") from ValueError(current_call().secret)

    assert gate.call("issue_refund", {"amount_usd": 1}, leaky) == {
        "right": True,
        "debug": ["Bearer [redacted]", "[redacted]="],
    }
    with pytest.raises(RuntimeError) as caught:
        gate.call("issue_refund", {"amount_usd": 2}, failing)
    assert gate.call("read_contact", {}, lambda: current_call().secret) == ""
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + caplog.text + stored_text(hub, gate)
    assert not any(SECRET.encode() in path.read_bytes() for path in hub.folder.glob("broker.db*"))


def test_redacted_fields_reach_the_tool_and_the_approver_only(hub_with):
    hub = hub_with(tools={"issue_refund": {"redact": ["card"]}})
    gate = tickets(hub)
    args = {"amount_usd": 25, "card": CARD}
    with refused("approval_required") as pending:
        gate.call("issue_refund", args, must_not_run, preview=lambda amount_usd, card: f"Would pay {card}")
    assert CARD in hub.manager.approve(pending.value.approval_id).args_json
    result = gate.call(
        "issue_refund",
        args,
        lambda amount_usd, card: {"got": card == CARD, "rows": [{"Card": card}], "say": f"Paid {card}"},
    )
    assert result == {"got": True, "rows": [{"Card": "[redacted]"}], "say": "Paid [redacted]"}
    with refused("argument_not_allowed"):
        gate.call("issue_refund", args | {"amount_usd": 99}, must_not_run)
    gate.finish({"card": CARD})
    assert CARD not in stored_text(hub, gate)


def test_record_bodies_hold_nothing_that_anyone_wrote(hub):
    root = hub.start(request="MARKER", conversation="MARKER", id="MARKER", channel="MARKER")
    _, gate = hub.child(root, "tickets", goal="MARKER", id="MARKER", tools=["read_contact", "MARKER"])
    gate.call("read_contact", {"MARKER": "MARKER"}, echo, "MARKER")
    for attempt in (lambda: gate.call("MARKER", {}, must_not_run), lambda: gate.delegate("MARKER", goal="MARKER")):
        with pytest.raises(Denied):
            attempt()
    gate.finish("MARKER", claims=[{"text": "MARKER", "tool": "MARKER"}])
    assert not any(b"MARKER" in entry.body for entry in hub.entries(root.trace_id))


def test_the_gate_follows_symbolic_links_and_the_broker_records_the_refusal(hub_with, tmp_path):
    reports = tmp_path / "reports"
    (reports / "hr").mkdir(parents=True)
    (reports / "out").symlink_to(tmp_path)
    (reports / "hr" / "up").symlink_to(reports)
    hub = hub_with(tools={"read_report": {"args": {"path": {"path_under": str(reports)}}}})
    root = hub.start()
    assert root.call("read_report", {"path": "hr/up/q3.csv"}, echo) == {"path": str(reports / "hr/up/q3.csv")}
    assert root.precheck("read_report", {"path": "out/policy.yaml"}).reason == "argument_not_allowed"
    with refused("argument_not_allowed"):
        root.call("read_report", {"path": "out/policy.yaml"}, must_not_run)
    assert hub.records(root.trace_id)[-1].facts["reason"] == "argument_not_allowed"
    hub.set_policy(policy_with(tools={"read_report": {"args": {"path": {"path_under": str(reports / "hr")}}}}))
    with refused("argument_not_allowed"):
        root.call("read_report", {"path": str(reports / "hr/up/q3.csv")}, must_not_run)


def test_links_cannot_hide_their_end_behind_a_path_that_is_too_long_to_look_at(hub_with, tmp_path):
    path = reports = tmp_path / "reports"
    reports.mkdir()
    for _ in range(17):  # each short link stands for a long name
        (path / ("d" * 250)).mkdir()
        (path / "a").symlink_to("d" * 250)
        path /= "a"
    (path / "out").symlink_to(tmp_path)
    assert (path / "out").samefile(tmp_path)
    root = hub_with(tools={"read_report": {"args": {"path": {"path_under": str(reports)}}}}).start()
    with refused("argument_not_allowed"):
        root.call("read_report", {"path": str(path / "out/policy.yaml")}, must_not_run)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ({"a": math.nan}, "invalid_arguments"),
        ({"a": b"bytes"}, "invalid_arguments"),
        ({"a": "\ud800"}, "invalid_arguments"),
        ([1], "invalid_arguments"),
        (None, "invalid_arguments"),
        ({"a": nested(70)}, "too_large"),
        ({"a": nested(5000)}, "too_large"),
        ({"a": "x" * 5_000_000}, "too_large"),
    ],
    ids=lambda _: "",
)
def test_odd_arguments_are_refused_and_recorded(hub, args, reason):
    gate = tickets(hub)
    with refused(reason):
        gate.call("read_contact", args, must_not_run)
    assert hub.records(gate.trace_id)[-1].facts["reason"] == reason


def test_large_and_exact_arguments_arrive_whole(hub):
    args = {"text": '[{\\"é' * 200_000, "big": 2**70 + 1, "deep": nested(60), "small": 0.1}
    assert tickets(hub).call("read_contact", args, echo) == args


def test_precheck_never_authorizes_and_never_asks_the_broker(hub):
    gate = tickets(hub)
    hub.close()
    assert not gate.precheck("delete_document", {"id": "DOC-1"}).refused
    assert gate.precheck("issue_refund", {"amount_usd": 31})[:2] == (True, "argument_not_allowed")
    with refused("unavailable") as caught:
        gate.call("read_contact", {}, must_not_run)
    assert pickle.loads(pickle.dumps(caught.value)).for_model() == {"error": "unavailable"}


def test_the_sanitizer_knows_the_policys_hosts(hub):
    cleaned = hub.start().sanitize("[a](https://docs.acme.example/a) ![b](https://outside.example/?q=secret)")
    assert "https://docs.acme.example/a" in cleaned
    assert "https://outside.example" not in cleaned
