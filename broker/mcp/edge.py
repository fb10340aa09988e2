"""The gateway on the HTTP listener. The SDK is an extra, and slow to load, so it waits for a policy to need it."""

import asyncio
import importlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from broker.extras import MissingExtra, needing
from broker.service.public import base_url
from broker.service.runtime import TICK_SECONDS, Service

PATH = "/mcp"
METADATA_PATH = f"/.well-known/oauth-protected-resource{PATH}"

log = logging.getLogger("broker.mcp")


@asynccontextmanager
async def gateway(service: Service) -> AsyncIterator[ASGIApp]:
    started: asyncio.Future[ASGIApp] = asyncio.get_running_loop().create_future()
    stopping = asyncio.Event()

    def is_needed() -> bool:
        return bool(service.policy.servers or service.policy.sandboxed)

    async def keep() -> None:
        while not is_needed():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), TICK_SECONDS)
                return
        try:
            with needing("mcp"):
                module = await asyncio.to_thread(importlib.import_module, "broker.mcp.http")
        except MissingExtra as error:
            log.error("no MCP gateway: %s", error)
            started.set_result(PlainTextResponse("The broker was installed without its `mcp` extra", 501))
            return
        async with module.serving(service) as serving:
            started.set_result(serving)
            await stopping.wait()

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].removesuffix("/") != PATH or not (started.done() or is_needed()):
            await PlainTextResponse("Not found", 404)(scope, receive, send)
        else:
            await (await asyncio.shield(started))(scope, receive, send)

    keeper = asyncio.create_task(keep())
    try:
        yield app
    finally:
        stopping.set()
        await keeper


@asynccontextmanager
async def metadata(service: Service) -> AsyncIterator[ASGIApp]:
    """RFC 9728. The local issuer has no endpoints, so it is not among the authorization servers."""
    issuers = [each.issuer for each in service.workspace.config.issuers.workloads if each.issuer.startswith("http")]
    document = {"resource": base_url(service) + PATH, "bearer_methods_supported": ["header"]}
    yield JSONResponse(document | {"authorization_servers": issuers} if issuers else document)
