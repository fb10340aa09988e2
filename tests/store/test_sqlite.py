import asyncio
import sqlite3
import stat
import threading
from contextlib import closing
from functools import partial

import pytest

from broker import InputError
from broker.store import Sqlite, Store, batching, sqlite, sqlite_wal
from tests.store.rows import Counter, add_one
from tests.support.fleet import echo, must_not_run, refused


def test_it_is_private_and_every_commit_is_synced(tmp_path):
    with closing(Sqlite(str(tmp_path / "a b?.db"))) as store:
        assert [store._db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")] == [
            "wal",
            2,
        ]
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f"PRAGMA application_id = {sqlite.APPLICATION_ID}; PRAGMA user_version = 99", "format 99"),
        ("CREATE TABLE orders (id)", "another program"),
    ],
)
def test_a_database_that_it_cannot_read_is_left_alone(tmp_path, script, message):
    path = tmp_path / "broker.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        Sqlite(str(path))
    assert path.read_bytes() == before


async def test_a_caller_who_repeats_old_ids_does_not_have_each_batch_run_twice(tmp_path):
    path, runs = str(tmp_path / "broker.db"), []

    def is_found(ledger, id):
        runs.append(id)
        return ledger.get_new(Counter, id) is not None

    store = Store(Sqlite(path))
    await store.run(lambda ledger: [add_one(ledger, id) for id in "abcd"])
    await store.close()
    store = Store(Sqlite(path))
    assert [await store.run(partial(is_found, id=id)) for id in "abcd"] == [True] * 4
    await store.close()
    assert runs == list("aabcd")


def test_a_file_that_is_no_database(tmp_path):
    (tmp_path / "broker.db").write_text("notes" * 100)
    with pytest.raises(InputError, match="not a database"):
        Sqlite(str(tmp_path / "broker.db"))


def test_a_migration_is_whole_or_not_at_all(tmp_path, monkeypatch):
    path, released = str(tmp_path / "broker.db"), sqlite.MIGRATIONS
    with closing(Sqlite(path)) as store:
        store._db.execute("INSERT INTO state VALUES ('key', x'01')")
    monkeypatch.setattr(sqlite, "MIGRATIONS", [*released, "DELETE FROM state; SELECT broken;"])
    with pytest.raises(InputError):
        Sqlite(path)
    monkeypatch.setattr(sqlite, "MIGRATIONS", [*released, "UPDATE state SET key = key || '!';"])
    for _ in range(2):
        with closing(Sqlite(path)) as store:
            assert store.read("key!") == b"\x01"


def test_nothing_is_admitted_while_the_store_is_locked(hub, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_WAIT_SECONDS", 0.01)
    _, gate = hub.child(hub.start(), "search")
    with closing(sqlite3.connect(hub.folder / "broker.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with refused("unavailable"):
            gate.call("search_docs", {}, must_not_run)
    assert gate.call("search_docs", {}, echo) == {}


def test_nothing_is_admitted_or_charged_when_the_write_fails(hub):
    _, gate = hub.child(hub.start(), "search")
    with closing(sqlite3.connect(hub.folder / "broker.db")) as other:
        other.execute("CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT RAISE(FAIL, 'disk full'); END")
        for attempt in (gate.spend, lambda: gate.call("search_docs", {}, must_not_run)):
            with refused("unavailable"):
                attempt()
        other.execute("DROP TRIGGER full")
    assert gate.status().remaining[:2] == (20, 30)


def test_nothing_is_admitted_into_a_file_that_was_deleted(hub):
    _, gate = hub.child(hub.start(), "search")
    (hub.folder / "broker.db").unlink()
    with refused("unavailable"):
        gate.call("search_docs", {}, must_not_run)


@pytest.mark.parametrize(("quick", "stalled", "is_slow"), [(3600, 3600, False), (-1, 3600, True), (3600, -1, True)])
def test_only_a_slow_or_stalled_disk_is_waited_for_in_a_thread(tmp_path, monkeypatch, quick, stalled, is_slow):
    monkeypatch.setattr(sqlite, "QUICK_DISK_SECONDS", quick)
    monkeypatch.setattr(sqlite, "STALLED_DISK_SECONDS", stalled)
    threads = []

    def note_commit(statement):
        if statement == "COMMIT":
            threads.append(threading.current_thread())

    async def write_twice(backend):
        backend._db.set_trace_callback(note_commit)
        for key in ("a", "b"):
            await backend.begin(may_guess=False)
            await backend.commit([(key, b"1")], [], [])

    with closing(Sqlite(str(tmp_path / "broker.db"))) as backend:
        asyncio.run(write_twice(backend))
    assert [thread is threading.current_thread() for thread in threads] == [False, not is_slow]
    with closing(sqlite3.connect(tmp_path / "broker.db")) as db:
        assert db.execute("SELECT key FROM state ORDER BY key").fetchall() == [("a",), ("b",)]


def test_the_write_ahead_logs_stay_short_and_are_copied_only_beside_a_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_wal, "LONG_BYTES", 100_000)
    connections, readers_at_checkpoints, connect = [], [], sqlite_wal._connect

    def note_checkpoint(statement):
        if "wal_checkpoint" in statement:
            readers_at_checkpoints.append(connections[-2].in_transaction)

    def watched(path):
        connections.append(connect(path))
        connections[-1].set_trace_callback(note_checkpoint)
        return connections[-1]

    def add_tile(log):
        assert list(log.sql.execute("PRAGMA wal_autocheckpoint")) == [(0,)]
        with log.sql.transaction():
            log.sql.execute("INSERT INTO tiles SELECT 0, count(*), zeroblob(30000) FROM tiles")

    async def write(backend):
        for number in range(30):
            await backend.begin(may_guess=False)
            await backend.commit([(str(number), bytes(30_000))], [], [])
            if copying := backend._checkpointer._copying:
                copying.result()
            await backend.log(add_tile)

    monkeypatch.setattr(sqlite_wal, "_connect", watched)
    with closing(Sqlite(str(tmp_path / "broker.db"))) as backend:
        asyncio.run(write(backend))
        assert [path.stat().st_size < 200_000 for path in tmp_path.glob("*-wal")] == [True, True]
        assert len(backend.read_range("", "~", None)) == 30
    assert set(readers_at_checkpoints) == {True}
    assert len(readers_at_checkpoints) < 80  # two for each checkpoint, and 60 commits


async def test_commits_go_on_while_the_log_is_copied_and_then_it_restarts(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_wal, "LONG_BYTES", 100_000)
    may_copy, checkpoint = threading.Event(), sqlite_wal.checkpoint

    def held_up(path, passes):
        checkpoint(path, passes)
        assert may_copy.wait(30)

    async def write(key):
        await backend.begin(may_guess=False)
        await backend.commit([(key, bytes(30_000))], [], [])
        return (tmp_path / "broker.db-wal").stat().st_size

    monkeypatch.setattr(sqlite_wal, "checkpoint", held_up)
    with closing(Sqlite(str(tmp_path / "broker.db"))) as backend, closing(sqlite3.connect(backend.path)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM state").fetchall()  # so the first pass leaves some
        assert [await write(str(number)) for number in range(10)][-1] > 300_000
        reader.rollback()
        may_copy.set()
        backend._checkpointer._copying.result()
        assert await write("last") <= 100_000
        assert len(backend.read_range("", "~", None)) == 11


async def test_a_crowd_that_arrives_one_by_one_comes_to_share_commits(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "QUICK_DISK_SECONDS", 3600)  # so that no sync gives them time to pile up
    monkeypatch.setattr(sqlite, "STALLED_DISK_SECONDS", 3600)
    monkeypatch.setattr(batching, "LULL_SECONDS_EACH", 0.2)
    monkeypatch.setattr(batching, "MAX_LULL_SECONDS", 0.2)
    store, commits, answers = Store(Sqlite(str(tmp_path / "broker.db"))), [], []
    await store.run(lambda ledger: None)
    store.listeners.append(commits.append)
    for _ in range(600):
        answers.append(store.run(lambda ledger: ledger.record_system("note", {})))
        for _ in range(5):
            await asyncio.sleep(0)
    await asyncio.gather(*answers)
    await store.close()
    assert max(map(len, commits)) == batching.MAX_WAITED_FOR
