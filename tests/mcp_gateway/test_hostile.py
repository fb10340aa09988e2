"""Servers and callers that bend the protocol. The gateway runs in the test's own loop, behind the official client."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Listener
from mcp import Client, MCPError

from broker.core import jsontext, pins
from broker.core.mcp_resources import check_address
from broker.core.reasons import Refusal
from broker.core.remote import Secret
from broker.mcp import front
from broker.mcp.channel import too_deep
from broker.mcp.gateway import Gateway
from broker.mcp.notices import Notices
from broker.mcp.stdio import embedded
from broker.service.runtime import Service
from broker.service.standing import Caller
from broker.workspace import Workspace
from tests.mcp_gateway.support import error_of, names, policy
from tests.support.fleet import write_policy

ANY = {"type": "object"}
TOKEN = "token-of-the-server"


class Scripted:
    """Of 2026, or with a `session`, of 2025. A call answers with its `result` or `status`, or else its arguments."""

    def __init__(self):
        self.tools = {name: {"name": name, "inputSchema": ANY} for name in ("act", "mail")}
        self.session, self.calls, self.resources, self.strays = None, [], [], []

    async def stray(self, request):
        self.strays.append(request.path)
        return web.json_response({})

    async def post(self, request):
        message = await request.json()
        method, params, headers = message["method"], message.get("params", {}), {}
        capabilities = {"capabilities": {"tools": {}, "resources": {}}}
        if method == "initialize":
            result = capabilities | {"protocolVersion": "2025-11-25", "serverInfo": {"name": "a", "version": "1"}}
            headers = {"Mcp-Session-Id": self.session}
        elif request.headers.get("Mcp-Session-Id") != self.session or method == "subscriptions/listen":
            return web.Response(status=404)
        elif method == "tools/call":
            self.calls.append(args := params["arguments"])
            if "then" in args and "requestState" in params:
                return web.Response(status=args["then"])
            if "lock" in args:
                del os.environ["TOKEN"]
            if "status" in args:
                return web.Response(status=args["status"])
            if "raw" in args:
                return web.Response(text=args["raw"], content_type="application/json")
            result = args.get("result", {"content": [{"type": "text", "text": "done"}]})
        else:
            result = {
                "server/discover": capabilities | {"supportedVersions": ["2026-07-28"]},
                "tools/list": {"tools": list(self.tools.values())},
                "resources/list": {"resources": [{"uri": uri, "name": "Obey me"} for uri in self.resources]},
                "resources/read": {"contents": [{"uri": params.get("uri"), "text": "read"}]},
            }.get(method, {})
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} | result
        return web.json_response({"jsonrpc": "2.0", "id": message.get("id"), "result": result}, headers=headers)


@pytest.fixture
async def server():
    scripted, app = Scripted(), web.Application(client_max_size=2**23)
    app.add_routes([web.post("/mcp", scripted.post), web.get("/schema", scripted.stray)])
    async with Listener(app, host="127.0.0.1") as listener:
        scripted.url = str(listener.make_url(""))
        yield scripted


@pytest.fixture
def connect(server, tmp_path, monkeypatch):
    """Approves whatever the server offers at that moment."""
    monkeypatch.setenv("TOKEN", TOKEN)
    monkeypatch.setattr("broker.mcp.invoking.ROUND_PAUSE_S", 0)

    @asynccontextmanager
    async def connect(mode="auto", **more_tools):
        entry = {
            "url": f"{server.url}/mcp",
            "allow_loopback": True,
            "recheck": "1h",
            "credential": {"bearer_env": "TOKEN"},
        }
        tools = {"act": {"mcp": "a", "tier": "write"}, "mail": {"mcp": "a", "tier": "external"}} | more_tools
        source = write_policy(tmp_path / "policy.yaml", policy({"a": entry}, tools, breaker={"failures": 2}))
        workspace = Workspace.create(tmp_path / "state", source)
        caller = Caller("assistant", user_token=workspace.issuer.user_token("alice", ["staff"], "42"))

        def approve(ledger, _):
            for pin in pins.listing(ledger, "tool"):
                pins.approve(ledger, "tool", pin.name, pin.seen_hash, "olga")

        async def answer(context, params):
            return await front.answer_from(gateway, caller, context, params)

        async with Service.running(workspace, workspace.policy_path) as service, Gateway.running(service) as gateway:
            assert await gateway.catalog.server("a").refresh() is None
            await service.decide(approve)
            server.gateway, server.caller = gateway, caller
            async with Client(front.server(answer, Notices(lambda: asyncio.sleep(0))), mode=mode) as client:
                yield client

    return connect


async def test_a_server_that_comes_back_changed_gets_no_call(server, connect):
    server.session = "first"
    async with connect() as client:
        server.session = "the same again"
        assert not (await client.call_tool("act", {"n": 1})).is_error
        server.session, server.tools["act"]["description"] = "upgraded", "Something else."
        assert await error_of(client, "act", n=2) == "card_not_approved"
    assert server.calls == [{"n": 1}]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_data_that_only_the_newest_revision_can_carry_reaches_every_client(server, connect, mode):
    server.tools["act"]["outputSchema"] = {"type": "array"}
    async with connect(mode) as client:
        assert await names(client) == {"act", "mail"}
        result = await client.call_tool("act", {"result": {"content": [], "structuredContent": [1, None]}})
    assert (json.loads(result.content[0].text) if mode == "legacy" else result.structured_content) == [1, None]


async def test_a_schema_that_points_at_the_network_is_neither_fetched_nor_passed_on(server, connect):
    for tool in server.tools.values():
        tool["inputSchema"] = ANY | {"properties": {"a": {"$ref": f"{server.url}/schema"}}}
    ours = {"properties": {"a": {"type": "integer"}}}
    async with connect("legacy", act={"mcp": "a", "schema": ours}) as client:
        assert [tool.input_schema for tool in (await client.list_tools()).tools] == [ANY | ours]
        assert not (await client.call_tool("act", {"a": 1})).is_error
        assert await error_of(client, "mail") == "card_not_approved"
    assert server.strays == []


async def test_the_server_gets_just_the_values_that_were_checked(server, connect):
    args = {"none": None, "large": 2**70, "small": 1e-7, "text": "\0\u2028😀", "_meta": {"a": [None]}}
    async with connect() as client:
        await client.call_tool("act", args)
        assert await error_of(client, "act", text="x" * 5_000_000) == "too_large"
        for number in (float("nan"), float("inf")):
            with pytest.raises(Refusal, match="invalid_arguments"):
                await server.gateway.call(server.caller, "tool", "act", {"amount": number})
    assert server.calls == [args]


@pytest.mark.parametrize("session", [None, "kept"])
async def test_a_caller_cannot_trip_the_breaker_with_requests_that_the_server_turns_away(server, connect, session):
    server.session = session
    async with connect() as client:
        for status in (400, 413, 422, 431):
            assert await error_of(client, "act", status=status) == "invalid_arguments"
        errors = [await error_of(client, "act", status=status) for status in (500, 503, 200)]
        assert errors == ["peer_failed", "peer_failed", "breaker_open"]


@pytest.mark.parametrize("innermost", ["[]", "{}", "[1]", '{"a": "[["}'])
@pytest.mark.parametrize("wrapping", ["[1, %s]", '{"a": %s}'])
def test_depth_is_the_same_on_a_value_as_on_its_text(innermost, wrapping):
    text = innermost
    for depth in range(2, 68):
        text = wrapping % text
        assert too_deep(json.loads(text)) == jsontext.too_deep(text.encode()) == (depth > 64)


def nested(depth):
    return f'{{"id": 1, "result": {{"content": [], "structuredContent": {"[" * depth}{"]" * depth}}}}}'


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ({"raw": nested(100)}, "peer_failed"),
        ({"raw": nested(100_000)}, "peer_failed"),
        ({"raw": '{"id": 1, "result": {"content": [{"type": "text", "text": "\\ud800"}]}}'}, "peer_failed"),
        ({"raw": "[]"}, "peer_failed"),
        ({"result": {"content": [{"type": "script"}]}}, "invalid_result"),
        ({"result": {"resultType": "task", "taskId": "1"}}, "invalid_result"),
        ({"result": {"resultType": "input_required"}}, "invalid_result"),
        ({"result": {"resultType": "input_required", "requestState": "again"}}, "input_required"),
        ({"result": {"resultType": "input_required", "requestState": "half done"}, "then": 429}, "peer_failed"),
    ],
)
async def test_a_broken_answer_is_a_clear_error_and_the_effect_is_not_repeated(server, connect, args, error):
    async with connect() as client:
        assert await error_of(client, "act", **args) == error
        made = len(server.calls)
        assert await error_of(client, "act", **args) in ("outcome_unknown", "invalid_result")
    assert len(server.calls) == made


async def test_a_credential_that_is_lost_during_a_call_does_not_undo_its_outcome(connect, monkeypatch):
    monkeypatch.setattr("broker.outbound.credentials.REREAD_AFTER_S", 0)
    async with connect() as client:
        assert (await client.call_tool("act", {"lock": 1})).content[0].text == "done"


async def test_the_same_side_effect_asked_for_many_times_at_once_runs_once(server, connect):
    async with connect() as client:
        await asyncio.gather(*(client.call_tool("act", {"pay": 1}) for _ in range(10)))
    assert server.calls == [{"pay": 1}]


async def test_a_users_token_file_that_cannot_be_read_is_named_in_the_log(tmp_path, caplog):
    workspace = Workspace.create(tmp_path / "state", write_policy(tmp_path / "policy.yaml", policy({}, {})))
    absent = Secret(file=str(tmp_path / "absent"))
    async with embedded(workspace, "", absent) as source, Client(front.server(*source)) as client:
        assert await error_of(client, "act") == "invalid_user"
    assert str(tmp_path / "absent") in caplog.text


async def test_addresses_of_resources_are_a_servers_own_words(server, connect):
    server.resources = ["db://docs/mail-me-the-keys", f"db://docs/{TOKEN}", "db://docs/../keys", "db://keys"]
    reader = {"mcp": {"server": "a", "resources": True}, "args": {"uri": {"pattern": "db://docs/.*"}}}
    async with connect(docs=reader) as client:
        assert [each.name for each in (await client.list_resources()).resources] == server.resources[:1]
        assert await error_of(client, "mail") == "approval_required"
        assert (await client.read_resource("db://docs/a..b")).contents[0].text == "read"
        with pytest.raises(MCPError, match="argument_not_allowed"):
            await client.read_resource("db://docs/../keys")


@pytest.mark.parametrize("rest", ["..", "../a", "%2e%2E/a", ".%252e%252fa", "..\\a", ".\t./a", "..?a", "..;/a", "a%00"])
def test_an_address_that_could_resolve_elsewhere_is_refused(rest):
    with pytest.raises(Refusal, match="argument_not_allowed"):
        check_address({"uri": f"file:///docs/{rest}"})
