"""Both sides of the MCP gateway: a real broker, between odd clients and odd servers."""

import asyncio
import base64
import json
import logging
import os
import sys
from contextlib import AsyncExitStack
from logging.handlers import BufferingHandler
from unittest import mock

from aiohttp import web
from aiohttp.test_utils import TestServer as Listener
from mcp import MCPError
from mcp.types import INTERNAL_ERROR
from mcp.types.methods import serialize_server_result
from pydantic import ValidationError

from broker.core import pins
from broker.core.mcp_definitions import Definition
from broker.mcp import drafts, front, http
from broker.mcp.catalog import Catalog, read_listing
from broker.mcp.upstream import Upstream
from broker.outbound.guard import OutboundError
from tests.fuzz import mcp_server
from tests.fuzz.target import Target, Unusable, filled
from tests.mcp_gateway.support import policy
from tests.support.fleet import Embedded

NEWEST, OLDER = "2026-07-28", "2025-06-18"
SECRET = "key-of-the-server"
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": NEWEST, "io.modelcontextprotocol/clientCapabilities": {}}


def _encoded(values):
    return [json.dumps(value).encode() for value in values]


def _request(revision, method, **params):
    headers = {"authorization": "Bearer $TOKEN", "broker-user-token": "$USER", "content-type": "application/json"}
    headers |= {"accept": "application/json, text/event-stream", "mcp-protocol-version": revision}
    meta = {"progressToken": 1, "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"} | params.pop("meta", {})
    if revision == NEWEST:
        headers |= {"mcp-method": method, "mcp-name": params.get("name") or params.get("uri", "")}
        meta |= ENVELOPE
    else:
        headers["mcp-session-id"] = "a"
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    return {"verb": "POST", "headers": headers, "body": body}


class _Gateway(Target):
    """No request may fail inside the broker, hang, show a server's secret, or reach a server past the policy."""

    def __init__(self, folder):
        super().__init__(folder)
        self.enter_context(mock.patch.dict(os.environ, KEY=SECRET))
        self.enter_context(mock.patch("broker.mcp.invoking.ROUND_PAUSE_S", 0))
        self._logged = BufferingHandler(10**6)
        self._logged.setLevel(logging.ERROR)
        logging.getLogger().addHandler(self._logged)
        self.callback(logging.getLogger().removeHandler, self._logged)
        self.results, self._heard = mcp_server.RESULTS, []
        self.hub = hub = self.enter_context(Embedded(folder))
        self._held = AsyncExitStack()
        self.callback(lambda: hub.run(self._held.aclose()))
        url = hub.run(self._listen())
        servers = {
            way: {"url": f"{url}/{way}", "allow_loopback": True, "credential": {"bearer_env": "KEY"}}
            for way in ("json", "events")
        }
        servers["stdio"] = {"command": [sys.executable, "-IS", mcp_server.__file__], "secrets": {"KEY": {"env": "KEY"}}}
        tools = {
            "echo": {"mcp": "json", "tier": "write", "args": {"text": {"max_length": 10}}},
            "greet": {"mcp": {"server": "json", "prompt": "greet"}},
            "read": {"mcp": {"server": "json", "resources": True}, "args": {"uri": {"one_of": ["a:b"]}}},
            **{way: {"mcp": {"server": way, "tool": "say"}, "redact": ["ssn"] * (way != "events")} for way in servers},
        }
        limits = {"budget": {"tool_calls": 10**6}, "max_refusals": 10**6, "max_repeats": 10**6}
        breaker = {"failures": 10**6, "window": 999, "failures_in_window": 999}
        hub.set_policy(policy(servers, tools, limits=limits, breaker=breaker))
        self._app = hub.run(self._open(hub.engine.service))
        token = hub.engine.service.workspace.issuer.workload_token("assistant")
        self._secrets = {"$TOKEN": token, "$USER": hub.user("alice", ["staff"], "42")}

    async def _listen(self):
        async def post(request):
            self._heard.append(message := await request.json())
            if not (lines := mcp_server.answers(message, self.results)):
                return web.Response(status=202)
            if request.path == "/json":
                return web.Response(text=lines[0], content_type="application/json")
            return web.Response(text="".join(f"data: {line}\n\n" for line in lines), content_type="text/event-stream")

        app = web.Application(client_max_size=2**23)
        app.add_routes([web.post("/{way}", post)])
        return (await self._held.enter_async_context(Listener(app, host="127.0.0.1"))).make_url("")

    async def _open(self, service):
        def approve(ledger, _):
            for pin in [*pins.listing(ledger, "tool"), *pins.listing(ledger, "prompt")]:
                pins.approve(ledger, "prompt" if "greet" in pin.name else "tool", pin.name, pin.seen_hash, "olga")

        catalog = Catalog(service)
        assert not any(await asyncio.gather(*(catalog.server(name).refresh() for name in service.policy.servers)))
        await catalog.close()
        await service.decide(approve)
        return await self._held.enter_async_context(http.serving(service))

    def send(self, verb, headers, body):
        """Gives the last message of the answer."""
        try:
            sent = [(name.encode(), filled(value, self._secrets)) for name, value in headers.items()]
            scope = {"type": "http", "method": verb + "", "path": "/mcp", "headers": sent, "state": {}}
        except ValueError, TypeError, AttributeError:
            raise Unusable from None
        self._heard.clear()
        start, *rest = self.hub.run(self._exchange(scope, body))
        answer = b"".join(message["body"] for message in rest)
        assert start["status"] < 500 and not self._logged.buffer, [each.exc_info for each in self._logged.buffer]
        assert SECRET.encode() not in answer
        for call in (each["params"] for each in self._heard if each.get("method") in ("tools/call", "resources/read")):
            assert headers["authorization"].split()[1] == "$TOKEN"
            assert call.get("name") == "say" or call.get("uri") == "a:b" or len(call["arguments"]["text"]) <= 10
        last = json.loads(answer.rpartition(b"\ndata: ")[2] or "{}")
        assert f'"code": {INTERNAL_ERROR}' not in json.dumps(last.get("error")), last
        if start["status"] >= 400:
            raise Unusable
        return json.dumps(last)

    async def _exchange(self, scope, body):
        incoming, outgoing = asyncio.Queue(), []
        incoming.put_nowait({"type": "http.request", "body": body})

        async def send(message):
            outgoing.append(message)
            if b"acknowledged" in message.get("body", b"") or scope["method"] == "GET":
                incoming.put_nowait({"type": "http.disconnect"})

        await asyncio.wait_for(self._app(scope, incoming.get, send), 30)
        return outgoing


class Requests(_Gateway):
    def __init__(self, folder):
        super().__init__(folder)
        hello = {"protocolVersion": OLDER, "capabilities": {"roots": {}}, "clientInfo": {"name": "a", "version": "1"}}
        cancel = _request(OLDER, "notifications/cancelled", requestId=1)
        del cancel["body"]["id"]
        requests = [_request(OLDER, "initialize", **hello), _request(NEWEST, "server/discover"), cancel]
        for revision in (NEWEST, OLDER):
            requests += [
                _request(revision, "tools/call", name="echo", arguments={"text": "hi"}),
                _request(revision, "tools/call", name="stdio", meta={"a2a-trust-broker/callId": revision}),
                _request(revision, "prompts/get", name="greet", arguments={}),
                _request(revision, "resources/read", uri="a:b"),
                _request(revision, "tools/list", cursor=""),
                _request(revision, "resources/list"),
            ]
        listen = _request(NEWEST, "subscriptions/listen", notifications={"toolsListChanged": True})
        self.seeds = _encoded([*requests, listen, cancel | {"verb": "GET"}])

    def read(self, data):
        try:
            request = json.loads(data)
            verb, headers, body = request["verb"], request["headers"], json.dumps(request["body"]).encode()
        except ValueError, TypeError, LookupError, RecursionError:  # then all of it is the body
            verb, headers, body = "POST", _request(OLDER, "")["headers"], data
        if '\\"error\\"' in self.send(verb, headers, body):  # a refusal
            raise Unusable


class Answers(_Gateway):
    """Each line is said by a server on each transport, as the answer to a client of each era."""

    def __init__(self, folder):
        super().__init__(folder)
        record = json.dumps({"ssn": "078-05-1120", "key": SECRET})
        file = {"uri": "a:b", "mimeType": "text/plain", "blob": base64.b64encode(record.encode()).decode()}
        notes = {"annotations": {"audience": ["user"], "priority": 0.5, "lastModified": "2026"}, "_meta": {"a": 1}}
        blocks = [
            {"type": "text", "text": f"Found {record}", **notes},
            {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"},
            {"type": "resource", "resource": file},
            {"type": "resource_link", "uri": "a:b", "name": SECRET, "size": 1, "icons": [{"src": "a:c"}]},
        ]
        progress = {"progressToken": "$ID", "progress": 1, "total": 2.5, "message": SECRET}
        results = [
            {"content": blocks, "structuredContent": {"ssn": [1], "file": file}, "isError": False},
            {"content": [], "structuredContent": [record]},
        ]
        answers = [{"id": "$ID", "result": mcp_server.COMPLETE | result} for result in results]
        others = [
            {"id": "$ID", "error": {"code": -32602, "message": SECRET, "data": {}}},
            {"id": "$ID", "result": {"resultType": "input_required", "requestState": "a"}},
            {"method": "notifications/progress", "params": progress},
            {"method": "notifications/tools/list_changed"},
            {"id": "a", "method": "sampling/createMessage", "params": {}},
        ]
        self.seeds = _encoded({"jsonrpc": "2.0"} | each for each in answers + others)

    def read(self, data):
        def call(revision, way):
            request = _request(revision, "tools/call", name=way, arguments={"say": data.decode(errors="replace")})
            answer = self.send("POST", request["headers"], json.dumps(request["body"]).encode())
            return not ("peer_failed" in answer or "invalid_result" in answer)

        if not any([call(NEWEST, "json"), call(OLDER, "json"), call(NEWEST, "events"), call(OLDER, "stdio")]):
            raise Unusable


class Definitions(_Gateway):
    """A server's handshake and lists, which are then drafted, and shown to a client of each era."""

    def __init__(self, folder):
        super().__init__(folder)
        kept = {method: mcp_server.RESULTS[method] for method in ("initialize", "prompts/list")}
        rich = {"outputSchema": {"type": "object", "required": ["a"]}, "title": "A", "annotations": {"title": "A"}}
        kept["tools/list"] = {"tools": [mcp_server.TOOL | rich]}
        self.seeds = _encoded([kept, kept | {"server/discover": mcp_server.RESULTS["server/discover"]}])

    def read(self, data):
        try:
            self.results = {**json.loads(data)}
        except ValueError, TypeError, RecursionError:
            raise Unusable from None
        policy = self.hub.engine.service.policy
        listed, listing = self.hub.run(self._look(policy.servers["json"]))
        drafts.as_yaml("json", None, drafts.drafts(policy, "new", listed)).encode()
        for (kind, name), seen in listing.sightings.items():
            if not seen.fault and not (definition := Definition(seen.document)).faults(tool := policy.tools[name]):
                shown = {f"{kind}s": [definition.shown(tool)]}
                serialize_server_result(f"{kind}s/list", NEWEST, mcp_server.COMPLETE | shown)
                serialize_server_result(f"{kind}s/list", OLDER, front.before_2026(shown))

    async def _look(self, server):
        async def look(connection):
            wanted = frozenset({("tool", "echo"), ("prompt", "greet")})
            return await connection.listing("tools"), await read_listing(wanted, connection)

        upstream = Upstream(server, self.folder)
        try:
            return await upstream.ask(look, 30)
        except OutboundError, MCPError, ValidationError:
            raise Unusable from None
        finally:
            await upstream.close()
