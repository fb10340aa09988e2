"""Runs a checked query on SQLite, which has no roles: an authorizer stands in for grants."""

import os
import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from broker.errors import InputError
from broker.sql.dialects import SQLITE
from broker.sql.guard import SqlGuard
from broker.sql.results import QueryFailed, ResultFilter, Rows

Files = str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]]
"""One file, whose schema is `main`, or {schema: file}."""

_STEPS_PER_CHECK = 1_000
_OPERATORS = frozenset({"LIKE", "GLOB", "->", "->>", "CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP"})


def connect(files: Files) -> sqlite3.Connection:
    """Read-only."""
    named = files if isinstance(files, Mapping) else {"main": files}
    uris = {schema: f"{Path(file).resolve().as_uri()}?mode=ro" for schema, file in named.items()}
    connection = None
    try:
        connection = sqlite3.connect(uris.pop("main", "file::memory:"), uri=True)
        for schema, uri in uris.items():
            connection.execute("ATTACH ? AS ?", (uri, schema))
        connection.executescript("PRAGMA query_only = ON; PRAGMA trusted_schema = OFF; SELECT 1 FROM sqlite_master")
    except sqlite3.Error as error:
        if connection:
            connection.close()
        raise InputError(f"cannot read {', '.join(map(str, named.values()))}: {error}") from None
    return connection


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
        self._files, self._timeout_seconds, self._max_steps = files, timeout_seconds, max_steps
        self._results = results or ResultFilter(guard.max_rows)
        self._functions = guard.functions | _OPERATORS
        self._readable = {
            path: {*table.columns.keys() - table.masked, SQLITE.key(table.tenant_column or "")}
            for path, table in guard.catalog.tables.items()
        }
        with closing(connect(files)) as connection:
            views = connection.execute("SELECT schema, name FROM pragma_table_list WHERE type = 'view'")
            self._views = {tuple(map(SQLITE.key, view)) for view in views} & self._readable.keys()

    def run(self, query: str) -> Rows:
        """Run the `sql` of an allowing verdict. Raises QueryFailed."""
        deadline = time.monotonic() + self._timeout_seconds
        checks = iter(range(self._max_steps // _STEPS_PER_CHECK))
        try:
            with closing(connect(self._files)) as connection:
                # Their first use edits the in-memory schema, which the authorizer would refuse.
                connection.execute("SELECT 1 FROM json_each('[]'), json_tree('[]')").close()
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max(self._results.max_bytes, 1_000))
                connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
                connection.set_progress_handler(
                    lambda: next(checks, None) is None or time.monotonic() > deadline, _STEPS_PER_CHECK
                )
                connection.set_authorizer(partial(self._authorize, set()))
                cursor = connection.execute(query)
                return self._results.collect([column[0] for column in cursor.description or ()], cursor)
        except InputError as error:
            raise QueryFailed("the database is not available") from error
        except (sqlite3.Error, ValueError) as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_INTERRUPT:
                raise QueryFailed("the query took too long") from None
            raise self._results.failure("not allowed" if code == sqlite3.SQLITE_AUTH else str(error)) from None

    def _authorize(
        self, behind_views: set[str], action: int, first: str | None, second: str | None, *place: str | None
    ) -> int:
        if action == sqlite3.SQLITE_READ:
            allowed = self._may_read(behind_views, *(SQLITE.key(name or "") for name in (first, second, *place)))
        elif action == sqlite3.SQLITE_FUNCTION:
            allowed = (second or "").upper() in self._functions
        else:
            allowed = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    def _may_read(self, behind_views: set[str], table: str, column: str, schema: str, within: str) -> bool:
        if (schema, within) in self._views:  # an allowed view reads what it likes
            behind_views.add(table)
            return True
        if table.upper() in SQLITE.table_functions:
            return True
        if not column:  # its rows are only counted
            listed = any(table == path[-1] and schema in ("", path[0]) for path in self._readable)
            return listed or table in behind_views or table.startswith("_cte")
        return column in self._readable.get((schema, table), ())
