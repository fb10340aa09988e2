"""Runs a checked query on SQLite."""

import marshal
import os
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any, cast

from broker.errors import InputError
from broker.sql import sqlite_process
from broker.sql.catalog import Catalog
from broker.sql.dialects import SQLITE
from broker.sql.guard import SqlGuard
from broker.sql.results import QueryFailed, ResultFilter, Rows
from broker.sql.sqlite_process import TIMED_OUT, TOO_LONG, UNAVAILABLE
from broker.sql.tokens import Rejected, tokenize

Files = str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]]
"""One file, whose schema is `main`, or {schema: file}."""

_OPERATORS = frozenset({"LIKE", "GLOB", "->", "->>", "CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP"})


def connect(files: Files) -> sqlite3.Connection:
    """Read-only."""
    try:
        return sqlite_process.connect(_uris(files))
    except sqlite3.Error as error:
        raise InputError(f"cannot read {', '.join(map(str, _by_schema(files).values()))}: {error}") from None


def _by_schema(files: Files) -> Mapping[str, str | os.PathLike[str]]:
    return files if isinstance(files, Mapping) else {"main": files}


def _uris(files: Files) -> dict[str, str]:
    return {schema: f"{Path(file).resolve().as_uri()}?mode=ro" for schema, file in _by_schema(files).items()}


def _views_behind(connection: sqlite3.Connection, catalog: Catalog) -> set[str]:
    """The views among the catalog's tables, and the views and CTEs that those are built on."""
    views = set()

    def note(action: int, *names: str | None) -> int:
        if within := names[-1]:
            views.add(SQLITE.key(within))
        return sqlite3.SQLITE_OK

    connection.set_authorizer(note)
    for table in catalog.tables.values():
        with suppress(sqlite3.Error):  # a query that reads this table will say what is wrong with it
            connection.execute(f"EXPLAIN SELECT * FROM {catalog.qualified(table)}").close()
    return views


def _possible_ctes(query: str) -> set[str]:
    try:
        tokens = tokenize(query, SQLITE, limit=len(query))
    except Rejected as rejected:
        raise QueryFailed(*rejected.args) from None
    spelling = [token.word for token in tokens] + ["", ""]
    return {
        SQLITE.key(token.name(SQLITE))
        for token, after, next_after in zip(tokens, spelling[1:], spelling[2:], strict=False)
        if after == "(" or (after == "AS" and next_after in ("(", "NOT", "MATERIALIZED"))
    }


class SqliteExecutor:
    """Safe to share between threads. Only the guard's tables, columns and functions can be used."""

    def __init__(
        self,
        files: Files,
        guard: SqlGuard,
        *,
        timeout_seconds: float = 10.0,
        max_steps: int = 200_000_000,
        results: ResultFilter | None = None,
    ) -> None:
        if guard.dialect is not SQLITE:
            raise InputError("this executor needs a guard whose dialect is sqlite")
        if not timeout_seconds >= 0.001:
            raise InputError("timeout_seconds must be at least 0.001")
        self._files, self._max_steps = files, max_steps
        self._timeout_seconds = min(timeout_seconds, threading.TIMEOUT_MAX)
        self._results = results or ResultFilter(guard.max_rows)
        readable = {
            path: {*table.columns.keys() - table.masked, SQLITE.key(table.tenant_column or "")}
            for path, table in guard.catalog.tables.items()
        }
        with closing(connect(files)) as connection:
            self._views = _views_behind(connection, guard.catalog)
        self._grants = readable, guard.functions | _OPERATORS

    def run(self, query: str) -> Rows:
        """Run the `sql` of an allowing verdict. Raises QueryFailed."""
        caps = self._max_steps, self._results.max_rows, self._results.max_bytes
        # SQLite reports a CTE as it does a view, so one that took a view's name would have its rights.
        views = self._views and self._views - _possible_ctes(query)
        job = marshal.dumps((self._timeout_seconds, query, _uris(self._files), (*self._grants, views), *caps))
        command = [sys.executable, "-I", "-S", sqlite_process.__file__]
        try:
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
                try:
                    messages = self._exchange(process, job)
                    return self._results.collect(next(messages), messages)
                finally:
                    process.kill()
        except OSError as error:
            raise QueryFailed(UNAVAILABLE) from error

    def _exchange(self, process: subprocess.Popen[bytes], job: bytes) -> Iterator[Any]:
        with cast(IO[bytes], process.stdin) as pipe:
            pipe.write(job)
        try:
            while (message := marshal.load(cast(IO[bytes], process.stdout))) is not None:
                if isinstance(message, str):
                    raise self._results.failure(message)
                yield message
        except EOFError:
            raise QueryFailed(TOO_LONG if process.wait() == TIMED_OUT else UNAVAILABLE) from None
