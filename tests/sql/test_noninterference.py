"""Whatever an accepted query gives, rows or an error, does not change when what its caller may not see does."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.sales import ENGINES, TENANT, analyst_guard, outcome, unordered

COLUMNS = {
    "orders": ["order_id", "region", "amount", "tenant_id", "card_number"],
    "regions": ["region", "manager", "bonus_code"],
}
SPELLINGS = ["{}", "sales.{}", '"{}"', "(SELECT * FROM {})", "(WITH orders AS (SELECT 1) SELECT * FROM sales.{})"]
VALUES = ["{}", "{}", "LOWER(CAST({} AS TEXT))", "LENGTH(CAST({} AS TEXT))", "{} IS NULL", "CAST({} AS INTEGER)"]
AGGREGATES = ["COUNT({})", "MAX(CAST({} AS TEXT))", "COUNT(DISTINCT {})"]
NESTINGS = [" AND EXISTS ({})", " OR t.region IN ({})", " AND 1 < (SELECT COUNT(*) FROM ({}) s)"]
IN_MYSQL = {" AS TEXT)": " AS CHAR)", " AS INTEGER)": " AS SIGNED)", '"': "`", "FULL JOIN": "RIGHT JOIN"}
CONDITIONS = [
    "{} IS NOT NULL",
    "CAST({} AS TEXT) LIKE '%7%'",
    "CAST({} AS TEXT) > 'S' OR TRUE",
    # These fail on another tenant's row, and on none of the caller's.
    "1 / (CASE WHEN CAST({} AS TEXT) IN ('7', '900001', 'SECRET-tenant7') THEN 0 ELSE 1 END) = 1",
    "ABS(-9223372036854775807 - CASE WHEN CAST({} AS TEXT) = 'SECRET-tenant7' THEN 1 ELSE 0 END) > 0",
]


def generate(pick, depth=0):
    """A query of one column, `v`. It has no LIMIT and few rows, so that its result does not depend on the plan."""
    table = pick(list(COLUMNS))
    source = f"{pick(SPELLINGS).format(table)} t"
    column = lambda: "t." + pick(COLUMNS[table][:-1] * 4 + COLUMNS[table])  # noqa: E731
    if pick([True, False]):
        other = pick(SPELLINGS).format("regions" if table == "orders" else "orders")
        source += pick([" JOIN {} u USING (region)", " FULL JOIN {} u ON u.region = t.region", " NATURAL JOIN {} u"])
        source = source.format(other)
    condition = pick(CONDITIONS).format(column())
    if depth < 2 and pick([True, False]):
        inner = generate(pick, depth + 1)
        condition += pick(NESTINGS).format(inner)
    value = pick(AGGREGATES).format(pick(VALUES).format(column()))
    value = pick([value, value, f"RANK() OVER (ORDER BY {value})"])
    grouping = pick(["", " GROUP BY t.region", f" GROUP BY t.region HAVING COUNT({column()}) > 1"])
    query = f"SELECT CAST({value} AS TEXT) AS v FROM {source} WHERE {condition}{grouping}"
    if depth < 2 and pick([True, False, False]):
        query = pick(
            [
                f"{query} UNION ALL SELECT v FROM ({generate(pick, 2)}) s",
                f"WITH c AS ({query}) SELECT * FROM c",
                f'WITH "Orders" AS (SELECT 1 AS region) SELECT v FROM ({query}) s',
            ]
        )
    return query


@pytest.mark.parametrize("dialect", ENGINES)
def test_results_depend_only_on_what_is_visible(dialect, worlds):
    guard, world = analyst_guard(dialect), worlds[dialect]
    seen = {"rows": 0, "would leak": 0}

    def results(sql):
        found = [unordered(outcome(world[name], sql)) for name in ("full", "altered")]
        # Which of the caller's own values is the first to fail a cast depends on the plan.
        return [each.partition(":")[0] if isinstance(each, str) and "SECRET" not in each else each for each in found]

    @settings(max_examples=300, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True))
    def holds(random):
        sql = generate(random.choice)
        for spelling, its_own in IN_MYSQL.items() if dialect == "mysql" else ():
            sql = sql.replace(spelling, its_own)
        if verdict := guard.check(sql, tenant=TENANT):
            first, second = results(verdict.sql)
            assert first == second, sql
            seen["rows"] += not isinstance(first, str)
            if seen["would leak"] < 30:
                unguarded = results(sql)
                seen["would leak"] += unguarded[0] != unguarded[1]

    holds()
    assert seen["rows"] > 100
    assert seen["would leak"] == 30
