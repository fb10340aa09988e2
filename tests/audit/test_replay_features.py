"""SQL, vendors, edits, rules, reloads and keys: the honest evidence of each verifies, and its forgeries do not."""

import pytest

from broker import ApprovalRequired
from broker.audit.drawing import why_lines
from broker.audit.evidence import verify
from broker.audit.notes import parse_keys
from tests.audit.forger import Forgery, problem_of, report_of, with_args, with_facts, without
from tests.support.fleet import PATIENCE_SECONDS, Embedded, echo, refused
from tests.support.history import TICKET, asks, auditor
from tests.support.remote import TOKEN, approve, policy_for
from tests.support.vendor import Vendor

SQL = {"dialect": "sqlite", "schema": {"main": {"orders": {"amount": "INTEGER"}}}}
SQL_TOOL = {"tier": "read", "returns": ["sensitive"], "sql": SQL | {"tenant_columns": {"main.orders": "tenant"}}}
QUERY = "SELECT sum(amount) FROM orders"
OWN_TOOLS = ["run_sql", "run_reviewed", "run_keyed"]


def policy(vendor, mode):
    return policy_for(
        vendor,
        {"remote": {"price_usd": 0.05}},
        tools={
            "run_sql": SQL_TOOL | {"args": {"rows": {"max": 5, "optional": True}}},
            "run_reviewed": SQL_TOOL | {"approval": {"reviewers": 2}},
            "run_keyed": SQL_TOOL | {"redact": ["key"]},
        },
        roles={"analyst": {"tools": OWN_TOOLS}},
        agents={"orchestrator": {"tools": OWN_TOOLS}},
        rules={"freeze": {"tools": ["create_ticket"], "mode": mode, "then": "ask"}},
    )


def held(request):
    with pytest.raises(ApprovalRequired) as pending:
        request()
    return pending.value.approval_id


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    with Vendor() as vendor, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAVEL_TOKEN", TOKEN)
        with Embedded(tmp_path_factory.mktemp("features"), policy(vendor, "shadow")) as hub:
            approve(hub)
            hub.first_key, root = auditor(hub).public_key(), hub.start(["employee", "analyst"])
            job = root.delegate("travel", goal="ask")
            with refused("input_required"):
                job.result(PATIENCE_SECONDS)
            root.call("run_sql", {"query": QUERY}, echo)
            root.call("run_keyed", {"query": QUERY, "key": "private"}, echo)
            hub.manager.approve(held(lambda: job.reply("Oslo")))
            job.reply("Oslo")
            job.result(PATIENCE_SECONDS)
            edit = {"goal": "Lisbon", "constraints": [], "input": None}
            hub.manager.edit(held(lambda: root.delegate("travel", goal="Our sales")), edit)
            assert root.delegate("travel", goal="Our sales").result(PATIENCE_SECONDS) == "did Lisbon"

            edited = hub.manager.edit(
                asks(root, "run_reviewed", {"query": QUERY}), {"query": "SELECT amount FROM orders"}
            )
            hub.person("dan", ["manager"], "42").approve(edited.id, payload=edited.payload)
            assert "SUM" not in root.call("run_reviewed", {"query": QUERY}, echo)["query"]

            tickets = hub.child(root, "tickets")[1]
            for mode in ("shadow", "flag", "block"):
                hub.set_policy(policy(vendor, mode))
                ticket = TICKET | {"title": f"Under {mode}"}
                hub.manager.approve(asks(tickets, "create_ticket", ticket))
                tickets.call("create_ticket", ticket, echo)
                for ring in ("audit", "grants"):
                    hub.engine.service.workspace.keyring(ring).rotate()
            root.finish(None)
            hub.trace_id = root.trace_id
            yield hub


def test_it_verifies_with_only_the_redacted_key_left_out(everything):
    report = report_of(everything, everything.trace_id)
    assert (report.verdict, report.problems) == ("verified", [])
    assert [line.split(" (record")[0] for line in report.not_proved if "Not replayed" in line] == [
        "Not replayed: the arguments of run_keyed: redacted in part (key)"
    ]
    assert report.proved[1].count(", and then ") == 2
    assert "6 approved actions; decided by carol, dan" in report.proved[-1]
    assert Forgery(everything, everything.trace_id).report().verdict == "verified"


def test_an_auditor_who_has_only_the_old_key_is_told_why(everything):
    report = verify(auditor(everything).evidence(everything.trace_id), parse_keys(everything.first_key))
    assert (report.verdict, "rotated" in report.problems[0]) == ("failed", True)


def test_a_redacted_value_is_also_taken_out_of_the_query_as_written(everything):
    root = everything.start(["employee", "analyst"])
    root.call("run_keyed", {"query": f"{QUERY} WHERE amount = 41111111", "key": "41111111"}, echo)
    root.finish(None)
    assert b"41111111" not in auditor(everything).evidence(root.trace_id)
    assert report_of(everything, root.trace_id).verdict == "verified"


def test_why_shows_a_query_before_and_after_its_rewriting(everything):
    tree = auditor(everything).tree(everything.trace_id)
    _, ran, written, *_ = why_lines(tree, tree.root.calls[0].id)
    assert ("tenant" in ran, QUERY in written) == (True, True)


def as_written(record, query):
    record["text"]["as_written"]["query"] = query


def by_another_guard(log, tool="run_sql", query=None, **args):
    with_facts(log.call(tool), guard="1")
    with_args(log.call(tool), query=query or ran(log).replace("SUM", "MAX"), **args)


def ran(log):
    return log.call("run_sql")["text"]["args"]["query"]


@pytest.mark.parametrize("tool", ["run_sql", "run_keyed"])
def test_a_query_that_another_revision_of_the_guard_gave_is_never_passed_in_silence(everything, tool):
    log = Forgery(everything, everything.trace_id)
    by_another_guard(log, tool)
    report = log.report()
    assert report.verdict == "verified"
    assert any(line.startswith(f"Not replayed: the query of {tool}: another revision") for line in report.not_proved)


@pytest.mark.parametrize("tool", ["run_sql", "run_keyed"])
@pytest.mark.parametrize("revision", [None, "2, sqlglot 30.30.0", "3, sqlglot 99", "99", 7])
def test_naming_another_revision_excuses_no_query_beyond_the_grant(everything, tool, revision):
    log = Forgery(everything, everything.trace_id)
    honest = ran(log)
    for query in (QUERY, honest.replace("42", "7"), honest.replace("amount", "card"), honest.replace("1000", "1001")):
        by_another_guard(log, tool, query)
        with_facts(log.call(tool), guard=revision) if revision else without(log.call(tool), "guard")
        assert "no query that any guard gives" in problem_of(log)


@pytest.mark.parametrize(
    ("dialect", "last_flawed", "mended"), [("bigquery", "1", "2, x"), ("postgres", "2, x", "3, x")]
)
def test_a_known_flaw_of_an_earlier_guard_is_a_warning_and_of_no_later_one(hub_with, dialect, last_flawed, mended):
    tool = SQL_TOOL | {"sql": {"dialect": dialect, "schema": {"s": {"t": {"t": "TEXT"}}}}}
    holds = {"tools": ["run_sql"]}
    hub = hub_with(tools={"run_sql": tool}, roles={"analyst": holds}, agents={"orchestrator": holds})
    root = hub.start(["employee", "analyst"])
    root.call("run_sql", {"query": "SELECT t FROM t"}, echo)
    root.finish(None)
    log = Forgery(hub, root.trace_id)
    assert log.report().warnings == []
    by_another_guard(log, query=ran(log).replace("`t`.`t`", "`t`").replace(' AS "_t1"', ""))
    with_facts(log.call("run_sql"), guard=last_flawed)
    assert "read every column of s.t" in log.report().warnings[0]
    with_facts(log.call("run_sql"), guard=mended)
    assert "may read every column of s.t" in problem_of(log)


def from_elsewhere(log):
    message = log.find("remote_message")
    with_facts(message, **{"from": "f" * 32})
    without(message, "approval", "payload")


FORGERIES = {
    "a query runs without its tenant's filter": (
        lambda log: with_args(log.call("run_sql"), query=QUERY),
        "checks give",
    ),
    "the same, beside a redaction": (lambda log: with_args(log.call("run_keyed"), query=QUERY), "guard gives"),
    "a hidden column": (lambda log: as_written(log.call("run_sql"), "SELECT card FROM orders"), "not allowed"),
    "a write": (lambda log: as_written(log.call("run_sql"), "DELETE FROM orders"), "argument_not_allowed"),
    "a write, blamed on another guard": (lambda log: by_another_guard(log, query="DELETE FROM orders"), "any guard"),
    "a second statement, so blamed": (lambda log: by_another_guard(log, "run_keyed", f"{QUERY}; VACUUM"), "any guard"),
    "another guard excuses no other argument": (lambda log: by_another_guard(log, rows=6), "argument_not_allowed"),
    "nor a query that nobody approved": (lambda log: by_another_guard(log, "run_reviewed"), "the person approved"),
    "the agent's query is left out": (lambda log: log.call("run_sql")["text"].pop("as_written"), "not allowed"),
    "the query from before the edit runs": (
        lambda log: log.call("run_reviewed").update(text=log.call("run_sql")["text"]),
        "the person approved",
    ),
    "one of two reviewers": (
        lambda log: log.records.remove(log.find("approval_decided", by="dan")),
        "approval_required",
    ),
    "one person as both": (lambda log: with_facts(log.find("approval_decided", by="dan"), by="carol"), "no such step"),
    "a shadow rule's finding is hidden": (lambda log: without(log.call("create_ticket"), "broke"), "broke"),
    "a vendor is not paid for": (lambda log: with_facts(log.find("delegated"), price={}), "price"),
    "a vendor passes as a local agent": (lambda log: without(log.find("delegated", 1), "card"), "no approved card"),
    "data goes to a vendor unasked": (
        lambda log: without(log.find("delegated", 1), "approval", "payload"),
        "needed a person's",
    ),
    "the hand-off from before the edit goes": (
        lambda log: log.find("delegated", 1)["text"].update(goal="Our sales"),
        "the person approved",
    ),
    "a reply goes unasked": (lambda log: without(log.find("remote_message"), "approval", "payload"), "a person's"),
    "the same, blamed on another task": (from_elsewhere, "needed a person's"),
    "a vendor refunds more than its price": (
        lambda log: log.add_after(
            message := log.find("remote_message"), message | {"kind": "remote_cost"}, change={"cost_micros": -60_000}
        ),
        "refunds more",
    ),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_signed_forgery_fails(everything, name):
    (forge, expected), log = FORGERIES[name], Forgery(everything, everything.trace_id)
    forge(log)
    assert expected in problem_of(log)


def test_a_card_that_was_never_approved_fails(everything):
    log = Forgery(everything, everything.trace_id)
    with_facts(log.find("delegated"), card="0" * 64)
    assert "card_approved travel" in log.report().problems[0]
