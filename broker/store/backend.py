"""What a database must do. It holds opaque rows and records, and knows none of the rules."""

from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from broker.core.ledger import RowSource
from broker.core.records import Entry, decode_record
from broker.errors import InputError
from broker.store.log import Log

Changes = list[tuple[str, bytes | None]]


class StoreError(Exception):
    """The database cannot be used just now. A transaction that was under way may or may not have committed."""


class WrongGuess(Exception):
    """A row that was taken to be absent exists. Nothing was committed."""


class Turn(NamedTuple):
    now: int  # by the clock of the machine that holds the data
    stale: Collection[str] | None  # the keys that others have written since our last turn; None if any may have been


class Backend(RowSource, Protocol):
    """Used from one event loop, one transaction at a time. Every method may raise StoreError."""

    name: str  # for messages; it holds no password

    async def begin(self, *, may_guess: bool) -> Turn:
        """Start a transaction. No other process has one until it ends, so they are serial.

        With `may_guess`, reading may answer "absent" without looking, and leave it to `commit` to check.
        """

    async def reading[T](self, work: Callable[[], T]) -> T:
        """Run what calls `read` and `read_range`."""

    async def commit(self, changes: Changes, entries: list[Entry], erased: list[tuple[str, int]]) -> None:
        """Write rows (None deletes), append records and erase texts. Returns once they are on disk."""

    async def rollback(self) -> None:
        """Never raises."""

    async def entries(self, task: str, first: int, limit: int) -> list[Entry]:
        """A chain's committed records from number `first` on, read outside any transaction."""
        query = "SELECT body, text FROM records WHERE task = ? AND seq >= ? ORDER BY seq LIMIT ?"
        rows = await self.log(lambda log: list(log.sql.execute(query, (task, first, limit))))
        return [Entry(decode_record(body), body, text) for body, text in rows]

    async def log[T](self, work: Callable[[Log], T]) -> T:
        """Run `work` in a thread, on a connection of its own."""

    def close(self) -> None: ...


def require_known_format(store: str, found: int, latest: int) -> None:
    if found > latest:
        raise InputError(f"{store} has format {found}, and this release reads up to {latest}: upgrade the broker")
