"""The log's side of a PostgreSQL store: connections for threads, apart from the one that decisions use."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg

from broker.store import postgres_link
from broker.store.backend import StoreError

T = TypeVar("T")

KEPT_CONNECTIONS = 2
IDLE_SECONDS = 30  # then a sealer that has gone silent loses its lock, and another takes over
_ESCAPES = {0: "\x01\x02", 1: "\x01\x03"}  # text cannot hold NUL here


class PostgresSql:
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


class Pool:
    def __init__(self, url: str) -> None:
        self._url = url
        self._idle: list[psycopg.Connection[Any]] = []
        self._room = KEPT_CONNECTIONS

    def run(self, work: Callable[[PostgresSql], T]) -> T:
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
    values = [value.translate(_ESCAPES) if isinstance(value, str) else value for value in parameters]
    return statement.replace("?", "%s").encode(), values


def _unescaped(row: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        re.sub("\x01(.)", lambda escape: chr(ord(escape[1]) - 2), value)
        if type(value) is str and "\x01" in value
        else value
        for value in row
    )
