"""The state that one transaction sees: typed rows by key, and records to append.

A decision reads rows, checks, and only then changes them, calling `put` on each row that it changed. If it raises
Refusal, what it has put so far is kept. If it raises anything else, the store discards the whole transaction and runs
the other decisions again, so a decision must have no effect outside its ledger.
"""

import os
from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import Any, ClassVar, Protocol

import msgspec

from broker.core.records import SYSTEM, Entry, Record, record_hash, text_digest

_encode = msgspec.json.Encoder().encode
MAX_KEY_BYTES = 2600  # what an index of PostgreSQL takes; a longer key would fail a whole batch
_SURELY_SHORT_CHARS = MAX_KEY_BYTES // 4
_RANDOM_AT_ONCE = 16
_AFTER_EVERY_KEY = "\U0010ffff"


class Row(msgspec.Struct, omit_defaults=True, kw_only=True):
    """Stored as JSON under `kind` + `id`. Renaming or retyping a field needs a migration; adding a default does not."""

    kind: ClassVar[str]
    id: str


class Journal(Row, kw_only=True):
    """The end of a hash chain."""

    kind = "journal:"
    records: int = 0
    head: str = ""


class RowSource(Protocol):
    def read(self, key: str) -> bytes | None: ...

    def read_new(self, key: str) -> bytes | None:
        """For a key that is nearly always new. A store may answer "absent" unseen, and check that as it commits."""
        return self.read(key)

    def read_range(self, after: str, before: str, limit: int | None) -> list[tuple[str, bytes]]:
        """Rows strictly between two keys, in the order of their UTF-8 bytes."""


class RowCache:
    """Decoded rows, and keys known to be absent. The store empties it when it may be stale, or is too heavy."""

    ENTRY_BYTES = 400

    def __init__(self) -> None:
        self.rows: dict[str, Any] = {}
        self.weight = 0

    def clear(self) -> None:
        self.rows.clear()
        self.weight = 0


@cache
def _decoder(row_type: type[Row]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(row_type)


class Ledger:
    def __init__(self, source: RowSource, row_cache: RowCache, now: int) -> None:
        self.now = now
        self.leapt_at = 0  # when the clock last jumped ahead, over time that had not really passed
        self.changed: dict[str, Row | None] = {}
        self.entries: list[Entry] = []
        self.erased: list[tuple[str, int]] = []  # the chain and number of each record whose text is to go
        self._random: list[str] = []
        self._source = source
        self._cache = row_cache
        self._rows = row_cache.rows

    def get[R: Row](self, row_type: type[R], id: str) -> R | None:
        try:
            return self._rows[row_type.kind + id]  # type: ignore[no-any-return]
        except KeyError:
            key = row_type.kind + id
        if len(key) > MAX_KEY_BYTES:  # a caller made it up, and remembering such keys would fill the cache
            return None
        return self._remember(key, row_type, self._source.read(key))

    def get_new[R: Row](self, row_type: type[R], id: str) -> R | None:
        """As `get`, but quicker where there is no such row, and far slower where there is."""
        if (key := row_type.kind + id) in self._rows or len(key) > MAX_KEY_BYTES:
            return self._rows.get(key)
        return self._remember(key, row_type, self._source.read_new(key))

    def knows_absent(self, keys: Sequence[str]) -> bool:
        """True if it is known, without reading, that there is no row under any of these whole keys."""
        return not any(map(self._rows.get, keys, keys, strict=True))

    def need[R: Row](self, row_type: type[R], id: str) -> R:
        """A row that another row refers to."""
        row = self.get(row_type, id)
        if row is None:
            raise LookupError(f"the store has no {row_type.kind}{id}")
        return row

    def put(self, row: Row) -> None:
        key = row.kind + row.id
        if len(key) > _SURELY_SHORT_CHARS and len(key.encode()) > MAX_KEY_BYTES:
            raise ValueError(f"the ID of a {row.kind} row is too long")
        self.changed[key] = self._rows[key] = row

    def delete(self, row_type: type[Row], id: str) -> None:
        key = row_type.kind + id
        self.changed[key] = self._rows[key] = None

    def scan[R: Row](
        self, row_type: type[R], prefix: str = "", *, after: str = "", limit: int | None = None
    ) -> list[R]:
        """Rows whose IDs extend `prefix`, in order, starting after the ID `after`."""
        low, high = row_type.kind + max(prefix, after), row_type.kind + prefix + _AFTER_EVERY_KEY
        keys = {key for key in self.changed if low < key < high}
        for key, data in self._source.read_range(low, high, limit and limit + len(keys)):
            keys.add(key)
            if key not in self._rows:
                self._remember(key, row_type, data)
        return [row for key in sorted(keys) if (row := self._rows[key]) is not None][:limit]

    def append(self, journal: Journal, record: Record, text: dict[str, Any] | None) -> None:
        """Link a record to the end of a chain."""
        stored_text = None
        if text:
            text["salt"] = self.random()
            stored_text = _encode(text)
            record.text = text_digest(stored_text)
        body = _encode(record)
        journal.records += 1
        journal.head = record_hash(body)
        self.put(journal)
        self.entries.append(Entry(record, body, stored_text))

    def record_system(
        self,
        kind: str,
        facts: dict[str, Any],
        text: dict[str, Any] | None = None,
        *,
        tenant: str = "",
        user: str = "",
        agent: str = "",
    ) -> None:
        journal = self.get(Journal, SYSTEM) or Journal(id=SYSTEM)
        record = Record(SYSTEM, journal.records, journal.head, self.now, kind, tenant, user, agent, facts=facts)
        self.append(journal, record, text)

    def random(self) -> str:
        """128 unguessable bits, for salts and IDs. No verdict depends on them."""
        if not self._random:  # one system call for several
            self._random = os.urandom(16 * _RANDOM_AT_ONCE).hex(" ", 16).split()
        return self._random.pop()

    def encoded_changes(self) -> list[tuple[str, bytes | None]]:
        changes = [(key, None if row is None else _encode(row)) for key, row in self.changed.items()]
        encoded = filter(None, map(itemgetter(1), changes))
        self._cache.weight += sum(map(len, encoded)) + RowCache.ENTRY_BYTES * len(changes)
        return changes

    def _remember[R: Row](self, key: str, row_type: type[R], data: bytes | None) -> R | None:
        row = self._rows[key] = None if data is None else _decoder(row_type).decode(data)
        self._cache.weight += RowCache.ENTRY_BYTES + len(key) + len(data or b"")
        return row
