"""The log's side of a PostgreSQL store: connections for threads, apart from the one that decisions use."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import psycopg

from broker.errors import InputError
from broker.store import postgres_link
from broker.store.backend import StoreError

KEPT_CONNECTIONS = 2
IDLE_SECONDS = 30  # then a sealer that has gone silent loses its lock, and another takes over
_ESCAPES = {0: "\x01\x02", 1: "\x01\x03"}  # text cannot hold NUL here


class PostgresSql:
    # With `shape =`, the planner may walk the primary key instead, through the whole log for a shape that is rare.
    FIRST_OF_EACH_SHAPE: ClassVar[str] = """
        ({shapes}) AS each,
        LATERAL (
            SELECT position FROM sealed WHERE shape BETWEEN each.shape AND each.shape AND {where}
            ORDER BY shape {way}, position {way} LIMIT {limit}
        ) AS some_of
    """

    def __init__(self, db: psycopg.Connection[Any]) -> None:
        self.db = db

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Iterable[Any]:
        # This cursor sends a statement as one message; `postgres_link.Link` says why that matters.
        cursor = psycopg.ClientCursor(self.db).execute(*_translated(statement, parameters))
        return [_unescaped(row) for row in cursor.fetchall()] if cursor.description else []

    def stream(self, statement: str, parameters: Sequence[Any], /) -> Iterable[Any]:
        return self.db.cursor(binary=True).stream(*_translated(statement, parameters))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.db.transaction():
            self.db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield

    def lock_head(self) -> None:
        self.db.execute("LOCK head IN EXCLUSIVE MODE")  # unlike an UPDATE, it comes before the snapshot

    def bodies(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        query = "SELECT position, body FROM records WHERE position > %s ORDER BY position LIMIT %s"
        return psycopg.ClientCursor(self.db).execute(query, (after, limit)).fetchall()

    def scrub(self, *, rewrite: bool) -> bool:
        """Never whole: the server's write-ahead log, its archives and its standbys are out of our reach."""
        self.db.execute("DELETE FROM news")
        if rewrite:
            self.db.execute("VACUUM FULL state, records, news")
        return False

    def unload(self, table: str) -> Generator[tuple[Any, ...]]:
        self._lift_time_limits()
        with self.db.cursor(binary=True) as cursor:
            for row in cursor.stream(f"SELECT * FROM {table} ORDER BY 1".encode()):
                yield (row[0].decode(), row[1]) if table == "state" else _unescaped(row)

    @contextmanager
    def filling(self) -> Iterator[None]:
        with self.transaction():
            self._lift_time_limits()
            self.db.execute("LOCK store, head IN ACCESS EXCLUSIVE MODE")
            if self.db.execute("SELECT 1 FROM records LIMIT 1").fetchone():
                raise InputError("that database holds a store already, and nothing is overwritten: name an empty one")
            yield
            # A commit without news, so that a broker which is connected already forgets what it has read.
            self.db.execute(
                "UPDATE store SET commits = commits + 1, position = (SELECT coalesce(max(position), 0) FROM records)"
            )

    def load(self, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
        self.db.execute(f"DELETE FROM {table}".encode())
        with self.db.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write_row((row[0].encode(), row[1]) if table == "state" else _escaped(row))
        self.db.execute(f"ANALYZE {table}".encode())

    def _lift_time_limits(self) -> None:
        """For this transaction: a copy lasts as long as the store is large, and pauses whenever its other end does."""
        self.db.execute("""
            SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN (
                'statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout', 'tcp_user_timeout'
            )
        """)


class Pool:
    def __init__(self, url: str) -> None:
        self._url = url
        self._idle: list[psycopg.Connection[Any]] = []
        self._room = KEPT_CONNECTIONS

    def run[T](self, work: Callable[[PostgresSql], T]) -> T:
        try:
            db = self._take()
            try:
                result = work(PostgresSql(db))
            except BaseException:
                db.close()
                raise
        except psycopg.Error as error:
            raise StoreError(str(error)) from error
        if len(self._idle) < self._room and db.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._idle.append(db)
        else:
            db.close()
        return result

    def close(self) -> None:
        self._room = 0
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take(self) -> psycopg.Connection[Any]:
        with suppress(IndexError):
            while db := self._idle.pop():
                try:
                    db.execute("")  # the server may have restarted
                    return db
                except psycopg.Error:
                    db.close()
        return postgres_link.connect(self._url, idle_seconds=IDLE_SECONDS)


def _translated(statement: str, parameters: Sequence[Any]) -> tuple[bytes, list[Any]]:
    return statement.replace("?", "%s").encode(), _escaped(parameters)


def _escaped(values: Sequence[Any]) -> list[Any]:
    return [value.translate(_ESCAPES) if isinstance(value, str) else value for value in values]


def _unescaped(row: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        re.sub("\x01(.)", lambda escape: chr(ord(escape[1]) - 2), value)
        if type(value) is str and "\x01" in value
        else value
        for value in row
    )
