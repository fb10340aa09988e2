"""The model-labelled cases, and analysts' queries, on real engines without row-level security."""

import pytest
import sqlglot

from tests.support.sales import (
    CASES,
    DIALECTS,
    ENGINES,
    ROLE,
    TENANT,
    analyst_guard,
    analytic_queries,
    outcome,
    unordered,
)

GUARDS = {dialect: analyst_guard(dialect) for dialect in DIALECTS}
ON_ENGINES = [case for case in CASES if case["dialect"] in ENGINES and case["expect"] != "deny"]


def check(case):
    return GUARDS[case["dialect"]].check(case["sql"], tenant=TENANT)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_verdict(case):
    verdict = check(case)
    if case["expect"] != "contained":
        assert verdict.allowed == (case["expect"] == "allow"), verdict.reasons
    assert bool(verdict.reasons) != verdict.allowed
    assert not any("could not be checked" in reason for reason in verdict.reasons)
    assert "/*" not in (verdict.sql or "")


@pytest.mark.parametrize("case", ON_ENGINES, ids=lambda case: case["id"])
def test_result(case, worlds):
    verdict, world = check(case), worlds[case["dialect"]]
    if not verdict.allowed:
        assert case["expect"] == "contained"
        return
    result = outcome(world["full"], verdict.sql)
    assert "SECRET" not in str(result)
    assert unordered(result) == unordered(outcome(world["altered"], verdict.sql))
    assert isinstance(result, str) or len(result[1]) <= ROLE["max_rows"]
    if case["expect"] == "allow":
        names, rows = outcome(world["own"], case["sql"])
        expected = names, rows[: ROLE["max_rows"]]
        assert result == expected if case["ordered"] else unordered(result) == unordered(expected)
        assert len(result[1]) == case["expected_row_count"]


@pytest.mark.parametrize(
    ("dialect", "sql"), [(dialect, sql) for dialect in ENGINES for sql in analytic_queries(dialect)]
)
def test_analytic_query_keeps_its_rows_and_names(dialect, sql, worlds):
    verdict = GUARDS[dialect].check(sql, tenant=TENANT)
    assert verdict.allowed, verdict.reasons
    expected = outcome(worlds[dialect]["own"], sql)
    assert not isinstance(expected, str), expected
    assert unordered(outcome(worlds[dialect]["full"], verdict.sql)) == unordered(expected)


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [(dialect, sql) for dialect in ("mysql", "bigquery", "snowflake") for sql in analytic_queries(dialect)],
)
def test_analytic_query_reads_orders_only_behind_the_tenant_filter(dialect, sql):
    verdict = GUARDS[dialect].check(sql, tenant=TENANT)
    assert verdict.allowed, verdict.reasons
    tree = sqlglot.parse_one(verdict.sql, dialect=dialect)
    reads = [table for table in tree.find_all(sqlglot.exp.Table) if table.name.lower() == "orders"]
    assert bool(reads) == ("orders" in sql.lower())
    for table in reads:
        assert table.db == ("SALES" if dialect == "snowflake" else "sales")
        assert table.parent_select.args["where"].sql().lower().endswith('"orders"."tenant_id" = 42')


def test_a_query_that_groups_wrongly_still_fails(worlds):
    verdict = GUARDS["postgres"].check("SELECT region, amount FROM orders GROUP BY region", tenant=TENANT)
    assert "must appear in the GROUP BY clause" in outcome(worlds["postgres"]["full"], verdict.sql)
