"""Backup, restore and moving, between every two kinds of store."""

import json
import sqlite3
import stat
import threading
from contextlib import closing

import pytest
import yaml

from broker import InputError
from broker.audit import evidence, notes
from broker.core.reasons import Refusal
from broker.core.records import SYSTEM
from broker.service import transfers
from broker.workspace import Workspace
from tests.support.cable import Cable
from tests.support.fleet import Embedded, cli, echo, must_not_run, policy_with, refused
from tests.support.postgres import new_store, shared_server

TICKET = {"title": "Laptop will not boot", "queue": "it"}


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
def test_a_backup_under_load_restores_with_its_open_tasks_ended(url, into, tmp_path):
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


def test_a_move_keeps_the_log_and_the_open_tasks_and_retires_the_old_store(tmp_path):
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


def test_a_move_that_is_cut_short_leaves_one_store_stopped_and_is_run_again(tmp_path):
    with Embedded(tmp_path, store="broker.db") as hub, closing(Cable(shared_server())) as cable:
        root, target = hub.start(), new_store()
        cable.lose_answer_to = b"COPY records"
        with pytest.raises(Refusal, match="run this again"):
            transfers.move(Workspace.open(hub.folder), cable.url(target))
        with refused("unavailable"):
            root.spend()
        assert transfers.move(Workspace.open(hub.folder), target) > 0
    pointed_at(hub, target)
    with Embedded(tmp_path) as hub:
        hub.agent("orchestrator").accept(root.grant).spend()


def test_the_commands(hub, tmp_path):
    finished_task(hub)
    made = cli("store", "backup", tmp_path / "backup", "--dir", hub.folder, "--json")
    again = cli("store", "backup", tmp_path / "backup", "--dir", hub.folder)
    assert (again.returncode, "nothing is overwritten" in again.stderr) == (2, True)
    pointed_at(hub, "restored.db")
    restored = cli("store", "restore", tmp_path / "backup", "--dir", hub.folder, "--json")
    assert json.loads(restored.stdout) == {"records": json.loads(made.stdout)["records"] + 1, "tasks_ended": 0}
