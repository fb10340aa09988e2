"""A client whose broker goes wrong without hanging up."""

from contextlib import closing, suppress

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from broker import Admin, Agent, Denied
from broker.config import split_address
from broker.server import serving
from broker.store.backend import StoreError
from tests.support.cable import Cable
from tests.support.fleet import ANY_PORT, PATIENCE_SECONDS, Embedded
from tests.support.remote import eventually


@pytest.fixture
def two(tmp_path):
    """Two brokers of one folder, each with its addresses."""
    with Embedded(tmp_path) as one, Embedded(tmp_path) as other:
        servers = {}
        for hub in (one, other):
            workspace = hub.engine.service.workspace
            workspace.config = workspace.config.model_copy(update={"listen": ANY_PORT})
            servers[hub] = serving(hub.engine.service)
        yield [(hub, hub.run(server.__aenter__())) for hub, server in servers.items()]
        for hub, server in servers.items():
            hub.run(server.__aexit__(None, None, None))


def test_an_operator_passes_over_a_broker_that_has_lost_its_store(two, monkeypatch):
    (ill, first), (well, second) = two

    async def unreachable(**_):
        raise StoreError("no route to the database")

    workspace = well.engine.service.workspace
    token = workspace.issuer.person_token("olga", ["admin"], "ops")
    monkeypatch.setattr(ill.engine.service.store.backend, "begin", unreachable)
    with grpc.secure_channel(first["tokens"], grpc.ssl_channel_credentials(workspace.ca_path.read_bytes())) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        eventually(lambda: check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.NOT_SERVING)
    addresses = [first["tokens"], second["tokens"]]
    with Admin.connect(addresses, token, ca=workspace.ca_path, timeout=PATIENCE_SECONDS) as operator:
        operator.disable(agent="search")
    assert [each.name for each in well.operator.disabled()] == ["search"]


def test_behind_one_address_a_connection_that_has_gone_silent_is_given_up(two):
    """As when the machine of one pod behind a Service loses power."""
    (hub, addresses), _ = two
    with closing(Cable()) as cable:
        cable.target = split_address(addresses["mtls"])[1]
        credentials, alice = hub.engine.service.workspace.enroll("orchestrator"), hub.user("alice", ["employee"], "42")
        with Agent.connect(cable.address, credentials, timeout=1) as agent:

            def starts():
                with suppress(Denied):
                    return agent.start_task(alice, "Hi", conversation=None)

            eventually(starts)
            cable.abandon()
            assert not starts()
            eventually(starts)
