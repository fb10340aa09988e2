import copy

import pytest

from broker.core.permissions import narrow, root_permissions
from broker.core.reasons import Refusal
from broker.core.rulebook import Rulebook

FACTS = {"user.id": "alice", "user.tenant": "42", "conversation": ""}
MAIL = {"to": "ann@acme.example", "subject": "Hi", "body": "Hello"}
TICKET = {"title": "Laptop will not boot", "queue": "it"}


def refusal(book, tool, args):
    with pytest.raises(Refusal) as caught:
        book.check(tool, args, FACTS)
    return caught.value


@pytest.fixture
def books(example):
    root = root_permissions(example, ["employee"], "orchestrator")
    return Rulebook.build(example, root), Rulebook.build(example, narrow(example, root, "tickets", None))


def test_only_callable_tools_are_in_it(books):
    root, _ = books
    assert set(root.tools) == {"send_email"}
    assert b"create_ticket" not in root.encode()
    assert refusal(root, "create_ticket", TICKET).reason == "tool_not_allowed"
    assert refusal(root, "invented", {}).reason == "tool_not_allowed"
    assert not root.has_paths("send_email")


def test_it_names_no_secret(rulebook):
    assert b"CRM_TOKEN" not in rulebook({"secret": {"env": "CRM_TOKEN"}}).encode()


def test_input_is_never_changed(books):
    root, tickets = books
    assert root.check("send_email", MAIL, FACTS) is MAIL
    args = {**MAIL, "cc": ["Bob <bob@ACME.example>"]}
    before = copy.deepcopy(args)
    assert root.check("send_email", args, FACTS) == {**MAIL, "cc": ["bob@acme.example"]}
    assert args == before
    assert tickets.check("create_ticket", TICKET, FACTS) == {**TICKET, "reporter": "alice"}
    assert "reporter" not in TICKET


@pytest.mark.parametrize(
    ("change", "reason", "named"),
    [
        ({"reporter": "MARKER"}, "argument_not_allowed", "reporter"),
        ({"reporter": None}, "argument_not_allowed", "reporter"),
        ({"Reporter": "MARKER"}, "argument_not_allowed", "reporter"),
        ({"queue": "payroll"}, "argument_not_allowed", "queue"),
        ({"queue": "MARKER"}, "invalid_arguments", "queue"),
        ({"title": "MARKER" * 50}, "invalid_arguments", "title"),
        ({"urgent": "MARKER"}, "invalid_arguments", "urgent"),
        ({"MARKER is a sentence": 1}, "invalid_arguments", "?"),
    ],
)
def test_a_refusal_names_the_argument_and_no_value_or_limit(books, change, reason, named):
    refused = refusal(books[1], "create_ticket", TICKET | change)
    assert refused.reason == reason
    assert named in refused.hint and named in refused.detail
    assert "MARKER" not in refused.detail + refused.hint
    assert "facilities" not in refused.hint and "200" not in refused.hint


def test_arguments_must_be_an_object(books):
    assert refusal(books[0], "send_email", [MAIL]).reason == "invalid_arguments"


def test_endless_nesting_is_a_refusal(books):
    endless = []
    endless.append(endless)
    assert refusal(books[0], "send_email", {**MAIL, "to": endless}).reason == "too_large"


def test_limits_bind_defaults_and_injected_values(rulebook):
    schema = {"properties": {"rows": {"default": 500}, "tenant": {"type": "string"}}, "required": ["tenant"]}
    tool = {"schema": schema, "inject": {"tenant": "user.tenant"}}
    book = rulebook(tool | {"args": {"rows": {"max": 100}, "tenant": {"one_of": ["42"]}}})
    assert refusal(book, "t", {}).detail == "rows: max"
    assert book.check("t", {"rows": 5}, FACTS) == {"rows": 5, "tenant": "42"}
    with pytest.raises(Refusal, match="tenant: one_of"):
        book.check("t", {"rows": 5}, {"user.tenant": "7"})


def test_a_missing_fact_is_never_injected_as_empty_text(rulebook):
    assert "conversation" in refusal(rulebook({"inject": {"chat": "conversation"}}), "t", {}).detail


def test_one_alternative_must_hold_in_full(rulebook):
    role = [{"t": {"a": {"max": 1}, "b": {"max": 9}}}, {"t": {"a": {"max": 9}, "b": {"max": 1}}}]
    book = rulebook({}, role, {"tools": ["t"]})
    assert book.check("t", {"a": 1, "b": 9}, FACTS) and book.check("t", {"a": 9, "b": 1}, FACTS)
    assert refusal(book, "t", {"a": 9, "b": 9}).reason == "argument_not_allowed"


def test_email_destinations_are_parsed_even_without_a_limit(rulebook):
    book = rulebook({"tier": "external", "destinations": {"to": "email"}})
    assert book.check("t", {"to": '"eve@outside.example" <a@acme.example>'}, FACTS) == {"to": "a@acme.example"}


@pytest.mark.parametrize("tier", ["external", "destructive"])
def test_a_way_out_takes_only_named_arguments(rulebook, tier):
    book = rulebook({"tier": tier, "destinations": {"mail.to": "email"}, "args": {"note": {"optional": True}}})
    with_nulls = {"mail": [{"to": "a@b.example", "SECRET": None}], "note": None, "SECRET": None}
    assert book.check("t", with_nulls, FACTS) == {"mail": [{"to": "a@b.example"}], "note": None}
    for args, name in [
        ({"bcc": "x"}, "bcc"),
        ({"cc": None, "bcc": "x"}, "bcc"),
        ({"mail": [{"to": "a@b.example"}, {"bcc": "x"}]}, "mail.bcc"),
        ({"note": {"bcc": "x"}}, "note.bcc"),
        ({"*": "x"}, "?"),
    ]:
        assert refusal(book, "t", args).hint == f"Leave out {name}."


def test_other_tiers_take_unnamed_arguments(rulebook):
    assert rulebook({"tier": "write"}).check("t", {"any": {"thing": 1}}, FACTS)


def test_a_schema_names_arguments_but_cannot_open_the_top_level(rulebook):
    properties = {
        "listed": {"type": "array", "items": {"properties": {"a": {}}}},
        "open": {"additionalProperties": {"type": "string"}},
        "vague": {"type": "object"},
    }
    book = rulebook({"tier": "external", "schema": {"properties": properties, "additionalProperties": True}})
    assert book.check("t", {"listed": [{"a": 1}], "open": {"any": "x"}, "vague": {}}, FACTS)
    assert refusal(book, "t", {"bcc": "x"}).hint == "Leave out bcc."
    assert refusal(book, "t", {"vague": {"bcc": "x"}}).hint == "Leave out vague.bcc."


BCC = {"t": {"bcc": {"email_domains": ["acme.example"], "optional": True}}}


@pytest.mark.parametrize(
    ("entries", "opened"),
    [
        (([BCC], {"tools": ["t"]}), True),
        ((["t", BCC], {"tools": ["t"]}), True),
        ((["t"], {"passes": ["t"]}, {"tools": [BCC]}), True),
        ((["t"], {"tools": [BCC]}, {"tools": ["t"]}), True),
        ((["t"], {"tools": ["t"]}, {"tools": [BCC]}), False),
        ((["t"], {"tools": ["t"]}, {"passes": ["t"]}, {"tools": [BCC]}), False),
    ],
)
def test_an_entry_names_an_argument_unless_a_caller_above_would_be_refused_it(rulebook, entries, opened):
    book = rulebook({"tier": "external"}, *entries)
    assert refusal(book, "t", {"bcc": "eve@outside.example"})
    if opened:
        assert book.check("t", {"bcc": "ann@acme.example"}, FACTS)
    else:
        assert refusal(book, "t", {"bcc": "ann@acme.example"})
