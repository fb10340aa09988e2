"""Lets a model query a database, and read only what its caller may see. See docs/sql.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from broker.sql.guard import SqlGuard, Verdict
    from broker.sql.postgres import PostgresExecutor
    from broker.sql.results import QueryFailed, ResultFilter, Rows
    from broker.sql.sqlite import SqliteExecutor

__all__ = ["PostgresExecutor", "QueryFailed", "ResultFilter", "Rows", "SqlGuard", "SqliteExecutor", "Verdict"]

# Loading a policy reads the catalog, and must not pay for sqlglot or need psycopg.
_HOMES = {
    **dict.fromkeys(("SqlGuard", "Verdict"), "guard"),
    **dict.fromkeys(("QueryFailed", "ResultFilter", "Rows"), "results"),
    "PostgresExecutor": "postgres",
    "SqliteExecutor": "sqlite",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
