import csv
import io
import json
import os
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import broker
from broker.audit import exports, terms
from broker.audit.drawing import why_lines
from broker.audit.events import Filter, topics
from broker.core.authority import Authority
from broker.core.policy import Policy
from broker.core.reasons import Refusal
from broker.store import log
from tests.support.fleet import Embedded, Served, cli, echo, policy_with, refused
from tests.support.history import auditor, busy_task
from tests.support.postgres import new_store

HOSTILE = '=cmd|"/c calc"!A1\r\n"] --> x["<img src=x>`%%{init}%%\u202e'


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def varied(request, tmp_path_factory):
    store = new_store() if request.param == "postgres" else "broker.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log, "PERIOD", 8)
        with Embedded(tmp_path_factory.mktemp("varied"), store=store) as hub:
            hub.start_time, hub.tasks = hub.clock.now, []
            for seconds, who in [(0, {}), (60, {"user": "bob"}), (60, {"tenant": "77"}), (30, {"user": "dave"})]:
                hub.clock.advance(seconds)
                hub.tasks.append(busy_task(hub, **who))
            yield hub


def all_pages(audit, wanted, **options):
    found, cursor, more = [], 0, True
    while more:
        page = audit.search(wanted, cursor=cursor, limit=7, **options)
        found += page.events
        cursor, more = page.cursor, page.more
    return found


@pytest.mark.parametrize(
    "wanted",
    [
        {},
        {"user": "bob"},
        {"agent": "search"},
        {"tool": "issue_refund", "outcome": "refused"},
        {"outcome": "done", "user": "alice"},
        {"reason": "wrong_holder"},
        {"kind": "task_started"},
    ],
)
def test_pages_hold_exactly_what_matches_in_the_tenant(varied, wanted):
    audit = auditor(varied)
    own = [event for task in varied.tasks if task != varied.tasks[2] for event in audit.tree(task).events]
    expected = [event for event in own if all(getattr(event, name) == value for name, value in wanted.items())]
    assert expected
    assert all_pages(audit, Filter(**wanted), oldest_first=True) == expected
    assert all_pages(audit, Filter(**wanted)) == expected[::-1]


def test_every_combination_of_filters_finds_and_counts_the_same_as_reading_it_all(varied):
    everything = [
        {"trace_id": record.task, "kind": record.kind, "seq": record.seq, **topics(record)._asdict()}
        | {name: getattr(record, name) for name in ("tenant", "user", "agent")}
        for task in varied.tasks
        for record in varied.records(task)
        if record.tenant == "42"
    ]
    audit, chance, sizes = auditor(varied), random.Random(1), set()
    for _ in range(120):
        models = chance.sample(everything, 2)
        names = chance.sample([*log.TOPICS, "trace_id"], chance.randint(1, 5))
        wanted = {name: value for name in names if (value := chance.choice(models)[name])}
        expected = [each for each in everything if wanted.items() <= each.items()]
        found = audit.search(Filter(**wanted), limit=5).events
        assert [(each.trace_id, each.seq) for each in found] == [(e["trace_id"], e["seq"]) for e in expected[:-6:-1]]
        topic = chance.choice(log.TOPICS)
        assert audit.count(Filter(**wanted), topic) == Counter(each[topic] for each in expected)
        sizes.add(len(found))
    assert sizes >= {0, 1, 5}


@pytest.mark.parametrize(
    ("since", "until", "users"),
    [(1, 0, {"bob", "dave"}), (0, 60, {"alice"}), (60, 61, {"bob"}), (61, 150, set()), (151, 0, set())],
)
def test_times_are_exact(varied, since, until, users):
    wanted = Filter(since=varied.start_time + since * 1000, until=until and varied.start_time + until * 1000)
    assert auditor(varied).count(wanted, "user") == dict.fromkeys(users, len(varied.records(varied.tasks[0])))


def test_nothing_of_another_tenant_or_of_the_system_is_found(varied):
    audit = auditor(varied)
    assert audit.search(Filter(trace_id="system")).events == []
    for wanted in (Filter(tenant="77"), Filter(trace_id=varied.tasks[2]), Filter(trace_id="0" * 32)):
        with refused("not_found"):
            audit.search(wanted)
    with refused("not_found"):
        audit.evidence(varied.tasks[2])
    assert auditor(varied, "77").search(Filter(user="Bob")).events == []  # no hint of the other tenant's bob
    with refused("invalid_request"):
        audit.count(Filter(), 'user" FROM sealed --')


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ({"outcome": " Denied\r"}, {"outcome": "refused"}),
        ({"reason": "Wrong Holder"}, {"reason": "wrong_holder"}),
        ({"kind": "TASK-STARTED", "tenant": "42 ", "cause": " "}, {"kind": "task_started"}),
        ({"agent": "Tickets", "tool": "issue refund"}, {"agent": "tickets", "tool": "issue_refund"}),
        ({"user": " bob", "by": "carol\t"}, {"user": "bob", "by": "carol"}),
    ],
)
def test_case_and_spacing_change_no_answer(varied, typed, clean):
    audit = auditor(varied)
    assert audit.search(Filter(**typed)).events == audit.search(Filter(**clean)).events != []
    assert audit.count(Filter(**typed), " User") == audit.count(Filter(**clean), "user")


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({"outcome": "refuzed"}, "did you mean 'refused'"),
        ({"outcome": "budget_exceeded"}, "search for it by reason"),
        ({"reason": "budget_exceded"}, "did you mean 'budget_exceeded'"),
        ({"reason": "approval_required"}, "the outcome 'pending'"),
        ({"kind": "call_authorised"}, "did you mean 'call_authorized'"),
        ({"cause": "token"}, "did you mean 'tokens'"),
        ({"agent": "ticket"}, "did you mean 'tickets'"),
        ({"tool": "issue_refunds"}, "did you mean 'issue_refund'"),
        ({"user": "Bob"}, "did you mean 'bob'"),
        ({"by": "CAROL"}, "did you mean 'carol'"),
        ({"trace_id": "abc123"}, "32 hexadecimal digits"),
        ({"since": 5, "until": 5}, "the period is empty"),
    ],
)
def test_a_filter_that_could_match_nothing_is_refused(varied, typed, said):
    audit = auditor(varied)
    for question in (audit.search, lambda wanted: audit.count(wanted, "user")):
        with pytest.raises(Refusal, match=f"invalid_request: .*{said}"):
            question(Filter(**typed))


def test_what_could_have_happened_and_did_not_is_an_empty_answer(varied):
    for typed in ({"kind": "card_revoked"}, {"outcome": "Half Open"}, {"cause": "cost_usd"}, {"user": "nobody"}):
        assert auditor(varied).search(Filter(**typed)).events == []


def test_a_task_is_found_by_any_id_that_holds_its_own(history):
    audit = auditor(history)
    tree = audit.tree(history.trace_id)
    for pasted in (f" {tree.trace_id.upper()} ", tree.root.calls[0].id, f"00-{tree.trace_id}-00f067aa0ba902b7-01"):
        assert audit.search(Filter(trace_id=pasted), oldest_first=True).events == tree.events


def test_no_hint_names_what_only_other_tenants_records_hold(varied):
    def resolved(tenant, **typed):
        read = varied.engine.service.sealer.read
        return varied.run(read(lambda log: terms.resolved(log, Authority(Policy("", b"")), typed, tenant)))

    auditor(varied).checkpoint()
    assert resolved("77", agent="Tickets")["agent"] == "tickets"
    assert resolved("77", user="Bob")["user"] == "Bob"
    with pytest.raises(Refusal, match="unknown agent 'ticket'; none is defined"):
        resolved("99", agent="ticket")


def test_a_name_that_has_left_the_policy_is_still_found(varied):
    def resolve(log):
        return terms.resolved(log, Authority(Policy("", b"")), {"agent": "Tickets", "tool": "issue_refund"}, None)

    auditor(varied).checkpoint()
    assert varied.run(varied.engine.service.sealer.read(resolve)) == {"agent": "tickets", "tool": "issue_refund"}


def test_every_cause_and_ending_in_the_source_can_be_searched_for():
    source = "".join(path.read_text() for path in Path(broker.__file__).parent.rglob("*.py"))
    known = terms.vocabulary(Policy("", b""))
    causes = re.findall(r'''(?:\bcause=|"cause": |BadCard\(\s*|BadJson\(\s*)"(\w+)"''', source)
    endings = re.findall(r"\b(?:end|give_up)\([\w.()]+, Reason\.(\w+)", source)
    assert set(causes) <= set(known["cause"]) and len(causes) > 30
    assert set(map(str.lower, endings)) <= set(known["outcome"]) and len(endings) > 10


def test_a_misspelt_filter_is_bad_usage_and_writes_no_file(history, tmp_path, command):
    answer = command("export", "--outcome", "refuzed", "-o", tmp_path / "x.csv", "--dir", history.folder)
    assert (answer.returncode, "did you mean 'refused'" in answer.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_why_walks_back_to_the_user(history, command):
    tree = auditor(history).tree(history.trace_id)
    call = tree.root.children[0].calls[-1]
    story = "\n".join(why_lines(tree, call.id))
    steps = ["tickets called delete_document", "DOC-2", "approved by carol", "orchestrator delegated to", "alice"]
    assert re.search(".*".join([*steps, "My laptop"]), story, re.DOTALL)
    answer = json.loads(command("why", call.id, "--dir", history.folder, "--json").stdout)
    assert [hop["agent"] for hop in answer["chain"]] == ["tickets", "orchestrator"]


def test_why_explains_a_refusal_by_its_number(history):
    tree = auditor(history).tree(history.trace_id)
    story = "\n".join(why_lines(tree, str(tree.root.children[0].refusals[0].seq)))
    assert re.search(
        "tickets was refused call issue_refund.*45.*could call issue_refund: .*30.*alice", story, re.DOTALL
    )
    with pytest.raises(Refusal, match="no such call or record"):
        why_lines(tree, "999")


def test_a_row_shows_which_payment_it_is(history, command):
    rows = command("search", "--tool", "issue_refund", "--outcome", "authorized", "--dir", history.folder).stdout
    assert re.findall(r'"amount_usd": (\d+)', rows) == ["25", "15"]


def test_an_export_goes_into_a_pipe_and_does_not_replace_it(history, tmp_path, command):
    os.mkfifo(pipe := tmp_path / "tree.mmd")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    assert command("export", history.trace_id, "-o", pipe, "--dir", history.folder).returncode == 0
    with open(reader, "rb") as received:
        assert (received.read(12), pipe.is_fifo()) == (b"flowchart TD", True)


def test_hostile_text_stays_text_in_every_export(hub):
    users = ['=cmd|"/c calc"!A1', "+A1", "-2+A3", "@SUM(1)", "true", "007", "1e5", "2024-01-02", "alice"]
    for user in users:
        root = hub.start(user=user, request=HOSTILE * 1000)
        with refused("tool_not_allowed"):
            root.call(HOSTILE, {}, echo)
    events = auditor(hub).search(Filter(kind="task_started"), oldest_first=True).events
    rows = list(csv.DictReader(io.StringIO(exports.CSV_HEADING + exports.csv_rows(events), newline="")))
    assert [row["user"][0] for row in rows] == list("''''''''a")
    assert max(len(cell) for row in rows for cell in row.values()) < 32_767
    assert [json.loads(line)["user"] for line in exports.json_lines(events).splitlines()] == users
    diagram = exports.mermaid(auditor(hub).tree(events[0].trace_id))
    assert (len(diagram.splitlines()), diagram.count('"')) == (6, 8)
    assert not re.search("<img|`|%|\u202e", diagram)


def test_the_commands_over_the_network_with_a_task_larger_than_a_message(tmp_path):
    with Served(tmp_path, policy_with()) as served:
        token = served.workspace.issuer.person_token("fran", ["finance"], "42")
        remote = ["--server", served.addresses["tokens"], "--token", token, "--ca", str(served.workspace.ca_path)]
        root = served.start()
        command = [sys.executable, "-m", "broker", "audit", "follow", "--since", "1h", "--json", *remote]
        with subprocess.Popen([*command, "--agent", "orchestrator"], stdout=subprocess.PIPE) as follower:
            try:
                assert json.loads(follower.stdout.readline())["kind"] == "task_started"
                _, search = served.child(root, "search")
                for number in range(6):
                    search.call("search_docs", {"query": str(number) * 3_000_000}, lambda query: query[0])
                root.finish(None)
                assert json.loads(follower.stdout.readline())["kind"] == "grant_ended"
            finally:
                follower.terminate()
        audit = auditor(served)
        (tmp_path / "key").write_text(audit.public_key())
        (tmp_path / "file").write_bytes(audit.evidence(root.trace_id))
        assert cli("audit", "export", "--tool", "search_docs", "-o", tmp_path / "x.JSONL", *remote).returncode == 0
    assert len((tmp_path / "x.JSONL").read_bytes().splitlines()) == 12
    assert cli("audit", "verify", tmp_path / "file", "--key", tmp_path / "key").returncode == 0
