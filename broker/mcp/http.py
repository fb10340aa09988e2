"""MCP over streamable HTTP. The gateway is an OAuth resource server, and keeps no session, so any replica will do."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

import pydantic_core
from mcp import types
from mcp.server.connection import Connection
from mcp.server.runner import modern_error_data, serve_one
from mcp.server.streamable_http import check_accept_headers
from mcp.shared import inbound
from mcp.shared.dispatcher import as_request_id
from mcp.shared.jsonrpc_dispatcher import cancelled_request_id_from_params, progress_token_from_params
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from broker.core import mcp_pins
from broker.core.jsontext import MAX_BYTES
from broker.core.reasons import Reason, Refusal
from broker.mcp import front
from broker.mcp.channel import Json
from broker.mcp.edge import METADATA_PATH
from broker.mcp.exchange import Exchange
from broker.mcp.gateway import Gateway
from broker.mcp.http_channel import SESSION_HEADER
from broker.mcp.notices import CHANGED, Notices
from broker.service.public import base_url
from broker.service.runtime import Service
from broker.webauth import caller_of, headers_of


@asynccontextmanager
async def serving(service: Service) -> AsyncIterator[ASGIApp]:
    async with Gateway.running(service) as gateway:
        yield _Endpoint(gateway).serve


class _TurnedAway(Exception):
    def __init__(self, status: int, message: str, code: int = types.INVALID_REQUEST, data: Any = None) -> None:
        self.status, self.answer = status, _error(types.ErrorData(code=code, message=message, data=data))


class _Endpoint:
    def __init__(self, gateway: Gateway) -> None:
        self._service = service = gateway.service
        self._notices = Notices(lambda: service.decide(mcp_pins.edition), lambda: service.draining)
        self._cancellable: dict[object, asyncio.Task[Json]] = {}

        async def answer(context: front.Context, params: Json) -> Json:
            assert context.request
            return await front.answer_from(gateway, context.request, context, params)

        self._server = front.server(answer, self._notices)

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, headers = Request(scope, receive), headers_of(scope)
        if b"origin" in headers:  # a browser would add a client certificate to any page's request
            forbidden = {"error": "forbidden", "error_description": "web pages may not call this"}
            await JSONResponse(forbidden, 403)(scope, receive, send)
            return
        with ExitStack() as held, suppress(ClientDisconnect):
            try:
                caller = await caller_of(self._service, scope, headers)
                if caller.user_token and not caller.grant:
                    await self._service.authenticator.user(caller.user_token)  # a 401 tells a client to renew it
                size = MAX_BYTES if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))
                held.enter_context(self._service.room.holding(caller.agent, min(size, MAX_BYTES)))
                takes_json, takes_events = check_accept_headers(request)
                exchange = Exchange(caller, receive, send, may_stream=takes_events)
                if request.method == "POST":
                    await self._post(exchange, request, await _body(request, size, takes_json))
                elif request.method == "GET" and _older_revision(request) and takes_events:
                    await self._tell_older_client(exchange)
                else:
                    await exchange.end(None, 405, (b"allow", b"POST"))
            except _TurnedAway as refused:
                await exchange.end(refused.answer, refused.status)
            except Refusal as refusal:
                await self._unserved(refusal, sent_token=bool(headers.get(b"authorization")))(scope, receive, send)

    def _unserved(self, refusal: Refusal, *, sent_token: bool) -> Response:
        body = {"error": refusal.reason, "error_description": refusal.detail}
        if refusal.reason not in (Reason.UNAUTHENTICATED, Reason.INVALID_USER):
            return JSONResponse(body, 503)
        challenge = f'Bearer resource_metadata="{base_url(self._service)}{METADATA_PATH}"'
        if sent_token and refusal.reason == Reason.UNAUTHENTICATED:  # RFC 6750, section 3
            challenge += ', error="invalid_token"'
        return JSONResponse(body, 401, {"WWW-Authenticate": challenge})

    async def _post(self, exchange: Exchange, request: Request, body: bytes) -> None:
        message, older = _message(exchange, body), _older_revision(request)
        method, params, agent = message["method"], message.get("params"), exchange.caller.agent
        # Before 2026 a client cancels by a request's ID, which only its session tells from another client's.
        session = request.headers.get(SESSION_HEADER) if older else None
        if exchange.request_id is None:
            unwanted = self._cancellable.get((agent, session, cancelled_request_id_from_params(params)))
            if unwanted and method == "notifications/cancelled":
                unwanted.cancel()
            await exchange.end(None, 202)
            return
        connection = Connection.from_envelope(older, None, None) if older else _connection(request, message)
        if method == "subscriptions/listen" and not exchange.may_stream:
            raise _TurnedAway(406, "Accept must include text/event-stream")
        exchange.progress_token = progress_token_from_params(params)
        work = asyncio.create_task(
            serve_one(self._server, exchange, method, params, connection=connection, lifespan_state=None)
        )
        if session:
            self._cancellable[name := (agent, session, exchange.request_id)] = work
            work.add_done_callback(lambda _: self._cancellable.pop(name, None))
        await exchange.attend(work, leaving_cancels=not older)
        if work.cancelled():  # it gets no answer, which only a stream can do without
            await exchange.open_stream()
            await exchange.end(None)
            return
        answer, status = _answer_of(work)
        new_session = [(SESSION_HEADER.encode(), secrets.token_hex().encode())] if method == "initialize" else []
        await exchange.end(answer, 200 if older else status, *new_session)

    async def _tell_older_client(self, exchange: Exchange) -> None:
        async def tell() -> None:
            for method in CHANGED.values():
                await exchange.notify(method, None)

        work = asyncio.create_task(self._notices.follow(exchange.caller.agent, exchange.open_stream, tell))
        await exchange.attend(work, leaving_cancels=True)
        if not work.cancelled():
            work.result()
        await exchange.end(None)


def _answer_of(work: asyncio.Task[Json]) -> tuple[Json, int]:
    """With the HTTP status that it has since 2026."""
    try:
        return {"result": work.result()}, 200
    except ValidationError as failure:
        return _error(modern_error_data(failure)), 400
    except Exception as failure:
        error = modern_error_data(failure)
        return _error(error), 404 if error.code == types.METHOD_NOT_FOUND else 200


def _error(error: types.ErrorData) -> Json:
    return {"error": error.model_dump(mode="json", exclude_none=True)}


def _older_revision(request: Request) -> str | None:
    """None for 2026 and after, and for what is no revision at all."""
    revision = request.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, types.DEFAULT_NEGOTIATED_VERSION)
    return revision if revision in HANDSHAKE_PROTOCOL_VERSIONS else None


async def _body(request: Request, declared_size: int, takes_json: bool) -> bytes:
    if not takes_json:
        raise _TurnedAway(406, "Accept must include application/json")
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise _TurnedAway(415, "Content-Type must be application/json")
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        if max(declared_size, size := size + len(chunk)) > MAX_BYTES:
            raise _TurnedAway(413, f"The body is larger than {MAX_BYTES} bytes")
    return b"".join(chunks)


def _message(exchange: Exchange, body: bytes) -> Json:
    """One request, whose ID the exchange is given, or one notification. We ask nothing, so no answer is due."""
    try:
        message = pydantic_core.from_json(body)
    except ValueError as error:
        raise _TurnedAway(400, f"The body is not JSON: {error}", types.PARSE_ERROR) from None
    exchange.request_id = as_request_id(message.get("id")) if isinstance(message, dict) else None
    with suppress(ValidationError):
        method = types.JSONRPCNotification.model_validate(message).method
        if exchange.request_id is not None or "id" not in message or method.startswith("notifications/"):
            return dict(message)
    raise _TurnedAway(400, "The body must be one JSON-RPC request or notification")


def _connection(request: Request, message: Json) -> Connection:
    """Since 2026 each request says what a handshake used to, and its headers must agree with it."""
    if repeated := inbound.find_duplicated_routing_header(request.headers.items()):
        raise _TurnedAway(400, f"The header {repeated} is repeated", types.HEADER_MISMATCH)
    route = inbound.classify_inbound_request(message, headers=request.headers)
    if isinstance(route, inbound.InboundLadderRejection):
        raise _TurnedAway(400, route.message, route.code, route.data)
    return Connection.from_envelope(route.protocol_version, route.client_info, route.client_capabilities)
