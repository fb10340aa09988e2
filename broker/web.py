"""The HTTP listener. Each edge is an ASGI app that is given the whole path, and authenticates its own callers."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager

import uvicorn
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from broker.config import split_address, with_port
from broker.console import app as console
from broker.console.links import ROOT
from broker.errors import InputError
from broker.identity.server_tls import Follower, ServerTls
from broker.service.runtime import DRAIN_SECONDS, Service
from broker.telemetry import scraping
from broker.webconnection import Connection
lazy from broker.a2a import http as a2a
lazy from broker.mcp import edge as mcp

Edge = Callable[[Service], AbstractAsyncContextManager[ASGIApp]]


def edges(listener: str) -> dict[str, Edge]:
    """By the prefix of the paths that each serves. The first that matches wins."""
    for_people: dict[str, Edge] = {ROOT: console.edge, "/healthz": _health}
    if listener == "console":
        return for_people
    return {
        a2a.PREFIX: a2a.edge,
        mcp.PATH: mcp.gateway,
        mcp.METADATA_PATH: mcp.metadata,
        scraping.PATH: scraping.edge,
        **for_people,
    }


@asynccontextmanager
async def listening(service: Service, address: str, name: str = "http") -> AsyncIterator[str]:
    """Serve until the block is left, and then drain. Gives the address that was bound."""
    host, port = split_address(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, reuse_port=bool(service.worker))
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}. `listen` in broker.yaml sets it") from None
    async with AsyncExitStack() as stack:
        stack.enter_context(listener)
        service.addresses[name] = with_port(address, listener.getsockname()[1])
        apps = [(prefix, await stack.enter_async_context(edge(service))) for prefix, edge in edges(name).items()]

        def route(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
            path = scope["path"]
            for prefix, app in apps:
                if path.startswith(prefix):
                    return app(scope, receive, send)
            return (_TO_CONSOLE if path == "/" else _NOT_FOUND)(scope, receive, send)

        config = uvicorn.Config(
            route,
            interface="asgi3",
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        config.load()
        if service.workspace.config.tls.enabled and name != "console":
            config.ssl = _tls(service)
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield service.addresses[name]
        finally:
            server.should_exit = True
            await serving


_NOT_FOUND = PlainTextResponse("Not found", 404)
_TO_CONSOLE = RedirectResponse(f"{ROOT}/", 303)


@asynccontextmanager
async def _health(service: Service) -> AsyncIterator[ASGIApp]:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        ready = scope["path"] == "/healthz/live" or service.ready
        await PlainTextResponse("ok" if ready else "unavailable", 200 if ready else 503)(scope, receive, send)

    yield app


def _tls(service: Service) -> ssl.SSLContext:
    """Each handshake switches to the latest certificates, so they rotate without a restart."""
    follower = Follower(service.workspace.server_tls, ServerTls.context)

    def switch(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        follower.changed()
        connection.context = follower.current

    follower.current.sni_callback = switch
    return follower.current


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `broker serve` handles them, for every listener
