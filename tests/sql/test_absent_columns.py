"""PostgreSQL reads a name that is no column as a table's whole row, or as a function of that row."""

import psycopg
import pytest

from broker.sql import PostgresExecutor, QueryFailed, SqlGuard
from broker.sql.grants import grants_script
from tests.support.postgres import new_database, with_user
from tests.support.sales import outcome

LONG = "n" * 63  # the engine cuts names here
TABLES = f"""
    CREATE TABLE t (id int PRIMARY KEY, tenant int, hidden text); INSERT INTO t VALUES (1, 42, 'SECRET');
    CREATE TABLE {LONG} AS TABLE t;
    CREATE TABLE city (city text, tenant int); INSERT INTO city VALUES ('Oslo', 42), ('Rome', 7);
    CREATE FUNCTION peek(t) RETURNS text RETURN $1.hidden;
    CREATE ROLE sql_absent_wide LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO sql_absent_wide
"""
ABSENT = dict.fromkeys(("id", "t", "o", "_t1", "peek", "to_json", f"{LONG}x"), "")
WHOLE_ROWS = [
    "SELECT t FROM t",
    "SELECT T::text FROM public.t",
    "SELECT o FROM t o",
    "SELECT t.peek FROM t",
    "SELECT o.to_json FROM t o",
    "SELECT t, _t1 FROM t, (SELECT 1) _t1",
    "SELECT t::text FROM t GROUP BY id, 1",
    "SELECT MAX(s.t::text) FROM (SELECT id, t FROM t) s",
    "SELECT (SELECT t::text FROM t) FROM (SELECT 1) t",
    "SELECT s.v FROM (SELECT 1) o, LATERAL (SELECT o::text AS v FROM t o) s",
    "SELECT COALESCE(MAX('SECRET'), '') FROM t WHERE t::text LIKE '%SECRET%'",
    f"SELECT {LONG}y FROM {LONG}",
]


@pytest.fixture(scope="module")
def database():
    dsn = new_database()
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute(TABLES)
        yield dsn, connection


@pytest.mark.parametrize("row_security", [False, True])
@pytest.mark.parametrize("tenant_columns", [{}, {"t": "tenant"}])
def test_no_query_reads_a_whole_row_even_with_every_right(database, tenant_columns, row_security):
    dsn, superuser = database
    guard = SqlGuard({"public": {"t": ABSENT, LONG: ABSENT}}, tenant_columns=tenant_columns, row_security=row_security)
    with PostgresExecutor(with_user(dsn, "sql_absent_wide")) as executor:
        for sql in WHOLE_ROWS:
            assert "SECRET" in str(outcome(superuser, sql)[1]), sql
            verdict = guard.check(sql, tenant=42)
            assert verdict.allowed, verdict.reasons
            result = outcome(superuser, verdict.sql)
            assert "does not exist" in result or result[1] == [("(1)",)], sql  # the outer query's row
        with pytest.raises(QueryFailed, match="not found or not allowed"):
            executor.run(guard.check(WHOLE_ROWS[0], tenant=42).sql, 42)


def test_the_grants_refuse_it_too_and_a_real_column_of_that_name_is_read(database):
    dsn, superuser = database
    with pytest.raises(psycopg.errors.UndefinedColumn):
        superuser.execute(grants_script(SqlGuard({"public": {"t": ABSENT}}).catalog, "sql_absent"))
    superuser.execute("ROLLBACK")

    schema = {"public": {"t": {"id": ""}, LONG: {"id": ""}, "city": {"city": ""}}}
    guard = SqlGuard(schema, tenant_columns={"city": "tenant"})
    superuser.execute(grants_script(guard.catalog, "sql_absent"))
    with psycopg.connect(with_user(dsn, "sql_absent"), autocommit=True) as granted:
        for sql in WHOLE_ROWS:
            assert "permission denied" in outcome(granted, sql), sql
        granted.execute("SET broker.tenant = '42'")
        for connection in (granted, superuser):
            assert outcome(connection, guard.check("SELECT city FROM city", tenant=42).sql) == (["city"], [("Oslo",)])
