"""PostgreSQL, for any number of brokers.

Brokers take turns: each batch of decisions runs under one advisory lock. So batches are serial, absent keys and ranges
included, and records get their positions in the order of commits. A turn costs two round trips:

1. `take_turn` waits for the lock, and brings the time and the rows that other brokers have written since our last.
2. `end_turn` writes and commits. A key that is not in the mirror is nearly always a new ID, so it was guessed to be
   absent; this step checks the guesses first, and after a wrong one the batch runs again without guessing.

A range costs a round trip of its own. Decisions run in a greenlet, so that the event loop goes on during it.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from contextvars import copy_context
from itertools import accumulate
from typing import Any

import msgspec
import psycopg
from greenlet import getcurrent, greenlet

from broker.core.records import Entry
from broker.errors import InputError
from broker.identity.tokens import CLOCK_SKEW_SECONDS
from broker.store import postgres_link, postgres_schema
from broker.store.backend import Backend, Changes, StoreError, Turn, WrongGuess
from broker.store.clock import wall_clock_ms
from broker.store.log import Log
from broker.store.mirror import Mirror
from broker.store.postgres_link import Link
from broker.store.postgres_log import Pool

ANNOUNCED_BYTES = 4096  # of a larger row, other brokers hear only that it has changed

log = logging.getLogger("broker.store")


class _News(msgspec.Struct, array_like=True):
    """What one commit changed. The values that `sizes` measures are stored beside this, end to end."""

    sizes: dict[str, int]
    large: list[str]
    deleted: list[str]


_decode_news = msgspec.msgpack.Decoder(_News).decode


class Postgres(Backend):
    def __init__(self, url: str) -> None:
        self.url, self.name = url, postgres_link.name_of(url)
        try:
            with ExitStack() as on_error:
                db = on_error.enter_context(self._connect())
                postgres_schema.migrate(db, self.name)
                if db.execute("SHOW fsync").fetchone() != ("on",):
                    log.warning("%s has fsync off: a power cut can lose or damage what was acknowledged", self.name)
                on_error.pop_all()
        except psycopg.Error as error:
            raise InputError(f"{self.name}: cannot open the store: {error}") from None
        self._link: Link | None = Link(db)
        self._pool = Pool(url)
        self._mirror = Mirror()
        self._seen: int | None = None  # the number of commits that the mirror reflects
        self._guessed: list[str] | None = None
        self._heard_news = False

    async def begin(self, *, may_guess: bool) -> Turn:
        asked_at = wall_clock_ms()
        store_format, commits, now, news = await self._take_turn()
        if int(store_format) != len(postgres_schema.MIGRATIONS):
            raise StoreError(f"{self.name} now has format {int(store_format)}: upgrade the broker")
        # Tokens and certificates expire by this machine's clock. And if the database's is the one that has leapt,
        # the ledger could never be brought back from there.
        if (skew := max(asked_at - int(now), int(now) - wall_clock_ms()) / 1000) > CLOCK_SKEW_SECONDS:
            raise StoreError(f"this machine's clock and the database's differ by {skew:.0f} s")
        self._guessed = [] if may_guess and self._seen is not None else None
        return Turn(int(now), self._catch_up(int(commits), news.decode().split() if news else []))

    async def reading[T](self, work: Callable[[], T]) -> T:
        worker = greenlet(work)
        worker.gr_context = copy_context()
        step = worker.switch()
        while not worker.dead:
            try:
                rows = await self._ask(step, quick=True)
            except StoreError as error:
                step = worker.throw(error)
            else:
                step = worker.switch(rows)
        return step  # type: ignore[no-any-return]

    def read(self, key: str) -> bytes | None:
        if key in self._mirror:
            return self._mirror[key]
        encoded = key.encode()
        if self._guessed is not None:
            self._guessed.append(key)
            return None
        rows = _select(f"key = {_bytes(encoded)}")
        value = self._mirror[key] = rows[0][1] if rows else None
        return value

    def read_range(self, after: str, before: str, limit: int | None) -> list[tuple[str, bytes]]:
        low, high = _bytes(after.encode()), _bytes(before.encode())
        return _select(f"key > {low} AND key < {high} ORDER BY key LIMIT {limit or 'ALL'}")

    async def commit(self, changes: Changes, entries: list[Entry], erased: list[tuple[str, int]]) -> None:
        guessed = self._guessed or []
        small: dict[str, bytes] = {}
        large: dict[str, bytes] = {}
        for key, value in changes:
            if value is not None:
                (small if len(value) <= ANNOUNCED_BYTES else large)[key] = value
        deleted = [key for key, value in changes if value is None]
        news = _News({key: len(value) for key, value in small.items()}, list(large), deleted)
        arguments = (
            _array(key.encode() for key in guessed),
            # Another broker's commit can be read before its standby has it, if that broker was cut off meanwhile.
            str(self._heard_news),
            _bytes(msgspec.msgpack.encode(news)) if changes else "NULL",
            str(sum(news.sizes.values())),
            _array(key.encode() for key in (*small, *large)),
            _joined([*small.values(), *large.values()]),
            _array(key.encode() for key in deleted),
            _array(entry.record.task.encode() for entry in entries),
            _numbers(entry.record.seq for entry in entries),
            _joined([entry.body for entry in entries]),
            _joined([entry.text or b"" for entry in entries]),
            _array(task.encode() for task, _ in erased),
            _numbers(seq for _, seq in erased),
        )
        found = _decoded(await self._ask(f"SELECT * FROM broker.end_turn({','.join(arguments)}); COMMIT"))
        for key in guessed:
            self._mirror[key] = None
        for key, value in found or changes:
            self._mirror[key] = value
        if found:
            raise WrongGuess
        self._heard_news = False
        if changes and self._seen is not None:
            self._seen += 1

    async def rollback(self) -> None:
        if self._link and self._link.in_transaction:
            with suppress(StoreError):
                await self._ask("ROLLBACK")

    async def log[T](self, work: Callable[[Log], T]) -> T:
        return await asyncio.to_thread(self._pool.run, lambda sql: work(Log(sql)))

    def close(self) -> None:
        self._pool.close()
        self._hang_up()

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _connect(self) -> psycopg.Connection[Any]:
        return postgres_link.connect(self.url, idle_seconds=postgres_link.HOLD_SECONDS)

    async def _take_turn(self) -> list[Any]:
        if self._link is None or self._link.is_dead():
            self._hang_up()
            self._seen = None  # this may be another server, restored or promoted, with another history
            try:
                self._link = Link(await asyncio.to_thread(self._connect))
            except psycopg.Error as error:
                raise StoreError(str(error)) from error
        seen = "NULL" if self._seen is None else self._seen
        # At a stricter level, the snapshot would be from before the wait for the lock.
        return (await self._ask(f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT * FROM broker.take_turn({seen})"))[0]

    def _catch_up(self, commits: int, news: list[str]) -> set[str] | None:
        seen, self._seen = self._seen, commits
        self._heard_news |= seen != commits
        if seen is None or seen + len(news) != commits:
            self._mirror = Mirror()
            return None
        stale: set[str] = set()
        for each in news:
            summary, rows = map(bytes.fromhex, each.split(":"))
            changes, start = _decode_news(summary), 0
            stale.update(changes.sizes, changes.large, changes.deleted)
            for key, size in changes.sizes.items():
                self._mirror[key] = rows[start : start + size]
                start += size
            for key in changes.large:
                self._mirror.forget(key)
            for key in changes.deleted:
                self._mirror[key] = None
        return stale

    async def _ask(self, statements: str, *, quick: bool = False) -> list[list[Any]]:
        if self._link is None:
            raise StoreError("the connection to the database is closed")
        try:
            return await self._link.ask(statements, quick=quick)
        except BaseException:
            self._hang_up()
            raise


def _select(condition: str) -> list[tuple[str, bytes]]:
    """From within `reading`, which sends the query and resumes us with its rows."""
    query = f"SELECT encode(key, 'hex'), encode(value, 'hex') FROM broker.state WHERE {condition}"
    return _decoded(getcurrent().parent.switch(query))


def _decoded(rows: list[list[Any]]) -> list[tuple[str, bytes]]:
    return [(bytes.fromhex(key.decode()).decode(), bytes.fromhex(value.decode())) for key, value in rows]


# The simple protocol has no parameters. Every value is sent as digits, so none can be read as SQL.


def _bytes(value: bytes) -> str:
    return rf"$$\x{value.hex()}$$"


def _array(values: Iterable[bytes]) -> str:
    return "$${" + ",".join([r"\\x" + value.hex() for value in values]) + "}$$"


def _joined(values: list[bytes]) -> str:
    """Two arguments: the values end to end, and their edges. The server parses that far faster than an array."""
    return f"{_bytes(b''.join(values))},{_numbers(accumulate(map(len, values), initial=0))}"


def _numbers(values: Iterable[int]) -> str:
    return "'{" + ",".join([f"{value:d}" for value in values]) + "}'"
