"""The records as one log: read in order, sealed, and searched. The SQL is plain, so that every backend can share it.

A record's `position` grows in the order of commits, and may skip numbers. Everything in SCHEMA is derived from the
records, and no decision reads or writes it.
"""

import hashlib
import json
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple, Protocol

import msgspec

from broker.core.records import Entry, decode_record

# What happened, in the policy's words, is a record's shape. There are few shapes, so a search first finds those that
# match, and then seeks each in an index. No combination of filters has to pass over records that it does not want.
SHAPE = ("kind", "outcome", "agent", "tool", "reason", "cause")
PEOPLE = ("tenant", "user", "by")
TOPICS = (*SHAPE, *PEOPLE)
SCHEMA = f"""
    CREATE TABLE shapes (shape BIGINT PRIMARY KEY, {", ".join(f"{name} TEXT NOT NULL" for name in SHAPE)});
    CREATE TABLE sealed (
        position BIGINT PRIMARY KEY, at BIGINT NOT NULL, shape BIGINT NOT NULL, tenant TEXT NOT NULL,
        "user" TEXT NOT NULL, "by" TEXT NOT NULL, leaf BIGINT NOT NULL, task TEXT NOT NULL, seq BIGINT NOT NULL
    );
    CREATE INDEX sealed_shape ON sealed (shape, position);
    CREATE INDEX sealed_tenant ON sealed (tenant, shape, position);
    CREATE INDEX sealed_user ON sealed ("user", shape, position, tenant);
    CREATE INDEX sealed_by ON sealed ("by", shape, position) WHERE "by" != '';
    CREATE TABLE periods (number BIGINT PRIMARY KEY, earliest BIGINT NOT NULL, latest BIGINT NOT NULL);
    CREATE TABLE tiles (level BIGINT NOT NULL, number BIGINT NOT NULL, hashes BYTEA NOT NULL, UNIQUE (level, number));
    CREATE TABLE head (size BIGINT NOT NULL, position BIGINT NOT NULL, checkpoint TEXT NOT NULL);
    INSERT INTO head VALUES (0, 0, '');
"""
PERIOD = 4096  # positions. A time is found through each period's extremes, which costs less than an index.
PAGE_BYTES = 2 * 1024 * 1024
LAST_POSITION = 2**62
_MAX_PARAMETERS = 30_000


class Sql(Protocol):
    """A connection for one thread, outside the decisions' transactions. Parameters are written `?`."""

    FIRST_OF_EACH_SHAPE: ClassVar[str]
    """What follows FROM, so that at most {limit} rows of `sealed` are read for each of {shapes}: {where}, {way}."""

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

    def unload(self, table: str) -> Generator[tuple[Any, ...]]:
        """Every row, in a form that any backend's `load` takes."""

    def filling(self) -> AbstractContextManager[object]:
        """For `load`. Refuses a store that has records, and keeps everyone else out."""

    def load(self, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
        """In place of the table's own rows."""


class Head(NamedTuple):
    size: int
    position: int  # of the last record that is sealed
    checkpoint: str


class Found(msgspec.Struct, gc=False):
    position: int
    leaf: int | None  # None until it is sealed
    body: bytes
    text: bytes | None

    @property
    def entry(self) -> Entry:
        return Entry(decode_record(self.body), self.body, self.text)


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
        """`sealed` has the columns of the table of that name, with each shape spelled out as a tuple."""
        times: dict[int, list[int]] = {}
        for row in sealed:
            times.setdefault(row[0] // PERIOD, []).append(row[1])
        for number, moments in times.items():
            moments += self.period(number)
        numbers = {shape: _shape_number(shape) for shape in {row[2] for row in sealed}}
        self._insert("shapes", [(number, *shape) for shape, number in numbers.items()], "ON CONFLICT DO NOTHING")
        self._insert("sealed", [(*row[:2], numbers[row[2]], *row[3:]) for row in sealed])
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
        # PostgreSQL expects a chain to be short. With a limit that it can see, it may sort all the rest for each page.
        query = """
            SELECT position, leaf, body, text FROM records LEFT JOIN sealed USING (position)
            WHERE records.task = ? AND records.seq >= ? ORDER BY records.seq LIMIT (SELECT ?)
        """
        return _page(self.sql.stream(query, (task, first, limit + 1)), limit)

    def bodies_of(self, task: str) -> Iterator[tuple[int, bytes, bool]]:
        """Each record of a chain: its position, its body, and whether its text is there."""
        query = "SELECT position, body, text IS NOT NULL FROM records WHERE task = ? ORDER BY seq"
        return ((position, as_bytes(body), has_text) for position, body, has_text in self.sql.execute(query, (task,)))

    def body(self, task: str, seq: int) -> tuple[int, bytes] | None:
        row = self._one("SELECT position, body FROM records WHERE task = ? AND seq = ?", task, seq)
        return (row[0], as_bytes(row[1])) if row else None

    def last_before(self, task: str, position: int) -> tuple[int, bytes] | None:
        """The number and body of a chain's highest record that lies before a position."""
        query = "SELECT seq, body FROM records WHERE task = ? AND position + 0 < ? ORDER BY seq DESC LIMIT 1"
        row = self._one(query, task, position)
        return (row[0], as_bytes(row[1])) if row else None

    def row(self, key: str) -> bytes | None:
        """A row of the ledger, as last committed."""
        row = self._one("SELECT value FROM state WHERE key = ?", key)
        return as_bytes(row[0]) if row else None

    def search(
        self, wanted: Mapping[str, Any], after: int, before: int, limit: int, *, oldest_first: bool
    ) -> tuple[list[Found], bool]:
        """Sealed records strictly between two positions. `wanted` has topics, `trace_id`, `since` and `until`."""
        # The positions come first, so that no text is read for a record that is not shown.
        way = "ASC" if oldest_first else "DESC"
        found, values = self._positions(wanted, after, before, limit + 1, way)
        query = f"""
            SELECT position, leaf, body, text FROM {found} JOIN sealed USING (position) JOIN records USING (position)
            ORDER BY position {way}
        """
        return _page(self.sql.stream(query, values), limit)

    def tasks_matching(self, wanted: Mapping[str, Any], before: int, limit: int) -> list[tuple[int, str]]:
        """As `search`, newest first, but only each record's position and chain."""
        found, values = self._positions(wanted, 0, before, limit, "DESC")
        query = f"SELECT position, task FROM {found} JOIN sealed USING (position) ORDER BY position DESC"
        return list(self.sql.execute(query, values))

    def count(self, wanted: Mapping[str, Any], topic: str, limit: int) -> dict[str, int]:
        if topic not in TOPICS:
            raise ValueError(topic)
        shapes, shape_values = _shapes(wanted)
        column, selects = "shape" if topic in SHAPE else f'"{topic}"', []
        values: list[Any] = []
        for terms, after, before in self._stretches(wanted):
            where, more = self._where(terms, after, before)
            matching = f"sealed WHERE shape {'+ 0' * ('trace_id' in wanted)} IN ({shapes}) AND {where}"
            selects.append(f"SELECT {column}, count(*) AS number FROM {matching} GROUP BY 1")
            values += (*shape_values, *more)
        each = f"({' UNION ALL '.join(selects)}) AS each" + " JOIN shapes USING (shape)" * (topic in SHAPE)
        query = f'SELECT "{topic}", CAST(sum(number) AS BIGINT) FROM {each} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?'
        return dict(self.sql.execute(query, (*values, limit)))

    def has(self, wanted: Mapping[str, Any]) -> bool:
        """Whether any sealed record is of this tenant, user or decider."""
        where, values = self._where(wanted, 0, LAST_POSITION)
        return bool(self._one(f"SELECT 1 FROM sealed WHERE {where} LIMIT 1", *values))

    def values(self, topic: str, tenant: str | None) -> list[str]:
        """All that sealed records, of one tenant or of any, say for one part of their shape."""
        query = f"SELECT DISTINCT {topic} FROM shapes WHERE {topic} != ''"
        if tenant is not None:
            query += " AND (SELECT 1 FROM sealed WHERE tenant = ? AND sealed.shape = shapes.shape LIMIT 1) = 1"
        return [value for (value,) in self.sql.execute(query, () if tenant is None else (tenant,))]

    def ids_like(self, topic: str, id: str) -> list[str]:
        """The tenants, users or deciders that differ from it in letter case at most. It hops from ID to ID."""
        following = f"""SELECT min("{topic}") FROM sealed WHERE "{topic}" != '' AND "{topic}" >"""
        query = f"""
            WITH RECURSIVE ids (id) AS ({following} '' UNION ALL SELECT ({following} id) FROM ids WHERE id IS NOT NULL)
            SELECT id FROM ids WHERE lower(id) = lower(?)
        """
        return [each for (each,) in self.sql.execute(query, (id,))]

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

    def shape(self, number: int) -> tuple[str, ...]:
        return tuple(self._one("SELECT * FROM shapes WHERE shape = ?", number)[1:])

    def period(self, number: int) -> tuple[int, ...]:
        """The earliest and the latest time in it, if it has any record."""
        return tuple(self._one("SELECT earliest, latest FROM periods WHERE number = ?", number))

    def _positions(
        self, wanted: Mapping[str, Any], after: int, before: int, limit: int, way: str
    ) -> tuple[str, list[Any]]:
        """A subquery for the first that match, and its parameters."""
        shapes, shape_values = _shapes(wanted)
        where, values = self._where(wanted, after, before)
        if "trace_id" in wanted:  # `+ 0` keeps to the chain's own index
            found = f"sealed WHERE shape + 0 IN ({shapes}) AND {where}"
        elif wanted.keys().isdisjoint(TOPICS):
            found, shape_values = f"sealed WHERE {where}", []
        else:
            found = self.sql.FIRST_OF_EACH_SHAPE.format(shapes=shapes, where=where, way=way, limit=limit)
        query = f"(SELECT position FROM {found} ORDER BY position {way} LIMIT {limit}) AS found"
        return query, [*shape_values, *values]

    def _stretches(self, wanted: Mapping[str, Any]) -> list[tuple[Mapping[str, Any], int, int]]:
        """Parts the log around periods that lie wholly within the wanted times, whose rows an index alone can count."""
        whole_log = [(wanted, 0, LAST_POSITION)]
        if wanted.keys().isdisjoint(("since", "until")):
            return whole_log
        sealed_to = self.head().position  # first, since the last period may yet gain records of other times
        query = "SELECT number, earliest >= ? AND latest < ? FROM periods ORDER BY number"
        periods = self.sql.execute(query, (wanted.get("since", 0), wanted.get("until", LAST_POSITION)))
        runs = [[number for number, _ in run] for is_within, run in groupby(periods, itemgetter(1)) if is_within]
        if not runs:
            return whole_log
        run = max(runs, key=len)
        start, end = run[0] * PERIOD, min((run[-1] + 1) * PERIOD, sealed_to + 1)
        timeless = {name: value for name, value in wanted.items() if name not in ("since", "until")}
        return [(wanted, 0, start), (timeless, start - 1, end), (wanted, end - 1, LAST_POSITION)]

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
        has_index = "trace_id" in wanted
        for name in filter(wanted.__contains__, PEOPLE[::-1]):
            # The rarest chooses the index, and `|| ''` keeps the planner from any other.
            terms.append(f""""{name}" || '' = ?""" if has_index else f'"{name}" = ?')
            values.append(wanted[name])
            has_index = True
        if "by" in wanted:
            terms.append(""""by" != ''""")  # that index is partial
        return " AND ".join([*terms, "position > ? AND position < ?"]), [*values, after, before]

    def _insert(self, table: str, rows: list[tuple[Any, ...]], on_conflict: str = "") -> None:
        """Many rows to a statement: between statements, this thread has to wait for the interpreter lock."""
        at_once = _MAX_PARAMETERS // len(rows[0]) if rows else 1
        for start in range(0, len(rows), at_once):
            some = rows[start : start + at_once]
            marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self.sql.execute(f"INSERT INTO {table} VALUES {marks} {on_conflict}", [*chain.from_iterable(some)])

    def _one(self, query: str, *parameters: Any) -> Any:
        """The only row, or an empty tuple."""
        return next(iter(list(self.sql.execute(query, parameters))), ())


def as_bytes(stored: object) -> bytes:
    """SQLite lets whoever edits a record by hand store any type. That must read as a changed record, not crash."""
    return stored if isinstance(stored, bytes) else str(stored).encode()


def _shape_number(shape: tuple[str, ...]) -> int:
    """A digest, so that sealers need not agree on a numbering."""
    return int.from_bytes(hashlib.sha256(json.dumps(shape).encode()).digest()[:8], signed=True)


def _shapes(wanted: Mapping[str, Any]) -> tuple[str, list[str]]:
    names = [name for name in SHAPE if name in wanted]
    terms = "".join(f" AND {name} = ?" for name in names)
    return f"SELECT shape FROM shapes WHERE true{terms}", [wanted[name] for name in names]


def _page(rows: Iterable[Any], limit: int) -> tuple[list[Found], bool]:
    found: list[Found] = []
    size = 0
    for position, leaf, body, text in rows:
        body, text = as_bytes(body), None if text is None else as_bytes(text)
        size += len(body) + len(text or b"")
        if len(found) == limit or (found and size > PAGE_BYTES):
            return found, True
        found.append(Found(position, leaf, body, text))
    return found, False
