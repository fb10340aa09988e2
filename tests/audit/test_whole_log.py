import json
import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import yaml

from broker.audit import notes, sealing, whole_log
from broker.cli.main import run
from broker.core.chain import Chain
from broker.workspace import Workspace
from tests.support.fleet import PATIENCE_SECONDS, Embedded, Served, cli, refused
from tests.support.history import auditor, busy_task


def configure(folder, **audit):
    path = Workspace.ensure(folder / "state").folder / "broker.yaml"
    path.write_text(yaml.safe_dump({"audit": audit}))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Three tasks, with a witnessed checkpoint after each."""
    folder, tasks = tmp_path_factory.mktemp("log"), []
    configure(folder, witnesses=[{"folder": "../witness"}])
    for _ in range(3):
        with Embedded(folder) as hub:
            tasks.append(busy_task(hub))
    return folder, tasks


class Copy:
    def __init__(self, original, folder, capsys):
        self.folder, self.tasks, self._capsys = shutil.copytree(original[0], folder), original[1], capsys
        self.state = folder / "state"

    def sql(self, statement, *parameters, file="broker.db"):
        with closing(sqlite3.connect(self.state / file)) as db, db:
            assert db.execute(statement, parameters).rowcount

    def drop_index(self):
        (self.state / "broker.db.index").unlink()

    def command(self, *arguments):
        self._capsys.readouterr()
        try:
            status = run("audit", [*map(str, arguments), "--dir", str(self.state), "--json"])
        except SystemExit as stop:
            status = stop.code
        return status, json.loads(self._capsys.readouterr().out)

    def problems(self, *, witnessed=True):
        status, report = self.command("verify", *["--checkpoint", self.folder / "witness"] * witnessed)
        assert status == bool(report["problems"])
        return "\n".join(report["problems"])


@pytest.fixture
def log(original, tmp_path, capsys):
    return Copy(original, tmp_path / "copy", capsys)


EDIT = "UPDATE records SET body = replace(body, 'alice', 'mallory') WHERE task = ? AND seq = 5"


def test_an_untouched_log_passes_however_few_chains_are_remembered(log, monkeypatch):
    assert len(list((log.folder / "witness").iterdir())) >= 3
    assert log.problems() == ""
    monkeypatch.setattr(whole_log, "REMEMBERED_CHAINS", 0)
    monkeypatch.setattr(whole_log, "PAGE", 7)
    assert log.problems() == ""
    assert log.command("checkpoint", "--since", min((log.folder / "witness").iterdir()))[0] == 0


@pytest.mark.parametrize(
    ("statement", "with_index", "without_index"),
    [
        (EDIT, "Record 5 of task {}: it was edited", "Record 6 of task {}: it does not follow from record 5"),
        ("DELETE FROM records WHERE task = ? AND seq = 5", "Record 5 of task {} was sealed", "{}: record 5 should"),
        ("DELETE FROM records WHERE task = ?", "Record 0 of task {} was sealed, and is missing", "rewritten"),
        ("UPDATE records SET text = x'7b7d' WHERE task = ? AND seq = 0", *["0 of task {}: its text was changed"] * 2),
        ("UPDATE records SET text = NULL WHERE task = ? AND seq = 0", *["0 of task {}: its text is missing"] * 2),
        ("UPDATE records SET body = 'junk' WHERE task = ? AND seq = 5", *["Record 5 of task {}: it is damaged"] * 2),
        ("UPDATE records SET task = 'hidden' WHERE task = ?", *["filed under another task"] * 2),
        ("UPDATE records SET position = 9000 WHERE task = ? AND seq = 5", "5 of task {} was sealed", "record 5 should"),
    ],
)
def test_tampering_is_found_and_named(log, statement, with_index, without_index):
    log.sql(statement, log.tasks[1])
    assert with_index.format(log.tasks[1]) in log.problems(witnessed=False)
    assert log.command("show", log.tasks[1])[0] == ("position" not in statement), "a broken chain is not drawn"
    log.drop_index()
    assert without_index.format(log.tasks[1]) in log.problems()


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM sealed WHERE task = ? AND seq = 5",
        "UPDATE sealed SET user = '' WHERE task = ?",
        "UPDATE sealed SET shape = 0 WHERE task = ?",
        "UPDATE shapes SET tool = ? WHERE tool != ''",
        "UPDATE head SET position = (SELECT min(position) FROM sealed WHERE task = ?)",
    ],
)
def test_hiding_a_record_from_search_is_found(log, statement):
    log.sql(statement, log.tasks[1], file="broker.db.index")
    assert "search index" in log.problems()


def test_a_changed_policy_is_found_and_not_drawn(log):
    log.sql("UPDATE state SET value = replace(value, ':50', ':5000') WHERE key LIKE 'policy:%'")
    assert "Record 0 of the system chain: the stored copy of its policy" in log.problems()
    assert log.command("show", log.tasks[0])[0] == 1


def test_a_second_chain_under_one_trace_id_is_found_however_late(log, monkeypatch):
    monkeypatch.setattr(whole_log, "REMEMBERED_CHAINS", 0)
    with closing(sqlite3.connect(log.state / "broker.db")) as db:
        db.executescript("""
            ALTER TABLE records RENAME TO old;
            CREATE TABLE records (position INTEGER PRIMARY KEY, task, seq, body, text);
            INSERT INTO records SELECT * FROM old;
        """)
    log.sql("INSERT INTO records SELECT NULL, task, seq, body, text FROM old WHERE task = ?", log.tasks[0])
    assert f"Record 0 of task {log.tasks[0]}: record 30 should stand here" in log.problems()


SEEN_AGAIN = ("card_seen", {"status": "approved"})


@pytest.mark.parametrize(
    ("since", "is_found"),
    [
        ([], False),
        ([("card_revoked", {})], True),
        ([("card_seen", {"status": "changed"})], True),
        ([("card_refused", {"cause": "unknown_kid"})], True),
        ([("card_refused", {"cause": "unknown_kid"}), SEEN_AGAIN], False),
        ([("card_refused", {"cause": "bad_signature"}), SEEN_AGAIN], True),
    ],
)
def test_a_step_under_a_card_that_is_no_longer_approved_is_found(log, since, is_found):
    def misbehave(ledger, authority):
        for kind, facts in [("card_approved", {}), *since]:
            ledger.record_system(kind, {"name": "travel", "hash": "abc", **facts})
        Chain.load(ledger, authority, log.tasks[0]).record("remote_read", {"peer": "travel", "card": "abc"})

    async def record():
        await hub.engine.service.decide(misbehave)

    with Embedded(log.folder) as hub:
        hub.run(record())
    assert ("card was not approved just then" in log.problems()) == is_found


def test_an_auditor_needs_no_private_key_and_sees_progress_on_a_terminal(log):
    key = log.folder / "audit.pub"
    key.write_text("\n".join(log.command("key")[1]["keys"]))
    for secret in ("keys", "tls"):
        shutil.rmtree(log.state / secret, ignore_errors=True)
    done = cli(
        "audit", "verify", "--dir", log.state, "--key", key, env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    )
    assert (done.returncode, "Verifying" in done.stderr, (log.state / "keys").exists()) == (0, True, False)


def test_a_cut_tail_shows_only_against_a_witness_and_the_broker_signs_no_fork_unasked(log):
    log.sql("DELETE FROM records WHERE task = ?", log.tasks[2])
    with Embedded(log.folder) as hub:
        hub.start()
        with refused("unavailable"):
            auditor(hub).checkpoint()
    log.sql("DELETE FROM records WHERE position = (SELECT max(position) FROM records)")
    log.drop_index()
    assert log.problems(witnessed=False) == ""
    assert f"its tail was cut. It now ends with record 29 of task {log.tasks[1]}" in log.problems()


def test_a_history_rewritten_and_signed_again_is_found(log):
    log.sql("DELETE FROM records WHERE task = ?", log.tasks[2])
    log.drop_index()
    honest = max((log.folder / "witness").iterdir())
    with Embedded(log.folder) as hub:
        for _ in range(2):
            busy_task(hub)
    assert log.problems(witnessed=False) == ""
    assert "history was rewritten, somewhere from the one after record" in log.problems()
    status, answer = log.command("checkpoint", "--since", honest)
    assert (status, "does not extend" in answer["error"]) == (1, True)


def test_the_index_is_rebuilt_to_the_same_root_and_keys_can_change(log, monkeypatch):
    before = log.command("checkpoint")[1]
    log.drop_index()
    monkeypatch.setattr(sealing, "BATCH", 10)
    assert log.command("checkpoint")[1] == before
    Workspace.open(log.state).keyring("audit").rotate()
    after = log.command("checkpoint")[1]
    assert (after["root"], after["checkpoint"] != before["checkpoint"]) == (before["root"], True)
    assert log.problems() == ""


def test_brokers_that_share_a_store_seal_one_log(log):
    def work(hub):
        for _ in range(3):
            busy_task(hub)
            auditor(hub).checkpoint()

    with Served(log.folder / "other", store=str(log.state / "broker.db")) as served:
        served.stop()
        shutil.copytree(log.state / "keys", served.folder / "keys", dirs_exist_ok=True)
        served.serve()
        served.workspace = Workspace.open(served.folder)
        with Embedded(log.folder) as hub, ThreadPoolExecutor(2) as pool:
            list(pool.map(work, [hub, served]))
    status, report = log.command("verify", "--checkpoint", log.folder / "witness")
    assert (status, "of 9 tasks" in report["proved"][0], len(report["not_proved"])) == (0, True, 1)


def test_checkpoints_reach_a_url_unprompted_and_again_after_a_failure(tmp_path):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(503 if len(received) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        configure(tmp_path, witnesses=[{"url": url, "allow_loopback": True}], witness_every="100ms")
        with Embedded(tmp_path) as hub:
            give_up_at = time.monotonic() + PATIENCE_SECONDS
            while len(received) < 2 and time.monotonic() < give_up_at:
                time.sleep(0.02)
            keys = notes.parse_keys(auditor(hub).public_key())
        server.shutdown()
    assert received[0] == received[1]
    assert notes.open_checkpoint(received[1], keys).size > 0
