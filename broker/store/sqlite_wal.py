"""Copies SQLite's write-ahead log into the database, in place of SQLite's automatic checkpoints.

Before 3.51.3, a checkpoint can lose commits if another connection restarts the log just as it begins (SQLite's
"WAL-reset bug"). An open reader rules that out: either it keeps the log from being restarted, or it keeps the
checkpoint from copying anything.
"""

import asyncio
import os
import sqlite3
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

LONG_BYTES = 64 * 1024 * 1024  # a page that is written many times between checkpoints is copied once
PASSES = 3  # beside writers. Each copies what was written during the one before, and so leaves less
LOCK_WAIT_SECONDS = 0.1
# How the reader begins. The log restarts only once all of it is copied, so writers wait for the little that is left.
BESIDE_WRITERS, WITHOUT_WRITERS = "BEGIN", "BEGIN IMMEDIATE"


def take_over(db: sqlite3.Connection, schema: str) -> None:
    db.execute("PRAGMA wal_autocheckpoint = 0")
    # A log that restarts is cut to this, so only one that has since been written past it is larger.
    db.execute(f"PRAGMA {schema}.journal_size_limit = {LONG_BYTES}")


def is_long(path: str) -> bool:
    try:
        return os.stat(path + "-wal").st_size > LONG_BYTES
    except OSError:
        return False


def checkpoint(path: str, passes: tuple[str, ...] = (BESIDE_WRITERS, WITHOUT_WRITERS)) -> None:
    """If this fails, nothing is lost, and the next commit tries again."""
    with suppress(sqlite3.Error), closing(_connect(path)) as reader, closing(_connect(path)) as db:
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA checkpoint_fullfsync = ON")
        for begin in passes:
            reader.execute(begin)
            reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
            db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            reader.rollback()


class Checkpointer:
    """For a connection that writes without pause. Most of the log is copied in a thread, while commits go on."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "broker-checkpoint")
        self._copying: Future[None] | None = None

    def after_commit(self) -> None:
        if self._copying is None and is_long(self._path):
            self._copying = self._thread.submit(checkpoint, self._path, (BESIDE_WRITERS,) * PASSES)

    async def before_transaction(self) -> None:
        if self._copying and self._copying.done():
            self._copying = None
            if is_long(self._path):  # or another process has seen to it
                await asyncio.wrap_future(self._thread.submit(checkpoint, self._path, (WITHOUT_WRITERS,)))

    def close(self) -> None:
        self._thread.shutdown()


def _connect(path: str) -> sqlite3.Connection:
    return sqlite3.connect(Path(path).as_uri() + "?mode=rw", timeout=LOCK_WAIT_SECONDS, isolation_level=None, uri=True)
