"""MCP over streamable HTTP. The gateway is an OAuth resource server, and keeps no session, so any replica will do."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import DEFAULT_MAX_REQUEST_BODY_SIZE
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from broker.core.reasons import Reason, Refusal
from broker.mcp import front
from broker.mcp.channel import Json
from broker.mcp.edge import METADATA_PATH
from broker.mcp.gateway import Gateway
from broker.service.public import base_url
from broker.service.runtime import Service
from broker.webauth import caller_of, headers_of

_CALLER = "broker.caller"


@asynccontextmanager
async def serving(service: Service) -> AsyncIterator[ASGIApp]:
    async with Gateway.running(service) as gateway:

        async def answer(context: front.Context, params: Json) -> Json:
            assert context.request
            return await front.answer_from(gateway, context.request.scope[_CALLER], context.method, params)

        sessions = StreamableHTTPSessionManager(front.server(answer), json_response=True, stateless=True)

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            with ExitStack() as held:
                early = await _before_the_protocol(service, scope, held)
                await (early or sessions.handle_request)(scope, receive, send)

        async with sessions.run():
            yield app


async def _before_the_protocol(service: Service, scope: Scope, held: ExitStack) -> Response | None:
    headers = headers_of(scope)
    if b"origin" in headers:  # a browser would add a client certificate to any page's request
        return JSONResponse({"error": "forbidden", "error_description": "web pages may not call this"}, 403)
    try:
        caller = scope[_CALLER] = await caller_of(service, scope, headers)
        if caller.user_token and not caller.grant:
            await service.authenticator.user(caller.user_token)  # a 401 tells a client to renew it
        most = DEFAULT_MAX_REQUEST_BODY_SIZE  # the SDK refuses more, and a body in chunks may be as long
        size = most if b"transfer-encoding" in headers else min(most, int(headers.get(b"content-length", 0)))
        held.enter_context(service.room.holding(caller.agent, size))
    except Refusal as refusal:
        status = 401 if refusal.reason in (Reason.UNAUTHENTICATED, Reason.INVALID_USER) else 503
        challenge = {"WWW-Authenticate": f'Bearer resource_metadata="{base_url(service)}{METADATA_PATH}"'}
        return JSONResponse({"error": refusal.reason, "error_description": refusal.detail}, status, challenge)
    return None
