"""SQL as a kind of tool: through the policy, the gate, the audit record and the command line."""

import json
import subprocess
import sys

import psycopg
import pytest
import yaml

from broker.errors import InputError
from broker.policy import acme_policy_path, load_policy, policy_from_document
from broker.sql import PostgresExecutor
from broker.workspace import Workspace
from tests.support.fleet import Embedded, Served, cli, echo, merged, must_not_run, refused, write_policy
from tests.support.postgres import with_user
from tests.support.sales import ROLE, postgres_sales, sqlite_copy


def limited(**tables):
    return {"run_sql": {"query": {"tables": {f"sales.{name}": columns for name, columns in tables.items()}}}}


POLICY = {
    "version": 1,
    "tools": {
        "run_sql": {
            "tier": "read",
            "returns": ["sensitive"],
            "inject": {"tenant": "user.tenant"},
            "sql": {"dialect": "postgres", "schema": ROLE["schema"], "tenant_columns": ROLE["tenant_scoped"]},
        }
    },
    "roles": {
        "analyst": {"tools": ["run_sql"], "agents": ["orchestrator", "sql"]},
        "clerk": {"tools": [limited(orders=["order_id", "region", "order_date"])], "agents": ["orchestrator", "sql"]},
        "planner": {"tools": [{"run_sql": {"query": {"tables": ["sales.regions"]}}}]},
    },
    "agents": {
        "orchestrator": {"entry": True, "tools": ["run_sql"], "delegates_to": ["sql"]},
        "sql": {"tools": [limited(orders=["order_id", "region", "amount"], regions="all")]},
    },
}


def with_sql(**changes):
    return merged(POLICY, {"tools": {"run_sql": {"sql": changes}}})


@pytest.fixture
def hub(tmp_path):
    with Embedded(tmp_path, POLICY) as hub:
        yield hub


@pytest.fixture(scope="module")
def executor(tmp_path_factory):
    done = cli("sql", "grants", write_policy(tmp_path_factory.mktemp("sql") / "policy.yaml", POLICY))
    with PostgresExecutor(with_user(postgres_sales(done.stdout), "broker_run_sql")) as executor:
        yield executor


def passes(gate, query):
    return not gate.precheck("run_sql", {"query": query}).refused


@pytest.mark.parametrize("kind", [Embedded, Served])
def test_a_call_reads_the_tenant_of_its_grant(kind, tmp_path, executor):
    with kind(tmp_path, POLICY) as hub:
        for tenant, count in (("42", 1500), ("7", 300)):
            _, gate = hub.child(hub.start(["analyst"], tenant=tenant), "sql")
            assert gate.call("run_sql", {"query": "SELECT COUNT(*) FROM orders"}, executor.run).rows == [[count]]
            assert f"= '{tenant}'" in gate.call("run_sql", {"query": "SELECT 1 FROM orders"}, echo)["query"]
        assert passes(gate, "SELECT amount FROM orders")
        assert not passes(gate, "SELECT order_date FROM orders")
        with refused("argument_not_allowed") as caught:
            gate.call("run_sql", {"query": "SELECT order_date FROM orders"}, must_not_run)
        assert caught.value.for_model()["hint"] == "Change query: column not found or not allowed: order_date."
        for args in ({}, {"query": None}, {"query": ["SELECT 1"]}, {"query": "SELECT 1", "Query": "DROP TABLE t"}):
            with refused("argument_not_allowed"):
                gate.call("run_sql", args, must_not_run)


def test_columns_narrow_down_the_chain(hub):
    root = hub.start(["clerk"])
    _, gate = hub.child(root, "sql")
    columns = ROLE["schema"]["sales"]["orders"]
    assert [name for name in columns if passes(root, f"SELECT {name} FROM orders")] == [
        "order_id",
        "region",
        "order_date",
    ]
    assert [name for name in columns if passes(gate, f"SELECT {name} FROM orders")] == ["order_id", "region"]
    assert not passes(gate, "SELECT region FROM regions")


def test_roles_add_up_but_one_query_must_fit_one_of_them(hub):
    gate = hub.start(["clerk", "planner"])
    assert passes(gate, "SELECT region FROM orders")
    assert passes(gate, "SELECT manager FROM regions")
    assert not passes(gate, "SELECT manager FROM regions JOIN orders USING (region)")


def test_tightening_acts_at_once_and_loosening_widens_no_live_grant(hub):
    gate = hub.start(["analyst"])
    changed = with_sql()
    changed["tools"]["run_sql"]["sql"]["schema"] = {
        "sales": ROLE["schema"]["sales"] | {"regions": {"region": "TEXT", "bonus_code": "TEXT"}}
    }
    hub.set_policy(changed)
    for column in ("manager", "bonus_code"):
        with refused("argument_not_allowed"):
            gate.call("run_sql", {"query": f"SELECT {column} FROM regions"}, must_not_run)
    assert passes(hub.start(["analyst"]), "SELECT bonus_code FROM regions")


def test_the_record_holds_the_executed_sql_the_verdict_and_the_row_count(hub, executor):
    gate, ran = hub.start(["analyst"]), []
    query = "SELECT order_id FROM orders WHERE order_id < 4"
    gate.call("run_sql", {"query": query}, lambda **args: ran.append(args) or executor.run(**args))
    with refused("argument_not_allowed"):
        gate.call("run_sql", {"query": "SELECT card_number FROM orders"}, must_not_run)
    entries = {entry.record.kind: entry for entry in hub.entries(gate.trace_id)}
    authorized, reported, refusal = (
        json.loads(entries[kind].text) for kind in ("call_authorized", "call_reported", "refused")
    )
    assert (authorized["args"], authorized["as_written"]) == (ran[0], {"query": query})
    assert reported["notes"] == {"row_count": 3}
    assert refusal["args"] == {"query": "SELECT card_number FROM orders"}
    assert entries["refused"].record.facts["cause"] == "sql"
    assert refusal["detail"] == "query: column not found or not allowed"


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (with_sql(tenant_columns={"sales.order": "tenant_id"}), "did you mean 'sales.orders'"),
        (with_sql(masked_columns=["sales.regions.manger"]), "did you mean 'sales.regions.manager'"),
        (with_sql(dialect="sqlite", schema={"sales": {"orders": {"REGION": "TEXT"}}}), "repeats a name"),
        (merged(POLICY, {"roles": {"clerk": {"tools": [limited(orders=["amout"])]}}}), "did you mean 'amount'"),
        (merged(POLICY, {"roles": {"clerk": {"tools": [limited(orders=[])]}}}), "list of columns"),
        (with_sql(dialect="sqlite", row_security=True), "sqlite has no row-level security"),
        (with_sql(argument="sql"), "limits only the query"),
        (POLICY | {"rules": {"r": {"tools": ["run_sql"], "args": limited(orders="all")["run_sql"]}}}, "limits only"),
    ],
)
def test_faults_in_a_policy_are_named(tmp_path, policy, message):
    with pytest.raises(InputError, match=message):
        load_policy(write_policy(tmp_path / "policy.yaml", policy))


def test_a_policy_with_a_sql_tool_loads_without_sqlglot_and_survives_its_document():
    code = "import sys, broker.policy as p; p.load_policy(p.acme_policy_path()); assert 'sqlglot' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    policy = load_policy(acme_policy_path())
    assert policy_from_document(policy.document) == policy


def test_check_command():
    options = ["--policy", acme_policy_path(), "--tenant", "42", "--json"]
    done = cli("sql", "check", "-", *options, input="\ufeffSELECT region\r\nFROM orders;\r\n", encoding="utf-8")
    assert "LIMIT 200" in json.loads(done.stdout)["sql"]
    done = cli("sql", "check", "SELECT region FROM orders", *options, "--role", "finance")
    assert (done.returncode, json.loads(done.stdout)["reasons"]) == (1, ["column not found or not allowed: region"])


def test_grants_for_one_role(tmp_path):
    done = cli("sql", "grants", write_policy(tmp_path / "policy.yaml", POLICY), "--role", "clerk", "--tenant", "7")
    with psycopg.connect(with_user(postgres_sales(done.stdout), "broker_run_sql_clerk_7")) as connection:
        assert connection.execute("SELECT COUNT(order_id) FROM orders").fetchone() == (300,)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("SELECT amount FROM orders")


def test_a_drafted_schema_is_a_working_policy(tmp_path):
    dsn = postgres_sales()
    for database, schema in ((dsn, "sales"), (sqlite_copy(dsn, tmp_path / "sales.db"), "main")):
        printed = cli("sql", "schema", database, "--schema", schema).stdout
        assert f"# left out, by its name: {schema}.orders.card_number" in printed
        tool = {"tier": "read", "returns": []} | yaml.safe_load(printed)
        policy = load_policy(write_policy(tmp_path / "policy.yaml", {"version": 1, "tools": {"q": tool}}))
        guard = policy.tools["q"].sql.guard()
        assert "= 42" in guard.check("SELECT amount FROM orders", tenant="42").sql
        assert not guard.check("SELECT card_number FROM orders", tenant="42").allowed
    assert cli("sql", "schema", tmp_path / "absent.db").returncode == 2
    assert not (tmp_path / "absent.db").exists()


def test_doctor_inspects_the_database(tmp_path):
    policy = write_policy(tmp_path / "policy.yaml", POLICY)
    Workspace.create(tmp_path / "state", policy)
    dsn = postgres_sales(cli("sql", "grants", policy, "--db-role", "sql_examined").stdout)

    def findings(*options):
        report = json.loads(cli("doctor", "--dir", tmp_path / "state", "--json", *options).stdout)
        return [(each["status"], each["message"]) for each in report["findings"] if each["check"] == "sql database"]

    assert findings("--database", with_user(dsn, "sql_examined")) == [
        ("ok", "the role can only read the policy's columns")
    ]
    assert findings("--database", dsn)[0] == ("fail", "postgres is or can become a superuser: postgres")


def test_policy_diff_replays_a_query_as_it_was_written(tmp_path):
    with Embedded(tmp_path, POLICY) as hub:
        _, gate = hub.child(hub.start(["analyst"]), "sql")  # which may not name the tenant's column
        gate.call("run_sql", {"query": "SELECT amount FROM orders"}, echo)
        gate.call("run_sql", {"query": "SELECT manager FROM regions"}, echo)
    narrower = merged(POLICY, {"agents": {"sql": {"tools": [limited(orders="all")]}}})
    done = cli(
        "policy", "diff", hub.policy_path, write_policy(tmp_path / "next.yaml", narrower), "--dir", hub.folder, "--json"
    )
    recorded = json.loads(done.stdout)["recorded"]
    assert recorded["not_replayable"] == 0
    assert [(change["seq"], change["after"]) for change in recorded["changed"]] == [(4, "deny (argument_not_allowed)")]
