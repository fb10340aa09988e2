"""What a database must do. It holds opaque rows and records, and knows none of the rules."""

from typing import Protocol

from broker.core.ledger import RowSource
from broker.core.records import Entry


class StoreError(Exception):
    """The database cannot be used just now. A transaction that was under way may or may not have committed."""


class Backend(RowSource, Protocol):
    """Used from one event loop, one transaction at a time. Every method may raise StoreError."""

    async def begin(self) -> bool:
        """Start a serializable transaction. True if another process may have written since our last one."""

    async def commit(self, changes: list[tuple[str, bytes | None]], entries: list[Entry]) -> None:
        """Write rows (None deletes) and append records. Returns once they are on disk."""

    def rollback(self) -> None: ...

    async def entries(self, task: str, first: int, limit: int) -> list[Entry]:
        """A chain's committed records from number `first` on, read outside any transaction."""

    def close(self) -> None: ...
