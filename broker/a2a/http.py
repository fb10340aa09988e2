"""The gateway under /agents/: JSON-RPC at /agents/NAME, HTTP+JSON below it, and the cards."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

import msgspec
from starlette.types import ASGIApp, Receive, Scope, Send

from broker.a2a.requests import JSON, Dialect, read_jsonrpc, read_query, read_rest
from broker.core.reasons import Reason, Refusal
from broker.protocol import extension, messages
from broker.protocol.faults import Fault, as_fault
from broker.protocol.messages import MAX_MESSAGE_BYTES, METHODS
from broker.protocol.schema import Json
from broker.service.gateway import Call, Gateway
from broker.service.runtime import Service
from broker.webauth import caller_of, client_certificate, headers_of

PREFIX = "/agents/"
KEYS_PATH = "/agents/.well-known/jwks.json"
CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
PING_SECONDS = 15
PATIENCE_SECONDS = 60  # for a client to make room for an event

Headers = list[tuple[bytes, bytes]]

_TRACE = extension.TRACE_HEADER.lower().encode()
_LISTS = (b"a2a-extensions", b"x-a2a-extensions")
_encode = msgspec.json.Encoder().encode


@asynccontextmanager
async def edge(service: Service) -> AsyncIterator[ASGIApp]:
    yield HttpGateway(service)


class HttpGateway:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._gateway = Gateway(service)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        name, _, below = scope["raw_path"].decode("latin-1").removeprefix(PREFIX).partition("/")
        path, verb = f"/{below}".rstrip("/"), scope["method"]
        dialect, call, headers = Dialect(is_rest=bool(path) or verb != "POST"), None, headers_of(scope)
        try:
            if verb == "GET" and (path in ("", *CARD_PATHS) or scope["path"] == KEYS_PATH):
                return await self._publish(scope, headers, name, send)
            caller = await caller_of(self._service, scope, headers)
            body = await _read_body(receive)
            query = read_query(scope["query_string"]) if scope["query_string"] else {}
            content_type = headers.get(b"content-type", "")
            version = headers.get(b"a2a-version") or query.get("A2A-Version", "")
            if dialect.is_rest:
                method, params = read_rest(verb, path, query, body, content_type, version)
            else:
                method, params = read_jsonrpc(dialect, body, content_type, version)
            extensions = headers.get(_LISTS[0]) or headers.get(_LISTS[1])
            asked_for = messages.extension_list(extensions) if extensions else ()
            call = Call(caller, name, method, params, asked_for, dialect.is_legacy)
            with self._service.room.holding(caller.agent, len(body)):
                if method in METHODS and METHODS[method].streams:
                    async with aclosing(self._gateway.events(call)) as events:
                        return await _stream(call, dialect, await anext(events), events, receive, send)
                status, answer = 200, dialect.result(method, await self._gateway.call(call))
        except Exception as error:
            status, answer = dialect.error(as_fault(error))
        more = _answer_headers(call, dialect) if call else []
        if verb != "POST":  # whose answer no cache keeps unasked
            more.append((b"cache-control", b"no-store"))
        await _respond(send, status, _encode(answer), more, dialect.media_type(headers))
        return None

    async def _publish(self, scope: Scope, headers: dict[bytes, str], name: str, send: Send) -> None:
        publisher = self._gateway.publisher
        if scope["path"] == KEYS_PATH:
            document = publisher.keys()
        else:
            if b"authorization" in headers or client_certificate(scope):
                document = await publisher.for_workload((await caller_of(self._service, scope, headers)).agent, name)
            else:
                document = publisher.for_anybody(name)
            document = publisher.signed(document, for_legacy=not headers.get(b"a2a-version", "").startswith("1"))
        body = _encode(document)
        tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        more = [
            (b"etag", tag.encode()),
            (b"cache-control", b"private, max-age=60"),
            (b"vary", b"Authorization, A2A-Version"),
        ]
        unchanged = tag in headers.get(b"if-none-match", "")
        await _respond(send, 304 if unchanged else 200, b"" if unchanged else body, more)


async def _read_body(receive: Receive) -> bytes:
    chunks, size = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if (size := size + len(chunks[-1])) > MAX_MESSAGE_BYTES:
            raise Refusal(Reason.TOO_LARGE, hint=f"The request is more than {MAX_MESSAGE_BYTES} bytes.")
        if not message.get("more_body"):
            return b"".join(chunks)
    raise Fault("INVALID_REQUEST", "The request never ended")


def _answer_headers(call: Call, dialect: Dialect) -> Headers:
    headers = [(_TRACE, call.trace_id.encode())] if call.trace_id else []
    if call.activated:
        headers.append((_LISTS[dialect.is_legacy], call.activated.encode("latin-1")))
    return headers


async def _respond(send: Send, status: int, body: bytes, headers: Headers, media_type: str = JSON) -> None:
    if status != 304:
        headers += [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def _stream(
    call: Call, dialect: Dialect, first: Json, events: AsyncGenerator[Json], receive: Receive, send: Send
) -> None:
    """Server-sent events, until they end or the client goes or stops reading. The task itself carries on."""

    async def write(text: bytes) -> None:
        await send({"type": "http.response.body", "body": text, "more_body": True})

    async def relay() -> None:
        event: Json | None = first
        try:
            while event is not None:
                answer = dialect.result(call.method, event)
                await write(b"data: " + _encode(answer) + b"\n\n")
                event = None if dialect.is_legacy and answer["result"].get("final") else await anext(events, None)
        except Exception as error:
            await write(b"event: error\ndata: " + _encode(dialect.error(as_fault(error))[1]) + b"\n\n")
        await send({"type": "http.response.body", "body": b""})

    headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]
    await send({"type": "http.response.start", "status": 200, "headers": headers + _answer_headers(call, dialect)})
    tasks = [asyncio.ensure_future(relay()), asyncio.ensure_future(receive())]  # the latter ends when the client goes
    try:
        with suppress(TimeoutError):
            while not (await asyncio.wait(tasks, timeout=PING_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
                await asyncio.wait_for(write(b": ping\n\n"), PATIENCE_SECONDS)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
