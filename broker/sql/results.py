"""What an executor returns, and the caps and masks that every result passes through."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from broker.errors import InputError
from broker.sql import personal
from broker.sql.catalog import MASK


class QueryFailed(Exception):
    """The database refused or stopped a query. The message is safe to show to the model."""


@dataclass(frozen=True)
class Rows:
    columns: list[str]
    rows: list[list[Any]]
    row_count: int
    capped: bool  # a cap was reached, so there may be more
    personal_data: list[str]  # the kinds found, redacted or not


class ResultFilter:
    def __init__(
        self,
        max_rows: int = 1_000,
        max_bytes: int = 1_000_000,
        mask: Iterable[str] = (),
        redact: Iterable[str] = ("card", "iban", "ssn"),
    ) -> None:
        """`mask` names output columns to blank, and `redact` the kinds of personal data to take out of any text."""
        self.max_rows, self.max_bytes = max_rows, max_bytes
        self._mask = {name.casefold() for name in ([mask] if isinstance(mask, str) else mask)}
        self._redact = frozenset(redact)
        if max_rows < 1 or max_bytes < 1:
            raise InputError("max_rows and max_bytes must be at least 1")
        if not self._redact <= personal.KINDS:
            raise InputError(f"redact takes a list of: {', '.join(sorted(personal.KINDS))}")

    def collect(self, columns: list[str], rows: Iterable[Sequence[Any]]) -> Rows:
        """Reads no further than the caps."""
        masked = [name.casefold() in self._mask for name in columns]
        kept: list[list[Any]] = []
        found: set[str] = set()
        room = self.max_bytes
        for row in rows:
            shown = [MASK if hidden else value for hidden, value in zip(masked, row, strict=True)]
            room -= len(msgspec.json.encode(shown, enc_hook=str))
            if room < 0:
                break
            kept.append([self._scanned(value, found) for value in shown])
            if len(kept) == self.max_rows:
                break
        return Rows(columns, kept, len(kept), room < 0 or len(kept) == self.max_rows, sorted(found))

    def failure(self, message: str) -> QueryFailed:
        """An engine's message can quote a value."""
        return QueryFailed(personal.scan(message[:2_000], self._redact, set())[:500])

    def _scanned(self, value: Any, found: set[str]) -> Any:
        if isinstance(value, str):
            return personal.scan(value, self._redact, found)
        if isinstance(value, list | tuple):
            return [self._scanned(item, found) for item in value]
        if isinstance(value, dict):
            return {self._scanned(name, found): self._scanned(item, found) for name, item in value.items()}
        return value
