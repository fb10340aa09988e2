"""Ways around the guard that the labelled cases do not try, and its options."""

import hashlib
import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest
import sqlglot

from broker.core.sql import SqlSettings
from broker.errors import InputError
from broker.sql import SqlGuard
from broker.sql.dialects import DIALECTS as BY_NAME
from broker.sql.recheck import recheck
from broker.sql.tokens import Rejected
from tests.support.postgres import new_database
from tests.support.sales import CASES, DIALECTS, ENGINES, ROLE, TENANT, analyst_guard, outcome

GUARDS = {dialect: analyst_guard(dialect) for dialect in DIALECTS}
SETTING = "unnest(ARRAY['server_version']) t"

EVERYWHERE = [
    "SELECT * FROM (SELECT * FROM orders) t",
    "WITH t AS (SELECT o.* FROM orders o) SELECT * FROM t",
    "SELECT region, manager FROM regions UNION SELECT * FROM regions",
    "SELECT COUNT(card_number) FROM orders",
    "SELECT COUNT(*) FILTER (WHERE card_number > '') FROM orders",
    "SELECT RANK() OVER (ORDER BY card_number) FROM orders",
    "SELECT RANK() OVER w FROM orders WINDOW w AS (PARTITION BY card_number)",
    "SELECT 1 FROM orders GROUP BY ROLLUP (card_number)",
    "SELECT 1 FROM orders a JOIN regions b ON b.bonus_code = a.region",
    "SELECT 1 FROM regions LIMIT (SELECT COUNT(*) FROM hr.employees)",
    "SELECT ABS(1, (SELECT name FROM hr.employees))",
    "SELECT EXTRACT(YEAR FROM (SELECT name FROM hr.employees))",
    "WITH unused AS (SELECT name FROM hr.employees) SELECT 1",
    "SELECT 1 FROM (WITH employees AS (SELECT 1) SELECT 1) a, employees",
    "WITH RECURSIVE a AS (SELECT region FROM regions), regions AS (SELECT 'x' AS region) SELECT region FROM a",
    "SELECT 1 FROM information_schema.tables",
    "SELECT hr.orders.amount FROM orders",
    "SELECT region FROM regions FOR UPDATE",
    "SELECT region FROM regions FOR SHARE",
    "SELECT region FROM regions LOCK IN SHARE MODE",
    "WITH t AS (SELECT 1) INSERT INTO regions SELECT 1",
    "WITH t AS (SELECT 1) DELETE FROM regions",
    "WITH t AS (UPDATE regions SET manager = '') SELECT 1",
    "WITH t AS (DELETE FROM regions) SELECT 1",
    "SELECT current_user",
    "SELECT CURRENT_USER()",
    "SELECT hr.lower(region) FROM regions",
    "SELECT a.hr.lower(region) FROM regions",
    "SELECT CAST(1 AS hr.text)",
    "SELECT 1 FROM (SELECT order_id FROM orders LIMIT 1 OFFSET 20000) t",
    "SELECT order_id FROM orders LIMIT 1 OFFSET 10000 + 10000",
    "SELECT order_id FROM orders LIMIT 1 OFFSET (SELECT 20000)",
    "SELECT order_id FROM orders LIMIT 20000, 1",
    "SELECT order_id FROM orders WHERE order_id = ?",
    "SELECT order_id FROM orders WHERE order_id = :id",
    "SELECT 1) UNION (SELECT 2",
    "SELECT 1\0",
    "SELECT '\ud800'",
    "EXPLAIN ANALYZE SELECT 1",
    "CALL p()",
    "MERGE INTO regions USING orders ON TRUE WHEN MATCHED THEN DELETE",
    "",
]
BY_DIALECT = {
    "postgres": [
        f"SELECT t.current_setting FROM {SETTING}",
        f"SELECT (SELECT t.current_setting FROM {SETTING}) FROM (SELECT 1 AS current_setting) t",
        f"SELECT (SELECT 1 FROM (SELECT 1 AS current_setting) t, (SELECT t.current_setting) s) FROM {SETTING}",
        "SELECT (SELECT 1 FROM (SELECT 1 AS current_setting) t, regions a JOIN regions b"
        f" ON t.current_setting::int = 1) FROM {SETTING}",
        f"SELECT ((SELECT 1 FROM {SETTING}) ORDER BY t.current_setting::int) FROM (SELECT 1 AS current_setting) t",
        f"SELECT (((SELECT 1 FROM {SETTING})) ORDER BY (SELECT t.ts_stat)) FROM (SELECT 1 AS ts_stat) t",
        f"SELECT ((SELECT 1 FROM {SETTING}) LIMIT t.ts_stat) FROM (SELECT 1 AS ts_stat) t",
        f"SELECT ARRAY((SELECT 1 FROM {SETTING}) ORDER BY t.ts_stat) FROM (SELECT 1 AS ts_stat) t",
        f"SELECT EXISTS((SELECT 1 FROM {SETTING}) ORDER BY t.ts_stat) FROM (SELECT 1 AS ts_stat) t",
        f"SELECT ARRAY((SELECT 1 FROM {SETTING}) ORDER BY t.ts_stat LIMIT 1) FROM (SELECT 1 AS ts_stat) t",
        "SELECT convert.pg_typeof FROM (SELECT 1, 2 AS pg_typeof) convert(a, text)",
        "SELECT t.pg_typeof FROM (SELECT a.* AS pg_typeof FROM (SELECT 1 x) a) t",
        "SELECT t.pg_typeof FROM (SELECT ((a.*)) AS pg_typeof FROM (SELECT 1 x) a) t",
        "SELECT 1 FROM lower('a') t(x regclass)",
        "SELECT 1 FROM lower('a') AS (x text)",
        "SELECT 1 FROM ONLY (hr.employees)",
        "SELECT ((SELECT 1 FROM regions t) ORDER BY t.pg_typeof) FROM (SELECT 1 AS pg_typeof) t",
        "SELECT (SELECT 1 FROM regions t LIMIT t.pg_typeof) FROM (SELECT 1 AS pg_typeof) t",
        "SELECT t.pg_typeof FROM (SELECT +pg_typeof FROM (SELECT 1 AS pg_typeof) a) t",
        "SELECT pg_typeof.pg_typeof FROM unnest(ARRAY[1], ARRAY[2]) pg_typeof",
        "SELECT 1 FROM (SELECT 1 AS regclass) t WHERE 1 BETWEEN regclass 'hr.employees' AND 2",
        "SELECT 1 FROM (SELECT 1 AS employees) hr WHERE 1 BETWEEN hr.employees '()' AND 2",
        "SELECT 1 FROM regions r WHERE r COLLATE hr.region = ''",
        "SELECT COUNT(DISTINCT r) FROM regions r",
        "SELECT 1 OFFSET - ~ 10000",
        "SELECT regclass 'hr.employees' FROM (SELECT 1 AS regclass) t",
        "SELECT 1::oid",
        'SELECT 1::"regrole"',
        "SELECT 'x'::name[]",
        'SELECT "version"()',
        "SELECT pg_catalog.version()",
        "SELECT query_to_xml('TABLE hr.employees', true, true, '')",
        "SELECT (TABLE employees) FROM (SELECT 1 AS table) t",
        "SELECT row_to_json(r.*) FROM regions r",
        "SELECT E'a'\n'b\\', version() --'",
        "SELECT 1 FROM ROWS FROM (pg_ls_dir('.'))",
        "SELECT nextval('s')",
    ],
    "sqlite": [
        "SELECT 1 WHERE 'a' IN employees",
        "SELECT 1 FROM (SELECT 1 AS employees) WHERE 'a' IN employees",
        "SELECT rowid FROM regions",
        "SELECT region, FROM regions",
        'SELECT "bonus_code" FROM regions',
        'SELECT "Bonus Code (net)" FROM regions, (SELECT COUNT(*) FROM regions)',
        'SELECT MAX("bonus code") AS b FROM regions',
        'SELECT 1 FROM regions WHERE "bonus code" = 1',
        "SELECT 1 FROM regions a JOIN regions b ON c.bonus_code = '' JOIN regions c",
        "SELECT 1 FROM (regions a JOIN regions b ON b.bonus_code = '') j",
        "SELECT region FROM regions UNION SELECT manager FROM regions ORDER BY bonus_code",
        "SELECT name FROM pragma_table_info('regions')",
        "SELECT load_extension('x')",
        "SELECT sql FROM sqlite_master",
        "SELECT region FROM regions INDEXED BY secret",
        "ATTACH 'x' AS x",
    ],
    "mysql": [
        "SELECT @@version",
        "SELECT LOAD_FILE('/etc/hostname')",
        "SELECT SLEEP(1), BENCHMARK(9, 1), GET_LOCK('a', 1)",
        "SELECT region INTO DUMPFILE 'x' FROM regions",
        "SELECT 1--1, bonus_code FROM regions",
        "SELECT 1 /*M! , 2 */",
        "SELECT region FROM regions PROCEDURE ANALYSE()",
        "LOAD DATA INFILE 'x' INTO TABLE regions",
    ],
    "bigquery": [
        "SELECT a FROM EXTERNAL_QUERY('c', 'SELECT 1')",
        "SELECT amount FROM orders FOR SYSTEM_TIME AS OF CURRENT_TIMESTAMP()",
        "SELECT TO_JSON_STRING(o) FROM orders o",
        "SELECT o.card_number.x FROM orders o",
        "SELECT 1 FROM orders o, o.card_number",
        "SELECT 1 FROM regions hr, hr.employees",
        "SELECT card_number FROM orders, UNNEST([1])",
        "SELECT * EXCEPT (region) FROM regions",
        "SELECT SAFE.SESSION_USER()",
        "SELECT _TABLE_SUFFIX FROM orders",
        "SELECT 1 FROM other-project.sales.orders",
        "FROM orders |> SELECT amount",
        "LOAD DATA INTO sales.orders FROM FILES (uris = ['gs://b/o'])",
    ],
    "snowflake": [
        "COPY INTO @stage FROM orders",
        "SELECT 1 FROM @stage",
        "SELECT 1 FROM 'hr.employees'",
        "SELECT 1 FROM TABLE('hr.employees')",
        "SELECT 1 FROM TABLE(RESULT_SCAN(LAST_QUERY_ID()))",
        "SELECT amount FROM orders AT (OFFSET => -60)",
        "SELECT OBJECT_CONSTRUCT(*) FROM orders",
        "SELECT s.nextval FROM regions PIVOT (COUNT(manager) FOR region IN ('a')) s",
        "SELECT SYSTEM$WAIT(9)",
        "SELECT GET_DDL('table', 'orders')",
        'SELECT amount FROM "orders"',
        "SELECT 1 ->> SELECT 2",
        "WITH p AS PROCEDURE () RETURNS INT AS 'x' CALL p()",
    ],
}


@pytest.mark.parametrize(
    ("dialect", "sql"), [(dialect, sql) for dialect in DIALECTS for sql in EVERYWHERE + BY_DIALECT[dialect]], ids=ascii
)
def test_refused(dialect, sql):
    verdict = GUARDS[dialect].check(sql, tenant=TENANT)
    assert (verdict.allowed, verdict.sql) == (False, None)
    assert verdict.reasons
    assert "could not be checked" not in verdict.reasons[0]


@pytest.mark.parametrize("word", ["user", "current_schema", "session_user", "into"])
def test_a_name_never_reaches_the_engine_as_a_keyword(word, worlds):
    verdict = GUARDS["postgres"].check(f'SELECT {word} x FROM (SELECT 1 AS "{word}") t')
    assert outcome(worlds["postgres"]["full"], verdict.sql) == (["x"], [(1,)])


@pytest.mark.parametrize(
    "text",
    [
        'SELECT 1 FROM "hr"."employees"',
        'SELECT 1 FROM (SELECT 1) "a", "employees"',
        'SELECT 1 FROM (SELECT 1) "a" JOIN (SELECT 1) "b" ON TRUE, "employees"',
        'SELECT 1 FROM ((SELECT 1) "a" JOIN ("employees" CROSS JOIN "_cte1") ON TRUE)',
        'SELECT 1 FROM (SELECT 1) WINDOW, "employees"',
        'SELECT 1 FROM (SELECT 1) VALUES ("a"), "employees"',
        'SELECT 1 FROM VALUES, "employees"',
        'SELECT 1 FROM "_cte1"."employees"',
        'SELECT (SELECT DISTINCT FROM "employees")',
        'SELECT 1 IN "employees"',
        "SELECT (TABLE employees)",
        "SELECT VERSION()",
        'SELECT "version"()',
        'SELECT DISTINCT ON (1) "version"()',
        'SELECT 1 FROM "_cte1" JOIN "_cte1" ON "version"() IS NULL',
        "SELECT \"regclass\" 'hr.employees'",
        "SELECT 'hr.employees'::\"regclass\"",
        'SELECT CAST(NULL AS "employees")',
        'SELECT "hr".LOWER(1)',
        "SELECT 1; SELECT 2",
        'SELECT 1 FROM ONLY ("employees") AS "e"',
        'SELECT "lower"."ts_stat" FROM LOWER(1)',
        'SELECT "t"."ts_stat" FROM "_cte1", LATERAL LOWER((1)) AS "t"',
        'SELECT ARRAY((SELECT 1 FROM LOWER(1) AS "t"("t")) ORDER BY "t"."ts_stat") FROM "_cte1" "t"',
        'SELECT ("a")."ts_stat" FROM "_cte1"',
        'SELECT "a"[1]."ts_stat" FROM "_cte1"',
    ],
)
def test_the_second_check_stands_alone(text):
    postgres = BY_NAME["postgres"]
    recheck('SELECT 1 FROM (SELECT 1) "a", "_cte1" ORDER BY 1, "b"', postgres, postgres.functions, (), ['"_cte1"'])
    with pytest.raises(Rejected):
        recheck(text, postgres, postgres.functions, (), ['"_cte1"'])


def test_hidden_and_absent_names_get_the_same_answer():
    for template, hidden in (("SELECT {} FROM orders", "card_number"), ("SELECT 1 FROM hr.{}", "employees")):
        (reason,) = GUARDS["postgres"].check(template.format(hidden), tenant=TENANT).reasons
        assert GUARDS["postgres"].check(template.format("zzz"), tenant=TENANT).reasons == [
            reason.replace(hidden, "zzz")
        ]


@pytest.mark.parametrize("tenant", [None, "", True, 42.0, "042", " 42", "42 OR TRUE", "4\n2", [42]], ids=repr)
def test_a_tenant_table_needs_a_proper_tenant(tenant):
    assert GUARDS["postgres"].check("SELECT amount FROM orders", tenant=42).allowed  # now cached
    assert not GUARDS["postgres"].check("SELECT amount FROM orders", tenant=tenant).allowed


@pytest.mark.parametrize("dialect", ENGINES)
@pytest.mark.parametrize(
    ("tenant", "count"),
    [("Bob O'Hara", 1), ("Chloé Roy", 1), ("chloe roy", 0), ("x' OR ''='", 0), ("x\\' OR TRUE --", 0)],
)
def test_a_tenant_stays_text_even_in_a_hidden_column(dialect, tenant, count, worlds):
    guard = SqlGuard({"sales": {"regions": {"region": "TEXT"}}}, dialect, tenant_columns={"regions": "manager"})
    assert outcome(worlds[dialect]["full"], guard.check("SELECT COUNT(*) FROM regions", tenant).sql)[1] == [(count,)]
    assert not guard.check("SELECT manager FROM regions", tenant).allowed


@pytest.mark.parametrize("dialect", ENGINES)
def test_a_query_cannot_supply_a_tenant_column_that_its_table_lacks(dialect, worlds):
    guard = SqlGuard(ROLE["schema"], dialect, tenant_columns={"orders": "renamed"})
    verdict = guard.check("SELECT (SELECT MAX(amount) FROM orders) FROM (SELECT '42' AS renamed) orders", tenant=TENANT)
    assert "column" in outcome(worlds[dialect]["full"], verdict.sql)


def test_a_value_with_fields_does_not_turn_its_alias_into_a_call(worlds):
    verdict = GUARDS["postgres"].check("SELECT pg_typeof.pg_typeof FROM unnest(to_tsvector('simple', 'a')) pg_typeof")
    assert outcome(worlds["postgres"]["full"], verdict.sql)[1] == [("a",)]


@pytest.mark.parametrize("dialect", ENGINES)
def test_no_expression_sees_behind_a_mask(dialect, worlds):
    guard = analyst_guard(dialect, masked_columns=["sales.regions.manager"])
    verdict = guard.check("SELECT DISTINCT UPPER(manager), manager LIKE 'A%' FROM regions")
    assert outcome(worlds[dialect]["full"], verdict.sql)[1] == [("***", False)]


def test_functions_can_be_added():
    guard = analyst_guard(functions=["similarity", "util.fiscal_year"])
    assert "util.fiscal_year(" in guard.check("SELECT similarity('a', 'b'), util.fiscal_year(1)").sql
    assert not guard.check("SELECT fiscal_year(1)").allowed


def test_an_added_function_in_from_is_known_by_its_last_name():
    guard = analyst_guard(functions=["util.tidy"])
    assert guard.check("SELECT tidy FROM util.tidy('a')").allowed
    assert not guard.check("SELECT (SELECT tidy.ts_stat FROM util.tidy('a')) FROM (SELECT 1 AS ts_stat) tidy").allowed


@pytest.mark.parametrize(
    ("dialect", "kind", "held", "near"),
    [
        ("sqlite", "TEXT COLLATE NOCASE", "acme", "ACME"),
        ("sqlite", "TEXT COLLATE RTRIM", "acme", "acme "),
        ("sqlite", "STRING", "42", "042"),
        ("postgres", "CHAR(8)", "acme", "acme "),
        ("postgres", "REAL", "42", "042"),
    ],
)
def test_only_a_tenants_exact_spelling_matches(dialect, kind, held, near):
    schema = "main" if dialect == "sqlite" else "public"
    guard = SqlGuard({schema: {"t": {"owner": kind}}}, dialect, tenant_columns={"t": "owner"})
    with closing(sqlite3.connect(":memory:") if dialect == "sqlite" else psycopg.connect(new_database())) as connection:
        connection.execute(f"CREATE TABLE t (owner {kind})")
        connection.execute(f"INSERT INTO t VALUES ('{held}')")
        for tenant, count in ((held, 1), (near, 0)):
            assert outcome(connection, guard.check("SELECT COUNT(*) FROM t", tenant).sql)[1] == [(count,)]


def test_names_keep_their_case_in_postgres_and_may_have_a_project_in_bigquery():
    guard = SqlGuard({"public": {"User": {"createdAt": "DATE"}}})
    assert guard.check('SELECT "createdAt" FROM "User"').allowed
    assert not guard.check('SELECT createdAt FROM "User"').allowed
    guard = SqlGuard({"my-project-7.sales": {"orders": {"a": "DATE"}}}, "bigquery")
    for table in ("my-project-7.sales.orders", "`my-project-7.sales.orders`", "sales.orders"):
        assert "`my-project-7`.`sales`.`orders`" in guard.check(f"SELECT EXTRACT(DAY FROM a-1) FROM {table}").sql


@pytest.mark.parametrize("tenant_columns", [{}, {"Address": "tenant_id"}])
def test_bigquery_is_never_given_a_tables_name_where_it_would_mean_the_whole_row(tenant_columns):
    guard = SqlGuard({"crm": {"Address": {"address": "STRING"}}}, "bigquery", tenant_columns=tenant_columns)
    tree = sqlglot.parse_one(guard.check("SELECT a.address FROM Address a", TENANT).sql, "bigquery")
    assert {column.table for column in tree.args["from_"].find_all(sqlglot.exp.Column)} == {"Address"}


@pytest.mark.parametrize(
    ("sql", "counts_columns"),
    [
        ("WITH t (a, b) AS (SELECT * FROM regions) SELECT a FROM t", True),
        ("SELECT a FROM (SELECT u.* FROM (SELECT * FROM regions) u) t (a)", True),
        ("SELECT region FROM (SELECT * FROM regions UNION ALL SELECT 'west', 'Eve') t", True),
        ("SELECT a FROM (SELECT 'west' a, 'Eve' b UNION ALL (SELECT * FROM regions)) t", True),
        ("SELECT region FROM (SELECT * FROM regions ORDER BY 1 LIMIT 1) t", True),
        ("SELECT region FROM (SELECT DISTINCT ON (1) * FROM regions) t", True),
        ("SELECT ('east', 'Ann Lee') IN (SELECT * FROM regions)", True),
        ("SELECT region FROM (SELECT * FROM regions UNION ALL SELECT * FROM regions) t", False),
        ("SELECT a, manager FROM (SELECT length(region), * FROM regions ORDER BY 1 LIMIT 1) t (a)", False),
        ("SELECT a FROM (SELECT region, manager FROM (SELECT * FROM regions) u) t (a, b) ORDER BY 1", False),
        ("SELECT EXISTS (SELECT * FROM regions), EXISTS ((SELECT * FROM regions))", False),
        (
            "WITH RECURSIVE t AS (SELECT *, 0 n FROM regions UNION SELECT r.*, 1 FROM regions r, t) SELECT n FROM t",
            False,
        ),
    ],
)
def test_a_policy_keeps_no_order_of_columns_so_no_query_may_rely_on_it(sql, counts_columns):
    settings = SqlSettings(dialect="postgres", schema=ROLE["schema"])
    assert GUARDS["postgres"].check(sql).allowed
    assert (
        settings.guard().check(sql).reasons
        == ["the order of the columns of * is not known; name them"][:counts_columns]
    )


def test_queries_are_rewritten_as_in_stored_evidence():
    """A verifier rewrites each query again and compares. If this digest changes, so must the guard's REVISION."""
    texts = [GUARDS[case["dialect"]].check(case["sql"], TENANT).sql for case in CASES if case["expect"] == "allow"]
    assert hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16] == "9495c39aff702624"


def test_a_snowflake_path_keeps_its_case():
    verdict = GUARDS["snowflake"].check("SELECT manager:Team.name::STRING FROM regions")
    assert verdict.sql.startswith('SELECT "MANAGER":"Team"."name"::STRING FROM')


def test_row_security_leaves_the_index_usable(worlds):
    sql = analyst_guard(row_security=True).check("SELECT amount FROM orders WHERE order_id = 5", tenant=TENANT).sql
    assert "Index Scan" in str(outcome(worlds["postgres"]["full"], f"EXPLAIN {sql}"))
    assert "tenant_id" in sql


@pytest.mark.parametrize("sql", ["\ufeffSELECT 1", "```sql\r\nSELECT 1;\r\n```\n", "select\u00a01 ;;"], ids=ascii)
def test_a_query_as_pasted(sql):
    assert GUARDS["postgres"].check(sql).sql == "SELECT 1 LIMIT 1000"


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT " + "(" * 20_000, "tokens"),
        ("SELECT '" + "a" * 100_000 + "'", "characters"),
        ("SELECT " + "NOT " * 4_000 + "1", "nested"),
        ("SELECT " + "- " * 4_000 + "1", "nested"),
        ("SELECT " + "CASE WHEN 1 THEN " * 1_000 + "1", "nested"),
        ("SELECT 1 FROM regions" + " JOIN regions" * 60, "complex"),
        ("SELECT 1 FROM regions" + ", regions" * 300, "FROM"),
        ("WITH t AS (SELECT 1 a)" + ", t AS (SELECT *, *, * FROM t)" * 50 + " SELECT 1", "columns"),
        ("SELECT " + "FROM " * 4_000, "complex"),
        ("SELECT 1 FROM " + "UNION (" * 30 + ")" * 30, "syntax"),
        (None, "text"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_limits(sql, reason):
    assert reason in GUARDS["postgres"].check(sql).reasons[0]


@pytest.mark.parametrize(
    "options",
    [
        {"tenant_columns": {"sales.order": "tenant_id"}},
        {"masked_columns": ["sales.orders.nothing"]},
        {"functions": ["a); DROP"]},
        {"dialect": "oracle"},
        {"max_rows": 0},
        {"dialect": "sqlite", "row_security": True},
    ],
    ids=str,
)
def test_bad_settings_are_errors(options):
    with pytest.raises(InputError):
        SqlGuard(ROLE["schema"], **options)


def test_the_catalog_loads_without_sqlglot():
    code = "import sys, broker.sql.catalog; assert not {'sqlglot', 'psycopg'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
