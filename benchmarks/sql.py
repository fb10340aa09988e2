"""What the SQL guard accepts, and what it costs in CPU time.

- `first_us`: the median for a query that the guard has not seen. `repeated_us`: the same query again.
  `times_a_bare_parse`: `first_us` over what sqlglot takes only to parse the same queries.
- `worst_ms`: the costliest of a set of inputs built to be slow, each just inside the limits, in any dialect.
  `beyond_limits_ms`: the costliest refusal of an input outside them.
- `served`: wall time of a gated call over gRPC with a new query each time, beside a call of a plain read tool; and of
  that plain call while another agent sends the costliest queries without a pause.

The queries are the model-written ones of tests/sql/data. Set SQL_QUERIES to a folder to use others: it holds
defog.jsonl ({"sql", "dialect", "db"} a line) and defog.schema.json ({db: {schema: {table: {column: type}}}}), made
from defog-ai/sql-eval and defog-ai/defog-data. Then `refused` lists each that is not accepted.
"""

import gc
import importlib.util
import json
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import sqlglot

from benchmarks import harness
from broker import Agent
from broker.sql import SqlGuard
from broker.sql.dialects import DIALECTS
from broker.sql.tokens import MAX_CHARACTERS, MAX_TOKENS

DATA = Path(__file__).parents[1] / "tests" / "sql" / "data"
ROLE = json.loads((DATA / "role.json").read_bytes())
WIDE = {f"c{number}": "INT" for number in range(1_000)}
ROOM = MAX_TOKENS - 100


def _queries() -> list[tuple[Callable[[], SqlGuard], str, str]]:
    if folder := os.environ.get("SQL_QUERIES"):
        schemas = json.loads(Path(folder, "defog.schema.json").read_bytes())
        cases = map(json.loads, Path(folder, "defog.jsonl").read_bytes().splitlines())
        return [(partial(SqlGuard, schemas[c["db"]], c["dialect"]), c["dialect"], c["sql"]) for c in cases]
    cases = map(json.loads, (DATA / "cases.jsonl").read_bytes().splitlines())
    guard = partial(SqlGuard, ROLE["schema"], tenant_columns=ROLE["tenant_scoped"])
    return [(partial(guard, c["dialect"]), c["dialect"], c["sql"]) for c in cases if c["expect"] == "allow"]


def _slow_inputs() -> dict[str, str]:
    wide_ctes = "WITH t AS (SELECT * FROM wide), u AS (SELECT *, * FROM t) "
    return {
        "long sum": "SELECT " + "amount + " * (ROOM // 2) + "1 FROM orders",
        "long list": "SELECT 1 FROM orders WHERE amount IN (" + "1, " * (ROOM // 2) + "1)",
        "many calls": "SELECT " + "ABS(amount) + " * (ROOM // 5) + "1 FROM orders",
        "many outputs": "SELECT " + "-amount, " * (ROOM // 3) + "1 FROM orders",
        "many names, many tables": "SELECT " + "x + " * (ROOM // 2 - 200) + "1 FROM regions" + ", regions" * 198,
        "many branches": "SELECT amount FROM orders" + " UNION SELECT amount FROM orders" * 198,
        "joins without ON": "SELECT " + "1 + " * (ROOM // 2 - 100) + "1 FROM regions" + " JOIN regions" * 99,
        "wide tables": "SELECT " + "EXISTS (SELECT * FROM wide) OR " * 198 + "TRUE",
        "wide joins": wide_ctes + "SELECT 1 FROM t" + " NATURAL JOIN t" * 99,
        "wide subqueries": wide_ctes + "SELECT " + "EXISTS (SELECT * FROM u ORDER BY c1) OR " * 190 + "TRUE",
        "chained aliases": "SELECT 1 a0" + "".join(f", a{n} + a{n} a{n + 1}" for n in range(ROOM // 5)),
        "deep and long": "SELECT " + "(SELECT " * 30 + "'" + "a" * (MAX_CHARACTERS - 400) + "' || 1" + ")" * 30,
        "deep groups": "SELECT " + ("(" * 31 + "1" + ")" * 31 + ", ") * (ROOM // 64) + "1",
        "escapes": "SELECT '" + "''" * (MAX_CHARACTERS // 2 - 10) + "'",
        "nested comments": "SELECT 1 " + "/*" * (MAX_CHARACTERS // 2 - 10),
    }


def _cpu(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _hostile_costs(inputs: dict[str, str]) -> Iterator[tuple[float, str]]:
    schema = {"sales": ROLE["schema"]["sales"] | {"wide": WIDE}}
    for dialect in DIALECTS:
        guard = SqlGuard(schema, dialect, tenant_columns=ROLE["tenant_scoped"] | {"sales.wide": "c0"})
        for name, sql in inputs.items():
            gc.collect()  # of the input before
            yield _cpu(partial(guard.check, sql, 42)), f"{name} ({dialect})"


def _served(calls: int) -> dict[str, float]:
    policy = harness.policy()
    policy["limits"] |= {"max_repeats": harness.PLENTY}
    sql = {"dialect": "postgres", "schema": ROLE["schema"], "tenant_columns": ROLE["tenant_scoped"]}
    policy["tools"]["run_sql"] = {"tier": "read", "returns": [], "sql": sql}
    policy["roles"]["employee"]["tools"].append("run_sql")
    policy["agents"]["orchestrator"]["tools"] = ["run_sql", "search_docs"]
    numbers, done = count(), threading.Event()

    def call(tool: str, query: str) -> float:
        start, number = time.perf_counter(), next(numbers)
        gate.call(tool, {"query": f"{query} LIMIT {number}"}, lambda query: number)
        return time.perf_counter() - start

    def median_ms(tool: str, query: str, times: int = calls) -> float:
        return round(statistics.median(call(tool, query) for _ in range(times)) * 1e3, 2)

    def send_costly() -> None:
        while not done.is_set():
            call("run_sql", costly)

    costly = _slow_inputs()["long sum"]
    with tempfile.TemporaryDirectory() as folder:
        workspace = harness.make_workspace(Path(folder), policy)
        with harness.served(workspace) as address, Agent.connect(address, workspace.enroll("orchestrator")) as agent:
            user = workspace.issuer.user_token("alice", ["employee"], "42")
            gate = agent.start_task(user, request="Count", conversation=None)
            figures = {
                "plain_call_ms": median_ms("search_docs", "orders"),
                "sql_call_ms": median_ms("run_sql", "SELECT region, SUM(amount) FROM orders GROUP BY region"),
                "costly_call_ms": median_ms("run_sql", costly, 5),
            }
            (rival := threading.Thread(target=send_costly)).start()
            figures["plain_call_beside_costly_ms"] = median_ms("search_docs", "orders")
            done.set()
            rival.join()
    return figures


def run(quick: bool) -> dict[str, Any]:
    first, repeated, bare, refused = [], [], [], []
    queries = _queries()
    for make_guard, dialect, sql in queries:
        guard = make_guard()
        first.append(_cpu(partial(guard.check, sql, 42)))
        repeated.append(_cpu(partial(guard.check, sql, 42)))
        bare.append(_cpu(partial(sqlglot.parse, sql, dialect)))
        if not (verdict := guard.check(sql, 42)):
            refused.append({"sql": sql, "reasons": verdict.reasons})
    worst, worst_input = max(_hostile_costs(_slow_inputs()))
    beyond = {
        "long": "SELECT " + "1, " * 3_000_000,
        "brackets": "SELECT " + "(" * 20_000,
        "deep": "SELECT " + "-(" * 2_000,
    }
    return {
        "sqlglotc": not (importlib.util.find_spec("sqlglot.parser").origin or "").endswith(".py"),
        "queries": len(queries),
        "refused": refused,
        "first_us": round(statistics.median(first) * 1e6),
        "repeated_us": round(statistics.median(repeated) * 1e6, 1),
        "times_a_bare_parse": round(statistics.median(first) / statistics.median(bare), 1),
        "worst_ms": round(worst * 1e3),
        "worst_input": worst_input,
        "beyond_limits_ms": round(max(_hostile_costs(beyond))[0] * 1e3, 1),
        "served": _served(100 if quick else 400),
    }
