import sqlite3
from contextlib import closing

import pytest

from broker import Denied
from broker.audit import whole_log
from broker.audit.events import Filter
from broker.audit.evidence import verify
from broker.audit.notes import open_checkpoint, parse_keys
from broker.service.audit_erasure import sweep
from broker.workspace import Workspace
from tests.support.fleet import Embedded, echo, refused
from tests.support.history import asks, auditor, busy_task
from tests.support.postgres import new_store

DAY = 24 * 3600


def task_with(hub, word, **who):
    """Puts the word wherever a task can hold text, both short and long enough to need pages of its own."""
    root = hub.start(request=f"Help {word}", **who)
    _, tickets = hub.child(root, "tickets", goal=word, input={"about": word * 2000}, constraints=[word])
    args = {"title": f"About {word}", "queue": "it"}
    tickets.call("create_ticket", args, lambda **_: {"notes": word * 2000})
    approval = asks(tickets, "issue_refund", {"amount_usd": 25, "for": word})
    hub.person("carol", ["manager"], who.get("tenant", "42")).approve(approval, note="carolsnote")
    tickets.call("issue_refund", {"amount_usd": 25, "for": word}, echo)
    with refused("tool_not_allowed"):
        tickets.call(word, args, echo)
    tickets.finish({"said": word})
    root.finish(word)
    return root.trace_id


def on_disk(hub, word):
    return any(word.encode() in path.read_bytes() for path in hub.folder.glob("broker.db*"))


def assert_proofs_hold(hub, trace_id, earlier):
    audit = auditor(hub)
    keys = parse_keys(audit.public_key())
    report = verify(audit.evidence(trace_id), keys)
    assert (report.verdict, report.problems) == ("verified", [])
    known = {"earlier": open_checkpoint(earlier, keys)}
    whole = hub.run(hub.engine.service.sealer.read(lambda log: whole_log.verify(log, keys, known, lambda *_: None)))
    assert (whole.verdict, whole.problems) == ("verified", [])
    return report


def rows_of(hub, trace_id):
    with closing(sqlite3.connect(hub.folder / "broker.db")) as db:
        query = "SELECT key FROM state WHERE instr(key || value, ?) ORDER BY key"
        return [key.partition(":")[0] for (key,) in db.execute(query, (trace_id,))]


def test_erasure_leaves_no_copy_and_breaks_no_proof(hub):
    for _ in range(20):
        mine = task_with(hub, "alicesword")
        task_with(hub, "bobsword", user="bob")
    task_with(hub, "namesakesword", tenant="77")
    with refused("not_entry_agent"):
        hub.start(agent="search")
    earlier = auditor(hub).checkpoint().note
    assert on_disk(hub, "alicesword")
    with pytest.raises(Denied, match="did you mean 'alice'"):  # "erased 0 records" would pass for success
        hub.operator.audit.erase("Alice", tenant="42")
    done = hub.operator.audit.erase("alice ", tenant=" 42")
    assert (done.tasks, list(done.open_tasks), done.scrubbed) == (20, [], True)
    assert [on_disk(hub, word) for word in ("alicesword", "bobsword", "namesakesword")] == [False, True, True]
    assert not any(event.text for event in auditor(hub).search(Filter(user="alice"), limit=1000).events)
    assert any("issue_refund: erased" in line for line in assert_proofs_hold(hub, mine, earlier).not_proved)
    tree = auditor(hub).tree(mine)
    assert (tree.erased, tree.closed, tree.request, tree.root.used.tool_calls) == (True, True, "", 2)
    assert hub.operator.audit.erase("alice", tenant="42").records == 0


def test_an_approvers_words_go_and_the_users_stay(hub):
    trace_id, earlier = task_with(hub, "alicesword"), auditor(hub).checkpoint().note
    busy = busy_task(hub)
    assert hub.operator.audit.erase("carol", tenant="42").records == 3
    assert (on_disk(hub, "carolsnote"), auditor(hub).tree(trace_id).request) == (False, "Help alicesword")
    assert_proofs_hold(hub, busy, earlier)


def test_a_running_task_is_named_and_left_running(hub, command):
    root = hub.start()
    answer = command("erase", "alice", "--tenant", "42", "--dir", hub.folder)
    assert (answer.returncode, root.trace_id in answer.stdout) == (1, True)
    assert hub.child(root, "search")


def test_on_postgresql_it_asks_for_a_rewrite_and_is_then_done(tmp_path, command):
    with Embedded(tmp_path, store=new_store()) as hub:
        trace_id, earlier = task_with(hub, "alicesword"), auditor(hub).checkpoint().note
        erase = ("erase", "alice", "--tenant", "42", "--dir", hub.folder)
        first, second = command(*erase), command(*erase, "--rewrite")
        assert (first.returncode, second.returncode, "write-ahead log" in second.stdout) == (1, 0, True)
        assert_proofs_hold(hub, trace_id, earlier)


def test_a_call_that_was_under_way_can_still_be_reported(hub):
    def erase_meanwhile(**args):
        hub.operator.revoke(root.trace_id)
        hub.operator.audit.erase("alice", tenant="42")

    root, earlier = hub.start(), auditor(hub).checkpoint().note
    hub.child(root, "search")[1].call("search_docs", {}, erase_meanwhile)
    assert auditor(hub).tree(root.trace_id).root.children[0].calls[0].outcome == "done"
    assert_proofs_hold(hub, root.trace_id, earlier)


def test_only_an_operator_of_the_tenant_erases(hub_with):
    hub = hub_with(people={"operator": {"all_tenants": False}})
    with refused("forbidden"):
        auditor(hub).erase("alice")
    with refused("not_found"):
        hub.operator.audit.erase("alice", tenant="42")
    with refused("forbidden"):
        hub.operator.audit.erase("alice", rewrite=True)


@pytest.mark.parametrize("retention", [None, "30d"])
def test_old_tasks_lose_their_rows_and_with_a_retention_period_their_text(tmp_path, retention):
    (Workspace.ensure(tmp_path / "state").folder / "broker.yaml").write_text(
        f"audit: {{retention: {retention or '~'}}}"
    )
    with Embedded(tmp_path) as hub:

        def after(days):
            hub.clock.advance(days * DAY)
            auditor(hub).checkpoint()
            hub.run(sweep(hub.engine.service))

        old, earlier = task_with(hub, "oldword"), auditor(hub).checkpoint().note
        hub.operator.clear_labels(
            hub.start(conversation="c", labels=["sensitive"]) and "c", tenant="42", note="oldword"
        )
        after(6)
        assert "call" in rows_of(hub, old)
        after(2)
        assert (rows_of(hub, old), auditor(hub).tree(old).request) == (["grant", "task"], "Help oldword")
        task_with(hub, "newword")
        after(23)
        assert (on_disk(hub, "oldword"), on_disk(hub, "newword")) == (retention is None, True)
        after(100)
        assert len(hub.records(old, "text_erased")) == (retention is not None)
        assert_proofs_hold(hub, old, earlier)
        assert hub.start(traceparent=f"00-{old}-{'1' * 16}-01").trace_id != old
