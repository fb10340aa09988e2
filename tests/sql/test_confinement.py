"""The text that ran, judged without the query that it came from."""

import pytest

from broker.sql.confinement import require_confined
from broker.sql.tokens import Rejected
from tests.support.sales import CASES, DIALECTS, TENANT, analyst_guard, analytic_queries

ORDERS = '(SELECT "amount" FROM "sales"."orders" WHERE "orders"."tenant_id" = 42) AS "o"'
GOOD = f'SELECT "amount" FROM {ORDERS} LIMIT 9'
GUARD = analyst_guard(row_security=True)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_all_that_the_guard_gives_is_confined_to_its_own_tenant(dialect):
    guard = analyst_guard(dialect, masked_columns=["sales.regions.manager"])
    queries = analytic_queries(dialect) + [case["sql"] for case in CASES if case["dialect"] == dialect]
    given = [verdict.sql for sql in queries if (verdict := guard.check(sql, TENANT))]
    assert len(given) > 10
    for sql in given:
        assert require_confined(guard, sql, TENANT) == [], sql
    with pytest.raises(Rejected):
        require_confined(guard, guard.check("SELECT amount FROM orders", 7).sql, TENANT)


@pytest.mark.parametrize(
    ("honest", "forged"),
    [
        ("amount", "card_number"),
        ("= 42", "= 42 OR TRUE"),
        (' WHERE "orders"."tenant_id" = 42', ""),
        ('"sales"', '"hr"'),
        ('(SELECT "amount"', '(SELECT "card_number" AS "amount"'),
        ('(SELECT "amount"', '(WITH "_key" AS (DELETE FROM "sales"."orders") SELECT "amount"'),
        (ORDERS, f'{ORDERS}, "sales"."orders"'),
        (ORDERS, '"orders"'),
        (ORDERS, f"({ORDERS}"),
        (ORDERS, f"{ORDERS})"),
        (ORDERS, "(" * 10_000 + ORDERS + ")" * 10_000),
        (" FROM (", ", PG_READ_FILE('a') FROM ("),
        (" FROM (", ' INTO "copy" FROM ('),
        (" FROM (", ", 'a\\', ' FROM \"hr\".\"employees\" --' FROM ("),
        (" FROM (", " /* a */ FROM ("),
        (" LIMIT 9", ""),
        (" LIMIT 9", " LIMIT 9 + 9999"),
        (" LIMIT 9", " LIMIT ALL"),
        (" LIMIT 9", " LIMIT 9 FOR UPDATE"),
        (" LIMIT 9", " LIMIT 9; SELECT 1 LIMIT 9"),
        (" LIMIT 9", " LIMIT 9 --"),
        (GOOD, ""),
        (GOOD, "END LIMIT 9"),
    ],
    ids=lambda text: text[:40],
)
def test_a_changed_text_is_not(honest, forged):
    assert require_confined(GUARD, GOOD, TENANT) == []
    with pytest.raises(Rejected):
        require_confined(GUARD, GOOD.replace(honest, forged), TENANT)


def test_nor_is_one_that_advances_a_sequence():
    with pytest.raises(Rejected, match="sequence"):
        require_confined(analyst_guard("snowflake"), 'SELECT "IDS"."NEXTVAL" LIMIT 1', TENANT)
