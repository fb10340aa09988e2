"""The records as one log: read in order, sealed, and searched. The SQL is plain, so that every backend can share it.

A record's `position` grows in the order of commits, and may skip numbers. Everything in SCHEMA is derived from the
records, and no decision reads or writes it.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from broker.core.records import Entry, decode_record

# From the commonest values to the rarest: given a choice of indexes, SQLite takes the one that was made last.
TOPICS = ("tenant", "kind", "outcome", "agent", "tool", "reason", "cause", "user", "by")
SCHEMA = f"""
    CREATE TABLE sealed (
        position BIGINT PRIMARY KEY, at BIGINT NOT NULL, {", ".join(f'"{name}" TEXT NOT NULL' for name in TOPICS)},
        leaf BIGINT NOT NULL, task TEXT NOT NULL, seq BIGINT NOT NULL
    );
    {"".join(f'''CREATE INDEX sealed_{name} ON sealed ("{name}") WHERE "{name}" != '';''' for name in TOPICS)}
    CREATE TABLE periods (number BIGINT PRIMARY KEY, earliest BIGINT NOT NULL, latest BIGINT NOT NULL);
    CREATE TABLE tiles (level BIGINT NOT NULL, number BIGINT NOT NULL, hashes BYTEA NOT NULL, UNIQUE (level, number));
    CREATE TABLE head (size BIGINT NOT NULL, position BIGINT NOT NULL, checkpoint TEXT NOT NULL);
    INSERT INTO head VALUES (0, 0, '');
"""
PERIOD = 4096  # positions. Clocks can step back, so a time is found through each period's extremes.
PAGE_BYTES = 2 * 1024 * 1024
LAST_POSITION = 2**62
_MAX_PARAMETERS = 30_000


class Sql(Protocol):
    """A connection for one thread, outside the decisions' transactions. Parameters are written `?`."""

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Iterable[Any]: ...

    def stream(self, statement: str, parameters: Sequence[Any], /) -> Iterable[Any]:
        """For rows that may be too large to hold at once. Run nothing else meanwhile."""

    def lock_head(self) -> None: ...

    def transaction(self) -> AbstractContextManager[object]:
        """All that is read in it is of one moment."""

    def bodies(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        """The next records' positions and bodies, in order, in whatever way holds up the event loop least."""

    def scrub(self, *, rewrite: bool) -> bool:
        """Overwrite what the files still hold of deleted data. False if some may be left."""

    def unload(self, table: str) -> Generator[tuple[Any, ...], None, None]:
        """Every row, in a form that any backend's `load` takes."""

    def filling(self) -> AbstractContextManager[object]:
        """For `load`. Refuses a store that has records, and keeps everyone else out."""

    def load(self, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
        """In place of the table's own rows."""


class Head(NamedTuple):
    size: int
    position: int  # of the last record that is sealed
    checkpoint: str


class Found(NamedTuple):
    position: int
    leaf: int | None  # None until it is sealed
    entry: Entry


class Log:
    def __init__(self, sql: Sql) -> None:
        self.sql = sql

    def head(self) -> Head:
        return Head(*self._one("SELECT size, position, checkpoint FROM head"))

    def lock_head(self) -> Head:
        """As the first step of a transaction, keeps every other sealer out until its end."""
        self.sql.lock_head()
        return self.head()

    def tile(self, level: int, number: int) -> bytes:
        row = self._one("SELECT hashes FROM tiles WHERE level = ? AND number = ?", level, number)
        return bytes(row[0]) if row else b""

    def extend(self, head: Head, sealed: list[tuple[Any, ...]], tiles: Mapping[tuple[int, int], bytes]) -> None:
        """`sealed` has the columns of the table of that name."""
        times: dict[int, list[int]] = {}
        for row in sealed:
            times.setdefault(row[0] // PERIOD, []).append(row[1])
        for number, moments in times.items():
            moments += self.period(number)
        self._insert("sealed", sealed)
        self._insert(
            "periods",
            [(number, min(moments), max(moments)) for number, moments in times.items()],
            "ON CONFLICT (number) DO UPDATE SET earliest = excluded.earliest, latest = excluded.latest",
        )
        self._insert(
            "tiles",
            [(*place, hashes) for place, hashes in tiles.items()],
            "ON CONFLICT (level, number) DO UPDATE SET hashes = excluded.hashes",
        )
        self.sql.execute("UPDATE head SET size = ?, position = ?, checkpoint = ?", head)

    def chain(self, task: str, first: int, limit: int) -> tuple[list[Found], bool]:
        """A page of one chain, and whether more follow."""
        query = """
            SELECT position, leaf, body, text FROM records LEFT JOIN sealed USING (position)
            WHERE records.task = ? AND records.seq >= ? ORDER BY records.seq LIMIT ?
        """
        return _page(self.sql.stream(query, (task, first, limit + 1)), limit)

    def bodies_of(self, task: str) -> Iterator[tuple[int, bytes, bool]]:
        """Each record of a chain: its position, its body, and whether its text is there."""
        query = "SELECT position, body, text IS NOT NULL FROM records WHERE task = ? ORDER BY seq"
        return ((position, as_bytes(body), has_text) for position, body, has_text in self.sql.execute(query, (task,)))

    def body(self, task: str, seq: int) -> tuple[int, bytes] | None:
        row = self._one("SELECT position, body FROM records WHERE task = ? AND seq = ?", task, seq)
        return (row[0], as_bytes(row[1])) if row else None

    def row(self, key: str) -> bytes | None:
        """A row of the ledger, as last committed."""
        row = self._one("SELECT value FROM state WHERE key = ?", key)
        return bytes(row[0]) if row else None

    def search(
        self, wanted: Mapping[str, Any], after: int, before: int, limit: int, *, oldest_first: bool
    ) -> tuple[list[Found], bool]:
        """Sealed records strictly between two positions. `wanted` has topics, `trace_id`, `since` and `until`."""
        where, values = self._where(wanted, after, before)
        order = "ORDER BY position" if oldest_first else "ORDER BY position DESC"
        # The positions come first, so that no text is read for a record that is not shown.
        query = f"""
            SELECT position, leaf, body, text
            FROM (SELECT position, leaf FROM sealed WHERE {where} {order} LIMIT ?) AS found
            JOIN records USING (position) {order}
        """
        return _page(self.sql.stream(query, (*values, limit + 1)), limit)

    def count(self, wanted: Mapping[str, Any], topic: str, limit: int) -> dict[str, int]:
        if topic not in TOPICS:
            raise ValueError(topic)
        where, values = self._where(wanted, 0, LAST_POSITION)
        query = f'SELECT "{topic}", count(*) FROM sealed WHERE {where} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?'
        return dict(self.sql.execute(query, (*values, limit)))

    def tasks_of(self, tenant: str, person: str) -> list[str]:
        """The chains in which somebody is the user, or decided something."""
        wheres = [self._where({"tenant": tenant, topic: person}, 0, LAST_POSITION) for topic in ("user", "by")]
        query = " UNION ".join(f"SELECT task FROM sealed WHERE {where}" for where, _ in wheres)
        return [task for (task,) in self.sql.execute(query, [value for _, values in wheres for value in values])]

    def last_position(self) -> int:
        last: int = self._one("SELECT coalesce(max(position), 0) FROM records")[0]
        return last

    def records(self, after: int, limit: int) -> Iterable[tuple[int, str, int, bytes, bytes | None]]:
        query = "SELECT position, task, seq, body, text FROM records WHERE position > ? ORDER BY position LIMIT ?"
        return self.sql.execute(query, (after, limit))

    def sealed(self, after: int, limit: int) -> Iterable[tuple[Any, ...]]:
        return self.sql.execute("SELECT * FROM sealed WHERE position > ? ORDER BY position LIMIT ?", (after, limit))

    def period(self, number: int) -> tuple[int, ...]:
        """The earliest and the latest time in it, if it has any record."""
        return tuple(self._one("SELECT earliest, latest FROM periods WHERE number = ?", number))

    def _where(self, wanted: Mapping[str, Any], after: int, before: int) -> tuple[str, list[Any]]:
        terms: list[str] = []
        values: list[Any] = []
        if "since" in wanted or "until" in wanted:
            since, until = wanted.get("since", 0), wanted.get("until", LAST_POSITION)
            query = "SELECT min(number), max(number) FROM periods WHERE latest >= ? AND earliest < ?"
            first, last = self._one(query, since, until)
            after, before = (
                (0, 0) if first is None else (max(after, first * PERIOD - 1), min(before, (last + 1) * PERIOD))
            )
            terms.append("at >= ? AND at < ?")
            values += (since, until)
        if "trace_id" in wanted:
            terms.append("position IN (SELECT position FROM records WHERE task = ?)")
            values.append(wanted["trace_id"])
        for name in filter(wanted.__contains__, TOPICS):
            # The second half lets the partial index be used.
            terms.append(f"""("{name}" = ? AND "{name}" != '')""" if wanted[name] else f'"{name}" = ?')
            values.append(wanted[name])
        return " AND ".join([*terms, "position > ? AND position < ?"]), [*values, after, before]

    def _insert(self, table: str, rows: list[tuple[Any, ...]], on_conflict: str = "") -> None:
        """Many rows to a statement: between statements, this thread has to wait for the interpreter lock."""
        at_once = _MAX_PARAMETERS // len(rows[0]) if rows else 1
        for start in range(0, len(rows), at_once):
            some = rows[start : start + at_once]
            marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self.sql.execute(
                f"INSERT INTO {table} VALUES {marks} {on_conflict}", [each for row in some for each in row]
            )

    def _one(self, query: str, *parameters: Any) -> Any:
        """The only row, or an empty tuple."""
        return next(iter(list(self.sql.execute(query, parameters))), ())


def as_bytes(stored: object) -> bytes:
    """SQLite lets whoever edits a record by hand store any type. That must read as a changed record, not crash."""
    return stored if isinstance(stored, bytes) else str(stored).encode()


def _page(rows: Iterable[Any], limit: int) -> tuple[list[Found], bool]:
    found: list[Found] = []
    size = 0
    for position, leaf, body, text in rows:
        body, text = as_bytes(body), None if text is None else as_bytes(text)
        size += len(body) + len(text or b"")
        if len(found) == limit or (found and size > PAGE_BYTES):
            return found, True
        found.append(Found(position, leaf, Entry(decode_record(body), body, text)))
    return found, False
