"""A secret or a redacted field stays hidden in whatever shape a tool returns it."""

import base64
import json
import sqlite3
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from types import MappingProxyType, SimpleNamespace

import pytest

from broker import current_call
from broker.core import redaction
from broker.core.limits import ArgumentLimits
from broker.core.policy import Tier, Tool
from broker.core.redaction import masked
from broker.mcp import results
from tests.support.fleet import Embedded, policy_with, refused

SSN = "078-05-1120"
SECRET = "s3cr3t?>>/value+1"
Person = namedtuple("Person", "name ssn")


@dataclass
class Holder:
    person: object


class Response:
    def __str__(self):
        return f"401 for the key {SECRET}"


def database_row():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("select 'Ann' as name, ? as ssn", [SSN]).fetchone()


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redaction")
    (folder / "key").write_text(SECRET)
    tools = {"read_contact": {"redact": ["ssn"]}, "issue_refund": {"secret": {"file": str(folder / "key")}}}
    with Embedded(folder, policy_with(tools=tools)) as hub:
        yield hub


@pytest.fixture
def gate(hub):
    return hub.child(hub.start(), "tickets")[1]


@pytest.mark.parametrize(
    "result",
    [
        Person("Ann", SSN),
        [database_row()],
        Holder(Person("Ann", SSN)),
        MappingProxyType({"name": "Ann", "ssn": SSN}),
        {("Ann", 1): {"ssn": SSN}},
        json.dumps({"name": "Ann", "ssn": SSN}),
        {"body": "\n" + json.dumps([{"name": "Ann", "SSN": SSN}], indent=2)},
        json.dumps({"name": "Ann", "ssn": SSN}).encode(),
        {"name": "Ann", "person.ssn": SSN},
        json.dumps({"name": "Ann", "ssn": SSN}).encode("utf-8-sig"),
        "\n".join([json.dumps({"name": "Ann", "ssn": SSN})] * 2),
        "Found: " + str({"name": "Ann", "ssn": SSN}),
        f'{{"rows": [{{"name": "Ann", "ssn": ["{SSN}", "07',
    ],
)
def test_a_redacted_field_is_masked_in_any_kind_of_record(hub, gate, result):
    shown = gate.call("read_contact", {}, lambda: result, "kept")
    stored = b"".join(entry.text or b"" for entry in hub.entries(gate.trace_id)).decode()
    assert "Ann" in str(shown) and "[redacted]" in str(shown)
    assert SSN not in str(shown) + stored


@pytest.mark.parametrize("result", [SimpleNamespace(ssn=SSN), [object()], iter([{"ssn": SSN}])])
def test_a_result_whose_fields_cannot_be_seen_is_withheld(gate, result):
    with refused("invalid_result"):
        gate.call("read_contact", {}, lambda: result)


def test_a_result_that_is_too_costly_to_search_is_withheld(gate, monkeypatch):
    monkeypatch.setattr(redaction, "MAX_STEPS", 10_000)
    with refused("invalid_result") as caught:
        gate.call("read_contact", {}, lambda: "name,ssn\n" + f"Ann,{SSN}\n" * 1000)
    assert "ask for less" in str(caught.value)


def test_the_blocks_of_an_mcp_result_share_one_limit(monkeypatch):
    monkeypatch.setattr(results, "MAX_STEPS", 10_000)
    tool, block = Tool("t", Tier.READ, frozenset(), ArgumentLimits(), redact=("ssn",)), results.text_block("ssn: 1")
    assert results.checked(tool, None, {"content": [block]}, []).problem is None
    assert results.checked(tool, None, {"content": [block] * 100}, []).problem == redaction.TOO_COSTLY


def test_text_that_is_not_valid_unicode_is_scrubbed_too():
    assert masked(["a\udffeb", f"{SECRET}!", 12], [], [SECRET, "12"]) == ["a\udffeb", "[redacted]!", "[redacted]"]


@pytest.mark.parametrize("result", [Holder(date(2027, 1, 4)), "[not JSON", '{"name":  "Ann"}', b"\xff", {1: {2}}])
def test_a_result_with_nothing_to_hide_is_the_tools_own(gate, result):
    assert gate.call("read_contact", {}, lambda: result) is result


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", ["", "a:", "ab:", "abc:"])
def test_a_secret_is_found_inside_longer_base64(gate, encode, before):
    def tool(amount_usd):
        return "Basic " + encode(f"{before}{current_call().secret}:".encode()).decode()

    shown = gate.call("issue_refund", {"amount_usd": 1}, tool)
    assert len(shown.replace("[redacted]", "")) <= len("Basic ") + 12


def test_a_lazy_result_that_could_give_the_secret_later_is_withheld(gate):
    for usd, wrap in enumerate((iter, lambda lines: {"lines": (line for line in lines)}), 1):
        with refused("invalid_result"):
            gate.call("issue_refund", {"amount_usd": usd}, lambda wrap=wrap, **_: wrap([current_call().secret]))


def test_a_secret_is_found_in_nested_bytes_and_in_an_objects_text(gate):
    assert SECRET not in str(gate.call("issue_refund", {"amount_usd": 1}, lambda **_: [f"k{SECRET}!".encode()]))
    assert SECRET not in str(gate.call("issue_refund", {"amount_usd": 2}, lambda **_: Response()))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            {"card": [{"number": 1, "kind": 2}], "number": 3},
            {"card": [{"number": "[redacted]", "kind": 2}], "number": 3},
        ),
        ({"Card.Number": 1, "card.kind": 2}, {"Card.Number": "[redacted]", "card.kind": 2}),
        ({"card": {"card": {"number": 1}}}, {"card": {"card": {"number": "[redacted]"}}}),
        ({"card": {"holder": {"number": 1}}}, {"card": {"holder": {"number": 1}}}),
    ],
)
def test_dotted_names(value, expected):
    assert masked(value, ["card.number"]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Rows: {"Card": {"number" : 12, "kind": 2}}', 'Rows: {"Card": {"number" : "[redacted]", "kind": 2}}'),
        ('{"card.number": {"a": ["]}"]}, "b": 1', '{"card.number": "[redacted]", "b": 1'),
        ("card {'number': date(1, 2), 'b': 1}", "card {'number': \"[redacted]\", 'b': 1}"),
        (
            'card "number": "a\\"b" and "number": 7\nmore',
            'card "number": "[redacted]" and "number": "[redacted]"\nmore',
        ),
        ('Seat {"number": 12}', 'Seat {"number": 12}'),
    ],
)
def test_fields_in_text_that_is_not_json_are_masked_in_results_only(text, expected):
    assert (masked(text, ["card.number"], in_prose=True), masked(text, ["card.number"])) == (expected, text)


def test_a_mask_is_not_masked_again():
    """Whoever writes a result chooses its echoes, and could make each pass multiply the masks of the last."""
    assert masked("a long secret", [], ["a long secret", "[redac", "dacted", "redact"]) == "[redacted]"


class ApiError(Exception):
    def __str__(self):
        return "the request failed"


def test_a_secret_is_not_in_the_repr_of_an_error(gate):
    def tool(amount_usd):
        raise ApiError({"key": current_call().secret})

    with pytest.raises(Exception, match="the request failed") as caught:
        gate.call("issue_refund", {"amount_usd": 1}, tool)
    assert SECRET not in repr(caught.value)


def test_a_secret_is_not_in_the_reason_for_withholding_a_result(hub_with, monkeypatch):
    monkeypatch.setenv("KEY", "sk-0123456789")
    hub = hub_with(tools={"read_report": {"secret": {"env": "KEY"}, "result": {"properties": {"ok": {}}}}})
    with refused("invalid_result") as caught:
        hub.start().call("read_report", {"path": "a"}, lambda path: {current_call().secret: 1})
    assert "sk-0123456789" not in str(caught.value)
