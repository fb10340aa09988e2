"""Lets a model query a database, and read only what its caller may see. See docs/sql.md."""

# Loading a policy reads the catalog, and must not pay for sqlglot or need psycopg.
lazy from broker.sql.guard import SqlGuard, Verdict
lazy from broker.sql.postgres import PostgresExecutor
lazy from broker.sql.results import QueryFailed, ResultFilter, Rows
lazy from broker.sql.sqlite import SqliteExecutor

__all__ = ["PostgresExecutor", "QueryFailed", "ResultFilter", "Rows", "SqlGuard", "SqliteExecutor", "Verdict"]
