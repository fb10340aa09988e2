"""What bounds a broker: its queue, its room for large requests, its caches and the sweeps."""

import gc
import json
import ssl
import sys
from collections import Counter
from contextlib import ExitStack, suppress

import grpc
import httpx
import psycopg
import pytest

from broker import ApprovalRequired, Credentials, statuses
from broker.core.reasons import Refusal
from broker.identity import grants
from broker.server import serving
from broker.service import audit_erasure
from broker.store import batching, fairness, mirror, postgres_link
from broker.store.fairness import FairQueue, FairRoom
from broker.store.postgres_schema import TURN_LOCK
from broker.v1 import broker_pb2 as pb
from broker.workspace import Workspace
from tests.support.fleet import ANY_PORT, Embedded, echo, must_not_run, policy_with
from tests.support.postgres import new_store
from tests.support.remote import eventually

POLICY = policy_with(limits={"task_rate": "99999/m"})


@pytest.fixture
def listening(tmp_path, monkeypatch):
    """An embedded broker on PostgreSQL with its ports open, and a way to call StartTask there."""
    for limit in ("LOCK_WAIT_SECONDS", "ANSWER_SECONDS"):
        monkeypatch.setattr(postgres_link, limit, 60)
    with Embedded(tmp_path, POLICY, store=new_store()) as hub:
        workspace = hub.engine.service.workspace
        workspace.config = workspace.config.model_copy(update={"listen": ANY_PORT})
        server = serving(hub.engine.service)
        address = hub.run(server.__aenter__())["mtls"]
        own = Credentials.load(Workspace.open(hub.folder).enroll("orchestrator"))
        with grpc.secure_channel(address, grpc.ssl_channel_credentials(own.ca, own.key, own.certificate)) as channel:
            send = channel.unary_unary("/broker.v1.Broker/StartTask").future

            def start(tenant, number, text=""):
                token, id = hub.user("alice", ["employee"], tenant), f"a-request-of-its-own-{tenant}-{number}"
                request = pb.StartTaskRequest(id=id, user_token=token, request=text, conversation="")
                return send(request.SerializeToString(), 60)

            yield hub, start
        hub.run(server.__aexit__(None, None, None))


def outcome(call):
    return (call.code(), statuses.from_error(call).reason) if call.exception() else "ok"


OVERLOADED = (grpc.StatusCode.RESOURCE_EXHAUSTED, "overloaded")


@pytest.mark.parametrize(("text", "admitted"), [("", 10), ("x" * 100_000, 2)], ids=["many", "large"])
def test_while_the_store_stalls_a_flood_is_refused_and_another_tenant_keeps_its_place(
    listening, monkeypatch, text, admitted
):
    hub, start = listening
    monkeypatch.setattr(batching, "MAX_QUEUED", 24)
    hub.engine.service.room = FairRoom(500_000)
    with psycopg.connect(hub.engine.service.workspace.store_url) as db:
        db.execute("SELECT pg_advisory_xact_lock(%s)", [TURN_LOCK])
        flood = [start("noisy", number, text) for number in range(40)]
        eventually(lambda: sum(call.done() for call in flood) >= 40 - admitted - 2)
        assert {outcome(call) for call in flood if call.done()} == {OVERLOADED}
        quiet = start("quiet", 0)
        eventually(lambda: "quiet" in hub.engine.service.store._queue._lines)
    assert outcome(quiet) == "ok"
    assert admitted <= Counter(map(outcome, flood))["ok"] <= admitted + 2
    assert outcome(start("noisy", "later", text)) == "ok"


def test_a_long_line_that_moves_slowly_takes_no_more(monkeypatch):
    queue = FairQueue()
    assert all(queue.offer("noisy", number, 4096) for number in range(300))
    monkeypatch.setattr(fairness, "PATIENCE_SECONDS", -1)
    assert [queue.offer(tenant, 0, 4096) for tenant in ("noisy", "quiet", "quiet")] == [False, True, True]


def test_room_is_given_back_and_a_newcomer_finds_some():
    room = FairRoom(1_000_000)
    with ExitStack() as held:
        for who, size in (("one", 500_000), ("other", 200_000), ("one", 1000)):
            held.enter_context(room.holding(who, size))
        with pytest.raises(Refusal, match="overloaded"):
            held.enter_context(room.holding("one", 20_000))
    assert (room._left, room._held) == (1_000_000, {})


@pytest.mark.parametrize(("path", "method"), [("/mcp", "tools/list"), ("/agents/travel", "GetTask")])
def test_the_gateways_share_that_room(listening, path, method):
    hub, _ = listening
    service = hub.engine.service
    service.room = FairRoom(100_000)
    hub.set_policy(POLICY | {"mcp_servers": {"unused": {"owner": "tests", "command": [sys.executable, "-c", ""]}}})
    token = service.workspace.issuer.workload_token("orchestrator")
    headers = {"authorization": f"Bearer {token}", "a2a-version": "1.0", "content-type": "application/json"}
    trust = ssl.create_default_context(cafile=service.workspace.ca_path)
    with httpx.Client(headers=headers, verify=trust, trust_env=False, timeout=60) as client:

        def is_turned_away(padding):
            body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"id": "none"}}) + " " * padding
            return "overloaded" in client.post(f"https://{service.addresses['http']}{path}", content=body).text.lower()

        assert [is_turned_away(padding) for padding in (60_000, 40_000)] == [True, False]


def abandon_a_task(hub):
    root = hub.start()
    _, gate = hub.child(root, "tickets")
    gate.call("read_contact", {}, echo)
    gate.spend(tokens=1000)
    with suppress(ApprovalRequired):
        gate.call("delete_document", {"id": "DOC-1"}, must_not_run)
    return root.trace_id


def sweep(hub):
    for seconds in (24 * 3600, 8 * 24 * 3600):
        hub.clock.advance(seconds)
        hub.run_timers()
        hub.run(hub.engine.service.sealer.seal())
        hub.run(audit_erasure.sweep(hub.engine.service))


def test_what_is_abandoned_is_ended_charged_and_swept(url, tmp_path):
    def rows():
        keys = hub.run(hub.engine.service.sealer.read(lambda log: [key for key, _ in log.sql.unload("state")]))
        return Counter(key.partition(":")[0] for key in keys if not key.startswith("keys:"))  # made on first use

    with Embedded(tmp_path, POLICY, store=url) as hub:
        abandon_a_task(hub)
        sweep(hub)
        before, tasks = rows(), [abandon_a_task(hub) for _ in range(3)]
        sweep(hub)
        assert rows() - before == {"task": 3, "grant": 3}
        assert hub.manager.approvals() == []
        for task in tasks:
            assert [record.facts["state"] for record in hub.records(task, "approval_lapsed")] == ["expired"]
            ended = hub.records(task, "grant_ended")[-1].facts
            assert (ended["state"], ended["used"]["tokens"]) == ("deadline_exceeded", 1000)


def test_memory_does_not_grow_with_the_number_of_tasks(url, tmp_path, monkeypatch):
    """With the caches made small, so that they are full after a few tasks."""
    monkeypatch.setattr(batching, "MAX_CACHE_BYTES", 20_000)
    monkeypatch.setattr(mirror, "MAX_BYTES", 20_000)
    monkeypatch.setattr(grants, "MAX_REMEMBERED", 4)

    def held_after(tasks):
        for _ in range(tasks):
            root = hub.agent("orchestrator").start_task(alice, "Help", conversation=None)
            hub.child(root, "search")[1].call("search_docs", {}, echo)
        gc.collect()
        return sys.getallocatedblocks()

    with Embedded(tmp_path, POLICY, store=url) as hub:
        alice = hub.user("alice", ["employee"], "42")
        warm = held_after(40)
        growth = min(held_after(each) for each in (200, 2, 2, 2)) - warm  # the least: a seal may be under way
    assert growth < 200 * 5  # remembering only the two tokens of each task would take ten objects
