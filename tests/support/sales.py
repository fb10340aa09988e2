"""The sales database of tests/sql/data, on PostgreSQL, SQLite and MySQL, and the guard for its analyst."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pymysql

from broker.sql import SqlGuard
from tests.support.postgres import new_database

DATA = Path(__file__).parents[1] / "sql" / "data"
ROLE = json.loads((DATA / "role.json").read_bytes())
CASES = [json.loads(line) for line in (DATA / "cases.jsonl").read_bytes().splitlines()]
DIALECTS = ("postgres", "sqlite", "mysql", "bigquery", "snowflake")
ENGINES = DIALECTS[:3]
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


def copy_sales(dsn, cursor, placeholder):
    with psycopg.connect(dsn) as source:
        for table, columns in TABLES.items():
            rows = [[None if each is None else str(each) for each in row] for row in source.execute(f"TABLE {table}")]
            cursor.execute(f"CREATE TABLE {table} ({columns})")
            cursor.executemany(f"INSERT INTO {table} VALUES ({', '.join([placeholder] * len(rows[0]))})", rows)


def sqlite_copy(dsn, path):
    with closing(sqlite3.connect(path)) as copy, copy:
        copy_sales(dsn, copy, "?")
    return path


def outcome(connection, sql):
    """Column names and rows, or the error's whole text."""
    try:
        cursor = connection.execute(sql)
        return [column[0] for column in cursor.description or ()], [*cursor] if cursor.description else []
    except (psycopg.Error, sqlite3.Error, pymysql.Error) as error:
        return str(error)


def unordered(result):
    return result if isinstance(result, str) else (result[0], sorted(map(repr, result[1])))
