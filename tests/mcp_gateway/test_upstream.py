"""The way to an HTTP server of an older revision, against a small one written by hand that keeps what it is sent."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Listener

from broker.core.reasons import Refusal
from broker.mcp.notices import Notices
from broker.mcp.upstream import Upstream
from broker.outbound.guard import OutboundError
from broker.policy import policy_from_document
from tests.fuzz import mcp_server
from tests.mcp_gateway.support import eventually, policy


class Older:
    def __init__(self):
        self.session, self.heard, self.forms, self.pages = "first", [], [], {"tools": []}

    async def token(self, request):
        self.forms.append(dict(await request.post()))
        return web.json_response({"access_token": "for-this-server"})

    async def get(self, request):
        """A stream of notices that ends at once."""
        return web.Response(content_type="text/event-stream")

    async def post(self, request):
        message = await request.json()
        self.heard.append(message | {"authorization": request.headers.get("Authorization")})
        answer = {"jsonrpc": "2.0", "id": message.get("id")}
        if message.get("method") == "initialize":
            info = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "a", "version": "1"},
            }
            return web.json_response(answer | {"result": info}, headers={"Mcp-Session-Id": self.session})
        if request.headers.get("Mcp-Session-Id") != self.session:
            return web.Response(status=404 if "Mcp-Session-Id" in request.headers else 400)
        if message.get("method") == "tools/list":
            return web.json_response(answer | {"result": self.pages})
        if message.get("method") != "tools/call":
            return web.Response(status=202)
        if message["params"]["name"] == "slow":
            await asyncio.sleep(30)
        asks = [
            {"jsonrpc": "2.0", "id": method, "method": method} for method in ("sampling/createMessage", "roots/list")
        ]
        events = "".join(f"data: {json.dumps(each)}\n\n" for each in [*asks, answer | {"result": {"content": []}}])
        return web.Response(text=events, content_type="text/event-stream")


@pytest.fixture
async def older(monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", "secret")
    server, app = Older(), web.Application()
    app.add_routes([web.post("/mcp", server.post), web.get("/mcp", server.get), web.post("/token", server.token)])
    async with Listener(app, host="127.0.0.1") as listener:
        server.url = str(listener.make_url("/mcp"))
        oauth = {"token_url": str(listener.make_url("/token")), "client_id": "a", "client_secret_env": "CLIENT_SECRET"}
        entry = {"url": server.url, "allow_loopback": True, "scopes": ["read"], "credential": {"oauth": oauth}}
        server.upstream = upstream_for(entry)
        yield server
        await server.upstream.close()


def upstream_for(entry):
    return Upstream(policy_from_document(json.dumps(policy({"a": entry}, {})).encode()).servers["a"], Path())


def call(older, name="quick", timeout_s=60):
    return older.upstream.ask(lambda connection: connection.session.call_tool(name, {}), timeout_s)


async def test_its_token_is_asked_for_it_alone(older):
    await call(older)
    assert older.forms == [{"grant_type": "client_credentials", "resource": older.url, "scope": "read"}]
    assert {message["authorization"] for message in older.heard} == {"Bearer for-this-server"}


async def test_its_requests_for_sampling_and_roots_are_refused(older):
    await call(older)
    assert [message["id"] for message in older.heard if "error" in message] == ["sampling/createMessage", "roots/list"]


async def test_a_lost_session_is_renewed_and_its_definitions_count_as_unread(older):
    await call(older)
    older.session, changes = "second", older.upstream.changes
    await older.upstream.ask(lambda connection: connection.listing("tools"), 60)
    assert older.upstream.changes > changes


async def test_a_call_that_is_given_up_on_is_cancelled(older):
    with pytest.raises(TimeoutError):
        await call(older, "slow", 0.2)

    async def methods():
        return [message.get("method") for message in older.heard]

    await eventually(methods, lambda heard: "notifications/cancelled" in heard)


async def test_a_stream_of_notices_is_opened_again_and_its_gap_counts_as_a_change(older, monkeypatch):
    monkeypatch.setattr("broker.mcp.upstream.LISTEN_AGAIN_AFTER_S", 0.01)
    await call(older)
    changes = older.upstream.changes
    await eventually(lambda: asyncio.sleep(0, older.upstream.changes), lambda now: now > changes)


@pytest.mark.parametrize(
    "result", ['{"content": [{"type": "text", "text": "cut \\ud83d"}]}', "[]", "[" * 99 + "]" * 99]
)
async def test_a_broken_answer_over_stdio_fails_only_its_own_call(result):
    upstream = upstream_for({"command": [sys.executable, "-IS", mcp_server.__file__]})
    first = await upstream.connected()
    with pytest.raises(OutboundError):
        await first.session.call_tool("say", {"say": f'\ufeff{{"jsonrpc": "2.0", "id": "$ID", "result": {result}}}'})
    assert await upstream.connected() is first
    await upstream.close()


async def test_an_agents_streams_of_notices_are_limited(monkeypatch):
    monkeypatch.setattr("broker.mcp.notices.MAX_LISTENERS", 1)
    notices, begun = Notices(lambda: asyncio.sleep(0)), asyncio.Queue()

    def follow(agent):
        return asyncio.create_task(notices.follow(agent, lambda: begun.put(agent), None))

    streams = [follow("a"), follow("b")]
    with pytest.raises(Refusal, match="overloaded"):
        await follow("a")
    streams[0].cancel()
    streams.append(follow("a"))
    assert [await begun.get() for _ in streams] == ["a", "b", "a"]
    for stream in streams:
        stream.cancel()


async def test_pages_without_end_are_refused(older):
    older.pages = {"tools": [], "nextCursor": "more"}
    with pytest.raises(OutboundError, match="100 pages"):
        await older.upstream.ask(lambda connection: connection.listing("tools"), 60)


async def test_loopback_needs_the_policys_leave(older):
    upstream = upstream_for({"url": older.url.replace("http:", "https:")})
    with pytest.raises(OutboundError, match="allow_loopback"):
        await upstream.connected()
    await upstream.close()
