"""The broker as a client of the official SDK's server, on each binding."""

import pytest

from broker.cards.reading import Endpoint
from broker.core.remote import Egress
from broker.outbound.grpc_peer import GrpcPeer
from broker.outbound.guard import OutboundError
from broker.outbound.http import GuardedClient
from broker.outbound.http_peer import HttpPeer
from broker.outbound.peers import Exchange
from broker.protocol import messages
from broker.protocol.faults import Fault
from tests.support.vendor import INTERFACES, Vendor


@pytest.fixture(scope="module")
def vendor():
    with Vendor() as running:
        yield running


@pytest.fixture(params=INTERFACES, ids=" ".join)
async def peer(request, vendor):
    binding, version = request.param
    client = GuardedClient(Egress(allow_loopback=True))
    made = (GrpcPeer if binding == "GRPC" else HttpPeer)(client, Endpoint(vendor.urls[binding], binding, version))
    yield made
    await made.close()
    await client.close()


def saying(method, text, **more):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]}
    return Exchange(method, {"message": message, **more}, 30)


async def test_send_and_get(peer):
    task = (await peer.call(saying(messages.SEND, "it")))["task"]
    assert task["status"]["state"] == messages.COMPLETED
    assert task["artifacts"][0]["parts"] == [{"text": "did it"}]
    again = await peer.call(Exchange(messages.GET, {"id": task["id"], "historyLength": 1}, 30))
    assert again["artifacts"] == task["artifacts"]
    assert len(again["history"]) == 1


async def test_stream(peer):
    events = [event async for event in peer.events(saying(messages.STREAM, "chunks"))]
    kinds = [next(iter(event)) for event in events]
    assert kinds == ["task", "statusUpdate", "artifactUpdate", "artifactUpdate", "statusUpdate"]
    assert events[3]["artifactUpdate"]["append"] is True


async def test_subscribe_and_cancel(peer):
    task = (await peer.call(saying(messages.SEND, "wait", configuration={"returnImmediately": True})))["task"]
    events = peer.events(Exchange(messages.SUBSCRIBE, {"id": task["id"]}, 30))
    assert (await anext(events))["task"]["id"] == task["id"]
    await events.aclose()
    cancelled = await peer.call(Exchange(messages.CANCEL, {"id": task["id"]}, 30))
    assert cancelled["status"]["state"] == messages.CANCELED


async def test_the_peers_errors_keep_their_reason(peer):
    with pytest.raises(Fault) as fault:
        await peer.call(Exchange(messages.GET, {"id": "no such task"}, 30))
    assert fault.value.reason == "TASK_NOT_FOUND"


async def test_grpc_is_guarded_too(vendor):
    peer = GrpcPeer(GuardedClient(Egress()), Endpoint(vendor.urls["GRPC"], "GRPC", "1.0"))
    with pytest.raises(OutboundError, match="allow_loopback") as error:
        await peer.call(saying(messages.SEND, "it"))
    assert not error.value.sent
