"""The HTTP listener. Each edge is an ASGI app that is given the whole path, and authenticates its own callers."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

import uvicorn
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from broker.config import split_address, with_port
from broker.console import app as console
from broker.console.links import ROOT
from broker.errors import InputError
from broker.identity.server_tls import Follower, ServerTls
from broker.service.runtime import DRAIN_SECONDS, Service
from broker.telemetry import scraping
lazy from broker.a2a import http as a2a
lazy from broker.mcp import edge as mcp

MAX_HEAD_BYTES = 128 * 1024  # room for three tokens of the largest size
REQUEST_SECONDS = 60  # for its head to arrive, and again for its body
# Longer than clients and load balancers keep an idle connection: a POST that meets its closing cannot be retried.
IDLE_SECONDS = 120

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

        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            path = scope["path"]
            for prefix, app in apps:
                if path.startswith(prefix):
                    return await app(scope, receive, send)
            return await (_TO_CONSOLE if path == "/" else _NOT_FOUND)(scope, receive, send)

        config = uvicorn.Config(
            route,
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=IDLE_SECONDS,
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


class _Gathering:
    """A transport that sends each turn of the loop's writes as one: uvicorn writes a head and its body apart."""

    MAX_HELD_BYTES = 64 * 1024

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.is_closing = transport.is_closing
        self._held = b""
        self._soon = asyncio.get_running_loop().call_soon

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held:
            self._soon(self.flush)
        self._held += data
        if len(self._held) > self.MAX_HELD_BYTES:
            self.flush()

    def close(self) -> None:
        self.flush()
        if not self.is_closing():  # closed twice, asyncio's TLS transport answers no more questions
            self._transport.close()

    def flush(self) -> None:
        held, self._held = self._held, b""
        # In pieces, since a TLS connection keeps a buffer as large as its largest write for as long as it lives.
        for start in range(0, 0 if self.is_closing() else len(held), self.MAX_HELD_BYTES):
            self._transport.write(held[start : start + self.MAX_HELD_BYTES])


class _Connection(HttpToolsProtocol):
    """Passes on the client's certificate, and bounds a request's head and its time: uvicorn would allow any."""

    _head_bytes = 0
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_timer()
        self.transport = _Gathering(transport)  # type: ignore[assignment]
        tls = transport.get_extra_info("ssl_object")
        if der := tls and tls.getpeercert(binary_form=True):
            self.app_state = {"client_certificate": ssl.DER_cert_to_PEM_cert(der).encode()}

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        between_requests = self.cycle is None or self.cycle.response_complete
        if self._head_bytes > MAX_HEAD_BYTES:  # or trailers, which pile up in the same way
            if between_requests:
                self.send_400_response(f"The request's headers are larger than {MAX_HEAD_BYTES} bytes.")
            self.transport.close()
        elif between_requests or self.cycle.more_body:
            self._start_timer()
        else:
            self._stop_timer()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._stop_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self.transport.flush()  # type: ignore[attr-defined]
        super().on_response_complete()

    def shutdown(self) -> None:
        super().shutdown()
        self._stop_reading_once_sent()

    def _stop_reading_once_sent(self) -> None:
        """A TLS connection that is closing waits for the client to say goodbye too, which an idle one never does."""
        if self not in self.connections:
            return
        if self.transport.is_closing() and not self.transport.get_write_buffer_size():
            with suppress(OSError), self.transport.get_extra_info("socket").dup() as connection:
                connection.shutdown(socket.SHUT_RD)  # not `abort`, which would drop what a slow client has yet to take
        else:
            self.loop.call_later(0.05, self._stop_reading_once_sent)

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(REQUEST_SECONDS, self._abandon)

    def _abandon(self) -> None:
        self.transport.abort()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
