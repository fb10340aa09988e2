from contextlib import ExitStack, closing

import psycopg
import pytest

from broker.sql import sqlite
from tests.support.mysql import mysql_server
from tests.support.sales import copy_sales, postgres_sales, sqlite_copy

WORLDS = {
    "full": (),
    "own": ("DELETE FROM sales.orders WHERE tenant_id <> 42",),
    # All that the analyst may not see is different.
    "altered": (
        "UPDATE sales.orders SET card_number = (order_id % 7)::text",
        "UPDATE sales.regions SET bonus_code = length(region)::text",
        "DELETE FROM sales.orders WHERE tenant_id <> 42",
        "INSERT INTO sales.orders SELECT -g, NULL, CASE WHEN g > 9 THEN 'central' END, '2025-01-01', 0, 8"
        " FROM generate_series(0, 200) g",
        "DELETE FROM hr.employees",
    ),
}


@pytest.fixture(scope="session")
def worlds(tmp_path_factory):
    """Connections by dialect and world. They are superusers' and see everything: only the guard is in the way."""

    def connect(dialect, dsn):
        if dialect == "postgres":
            return stack.enter_context(psycopg.connect(dsn, autocommit=True))
        if dialect == "sqlite":
            copy = sqlite_copy(dsn, tmp_path_factory.mktemp("sales") / "sales.db")
            return stack.enter_context(closing(sqlite.connect({"sales": copy})))
        connection = stack.enter_context(mysql_server())
        connection.execute("CREATE DATABASE sales")
        connection.select_db("sales")
        copy_sales(dsn, connection.cursor(), "%s")
        return connection

    class Engines(dict):
        def __missing__(self, dialect):
            return self.setdefault(dialect, {name: connect(dialect, dsn) for name, dsn in sources.items()})

    sources = {name: postgres_sales(*changes) for name, changes in WORLDS.items()}
    with ExitStack() as stack:
        yield Engines()
