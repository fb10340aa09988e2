"""Opening a task takes work in proportion to its length."""

import gc
import re

import psycopg
import pytest

from broker.audit.tree import build_tree
from broker.core.reasons import Refusal
from broker.store.log import SCHEMA, Log
from broker.store.postgres_log import PostgresSql
from tests.support.fleet import echo
from tests.support.history import auditor
from tests.support.postgres import new_store


def test_postgres_reads_no_more_of_a_chain_than_the_page_that_is_asked_for():
    plan = []

    class Explaining(PostgresSql):
        def stream(self, statement, parameters):
            plan.extend(line for (line,) in self.execute(f"EXPLAIN ANALYZE {statement}", parameters))
            return []

    with psycopg.connect(new_store(), autocommit=True) as db:
        db.execute(f"""
            {SCHEMA}
            CREATE TABLE records (
                position bigint PRIMARY KEY, task text, seq bigint, body bytea, text bytea, UNIQUE (task, seq)
            );
            INSERT INTO records SELECT n, 'long', n, repeat('x', 500)::bytea FROM generate_series(0, 5000) AS n;
        """)
        Log(Explaining(db)).chain("long", 1000, 1000)
    rows_read = [int(count) for line in plan for count in re.findall(r"actual time=\S+ rows=(\d+)", line)]
    assert max(rows_read) == 1001


def test_a_trace_comes_whole_over_many_pages_and_leaves_the_collector_on(hub, monkeypatch):
    root = hub.start()
    _, search = hub.child(root, "search")
    for number in range(3):
        search.call("search_docs", {"query": f"page {number}"}, echo)
    whole = auditor(hub).tree(root.trace_id)
    monkeypatch.setattr("broker.service.audit.LONGEST_PAGE", 3)
    assert auditor(hub).tree(root.trace_id) == whole and len(whole.entries) > 6
    trace = auditor(hub).trace(root.trace_id)
    del trace.entries[3]
    with pytest.raises(Refusal, match="changed at record 3"):
        build_tree(trace)
    assert gc.isenabled()
