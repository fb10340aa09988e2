"""Fuzz targets for the A2A gateway: clients' requests on each binding, and vendors' answers."""

import asyncio
import json
import logging
import os
from contextlib import suppress
from unittest import mock

from broker.a2a.http import HttpGateway
from broker.a2a.requests import Dialect, read_jsonrpc
from broker.cards.reading import Endpoint
from broker.core import jsontext
from broker.core.reasons import Refusal
from broker.outbound.http import GuardedClient
from broker.outbound.http_peer import HttpPeer
from broker.outbound.peers import Exchange
from broker.policy import load_policy
from broker.protocol import extension, handoff, legacy, messages, progress, protobuf
from broker.protocol.faults import Fault
from broker.protocol.messages import GET, METHODS, SEND, STREAM, Malformed
from broker.service import task_lists
from tests.fuzz.target import Target, Unusable, filled
from tests.support.fleet import POLICY, Embedded
from tests.support.remote import TOKEN, approve, policy_for
from tests.support.vendor import Vendor

TERMS = {
    extension.URI: {"skills": ["search_flights"], "constraints": ["cheap"], "used": {"tokens": "5", "cost_usd": 1}}
}
PARTS = [{"text": "Find a flight"}, {"data": {"to": "OSL", "seats": [1, 2.5]}}, {"raw": "aGk=", "filename": "a.txt"}]
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": PARTS, "metadata": TERMS, "extensions": ["urn:x"]}
CONFIGURATION = {"historyLength": 2, "acceptedOutputModes": ["text/plain"], "returnImmediately": True}
STATUS = {"state": "TASK_STATE_COMPLETED", "timestamp": "2026-01-02T03:04:05Z", "message": MESSAGE}
ARTIFACT = {"artifactId": "a", "parts": [*PARTS, {"url": "https://localhost/a", "mediaType": "text/plain"}]}
TASK = {"id": "t", "contextId": "c", "status": STATUS, "artifacts": [ARTIFACT], "history": [MESSAGE], "metadata": TERMS}
LISTING = {"pageSize": 1, "pageToken": "MS41IHQ=", "statusTimestampAfter": "2026-01-02T03:04:05Z", "status": 3}
REQUESTS = [
    (SEND, {"message": MESSAGE, "configuration": CONFIGURATION, "metadata": {"a": 1}}),
    (STREAM, {"message": MESSAGE | {"taskId": "t", "contextId": "c", "referenceTaskIds": ["t"]}}),
    (STREAM, {"message": MESSAGE}),
    (GET, {"id": "t", "historyLength": 1}),
    (messages.CANCEL, {"id": "t"}),
    (messages.LIST, LISTING | {"includeArtifacts": True}),
]
ANSWERS = [
    (SEND, {"task": TASK}),
    (SEND, {"message": MESSAGE}),
    (GET, TASK),
    (STREAM, {"statusUpdate": {"taskId": "t", "status": STATUS | {"state": "TASK_STATE_FAILED"}, "metadata": TERMS}}),
    (STREAM, {"artifactUpdate": {"taskId": "t", "artifact": ARTIFACT, "append": True}}),
]
ENVELOPES = [
    {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    for method, params in (
        *REQUESTS,
        *((legacy.METHOD_NAMES[method], legacy.write_request(params)) for method, params in REQUESTS[:-1]),
    )
]


def _encoded(values):
    return [json.dumps(value).encode() for value in values]


def _use(method, params):
    """What the gateway does with checked parameters, before and after its decision."""
    if method == messages.LIST:
        task_lists.Query(params).matches(TASK)
    elif "message" in params:
        request, _ = handoff.from_client(params)
        progress.has_foreign_link(request, ["localhost"])
        jsontext.encode([handoff.content_of(request), request, legacy.write_request(request)])
        with suppress(Malformed):
            protobuf.to_bytes(METHODS[method].request, request)


class JsonRpcRequests(Target):
    errors = (Fault, Refusal)

    def __init__(self, folder):
        super().__init__(folder)
        self.seeds = _encoded(ENVELOPES)

    def read(self, data):
        version = "0.3" if any(name.encode() in data for name in legacy.METHODS_BY_NAME) else "1.0"
        dialect = Dialect(is_rest=False)
        try:
            _use(*read_jsonrpc(dialect, data, "application/json", version))
        finally:
            jsontext.encode(dialect.error(Fault("INVALID_PARAMS")))  # an answer repeats the request's ID


class GrpcRequests(Target):
    """The first byte picks the method."""

    errors = (Fault, Malformed)

    def __init__(self, folder):
        super().__init__(folder)
        self.seeds = [
            bytes([list(METHODS).index(method)]) + protobuf.to_bytes(METHODS[method].request, params)
            for method, params in REQUESTS
        ]

    def read(self, data):
        method = list(METHODS)[int.from_bytes(data[:1]) % len(METHODS)]
        _use(method, messages.checked_request(method, protobuf.from_bytes(METHODS[method].request, data[1:])))


class VendorAnswers(Target):
    """Each is read as an answer to every method, in both versions, and then written for every kind of client."""

    errors = (Fault,)

    def __init__(self, folder):
        super().__init__(folder)
        results = [result for _, result in ANSWERS] + [legacy.write_result(*answer) for answer in ANSWERS]
        self.seeds = _encoded({"result": result, "error": None} for result in results)
        remote = load_policy(POLICY).agents["travel"].remote
        client = GuardedClient(remote.egress, remote.credential, folder=folder)  # it is never asked to connect
        self._peers = [HttpPeer(client, Endpoint("", "JSONRPC", version)) for version in ("1.0", "0.3")]

    def read(self, data):
        ways = [(peer, method) for peer in self._peers for method in (SEND, STREAM, GET)]
        if not sum(self.survives(lambda way=way: self._relay(*way, data)) for way in ways):
            raise Unusable

    def _relay(self, peer, method, data):
        answer = peer._read(Exchange(method, {}, 1), 200, data)
        jsontext.encode(legacy.write_result(method, answer))
        with suppress(Malformed):
            protobuf.to_bytes(METHODS[method].response, answer)
        event, assembly = {"task": answer} if method == GET else answer, progress.Assembly("", "")
        progress.has_foreign_link(event, ["localhost"])
        assembly.add(event)
        for whole in ({"task": assembly.task}, *([event] if event.keys() & {"task", "message"} else [])):
            jsontext.encode(progress.sighting(whole, wants_data=False))
        if task := event.get("task"):
            task_lists.Query({}).matches({"status": {}, **handoff.for_client(task, 1)})


class HttpRequests(Target):
    """Whole requests to the gateway of a real broker, with a real vendor behind it. None may fail inside the broker."""

    def __init__(self, folder):
        super().__init__(folder)
        self.enter_context(mock.patch.dict(os.environ, TRAVEL_TOKEN=TOKEN))
        vendors_log = logging.getLogger("a2a")  # it has a traceback for each request that the vendor refuses
        self.callback(vendors_log.setLevel, vendors_log.level)
        vendors_log.setLevel(logging.CRITICAL)
        self._vendor = self.enter_context(Vendor())
        roomy = dict.fromkeys(("max_fan_out", "max_delegations", "max_refusals"), 10**6)
        policy = policy_for(
            self._vendor, limits=roomy, breaker={"failures": 10**6, "window": 999, "failures_in_window": 999}
        )
        self._hub = hub = self.enter_context(Embedded(folder, policy))
        approve(hub)
        self._app = hub.run(self._open())
        token = hub.engine.service.workspace.issuer.workload_token("orchestrator")
        self._secrets = {"$TOKEN": token, "$USER": hub.user("alice", ["employee"], "42")}
        self._secrets["$GRANT"] = hub.start(["employee"]).grant
        headers = {"authorization": "Bearer $TOKEN", "content-type": "application/json", "a2a-version": "1.0"}
        as_user = headers | {"broker-user-token": "$USER", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
        with_grant = headers | {"broker-grant": "$GRANT", "a2a-extensions": "urn:x, urn:y"}
        requests = [
            ("POST", "", "", as_user, ENVELOPES[0]),
            ("POST", "", "", with_grant | {"a2a-version": "0.3"}, ENVELOPES[len(REQUESTS) + 2]),
            ("POST", "/message:send", "", with_grant, REQUESTS[0][1]),
            ("GET", "/tasks", "pageSize=2&includeArtifacts=true&statusTimestampAfter=2026-01-02", as_user, ""),
            ("GET", "/extendedAgentCard", "A2A-Version=1.0", with_grant, ""),
            ("GET", "/.well-known/agent-card.json", "", headers | {"if-none-match": '"a"'}, ""),
        ]
        self.seeds = _encoded(
            {"verb": verb, "path": f"travel{path}", "query": query, "headers": sent, "body": body}
            for verb, path, query, sent, body in requests
        )

    def read(self, data):
        try:
            scope, body = self._request(**json.loads(data))
        except ValueError, TypeError, AttributeError, RecursionError:
            raise Unusable from None
        start, *rest = self._hub.run(self._exchange(scope, body))
        self._vendor.reset()
        answer = b"".join(message["body"] for message in rest)
        assert b'"reason":"INTERNAL"' not in answer, answer
        if start["status"] != 200 or b'"error":' in answer:
            raise Unusable

    async def _open(self):
        return HttpGateway(self._hub.engine.service)

    def _request(self, verb, path, query, headers, body):
        scope = {"method": verb + "", "path": "/agents/" + path, "raw_path": b"/agents/" + path.encode(), "state": {}}
        sent = [(name.encode(), filled(value, self._secrets)) for name, value in headers.items()]
        return scope | {"query_string": query.encode(), "headers": sent}, json.dumps(body).encode() if body else b""

    async def _exchange(self, scope, body):
        incoming, outgoing = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})
        await self._app(scope, incoming.get, outgoing.put)
        return [outgoing.get_nowait() for _ in range(outgoing.qsize())]
