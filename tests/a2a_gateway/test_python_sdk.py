"""The official Python SDK, unmodified, through the gateway: each binding in, to each binding out."""

import json
import ssl
import uuid
from contextlib import asynccontextmanager

import grpc
import httpx
import pytest
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.types import (
    CancelTaskRequest,
    GetExtendedAgentCardRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.errors import TaskNotFoundError
from a2a.utils.signing import create_signature_verifier
from jwt import PyJWKSet

from broker.a2a.client import BrokerInterceptor
from tests.support.remote import AGENTS

BINDINGS = ["JSONRPC", "HTTP+JSON", "GRPC"]


@asynccontextmanager
async def sdk_client(gateway, agent, binding, interceptor, streaming=False, credentials=None):
    trust = ssl.create_default_context(cafile=gateway.workspace.ca_path)
    if credentials:
        trust.load_cert_chain(credentials / "tls.crt", credentials / "tls.key")
    channel_trust = grpc.ssl_channel_credentials(gateway.workspace.ca_path.read_bytes())
    async with httpx.AsyncClient(verify=trust, timeout=60) as http:
        keys = PyJWKSet.from_dict((await http.get(f"{gateway.url}/agents/.well-known/jwks.json")).json())
        verifier = create_signature_verifier(lambda kid, _: keys[kid], ["EdDSA"])
        card = await A2ACardResolver(http, f"{gateway.url}/agents/{agent}").get_agent_card(signature_verifier=verifier)
        config = ClientConfig(
            streaming=streaming,
            httpx_client=http,
            supported_protocol_bindings=[binding],
            grpc_channel_factory=lambda url: grpc.aio.secure_channel(url, channel_trust),
        )
        async with ClientFactory(config).create(card, interceptors=[interceptor]) as client:
            client.verifier = verifier
            yield client


def as_new_user(gateway):
    """With the tokens as they come from files."""
    user_token = gateway.user(uuid.uuid4().hex, ["employee"])
    return BrokerInterceptor(token=lambda: f"{gateway.token}\n", user_token=f"\ufeff{user_token}\r\n")


def saying(text, **ids):
    message = Message(message_id=uuid.uuid4().hex, role=Role.ROLE_USER, parts=[Part(text=text)], **ids)
    return SendMessageRequest(message=message)


async def send(client, text, **ids):
    return [event async for event in client.send_message(saying(text, **ids))]


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("binding", BINDINGS)
async def test_every_operation(gateway, vendor, binding, agent):
    user = as_new_user(gateway)
    async with sdk_client(gateway, agent, binding, user) as client:
        [asked] = await send(client, "ask")
        assert asked.task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        [done] = await send(client, "Oslo", task_id=asked.task.id)
        assert (done.task.id, done.task.artifacts[0].parts[0].text) == (asked.task.id, "did Oslo")
        assert (await client.get_task(GetTaskRequest(id=done.task.id))).status == done.task.status
        assert (await send(client, "chat"))[0].message.parts[0].text == "hello"
        assert [task.id for task in (await client.list_tasks(ListTasksRequest())).tasks] == [done.task.id]
        card = await client.get_extended_agent_card(GetExtendedAgentCardRequest(), signature_verifier=client.verifier)
        assert (card.description, [skill.id for skill in card.skills]) == (
            "Finds flights, for members.",
            ["search_flights"],
        )

    async with sdk_client(gateway, agent, binding, user, streaming=True) as client:
        events = await send(client, "chunks")
        assert "".join(part.text for event in events for part in event.artifact_update.artifact.parts) == "one two"
        assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED

        stream = client.send_message(saying("wait"))
        task_id = (await anext(stream)).task.id
        await stream.aclose()
        subscription = client.subscribe(SubscribeToTaskRequest(id=task_id))
        assert (await anext(subscription)).task.id == task_id
        assert (await client.cancel_task(CancelTaskRequest(id=task_id))).status.state == TaskState.TASK_STATE_CANCELED
        assert [event async for event in subscription][-1].status_update.status.state == TaskState.TASK_STATE_CANCELED


@pytest.mark.parametrize("binding", BINDINGS)
async def test_refusals_and_errors_reach_the_client(gateway, vendor, binding):
    async with sdk_client(gateway, "travel", binding, as_new_user(gateway)) as client:
        [mine] = await send(client, "go")
    async with sdk_client(gateway, "travel", binding, as_new_user(gateway)) as client:
        with pytest.raises(TaskNotFoundError):
            await client.get_task(GetTaskRequest(id=mine.task.id))
    outsider = BrokerInterceptor(token=gateway.token, user_token=gateway.user("sam", ["support_agent"]))
    async with sdk_client(gateway, "travel", binding, outsider, streaming=True) as client:
        with pytest.raises(A2AClientError, match=r"403|PERMISSION_DENIED"):
            await send(client, "go")
    assert len(vendor.executor.messages) == 1


async def test_the_interceptor_uses_the_enclosing_gate(gateway, vendor):
    root = gateway.start(roles=["employee"])
    credentials = gateway.workspace.enroll("orchestrator")
    async with sdk_client(gateway, "travel", "JSONRPC", BrokerInterceptor(), credentials=credentials) as client:
        with root:
            [done] = await send(client, "go")
    assert done.task.status.state == TaskState.TASK_STATE_COMPLETED
    assert vendor.requests[0][1]["traceparent"].split("-")[1] == root.trace_id
    grants = gateway.operator.task(root.trace_id).grants
    assert [(grant.agent, grant.state) for grant in grants] == [("orchestrator", "open"), ("travel", "completed")]


async def test_a_file_crosses_grpc_both_ways_with_no_warning(gateway, vendor):
    content = b"\xfb\xff\xfe\xfb"  # +//++w== in standard base64
    request = saying(json.dumps({"parts": [{"raw": "-__--w"}]}))
    request.message.parts.add(raw=content)
    async with sdk_client(gateway, "travel-grpc", "GRPC", as_new_user(gateway)) as client:
        [done] = [event async for event in client.send_message(request)]
    assert vendor.executor.messages[-1]["parts"][1] == {"raw": "+//++w=="}
    assert done.task.artifacts[0].parts[0].raw == content
    assert "FutureWarning" not in gateway.log.read_text()
