"""`broker serve --workers`."""

import os
import signal
import socket
import ssl
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import grpc
import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from broker import Credentials
from broker.config import split_address
from broker.v1 import broker_pb2 as pb
from tests.support.fleet import PATIENCE_SECONDS, Served, cli, echo, policy_with
from tests.support.postgres import new_store
from tests.support.remote import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="--workers needs Linux")
CONNECTIONS = 30  # the kernel gives all of these to one of two workers once in 500 million runs


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    policy, environment = policy_with(limits={"task_rate": "99999/m"}), os.environ | {"BROKER_WORKERS": "2"}
    with Served(tmp_path_factory.mktemp("workers"), policy, environment, store=new_store()) as fleet:
        yield fleet


def workers(served):
    found = set()
    for thread in Path(f"/proc/{served.process.pid}/task").iterdir():
        with suppress(OSError):
            found.update(map(int, (thread / "children").read_text().split()))
    return found


def tasks_by_worker(served):
    token = served.workspace.issuer.person_token("olga", ["admin"], "ops")
    answer = httpx.get(
        f"https://{served.addresses['http']}/metrics",
        headers={"authorization": f"Bearer {token}"},
        verify=ssl.create_default_context(cafile=served.workspace.ca_path),
        timeout=PATIENCE_SECONDS,
        trust_env=False,
    )
    counts = Counter()
    for family in text_string_to_metric_families(answer.raise_for_status().text):
        for sample in family.samples:
            counts[sample.labels["worker"]] += sample.value * (sample.name == "broker_tasks_started_total")
    return counts


def test_connections_are_spread_and_one_scrape_covers_every_worker(served):
    own = Credentials.load(served.workspace.enroll("orchestrator"))
    tls = grpc.ssl_channel_credentials(own.ca, own.key, own.certificate)
    for number in range(CONNECTIONS):
        request = pb.StartTaskRequest(
            id=f"a-request-of-its-own-{number}", user_token=served.user("alice", ["employee"]), conversation=""
        )
        with grpc.secure_channel(served.addresses["mtls"], tls, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            channel.unary_unary("/broker.v1.Broker/StartTask")(request.SerializeToString(), PATIENCE_SECONDS)
    counts = tasks_by_worker(served)
    assert counts.keys() == {"0", "1"} and counts.total() == CONNECTIONS and all(counts.values())


def test_a_second_broker_cannot_join_the_ports(served):
    for count in (1, 2):
        second = cli("serve", "--dir", served.folder, "--workers", count, timeout=PATIENCE_SECONDS)
        assert (second.returncode, "cannot listen" in second.stderr) == (2, True)


def test_a_worker_that_dies_is_replaced_while_the_other_serves(served):
    _, gate = served.child(served.start(), "search")
    victim = min(workers(served))
    os.kill(victim, signal.SIGKILL)
    assert gate.call("search_docs", {}, echo) == {}
    eventually(lambda: len(workers(served) - {victim}) == 2 and len(tasks_by_worker(served)) == 2)


def is_closed(address):
    with socket.socket() as probe:
        return probe.connect_ex(split_address(address)) != 0


def test_workers_end_with_their_supervisor_however_it_ends(served):
    assert served.stop() == 0
    assert all(map(is_closed, served.addresses.values()))
    assert not served.logged_errors()
    served.serve()
    served.stop(kill=True)
    eventually(lambda: all(map(is_closed, served.addresses.values())))
