from contextlib import ExitStack, closing

import psycopg
import pytest

from broker.sql import sqlite
from tests.support.sales import postgres_sales, sqlite_copy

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
    connections = {"postgres": {}, "sqlite": {}}
    with ExitStack() as stack:
        for name, changes in WORLDS.items():
            dsn = postgres_sales(*changes)
            copy = sqlite_copy(dsn, tmp_path_factory.mktemp("sales") / "sales.db")
            connections["postgres"][name] = stack.enter_context(psycopg.connect(dsn, autocommit=True))
            connections["sqlite"][name] = stack.enter_context(closing(sqlite.connect({"sales": copy})))
        yield connections
