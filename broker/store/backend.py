"""What a database must do. It holds opaque rows and records, and knows none of the rules."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from broker.core.ledger import RowSource
from broker.core.records import Entry
from broker.store.log import Log

T = TypeVar("T")


class StoreError(Exception):
    """The database cannot be used just now. A transaction that was under way may or may not have committed."""


class Backend(RowSource, Protocol):
    """Used from one event loop, one transaction at a time. Every method may raise StoreError."""

    async def begin(self) -> bool:
        """Start a serializable transaction. True if another process may have written since our last one."""

    async def commit(
        self, changes: list[tuple[str, bytes | None]], entries: list[Entry], erased: list[tuple[str, int]]
    ) -> None:
        """Write rows (None deletes), append records and erase texts. Returns once they are on disk."""

    def rollback(self) -> None: ...

    async def entries(self, task: str, first: int, limit: int) -> list[Entry]:
        """A chain's committed records from number `first` on, read outside any transaction."""

    async def log(self, work: Callable[[Log], T]) -> T:
        """Run `work` in a thread, on a connection of its own."""

    def close(self) -> None: ...
