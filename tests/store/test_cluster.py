"""Several `broker serve` processes on one PostgreSQL database, each with its own copy of the working folder."""

import copy
import json
import os
import shutil
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import jwt
import psycopg
import pytest
import yaml

from broker import Agent, ApprovalRequired, Denied
from broker.audit import evidence, notes
from broker.core.reasons import Reason, Refusal
from broker.gate.link import Link, run_inline
from broker.identity import private_files, rotation
from broker.workspace import Workspace
from tests.support.fleet import ANY_PORT, PATIENCE_SECONDS, Served, cli, echo, must_not_run, refused, write_policy
from tests.support.postgres import new_store
from tests.support.remote import TOKEN, approve, eventually, policy_for
from tests.support.vendor import Vendor


def beside(served, folder):
    other = copy.copy(served)
    other.folder, other.log, other._agents = folder / "state", folder / "broker.log", {}
    shutil.copytree(served.folder, other.folder)
    settings = other.folder / "broker.yaml"
    settings.write_text(yaml.safe_dump(yaml.safe_load(settings.read_bytes()) | {"listen": ANY_PORT.model_dump()}))
    other.workspace = Workspace.open(other.folder)
    other.serve()
    return other


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    environment = os.environ | {"TRAVEL_TOKEN": TOKEN}
    with (
        Vendor() as vendor,
        Served(
            tmp_path_factory.mktemp("one"),
            policy_for(vendor, limits={"task_rate": "99999/m"}),
            environment,
            store=new_store(),
        ) as one,
        beside(one, tmp_path_factory.mktemp("other")) as other,
    ):
        yield one, other


@pytest.fixture(scope="module")
def sql(pair):
    with psycopg.connect(pair[0].workspace.store_url, autocommit=True) as db:
        yield lambda query, *values: db.execute(query, values).fetchone()


def leader(sql):
    """Its process ID."""
    row = sql("SELECT value FROM broker.state WHERE key = 'leader:'")
    return row and int(json.loads(row[0])["holder"].split()[1])


@contextmanager
def hanging(served, sql):
    """Stopped between two turns, so that nobody waits for the database to take its locks away."""
    holders = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND xact_start IS NOT NULL"

    def stopped_while_idle():
        os.kill(served.process.pid, signal.SIGCONT)
        os.kill(served.process.pid, signal.SIGSTOP)
        return sql(holders) == (1,)

    try:
        eventually(stopped_while_idle)
        yield
    finally:
        os.kill(served.process.pid, signal.SIGCONT)


def test_a_revocation_or_a_disabling_binds_the_very_next_request_on_another_broker(pair):
    one, other = pair
    for stop in (
        lambda root: one.operator.revoke(root.trace_id),
        lambda root: one.operator.disable(user="dave", tenant="42"),
    ):
        root = one.start(user="dave")
        gate = other.agent("search").accept(root.delegate("search", goal="Look").grant)
        gate.call("search_docs", {}, echo)
        stop(root)
        with refused("grant_ended"):
            gate.call("search_docs", {"again": True}, must_not_run)


def test_an_approval_is_decided_on_one_broker_and_used_once_on_either(pair):
    one, other = pair
    job, here = one.child(one.start(), "tickets")
    there = other.agent("tickets").accept(job.grant)
    with pytest.raises(ApprovalRequired) as asked:
        here.call("delete_document", {"id": "DOC-1"}, must_not_run)
    other.manager.approve(asked.value.approval_id)
    assert here.call("delete_document", {"id": "DOC-1"}, lambda id: "deleted") == "deleted"
    assert there.call("delete_document", {"id": "DOC-1"}, must_not_run) == "deleted"
    with pytest.raises(ApprovalRequired):
        there.call("delete_document", {"id": "DOC-1"}, must_not_run, id="once more")


def test_a_breaker_counts_failures_from_all_brokers(pair):
    failures = 0
    with refused("breaker_open"):
        while failures < 20:
            served = pair[failures % 2]
            served.child(served.start(tenant="failing"), "search")[1].fail("It broke")
            failures += 1
    assert failures == 5
    pair[0].operator.reset_breaker("search", tenant="failing")
    pair[1].child(pair[1].start(tenant="failing"), "search")


def test_a_card_is_approved_and_revoked_for_all_brokers(pair):
    one, other = pair
    root = other.start(roles=["employee"])
    approve(one)
    assert root.delegate("travel", goal="chat").result(30) == "hello"
    one.operator.revoke_card("travel")
    with refused("card_not_approved"):
        root.delegate("travel", goal="chat", id="again")


def test_a_policy_that_one_broker_loads_is_in_force_on_all(pair):
    one, other = pair
    path = one.folder / "policy.yaml"
    policy = yaml.safe_load(path.read_bytes())
    _, gate = other.child(other.start(), "tickets")
    policy["agents"]["tickets"]["tools"].remove("read_contact")
    write_policy(path, policy)
    eventually(lambda: "read_contact" not in one.child(one.start(), "tickets")[1].tools)
    with pytest.raises(Denied):
        gate.call("read_contact", {}, must_not_run)


def test_keys_rotate_across_separate_folders_with_no_failed_request(pair):
    one, other = pair
    root = one.start()
    root.finish()
    audit = other.person("ada", ["admin"]).audit
    before = audit.evidence(root.trace_id)

    def crosses():
        for issuer, reader in (pair, pair[::-1]):
            grant = issuer.start().delegate("search", goal="Look").grant
            reader.agent("search").accept(grant).call("search_docs", {}, echo)
            yield jwt.get_unverified_header(grant)["kid"]

    for name in ("grants", "audit"):
        rotation.rotate(one.workspace, name, after_seconds=2)
        private_files.write(other.workspace.keyring_path(name), one.workspace.keyring_path(name).read_bytes())
    newest = one.workspace.keyring("grants").stored()[-1].kid
    eventually(lambda: set(crosses()) == {newest})
    for file in (before, audit.evidence(root.trace_id)):
        assert evidence.verify(file, notes.parse_keys(audit.public_key())).verdict == "verified"


def test_when_the_leader_hangs_clients_fail_over_and_another_runs_the_timers_and_seals(pair, sql, monkeypatch):
    monkeypatch.setattr("broker.gate.link.SHARE_OF_ONE_BROKER", 3 / PATIENCE_SECONDS)
    leading = eventually(lambda: leader(sql))
    first, second = sorted(pair, key=lambda served: served.process.pid != leading)
    credentials = first.workspace.enroll("orchestrator")
    addresses = [first.addresses["mtls"], second.addresses["mtls"]]
    with Agent.connect(addresses, credentials, timeout=PATIENCE_SECONDS) as agent:
        root = agent.start_task(first.user("alice", ["support_agent"]), "Hi", conversation=None)
        with hanging(first, sql):
            root.delegate("search", goal="Look", budget={"time": "1s"}, id="abandoned")
            ended = """
                SELECT count(*) FROM broker.records JOIN broker.sealed USING (position)
                WHERE records.task = %s AND body LIKE '%%deadline_exceeded%%'
            """
            eventually(lambda: sql(ended, root.trace_id) == (1,))
            assert leader(sql) == second.process.pid
    # The first broker wakes up with that request in hand, and it must count only once.
    kinds = [entry.record.kind for entry in first.person("ada", ["admin"]).audit.trace(root.trace_id).entries]
    assert kinds.count("delegated") == 1


def test_a_leader_that_stops_hands_over_at_once_and_people_fail_over_too(pair, sql):
    leading = eventually(lambda: leader(sql))
    first, second = sorted(pair, key=lambda served: served.process.pid != leading)
    assert first.stop() == 0
    assert leader(sql) in (None, second.process.pid)
    token = first.workspace.issuer.person_token("olga", ["admin"], "ops")
    addresses = ", ".join([first.addresses["tokens"]] * 6 + [second.addresses["tokens"]])
    done = cli("agent", "disable", "search", "--server", addresses, "--token", token, "--ca", first.workspace.ca_path)
    assert "is disabled" in done.stdout, done.stderr
    first.serve()


def test_a_wait_that_fails_over_does_not_take_the_next_broker_for_hung():
    class FirstOneHangs:
        spares, asked = 1, []

        def call(self, method, request, seconds):
            self.asked.append((request.wait_ms, round(seconds)))
            if len(self.asked) == 1:
                raise Refusal(Reason.UNAVAILABLE)

    link = Link(FirstOneHangs(), blocking=True, timeout=10)
    run_inline(link.ask("Broker.GetJob", SimpleNamespace(wait_ms=20_000), 20_000))
    assert FirstOneHangs.asked == [(20_000, 27), (0, 27)]
