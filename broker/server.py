"""A whole broker: one service, and every listener that the config asks for, on one event loop."""

import importlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from broker import web
from broker.rpc import server as rpc
from broker.service.runtime import TICK_SECONDS, Service
from broker.service.upkeep import Renewer
from broker.telemetry.tracing import exporting


@asynccontextmanager
async def serving(service: Service) -> AsyncIterator[dict[str, str]]:
    """Gives the addresses that were bound, by listener. Leaving the block drains them."""
    listen, bound = service.workspace.config.listen, service.addresses
    if service.worker:
        listen = listen.model_copy(update=service.worker.addresses)
    if any(agent.remote for agent in service.policy.agents.values()):
        importlib.import_module("broker.outbound.http_peer")  # on first use, it would hold up every request
    service.every(TICK_SECONDS, Renewer(service).look)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(exporting(service))
        if listen.mtls and service.workspace.config.tls.enabled:
            bound["mtls"] = await stack.enter_async_context(rpc.listening(service, listen.mtls, by_certificate=True))
        if listen.tokens:
            bound["tokens"] = await stack.enter_async_context(
                rpc.listening(service, listen.tokens, by_certificate=False)
            )
        if listen.http:
            await stack.enter_async_context(web.listening(service, listen.http))
        if listen.console:
            await stack.enter_async_context(web.listening(service, listen.console, "console"))
        try:
            yield bound
        finally:
            service.draining = True
