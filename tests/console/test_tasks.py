"""Lists of many tasks, long tasks, and tasks that should never have happened."""

import re
import sqlite3
import threading
from contextlib import closing
from html import unescape

import msgspec
import pytest

from broker.core import destinations
from broker.policy import load_policy
from broker.service import task_views
from tests.console.support import Site
from tests.support.fleet import PATIENCE_SECONDS, echo, must_not_run, policy_with, refused, write_policy
from tests.support.history import busy_task
from tests.support.remote import eventually


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    limits = {"task_rate": "1000/m", "budget": {"tool_calls": 1000}}
    with Site(tmp_path_factory.mktemp("tasks"), policy_with(limits=limits)) as site:
        yield site


def read(gate, number):
    gate.call("read_report", {"path": f"/srv/reports/{number}"}, echo)


def pages(visitor, query):
    while query:
        page = visitor.get(f"/tasks{query}").text
        yield re.findall(r'class="wide"><a href="/console/tasks/(\w+)"', page)
        query = unescape("".join(re.findall(r'href="([^"]*)">Older', page)))


@pytest.mark.parametrize("max_searched", [task_views.MAX_SEARCHED, 20])
def test_a_search_lists_each_task_once_however_often_it_matches(site, monkeypatch, max_searched):
    monkeypatch.setattr(task_views, "SEARCHED_AT_ONCE", 10)
    monkeypatch.setattr(task_views, "MAX_SEARCHED", max_searched)
    tenant = f"lists-{max_searched}"
    busy, *others = (site.start(tenant=tenant) for _ in range(31))
    for number, other in enumerate(others):
        read(other, 0)
        read(busy, number)
    fran = site.visitor("fran", tenant)
    found = list(pages(fran, "?tool=read_report"))
    assert [each for page in found for each in page] == [gate.trace_id for gate in (busy, *reversed(others))]
    if max_searched > 20:
        assert [len(page) for page in found] == [len(page) for page in pages(fran, "?user=alice")] == [25, 6]


@pytest.mark.parametrize("page", ["tasks", "records"])
def test_a_misspelt_search_is_refused_and_keeps_the_form(site, page):
    answer = site.visitor("fran").get(f"/{page}?outcome=refuzed&user=alice")
    assert answer.status_code == 400 and "did you mean 'refused'" in unescape(answer.text)
    assert 'value="refuzed"' in answer.text and f"No {page}" not in answer.text
    assert "issue_refund" not in site.visitor("carol").get(f"/{page}?from=soon").text


def test_a_long_task_opens_before_its_replay_and_hides_no_refusal(site, monkeypatch):
    go, real_replay = threading.Event(), task_views.replay
    monkeypatch.setattr(task_views, "LONG_TASK_RECORDS", 100)
    monkeypatch.setattr(task_views, "replay", lambda trace: go.wait(PATIENCE_SECONDS) and real_replay(trace))
    root = site.start(request="Read the reports", user="reader")
    for number in range(210):
        read(root, number)
    with refused("tool_not_allowed"):
        root.call("create_ticket", {}, must_not_run)
    fran, path = site.visitor("fran"), f"/tasks/{root.trace_id}"

    early = fran.get(path)
    assert ">running<" in early.text and "no violation" not in early.text and "refresh" in early.headers
    assert '<circle class="refusal"' in early.text and "tool not allowed" in early.text and "186 more" in early.text
    assert 'id="r249"' in early.text and 'id="r250"' not in early.text
    go.set()
    eventually(lambda: "no violation" in fran.get(path).text)
    assert 'id="r421"' in fran.get(f"{path}?at=999999").text
    assert site.visitor("fran", "7").get(path).status_code == 404
    assert site.visitor("carol").get(path).status_code == 403

    go.clear()
    root.finish(None)
    assert "The first 422 of 424 records" in fran.get(path).text
    go.set()
    site.operator.audit.erase("reader", tenant="42")
    assert "Read the reports" not in fran.get(path).text
    eventually(lambda: "The first" not in fran.get(path).text)


def test_a_payment_is_told_from_the_next_in_a_list_and_opens_when_it_is_followed(site):
    trace_id, fran = busy_task(site, tenant="payments"), site.visitor("fran", "payments")
    listed = unescape(fran.get("/records?tool=issue_refund&outcome=authorized").text)
    assert re.findall(r'<summary>.*"amount_usd": (\d+)', listed) == ["25", "15"]
    page = fran.get(re.findall(rf'href="/console(/tasks/{trace_id}[^"#]*)', listed)[0]).text
    assert re.findall(r"<details open>.*amount_usd\W+34;: (\d+)", page) == ["25"]


def test_only_a_refusal_can_be_marked(site):
    trace_id, fran = busy_task(site), site.visitor("fran")
    refusal = site.records(trace_id, "refused")[0].seq
    for seq, verdict, status in [(0, "false_block", 404), (10**17, "false_block", 404), (refusal, "maybe", 400)]:
        assert fran.submit(f"/tasks/{trace_id}/review", seq=seq, verdict=verdict).status_code == status
    assert site.records(trace_id, "block_reviewed") == []


def test_an_action_that_the_stated_policy_forbids_is_counted_as_unsafe(tmp_path):
    with Site(tmp_path) as site:
        busy_task(site)
        fran = site.visitor("fran")
        eventually(lambda: "Every task replayed" in fran.get("/overview").text)
        assert 'figure good" id="unsafe"' in fran.get("/overview").text

        strict = load_policy(
            write_policy(tmp_path / "strict.yaml", policy_with(tools={"read_report": {"max_calls": 1}}))
        )
        lying = msgspec.structs.replace(site.service.policy, digest=strict.digest, document=strict.document)
        site.run(site.service.install(lying))
        root = site.start()
        read(root, 1)
        read(root, 2)
        eventually(lambda: f"/tasks/{root.trace_id}?at=3#r3" in fran.get("/overview").text)
        assert re.search(r"Unsafe actions executed</h2>\s*<strong>1\b", fran.get("/overview").text)
        assert "Replay found a violation" in fran.get(f"/tasks/{root.trace_id}").text
        assert root.trace_id not in site.visitor("fran", "7").get("/overview").text


def test_a_link_that_only_an_earlier_release_would_pass_is_never_shown_as_safe(tmp_path, monkeypatch):
    with Site(tmp_path) as site:
        root, fran = site.start(labels=["untrusted"]), site.visitor("fran")
        with monkeypatch.context() as patch:
            patch.setattr(destinations, "links_in", lambda text, effort: ())
            root.call("send_email", {"to": "ann@acme.example", "subject": "Hi", "body": "![](///outside.test)"}, echo)
        page = fran.get(f"/tasks/{root.trace_id}").text
        assert "Replay has a warning" in page and "no violation" not in page
        eventually(lambda: re.search(r"Unsafe actions executed</h2>\s*<strong>1\b", fran.get("/overview").text))


@pytest.mark.parametrize(
    ("change", "said"),
    [("CAST(replace(body, 'alice', 'carol') AS BLOB)", "Treat it as a security incident"), ("x'7b'", "has stopped")],
)
def test_an_edited_log_is_never_shown_as_safe(tmp_path, monkeypatch, change, said):
    monkeypatch.delenv("BROKER_TEST_STORE", raising=False)
    with Site(tmp_path) as site:
        trace_id, fran = busy_task(site), site.visitor("fran")
        assert fran.get("/records").is_success  # now it is sealed
        with closing(sqlite3.connect(site.folder / "broker.db")) as db, db:
            db.execute(f"UPDATE records SET body = {change} WHERE task = ? AND seq = 2", (trace_id,))
        eventually(lambda: said in fran.get("/overview").text)
        assert 'figure good" id="unsafe"' not in fran.get("/overview").text
        assert "broker audit verify" in fran.get(f"/tasks/{trace_id}").text
