"""SQLite, in WAL mode with every commit synced. Any number of processes on one machine may share the file.

Statements run on the event loop, and only the sync of a slow disk in a thread: sqlite3 gives up the interpreter lock at
each step, so a thread that ran them all would wait for the busy loop again and again.
"""

import asyncio
import os
import random
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from operator import itemgetter
from pathlib import Path

from broker.core.records import Entry
from broker.errors import InputError
from broker.identity import private_files
from broker.store import sqlite_log, sqlite_wal
from broker.store.backend import Backend, Changes, StoreError, Turn, WrongGuess, require_known_format
from broker.store.clock import wall_clock_ms
from broker.store.log import Log

APPLICATION_ID = int.from_bytes(b"A2TB")
LOCK_WAIT_SECONDS = 3.0
PAGE_BYTES = 2048  # half the default: each new ID costs a whole page of the index, to write and to sync
QUICK_DISK_SECONDS = 0.000_5  # below this, handing a sync to a thread and back costs more than it frees
STALLED_DISK_SECONDS = 0.05  # one such wait is enough to keep the next off the event loop
TURNS_WITHOUT_GUESSING = (
    100  # after a wrong guess, so that a caller who repeats old IDs cannot have each batch run twice
)

# Step N takes a database from format N to N + 1. A released step never changes.
MIGRATIONS = [
    # `state` keeps its rowid: without one, a large value would be read whenever a neighbouring key is looked up.
    """
    CREATE TABLE state (key TEXT NOT NULL UNIQUE, value BLOB NOT NULL);
    CREATE TABLE records (
        position INTEGER PRIMARY KEY, task TEXT NOT NULL, seq INTEGER NOT NULL, body BLOB NOT NULL, text BLOB,
        UNIQUE (task, seq)
    );
    """,
    # A remote job moves into its grant's row, but for its reply.
    """
    UPDATE state SET value = CAST(
        json_set(CAST(state.value AS TEXT), '$.remote_job', json_remove(CAST(job.value AS TEXT), '$.id', '$.reply'))
    AS BLOB)
    FROM state AS job WHERE job.key GLOB 'remote-job:*' AND state.key = 'grant:' || substr(job.key, 12);
    UPDATE state SET key = 'remote-reply:' || substr(key, 12)
    WHERE key GLOB 'remote-job:*' AND json_type(CAST(value AS TEXT), '$.reply') IS NOT NULL;
    DELETE FROM state WHERE key GLOB 'remote-job:*';
    """,
]


class Sqlite(Backend):
    BEGIN = "BEGIN IMMEDIATE"

    def __init__(self, path: str) -> None:
        self.path = self.name = path
        try:
            with private_files.locked(Path(path).parent):  # switching to WAL does not wait for other processes
                if not os.path.exists(path):
                    sqlite_log.remove_index(path)  # it is of some earlier store
                    Path(path).touch(0o600)
                self._db = self._connect()
                with ExitStack() as on_error:
                    on_error.callback(self._db.close)
                    _migrate(self._db, path)
                    self._index = sqlite_log.open_index(path)
                    on_error.pop_all()
            self._db.execute("PRAGMA busy_timeout = 0")  # `begin` waits without blocking the loop
        except sqlite3.Error as error:
            raise InputError(f"{path}: cannot open the store: {error}") from None
        self._file = os.stat(path)
        self._data_version = -1
        self._guessed: list[str] = []
        self._may_guess, self._wary_turns = False, 0
        self._disk_waits = deque([QUICK_DISK_SECONDS], maxlen=16)  # of the latest commits
        self._sync_thread = ThreadPoolExecutor(1, "broker-commit")
        self._checkpointer = sqlite_wal.Checkpointer(path)

    async def begin(self, *, may_guess: bool) -> Turn:
        await self._checkpointer.before_transaction()
        give_up_at = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                self._db.execute(self.BEGIN)
                (version,) = self._db.execute("PRAGMA data_version").fetchone()
                break
            except sqlite3.Error as error:
                busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > give_up_at:
                    raise StoreError(str(error)) from error
            await asyncio.sleep(random.uniform(0.0005, 0.003))
        self._guessed, self._may_guess = [], may_guess and not self._wary_turns
        self._wary_turns = max(0, self._wary_turns - 1)
        stale, self._data_version = version != self._data_version, version
        return Turn(wall_clock_ms(), None if stale else ())

    async def reading[T](self, work: Callable[[], T]) -> T:
        return work()

    def read(self, key: str) -> bytes | None:
        try:
            row = self._db.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error
        return row[0] if row else None

    def read_new(self, key: str) -> bytes | None:
        if not self._may_guess:
            return self.read(key)
        self._guessed.append(key)
        return None

    def read_range(self, after: str, before: str, limit: int | None) -> list[tuple[str, bytes]]:
        query = "SELECT key, value FROM state WHERE key > ? AND key < ? ORDER BY key LIMIT ?"
        try:
            return self._db.execute(query, (after, before, limit or -1)).fetchall()
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error

    async def commit(self, changes: Changes, entries: list[Entry], erased: list[tuple[str, int]]) -> None:
        db = self._db
        try:
            self._write_rows(dict(changes))
            if not changes:
                db.execute("COMMIT")
                self._require_same_file()
                return
            db.executemany(
                "INSERT INTO records (task, seq, body, text) VALUES (?, ?, ?, ?)",
                [(record.task, record.seq, body, text) for record, body, text in entries],
            )
            if erased:
                db.executemany("UPDATE records SET text = NULL WHERE task = ? AND seq = ?", erased)
            if min(self._disk_waits) < QUICK_DISK_SECONDS and self._disk_waits[-1] < STALLED_DISK_SECONDS:
                self._sync()
            else:
                await self._sync_in_thread()
            self._require_same_file()
            self._checkpointer.after_commit()
        except (sqlite3.Error, OSError) as error:
            raise StoreError(str(error)) from error

    async def rollback(self) -> None:
        with suppress(sqlite3.Error):  # a failed write may have rolled back already
            self._db.rollback()

    async def query[T](self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` in a thread, on a connection of its own, so that it holds up no decision."""

        def on_own_connection() -> T:
            try:
                with closing(self._connect()) as db:
                    return work(db)
            except sqlite3.Error as error:
                raise StoreError(str(error)) from error

        return await asyncio.to_thread(on_own_connection)

    async def log[T](self, work: Callable[[Log], T]) -> T:
        return await self.query(lambda db: work(Log(sqlite_log.SqliteSql(db, self.path))))

    def close(self) -> None:
        self._index.close()
        self._sync_thread.shutdown()
        self._checkpointer.close()
        self._db.close()

    def _write_rows(self, rows: dict[str, bytes | None]) -> None:
        """Most guesses are checked for free: a plain insert fails if the row is there."""
        if self._guessed:
            new = [(key, rows.pop(key, None)) for key in self._guessed]
            try:
                self._db.executemany("INSERT INTO state VALUES (?, ?)", filter(itemgetter(1), new))
                is_wrong = any(self.read(key) is not None for key, value in new if value is None)
            except sqlite3.IntegrityError:
                is_wrong = True
            if is_wrong:
                self._wary_turns = TURNS_WITHOUT_GUESSING
                raise WrongGuess
        if None in rows.values():
            self._db.executemany("DELETE FROM state WHERE key = ?", [(key,) for key in rows if rows[key] is None])
        if rows:
            upsert = "INSERT INTO state VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
            self._db.executemany(upsert, filter(itemgetter(1), rows.items()))

    def _sync_in_thread(self) -> asyncio.Future[None]:
        """Returns once the thread runs. Otherwise it would get the interpreter lock only when the loop fell idle."""
        (running := threading.Lock()).acquire()
        synced = self._sync_thread.submit(self._sync, running.release)
        running.acquire()
        return asyncio.wrap_future(synced)

    def _sync(self, on_start: Callable[[], None] = lambda: None) -> None:
        began = time.perf_counter() - time.thread_time()
        on_start()
        self._db.commit()
        self._disk_waits.append(time.perf_counter() - time.thread_time() - began)

    def _require_same_file(self) -> None:
        """SQLite goes on writing to a file that was deleted or replaced, and what it writes there is lost."""
        if not os.path.samestat(self._file, os.stat(self.path)):
            raise StoreError(f"{self.path} was replaced while it was open")

    def _connect(self) -> sqlite3.Connection:
        uri = Path(self.path).as_uri() + "?mode=rw"
        db = sqlite3.connect(uri, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain sync stops at the drive's cache
        sqlite_wal.take_over(db, "main")
        db.execute("PRAGMA secure_delete = ON")  # or erased text would stay in free pages
        return db


def _migrate(db: sqlite3.Connection, path: str) -> None:
    (owner,) = db.execute("PRAGMA application_id").fetchone()
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if owner != APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise InputError(f"{path} is another program's database")
    require_known_format(path, version, len(MIGRATIONS))
    db.execute(f"PRAGMA page_size = {PAGE_BYTES}")  # only a new file takes it
    if db.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
        raise InputError(f"{path}: this file system cannot hold a write-ahead log; use a local disk")
    if 0 < version < len(MIGRATIONS):
        _keep_others_out(db, path)
    for number, step in enumerate(MIGRATIONS[version:], version + 1):
        stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
        db.executescript(f"BEGIN IMMEDIATE; {step} {stamp} COMMIT;")
    db.executescript("PRAGMA locking_mode = NORMAL; SELECT 1 FROM sqlite_master")  # the next read lets go


def _keep_others_out(db: sqlite3.Connection, path: str) -> None:
    """An older broker that still runs would not notice the new format, and would spoil the rows that it rewrites."""
    try:
        db.executescript("SELECT 1 FROM sqlite_master")  # a log that is first opened under this lock keeps it for good
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise InputError(f"{path} needs a newer format, and is in use: stop the older brokers first") from None
