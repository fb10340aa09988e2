"""Copies SQLite's write-ahead log into the database, in place of SQLite's automatic checkpoints.

Before 3.51.3, a checkpoint can lose commits if another connection restarts the log just as it begins (SQLite's
"WAL-reset bug"). An open reader rules that out: either it keeps the log from being restarted, or it keeps the
checkpoint from copying anything.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

LONG_BYTES = 32 * 1024 * 1024
LOCK_WAIT_SECONDS = 0.1


def take_over(db: sqlite3.Connection, schema: str) -> None:
    db.execute("PRAGMA wal_autocheckpoint = 0")
    # A log that restarts is cut to this, so only one that has since been written past it is larger.
    db.execute(f"PRAGMA {schema}.journal_size_limit = {LONG_BYTES}")


def is_long(path: str) -> bool:
    try:
        return os.stat(path + "-wal").st_size > LONG_BYTES
    except OSError:
        return False


def checkpoint(path: str) -> None:
    """If this fails, nothing is lost, and the next commit tries again."""
    with suppress(sqlite3.Error), closing(_connect(path)) as reader, closing(_connect(path)) as db:
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA checkpoint_fullfsync = ON")
        # The log restarts only once all of it is copied, so other writers wait for the little that is left.
        for begin in ("BEGIN", "BEGIN IMMEDIATE"):
            reader.execute(begin)
            reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
            db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            reader.rollback()


def _connect(path: str) -> sqlite3.Connection:
    return sqlite3.connect(Path(path).as_uri() + "?mode=rw", timeout=LOCK_WAIT_SECONDS, isolation_level=None, uri=True)
