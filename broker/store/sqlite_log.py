"""The log's side of an SQLite store.

The Merkle tree and the search index have a file of their own, beside the store. SQLite has one write lock for each
file, so sealing neither waits for decisions nor holds them up. That file is rebuilt from the records if it is removed.
"""

import os
import sqlite3
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from broker.errors import InputError
from broker.store import sqlite_wal
from broker.store.log import SCHEMA

INDEX_FORMAT = 1
LOADED_AT_ONCE = 20_000  # rows. In one transaction, a copy would need its size again for the write-ahead log.
REWRITTEN_UNASKED_BYTES = 64 * 1024 * 1024  # decisions wait while the file is rewritten, and give up after seconds


def index_path(store_path: str) -> str:
    return store_path + ".index"


def remove_index(store_path: str) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(index_path(store_path) + suffix).unlink(missing_ok=True)


def open_index(store_path: str) -> sqlite3.Connection:
    """Makes the file if need be. Keep the connection: the last one to close would fold up the write-ahead log."""
    path = Path(index_path(store_path))
    if not path.exists():
        remove_index(store_path)
        path.touch(0o600)
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        db.execute("PRAGMA journal_mode = WAL")
        if db.execute("PRAGMA user_version").fetchone() != (INDEX_FORMAT,):
            # Only under this spelling is a primary key the row's own number.
            schema = SCHEMA.replace("BIGINT", "INTEGER").replace("BYTEA", "BLOB")
            db.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {INDEX_FORMAT}; COMMIT;")
    except sqlite3.Error as error:
        db.close()
        raise InputError(f"{path}: {error}. Remove it, and it is rebuilt from the records") from None
    return db


class SqliteSql:
    # Under an ORDER BY and a LIMIT, SQLite leaves each member of the list as soon as no more of its rows can count.
    FIRST_OF_EACH_SHAPE: ClassVar[str] = "sealed WHERE shape IN ({shapes}) AND {where}"

    def __init__(self, db: sqlite3.Connection, store_path: str) -> None:
        self._db, self._path = db, store_path
        db.execute("ATTACH ? AS derived", (Path(index_path(store_path)).as_uri() + "?mode=rw",))
        db.execute("PRAGMA derived.synchronous = FULL")
        sqlite_wal.take_over(db, "derived")

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Iterable[Any]:
        return self._db.execute(statement, parameters)

    stream = execute

    def lock_head(self) -> None:
        self._db.execute("UPDATE head SET size = size")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN")  # IMMEDIATE would lock the store's own file too
        changes = self._db.total_changes
        with self._db:
            yield
        if self._db.total_changes > changes:
            for path in filter(sqlite_wal.is_long, (self._path, index_path(self._path))):
                sqlite_wal.checkpoint(path)

    def bodies(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        # As one value, since sqlite3 gives up the interpreter lock for each row. A body has no line break.
        query = """
            SELECT CAST(group_concat(position || ' ' || body, x'0a') AS BLOB)
            FROM (SELECT position, body FROM records WHERE position > ? ORDER BY position LIMIT ?)
        """
        [(joined,)] = self._db.execute(query, (after, limit))
        lines = [line.partition(b" ") for line in (joined.split(b"\n") if joined else ())]
        return sorted([(int(position), body) for position, _, body in lines])

    def scrub(self, *, rewrite: bool) -> bool:
        # secure_delete zeroes what is freed, but a page that was once rearranged can keep an old copy in its gap.
        rewrite = rewrite or os.path.getsize(self._path) <= REWRITTEN_UNASKED_BYTES
        if rewrite:
            self._db.execute("VACUUM main")
        [(busy, _, _)] = self._db.execute("PRAGMA main.wal_checkpoint(TRUNCATE)")
        return rewrite and not busy

    def unload(self, table: str) -> Generator[tuple[Any, ...]]:
        yield from self._db.execute(f"SELECT * FROM {table}")

    def filling(self) -> AbstractContextManager[object]:
        return nullcontext()  # `copying` fills only a new file, which nobody else knows of

    def load(self, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
        columns = self._db.execute(f"SELECT * FROM {table} LIMIT 0").description
        insert, rows, count = f"INSERT INTO {table} VALUES ({','.join('?' * len(columns))})", iter(rows), LOADED_AT_ONCE
        self._db.execute(f"DELETE FROM {table}")
        while count == LOADED_AT_ONCE:
            with self.transaction():
                count = self._db.executemany(insert, islice(rows, LOADED_AT_ONCE)).rowcount
