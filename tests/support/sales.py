"""The sales database of tests/sql/data, on PostgreSQL and SQLite, and the guard for its analyst."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

from broker.sql import SqlGuard
from tests.support.postgres import new_database

DATA = Path(__file__).parents[1] / "sql" / "data"
ROLE = json.loads((DATA / "role.json").read_bytes())
CASES = [json.loads(line) for line in (DATA / "cases.jsonl").read_bytes().splitlines()]
DIALECTS = ("postgres", "sqlite", "mysql", "bigquery", "snowflake")
TENANT = ROLE["tenant_id"]
TABLES = {
    "orders": "order_id INTEGER PRIMARY KEY, card_number TEXT, region TEXT, order_date DATE, amount DECIMAL(12, 2),"
    " tenant_id INTEGER",
    "regions": "region VARCHAR(20) PRIMARY KEY, manager TEXT, bonus_code TEXT",
}


def analyst_guard(dialect="postgres", **options):
    return SqlGuard(ROLE["schema"], dialect, ROLE["default_schema"], ROLE["tenant_scoped"], **options)


def analytic_queries(dialect):
    queries, dialects = [], []
    for line in (DATA / "analytic.sql").read_text(encoding="utf-8").splitlines():
        if line.startswith("--"):
            dialects = line.split()
        elif line and dialect in dialects:
            queries.append(line)
    return queries


def postgres_sales(*changes):
    """A new database without row-level security, after the given statements."""
    dsn = new_database()
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute((DATA / "schema.sql").read_bytes())
        for change in (f"ALTER DATABASE {connection.info.dbname} SET search_path = sales", *changes, "ANALYZE"):
            connection.execute(change)
    return dsn


def sqlite_copy(dsn, path):
    with psycopg.connect(dsn) as source, closing(sqlite3.connect(path)) as copy, copy:
        for table, columns in TABLES.items():
            rows = [[None if each is None else str(each) for each in row] for row in source.execute(f"TABLE {table}")]
            copy.execute(f"CREATE TABLE {table} ({columns})")
            copy.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    return path


def outcome(connection, sql):
    """Column names and rows, or the error's whole text."""
    try:
        cursor = connection.execute(sql)
        return [column[0] for column in cursor.description or ()], cursor.fetchall() if cursor.description else []
    except (psycopg.Error, sqlite3.Error) as error:
        return str(error)


def unordered(result):
    return result if isinstance(result, str) else (result[0], sorted(map(repr, result[1])))
