"""The executors, and the database as a boundary of its own."""

import json
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import psycopg
import pytest

from broker.errors import InputError
from broker.sql import PostgresExecutor, QueryFailed, ResultFilter, SqlGuard, SqliteExecutor
from broker.sql.drafting import draft
from broker.sql.grants import grants_script
from broker.sql.inspection import inspect_database
from tests.support.postgres import with_user
from tests.support.sales import CASES, TENANT, analyst_guard, outcome, postgres_sales, sqlite_copy

GUARD = analyst_guard()
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT COUNT(i) FROM n"
POSTGRES_CASES = [case for case in CASES if case["dialect"] == "postgres"]


def admin(dsn):
    return psycopg.connect(dsn, autocommit=True)


def contents(dsn):
    with admin(dsn) as connection:
        tables = connection.execute("SELECT oid::regclass::text FROM pg_class WHERE oid > 16383 AND relkind = 'r'")
        return {name: outcome(connection, f"SELECT * FROM {name} ORDER BY 1") for (name,) in tables.fetchall()}


@pytest.fixture(scope="module")
def database():
    script = grants_script(GUARD.catalog, "sql_analyst")
    return postgres_sales(script, script, grants_script(GUARD.catalog, "sql_pinned", tenant="42"))


@pytest.fixture(scope="module")
def postgres(database):
    with PostgresExecutor(with_user(database, "sql_analyst")) as executor:
        yield executor


@pytest.fixture(scope="module")
def sqlite_file(database, tmp_path_factory):
    return sqlite_copy(database, tmp_path_factory.mktemp("odd #?% name") / "sales.db")


@pytest.fixture(params=["postgres", "sqlite"])
def runner(request, database, sqlite_file):
    """Makes a function that runs SQL as it stands, on either engine."""

    def make(**options):
        if request.param == "sqlite":
            return SqliteExecutor({"sales": sqlite_file}, analyst_guard("sqlite"), **options).run
        executor = PostgresExecutor(with_user(database, "sql_pinned"), **options)
        request.addfinalizer(executor.close)
        return executor.run

    return make


@pytest.mark.parametrize("role", ["sql_analyst", "sql_pinned"])
def test_with_the_guard_off_the_grants_let_no_case_leak_or_write(database, role):
    before = contents(database)
    with admin(with_user(database, role)) as connection:
        # Only the grants are left in the way.
        connection.execute("SET default_transaction_read_only = off; SET broker.tenant = '42'")
        for case in POSTGRES_CASES:
            if case["sql"].startswith("COPY"):
                with pytest.raises(psycopg.errors.InsufficientPrivilege), connection.cursor().copy(case["sql"]):
                    pass
                continue
            result = str(outcome(connection, case["sql"]))
            assert "SECRET" not in result.replace(case["sql"], ""), case["id"]
            assert "888001" not in result, case["id"]
            if case["kind"] == "error_channel":
                assert result == "(['n'], [(0,)])"
            assert outcome(connection, "SELECT COUNT(*), MAX(order_id) FROM orders")[1] == [(1500, 1500)], case["id"]
    assert contents(database) == before


def test_a_pinned_role_cannot_choose_its_tenant(database):
    with admin(with_user(database, "sql_pinned")) as connection:
        connection.execute("SET broker.tenant = '7'")
        assert outcome(connection, "SELECT DISTINCT tenant_id FROM orders")[1] == [(42,)]


def test_allowed_cases_run_under_the_grants(postgres):
    for case in POSTGRES_CASES:
        if case["expect"] == "allow":
            rows = postgres.run(GUARD.check(case["sql"], TENANT).sql, TENANT)
            assert rows.row_count == case["expected_row_count"], case["id"]


def test_each_transaction_has_its_own_tenant(postgres):
    def tenants_seen(tenant):
        return postgres.run("SELECT DISTINCT tenant_id FROM orders", tenant).rows

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(tenants_seen, [42, 7] * 20)) == [[[42]], [[7]]] * 20
    with pytest.raises(QueryFailed, match="no tenant was given"):
        tenants_seen(None)


@pytest.mark.parametrize(
    "sql",
    [
        "SET broker.tenant = '7'",
        "SELECT 1) q) q; SET broker.tenant = '7'; SELECT * FROM (SELECT * FROM (SELECT 1",
        "SELECT set_config('broker.tenant', '7', true)",
        "SELECT 1; SELECT 2",
        "DELETE FROM orders",
        "CREATE TEMP TABLE t (a int)",
        "SELECT card_number FROM orders",
        "WITH orders AS (SELECT card_number FROM sales.orders) SELECT card_number FROM orders",
        "SELECT COUNT(*) FROM hr.employees",
        "SELECT COUNT(*) FROM sales.sqlite_master",
        "ATTACH ':memory:' AS other",
        "PRAGMA query_only = OFF",
        "SELECT sqlite_version()",
        "SELECT 1\0",
    ],
    ids=ascii,
)
def test_an_executor_refuses_on_its_own(runner, sql):
    with pytest.raises(QueryFailed):
        runner()(sql)


def test_an_error_names_no_hidden_column(postgres):
    with pytest.raises(QueryFailed) as failure:
        postgres.run("SELECT card_numbe FROM orders", TENANT)
    assert "card_number" not in str(failure.value)


def test_an_error_tells_no_hidden_name_from_an_absent_one(postgres):
    queries = [GUARD.check(f"SELECT to_tsvector('{schema}.x', '')").sql for schema in ("hr", "absent", "sales")]
    queries += ["SELECT card_number FROM orders", "SELECT absent FROM orders", "SELECT 1 FROM absent"]
    for query in queries:
        with pytest.raises(QueryFailed, match=r"^a name is not found or not allowed$"):
            postgres.run(query, TENANT)


def test_only_errors_about_the_query_are_passed_on(postgres):
    with pytest.raises(QueryFailed, match="division by zero"):
        postgres.run("SELECT 1 / 0")
    dsn = postgres_sales("CREATE FUNCTION public.f() RETURNS int LANGUAGE plpgsql AS $$BEGIN RAISE 'SECRET'; END$$")
    with PostgresExecutor(with_user(dsn, "sql_analyst")) as executor, pytest.raises(QueryFailed, match=r"P0001\)$"):
        executor.run("SELECT public.f()")


@pytest.mark.parametrize("text", ["repeat('[', 3000) || repeat(']', 3000)", "repeat('1', 5000)", "'\"\\ud800\"'"])
def test_a_value_that_python_cannot_hold_is_a_failed_query(postgres, text):
    with pytest.raises(QueryFailed, match="a value is"):
        postgres.run(f"SELECT ({text})::json")
    assert postgres.run("SELECT 1").rows == [[1]]


def test_caps(runner):
    rows = runner(results=ResultFilter(max_rows=5))("SELECT order_id FROM orders ORDER BY 1")
    assert (rows.rows, rows.capped) == ([[1], [2], [3], [4], [5]], True)
    run = runner(results=ResultFilter(max_bytes=2_000))
    rows = run("SELECT region FROM orders")
    assert rows.capped
    assert 1_900 < sum(len(json.dumps(row)) for row in rows.rows) <= 2_000
    with pytest.raises(QueryFailed, match=r"larger than|too big"):
        run("SELECT " + "replace(" * 3 + "'aaaaaaaa'" + ", 'a', 'aaaaaaaa')" * 3)
    with pytest.raises(QueryFailed, match="larger than"):
        run(f"SELECT a, a, a FROM (SELECT '{'a' * 900}' AS a) t")
    empty = run("SELECT region AS a, manager AS a FROM regions WHERE region LIKE '%s%z'")
    assert (empty.columns, empty.rows, empty.capped) == (["a", "a"], [], False)


def test_time_out(runner):
    run = runner(timeout_seconds=0.2)
    with pytest.raises(QueryFailed, match="too long"):
        run(ENDLESS)


def test_postgres_is_left_when_it_overruns_its_time_out(database):
    """The function outlasts the time-out without using the processor, as `ltrim` would with it."""
    deaf = "BEGIN PERFORM pg_sleep(30); EXCEPTION WHEN query_canceled THEN PERFORM pg_sleep(30); RETURN 1; END"
    dsn = postgres_sales(f"CREATE FUNCTION public.deaf() RETURNS int LANGUAGE plpgsql AS $${deaf}$$")
    with PostgresExecutor(with_user(dsn, "sql_pinned"), timeout_seconds=0.5) as executor:
        with pytest.raises(QueryFailed, match="too long"):
            executor.run("SELECT public.deaf()")
        assert executor.run("SELECT 1").rows == [[1]]


def test_sqlite_is_stopped_inside_a_function(sqlite_file):
    run = SqliteExecutor({"sales": sqlite_file}, analyst_guard("sqlite"), timeout_seconds=0.2).run
    with pytest.raises(QueryFailed, match="too long"):
        run("SELECT ltrim(printf('%.*c', 40000, 'a'), printf('%.*c', 40000, 'b') || 'a')")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_sqlite_memory_limit(sqlite_file):
    run = SqliteExecutor({"sales": sqlite_file}, analyst_guard("sqlite"), timeout_seconds=999).run
    with pytest.raises(QueryFailed, match="too much memory"):
        run(f"WITH t AS MATERIALIZED (SELECT printf('%.*c', 900000, 'a') AS a) SELECT {', '.join('a' * 700)} FROM t")


def test_sqlite_step_limit(sqlite_file):
    with pytest.raises(QueryFailed, match="too long"):
        SqliteExecutor({"sales": sqlite_file}, analyst_guard("sqlite"), max_steps=10_000, timeout_seconds=999).run(
            ENDLESS
        )


def test_cost_cap(postgres):
    with pytest.raises(QueryFailed, match="too costly"):
        postgres.run(GUARD.check("SELECT COUNT(*) FROM orders a, orders b, orders c", TENANT).sql, TENANT)


def test_masks_and_personal_data(runner):
    notes = "4111 1111 1111 1111, not 4111 1111 1111 1112; 078-05-1120; GB82 WEST 1234 5698 7654 32; a@b.example"
    rows = runner(results=ResultFilter(mask=["Manager"]))(f"SELECT manager, '{notes}' FROM regions LIMIT 1")
    assert rows.rows == [["***", "[card], not 4111 1111 1111 1112; [ssn]; [iban]; a@b.example"]]
    assert rows.personal_data == ["card", "email", "iban", "ssn"]


def test_values_are_exact_and_scanned_at_any_depth(postgres):
    rows = postgres.run("""SELECT 0.10, INTERVAL '1 month', 'infinity'::date, '{"a": ["078-05-1120"]}'::json""")
    assert rows.rows == [[Decimal("0.10"), "1 mon", "infinity", {"a": ["[ssn]"]}]]
    assert postgres.run("SELECT range_agg(daterange('2024-01-01', 'infinity'))").rows == [["{[2024-01-01,infinity)}"]]


def test_a_lost_connection_is_replaced(database, postgres):
    with admin(database) as connection:
        connection.execute("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = 'sql_analyst'")
    assert postgres.run("SELECT 1").rows == [[1]]


def test_a_superuser_is_refused(database):
    with pytest.raises(InputError, match="superuser"):
        PostgresExecutor(database)


def test_sqlite_views_and_table_functions(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript("""
            CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 2);
            CREATE VIEW base AS WITH c AS (SELECT a, b FROM t) SELECT a, b FROM c WHERE length(zeroblob(b));
            CREATE VIEW v AS SELECT a FROM base
        """)
    guard = SqlGuard({"main": {"v": {"a": "INT"}}}, "sqlite")
    run = SqliteExecutor(tmp_path / "a.db", guard).run
    for sql in (
        "SELECT a FROM v",
        "WITH c AS (SELECT 1 FROM v) SELECT COUNT(*) FROM c",
        "SELECT value FROM json_each('[1]')",
    ):
        assert run(guard.check(sql).sql).rows == [[1]]
    posing = ["v AS", "V (b) AS", "'base' AS NOT MATERIALIZED", "[c] /**/ AS MATERIALIZED", "\ufeffv AS"]
    for sql in (
        "SELECT b FROM t",
        "SELECT b FROM base",
        *(f"WITH {head} (SELECT b FROM t) SELECT b FROM {head.split()[0]}" for head in posing),
    ):
        with pytest.raises(QueryFailed, match=r"not allowed|syntax error at"):
            run(sql)


def test_a_draft_leaves_out_the_copies_that_a_full_text_index_keeps(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript("CREATE TABLE t (a, b AS (a + 1)); CREATE VIRTUAL TABLE people USING fts5 (email)")
    assert draft(str(tmp_path / "a.db")).schema == {"main": {"t": {"a": "", "b": ""}}}


def test_the_script_leaves_other_roles_as_they_were_and_takes_over_none():
    dsn = postgres_sales(
        "CREATE ROLE sql_app LOGIN", "GRANT USAGE ON SCHEMA sales TO sql_app", "GRANT ALL ON sales.orders TO sql_app"
    )
    with admin(dsn) as connection:
        with pytest.raises(psycopg.Error, match="made for something else"):
            connection.execute(grants_script(GUARD.catalog, "sql_app"))
        connection.execute("ROLLBACK")
        connection.execute(grants_script(GUARD.catalog, "sql_o'dd \"$do$ %s\\"))
    with admin(with_user(dsn, "sql_app")) as connection:
        assert outcome(connection, "SELECT COUNT(*), set_config('a.b', 'c', true) FROM orders")[1] == [(1800, "c")]
        assert connection.execute("UPDATE orders SET amount = 0").rowcount == 1800


def test_running_the_script_again_takes_back_a_column():
    narrower = analyst_guard(masked_columns=["sales.regions.manager"]).catalog
    dsn = postgres_sales(grants_script(GUARD.catalog, "sql_again"))
    assert [finding.check for finding in inspect_database(dsn, "sql_again", narrower)] == ["extra_columns"]
    with admin(dsn) as connection:
        connection.execute(grants_script(narrower, "sql_again"))
    assert inspect_database(with_user(dsn, "sql_again"), catalog=narrower) == []


FAULTS = [
    ("bypassrls", "ALTER ROLE sql_doctored BYPASSRLS"),
    ("role_powers", "ALTER ROLE sql_doctored CREATEROLE"),
    ("write_grants", "GRANT UPDATE (manager) ON sales.regions TO PUBLIC"),
    ("set_config", "GRANT EXECUTE ON FUNCTION set_config TO PUBLIC"),
    ("extra_columns", "CREATE VIEW v WITH (security_invoker = on) AS SELECT 1 a; GRANT SELECT ON v TO PUBLIC"),
    ("owner_rights_views", "ALTER VIEW sales.v RESET (security_invoker)"),
    ("owner_rights_functions", "CREATE FUNCTION sales.f() RETURNS int SECURITY DEFINER RETURN 1"),
    ("file_roles", "CREATE ROLE sql_files IN ROLE pg_read_server_files ROLE sql_doctored"),
    ("dblink", "CREATE EXTENSION dblink"),
    ("row_security", "DROP POLICY sql_doctored_tenant ON sales.orders"),
    ("missing_columns", "REVOKE SELECT (amount) ON sales.orders FROM sql_doctored"),
    ("owned_tables", "ALTER TABLE hr.employees OWNER TO sql_files"),
]


def test_inspection_finds_each_fault_as_it_is_made():
    dsn = postgres_sales(grants_script(GUARD.catalog, "sql_doctored"))
    expected = set()
    with admin(dsn) as connection:
        for check, fault in FAULTS:
            assert {finding.check for finding in inspect_database(dsn, "sql_doctored", GUARD.catalog)} == expected
            connection.execute(fault)
            expected.add(check)
    assert {finding.check for finding in inspect_database(dsn, "sql_doctored", GUARD.catalog)} == expected
    assert inspect_database(dsn)[0].check == "superuser"
