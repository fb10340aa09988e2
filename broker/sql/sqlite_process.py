"""Runs one query on SQLite, as a program of its own.

SQLite cannot be interrupted inside a function, and one call of `trim` or `like` can take hours, so only a process can
be held to a time-out. It imports nothing of the broker's, to start quickly. It reads a job, and writes a list of column
names, a tuple for each row, and then None, or the text of a failure.
"""

import marshal
import os
import sqlite3
import sys
import threading
from collections.abc import Iterator
from itertools import islice

TOO_LARGE = "a row is larger than the byte cap"
TOO_LONG = "the query took too long"
UNAVAILABLE = "the database is not available"
TIMED_OUT = 3  # an exit status
TABLE_FUNCTIONS = ("json_each", "json_tree")

_STEPS_PER_CHECK = 1_000
_MEMORY_BYTES = 512 * 2**20  # large sorts spill to disk

Path = tuple[str, ...]


def connect(uris: dict[str, str]) -> sqlite3.Connection:
    connection = sqlite3.connect(uris.get("main", "file::memory:"), uri=True)
    try:
        for schema, uri in uris.items():
            if schema != "main":
                connection.execute("ATTACH ? AS ?", (uri, schema))
        connection.executescript("PRAGMA query_only = ON; PRAGMA trusted_schema = OFF; SELECT 1 FROM sqlite_master")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


class Authorizer:
    """Stands in for grants, since SQLite has no roles."""

    def __init__(self, readable: dict[Path, set[str]], functions: frozenset[str], views: set[str]) -> None:
        """`views` may read and call what they like."""
        self._readable, self._functions, self._views = readable, functions, views
        self._behind_views: set[str] = set()

    def __call__(self, action: int, *names: str | None) -> int:
        table, name, schema, within = ((each or "").encode().lower().decode() for each in names)  # folds only ASCII
        if within in self._views:
            self._behind_views.add(table)
            allowed = True
        elif action == sqlite3.SQLITE_READ:
            allowed = self._may_read(schema, table, name)
        elif action == sqlite3.SQLITE_FUNCTION:
            allowed = name.upper() in self._functions
        else:
            allowed = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    def _may_read(self, schema: str, table: str, column: str) -> bool:
        if table in TABLE_FUNCTIONS:
            return True
        if not column:  # its rows are only counted
            listed = any(table == path[-1] and schema in ("", path[0]) for path in self._readable)
            return listed or table in self._behind_views or table.startswith("_cte")
        return column in self._readable.get((schema, table), ())


def _answer(
    query: str, uris: dict[str, str], authorizer: Authorizer, max_steps: int, max_rows: int, max_bytes: int
) -> Iterator[list[str] | tuple[str | bytes | float | None, ...] | str | None]:
    try:
        connection = connect(uris)
    except sqlite3.Error:
        yield UNAVAILABLE
        return
    checks = iter(range(max_steps // _STEPS_PER_CHECK))
    try:
        for function in TABLE_FUNCTIONS:  # its first use edits the in-memory schema, which the authorizer would refuse
            connection.execute(f"SELECT 1 FROM {function}('[]')").close()
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(max(max_bytes, 1_000), 2**31 - 1))
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.set_progress_handler(lambda: next(checks, None) is None, _STEPS_PER_CHECK)
        connection.set_authorizer(authorizer)
        cursor = connection.execute(query)
        yield [column[0] for column in cursor.description or ()]
        for row in islice(cursor, max_rows):
            size = sum(len(value) for value in row if isinstance(value, str | bytes))
            yield row if size <= max_bytes else TOO_LARGE
        yield None
    except MemoryError:
        yield "the query needs too much memory"
    except (sqlite3.Error, ValueError) as error:
        known = {sqlite3.SQLITE_INTERRUPT: TOO_LONG, sqlite3.SQLITE_AUTH: "not allowed"}
        yield known.get(getattr(error, "sqlite_errorcode", 0), str(error))


def _main() -> None:
    timeout_seconds, query, uris, grants, max_steps, max_rows, max_bytes = marshal.load(sys.stdin.buffer)
    timer = threading.Timer(timeout_seconds, os._exit, [TIMED_OUT])  # here, so that it holds if the parent is gone
    timer.daemon = True
    timer.start()
    if sys.platform == "linux":  # the others do not enforce it
        import resource

        inherited, hard = resource.getrlimit(resource.RLIMIT_AS)
        wanted = _MEMORY_BYTES + 8 * max_bytes
        if inherited == resource.RLIM_INFINITY or inherited > wanted:
            resource.setrlimit(resource.RLIMIT_AS, (wanted, hard))
    for message in _answer(query, uris, Authorizer(*grants), max_steps, max_rows, max_bytes):
        sys.stdout.buffer.write(marshal.dumps(message))
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    _main()
