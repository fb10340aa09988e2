"""Backup, restore and moving, between every two kinds of store."""

import asyncio
import json
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from broker import InputError
from broker.audit import evidence, notes
from broker.cli import main
from broker.core.principals import Person
from broker.core.reasons import Refusal
from broker.core.records import SYSTEM
from broker.service import sessions, transfers
from broker.service.sessions import LOCAL_ISSUER
from broker.store import copying, open_backend, postgres_log, sqlite_log
from broker.store.backend import StoreError
from broker.store.batching import Moved
from broker.store.sqlite_log import SqliteSql
from broker.workspace import Workspace
from tests.store.rows import Counter
from tests.support.cable import Cable
from tests.support.fleet import Embedded, echo, must_not_run, policy_with, refused
from tests.support.postgres import new_store, shared_server

TICKET = {"title": "Laptop will not boot", "queue": "it"}


@pytest.fixture
def cli(capsys):
    """In this process, which saves an interpreter's start each time."""

    def command(name, *arguments):
        capsys.readouterr()
        return subprocess.CompletedProcess(name, main.run(name, list(map(str, arguments))), *capsys.readouterr())

    return command


def pointed_at(hub, store):
    path = hub.folder / "broker.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_bytes()) | {"store": store}))
    return Workspace.open(hub.folder)


def finished_task(hub):
    root = hub.start(conversation="nul \0 in a key")
    hub.child(root, "search")[1].call("search_docs", {}, echo)
    root.finish()
    return root.trace_id


@pytest.mark.parametrize("into", ["sqlite", "postgres"])
def test_a_backup_under_load_restores_with_its_open_tasks_ended(url, into, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_log, "LOADED_AT_ONCE", 7)
    with Embedded(tmp_path, policy_with(limits={"task_rate": "99999/m"}), store=url) as hub:
        done, root, stop = finished_task(hub), hub.start(), threading.Event()
        audit = hub.person("ada", ["admin"], "42").audit
        file, key = audit.evidence(done), audit.public_key()
        load = threading.Thread(target=lambda: [finished_task(hub) for _ in iter(stop.is_set, True)])
        load.start()
        try:
            records = transfers.backup(Workspace.open(hub.folder), tmp_path / "backup")
        finally:
            stop.set()
            load.join()
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "backup").iterdir()} == {0o600}

    workspace = pointed_at(hub, new_store() if into == "postgres" else "restored.db")
    restored, ended = transfers.restore(workspace, tmp_path / "backup", "olga")
    assert restored > records and ended >= 1
    with pytest.raises(InputError, match="nothing is overwritten"):
        transfers.restore(workspace, tmp_path / "backup", "olga")
    with Embedded(tmp_path) as hub:
        with refused("grant_ended"):
            hub.agent("orchestrator").accept(root.grant)
        audit = hub.person("ada", ["admin"], "42").audit
        for each in (file, audit.evidence(done), audit.evidence(root.trace_id), audit.evidence(finished_task(hub))):
            assert evidence.verify(each, notes.parse_keys(key)).verdict == "verified"
        assert len(hub.records(SYSTEM, "store_restored")) == 1


def test_a_backup_that_was_edited_restores_nothing(url, tmp_path):
    with Embedded(tmp_path, store="first.db") as hub:
        finished_task(hub)
    transfers.backup(Workspace.open(hub.folder), tmp_path / "backup")
    transfers.backup(Workspace.open(hub.folder), tmp_path / "edited")
    with closing(sqlite3.connect(tmp_path / "edited/broker.db")) as db, db:
        db.execute("UPDATE records SET body = CAST(replace(body, 'alice', 'alicf') AS BLOB) WHERE seq = 1")
    with pytest.raises(Refusal, match="does not verify"):
        transfers.restore(pointed_at(hub, url), tmp_path / "edited", "olga")
    assert transfers.restore(pointed_at(hub, url), tmp_path / "backup", "olga")[1] == 0


def test_a_move_keeps_the_log_and_the_open_tasks_and_retires_the_old_store(tmp_path, cli):
    with Embedded(tmp_path, store="broker.db") as hub:
        _, gate = hub.child(hub.start(), "tickets")
        gate.call("create_ticket", TICKET, lambda **_: "INC-1")
        (tmp_path / "before.checkpoint").write_text(hub.person("ada", ["admin"], "42").audit.checkpoint().note)
        moved = cli("store", "move", new_store(), "--dir", hub.folder)
        assert "restart the brokers" in moved.stdout, moved.stderr
        with refused("unavailable"):
            gate.spend()
    assert "# An SQLite file" in (hub.folder / "broker.yaml").read_text()

    with Embedded(tmp_path) as hub:
        assert hub.engine.service.workspace.store_url.startswith("postgresql://")
        assert hub.agent("tickets").accept(gate.grant).call("create_ticket", TICKET, must_not_run) == "INC-1"
        finished_task(hub)
    checked = cli("audit", "verify", "--dir", hub.folder, "--checkpoint", tmp_path / "before.checkpoint", "--json")
    assert json.loads(checked.stdout)["verdict"] == "verified"


def test_a_move_into_a_used_database_changes_nothing(hub, tmp_path):
    with Embedded(tmp_path / "other", store=(used := new_store())):
        pass
    with pytest.raises(InputError, match="nothing is overwritten"):
        transfers.move(Workspace.open(hub.folder), used)
    finished_task(hub)


@pytest.mark.parametrize("by_first_release", [False, True])
def test_a_move_that_is_cut_short_leaves_one_store_stopped_and_is_run_again(tmp_path, by_first_release):
    with Embedded(tmp_path, store="broker.db") as hub, closing(Cable(shared_server())) as cable:
        root, target = hub.start(), new_store()
        cable.lose_answer_to = b"COPY records"
        with pytest.raises(Refusal, match="run this again"):
            transfers.move(Workspace.open(hub.folder), cable.url(target))
        with refused("unavailable"):
            root.spend()
        with closing(open_backend(Workspace.open(hub.folder).store_url)) as source:
            mark = copying.moved(source)
            without_port = Moved(id="", to=f"postgresql://127.0.0.1/{target.rpartition('/')[2]}")
            copying.mark_moved(source, mark, on_usual_port := replace(mark, to=without_port.to))
            with pytest.raises(InputError, match="was cut short"):
                transfers.move(Workspace.open(hub.folder), cable.url(target))
            copying.mark_moved(source, on_usual_port, without_port if by_first_release else mark)
        assert transfers.move(Workspace.open(hub.folder), cable.url(target)) > 0
    pointed_at(hub, target)
    with Embedded(tmp_path) as hub:
        hub.agent("orchestrator").accept(root.grant).spend()


def test_the_commands(hub, tmp_path, cli):
    finished_task(hub)
    made = cli("store", "backup", tmp_path / "backup", "--dir", hub.folder, "--json")
    again = cli("store", "backup", tmp_path / "backup", "--dir", hub.folder)
    assert (again.returncode, "nothing is overwritten" in again.stderr) == (2, True)
    pointed_at(hub, "restored.db")
    restored = cli("store", "restore", tmp_path / "backup", "--dir", hub.folder, "--json")
    said = json.loads(restored.stdout)
    assert "disabled, revoked or erased" in said.pop("next")
    assert said == {"records": json.loads(made.stdout)["records"] + 1, "tasks_ended": 0}


def test_a_backup_on_a_disk_that_fills_at_the_end_is_no_backup(hub, tmp_path):
    """SQLite says nothing when it cannot fold its write-ahead log into the file, and the rows stay in that log."""

    def pad(ledger):
        for number in range(100):
            ledger.put(Counter(id=str(number), padding="x" * 50_000))
            ledger.record_system("note", {}, {"said": "x" * 50_000})

    async def write():
        await hub.engine.service.store.run(pad)

    hub.run(write())
    limited = f"""
import resource, sys
from broker.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (8_000_000, 8_000_000))
sys.argv[1:] = ["store", "backup", {str(tmp_path / "backup")!r}, "--dir", {str(hub.folder)!r}]
main()
"""
    done = subprocess.run([sys.executable, "-c", limited], capture_output=True, text=True, check=False)
    assert (done.returncode, list((tmp_path / "backup").glob("broker*"))) == (1, []), done.stdout
    assert "disk" in done.stderr


def test_a_store_that_was_moved_is_not_moved_or_backed_up_again(hub, tmp_path):
    """As from a second broker's folder, or a nightly job's, whose broker.yaml still names it."""
    root, workspace = hub.start(), Workspace.open(hub.folder)
    transfers.move(workspace, str(tmp_path / "new.db"))
    for again in (
        lambda: transfers.move(workspace, str(tmp_path / "second.db")),
        lambda: transfers.move(workspace, str(tmp_path / "new.db")),
        lambda: transfers.backup(workspace, tmp_path / "backup"),
    ):
        with pytest.raises(InputError, match=r"was moved to .*new\.db"):
            again()
    with refused("unavailable"):
        root.spend()


def test_after_a_move_whose_end_is_unknown_the_old_store_never_resumes(tmp_path, monkeypatch):
    with Embedded(tmp_path, store="broker.db") as hub, closing(Cable(shared_server())) as cable:
        root, workspace, target = hub.start(), Workspace.open(hub.folder), cable.url(new_store())
        copy = transfers._copy

        def copied_unbeknown(*arguments):
            copy(*arguments)
            raise StoreError("the answer to the commit was lost")

        with monkeypatch.context() as patch, pytest.raises(Refusal, match="run this again"):
            patch.setattr(transfers, "_copy", copied_unbeknown)
            transfers.move(workspace, target)
        with pytest.raises(InputError, match="set `store`"):
            transfers.move(workspace, target)
        with pytest.raises(InputError, match="was cut short"):
            transfers.move(workspace, str(tmp_path / "second.db"))
        with refused("unavailable"):
            root.spend()


def test_the_databases_time_limits_do_not_end_a_long_copy(tmp_path, monkeypatch):
    with Embedded(tmp_path, store=(url := new_store())) as hub:
        finished_task(hub)
    monkeypatch.setattr(postgres_log, "IDLE_SECONDS", 0.5)
    load = SqliteSql.load

    def slowly(sql, table, rows):
        load(sql, table, rows)
        time.sleep(0.6 * (table == "records"))

    monkeypatch.setattr(SqliteSql, "load", slowly)
    assert transfers.backup(Workspace.open(hub.folder), tmp_path / "backup") > 0
    with closing(open_backend(url + "?options=-cstatement_timeout%3D60s")) as backend:

        def limit_while_copying(log):
            with log.sql.transaction():
                list(log.sql.unload("head"))
                return log.sql.execute("SHOW statement_timeout")

        assert asyncio.run(backend.log(limit_while_copying)) == [("0",)]


def test_a_restore_signs_everyone_out(tmp_path):
    """Or a session that was ended after the backup, perhaps because it was stolen, would work again."""
    with Embedded(tmp_path, store="broker.db") as hub:
        service = hub.engine.service
        person, kid = Person("olga", ("admin",), "ops"), service.workspace.keyring("issuer").current[0]
        voucher = sessions.Voucher(person, LOCAL_ISSUER, "nonce", hub.clock.now + 60_000, kid)
        cookie = hub.run(sessions.begin(service, voucher))
        assert hub.run(sessions.person_of(service, cookie))
        transfers.backup(Workspace.open(hub.folder), tmp_path / "backup")
    transfers.restore(pointed_at(hub, "restored.db"), tmp_path / "backup", "olga")
    with Embedded(tmp_path) as hub:
        assert hub.run(sessions.person_of(hub.engine.service, cookie)) is None


@pytest.mark.parametrize("name", ["broker.db", "broker.db.index"])
@pytest.mark.parametrize("harm", [lambda path: path.write_bytes(b""), Path.unlink], ids=["emptied", "missing"])
def test_a_backup_that_is_not_whole_restores_nothing(hub, tmp_path, name, harm):
    transfers.backup(Workspace.open(hub.folder), tmp_path / "backup")
    harm(tmp_path / "backup" / name)
    with pytest.raises(InputError, match="not a whole backup"):
        transfers.restore(pointed_at(hub, "restored.db"), tmp_path / "backup", "olga")


@pytest.mark.parametrize("store", ["host=db password=hunter2", "postgresql:/db/x", "Postgres//db/x", "${DATABASE_URL}"])
def test_a_mistyped_database_is_not_taken_for_a_file(hub, store):
    with pytest.raises(InputError, match="store: name a database as postgresql://") as caught:
        pointed_at(hub, store)
    assert "hunter2" not in str(caught.value)


def test_retiring_before_the_new_key_signs_does_not_seem_to_have_worked(hub, cli):
    hub.start()
    assert cli("keys", "rotate", "grants", "--after", "10m", "--dir", hub.folder).returncode == 0
    early = cli("keys", "retire", "grants", "--dir", hub.folder)
    assert (early.returncode, "nothing was retired" in early.stderr) == (2, True)
