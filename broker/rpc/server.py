"""The gRPC listeners. grpcio cannot make client certificates optional, so mTLS and tokens have a port each."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from broker import wire
from broker.config import with_port
from broker.errors import InputError
from broker.identity.server_tls import Follower, ServerTls
from broker.identity.tokens import MAX_TOKEN_BYTES
from broker.rpc.handlers import method_handlers
from broker.service.runtime import DRAIN_SECONDS, TICK_SECONDS, Service
from broker.workspace import Workspace

LAST_ANSWER_SECONDS = 1  # when stopping: for the last answers to leave

OPTIONS = [
    ("grpc.max_receive_message_length", wire.MAX_MESSAGE_BYTES),
    ("grpc.max_metadata_size", 2 * MAX_TOKEN_BYTES),  # a token that lists many groups passes gRPC's own 8 KiB
    # Beyond this many that the event loop has yet to take up, gRPC cancels calls, whoever sent them. Its own
    # limit is 1000, which one tenant would reach before its line in the store's queue was full.
    ("grpc.server.max_pending_requests", 16_384),
    ("grpc.server.max_pending_requests_hard_limit", 16_384),
    # Connections are renewed, so that one does not outlive the CA that let it in.
    ("grpc.max_connection_age_ms", 15 * 60_000),
    ("grpc.max_connection_age_grace_ms", 60_000),
]


def server_credentials(workspace: Workspace, *, by_certificate: bool) -> grpc.ServerCredentials:
    """The files are looked at for each new connection, so certificates rotate without a restart."""

    def configuration(tls: ServerTls) -> grpc.ServerCertificateConfiguration:
        roots = tls.client_ca if by_certificate else None
        return grpc.ssl_server_certificate_configuration([(tls.key, tls.chain)], roots)

    follower = Follower(workspace.server_tls, configuration)

    def latest() -> grpc.ServerCertificateConfiguration | None:
        return follower.current if follower.changed() else None

    return grpc.dynamic_ssl_server_credentials(follower.current, latest, by_certificate)  # type: ignore[arg-type]


@asynccontextmanager
async def listening(service: Service, address: str, *, by_certificate: bool) -> AsyncIterator[str]:
    """Serve until the block is left, and then drain. Gives the address that was bound."""
    # Only workers share a port, or a second broker could take half of the traffic unnoticed.
    server = grpc.aio.server(options=[*OPTIONS, ("grpc.so_reuseport", int(bool(service.worker)))])
    table = method_handlers(service, by_certificate=by_certificate)
    # Not as registered methods: grpc.aio waits on one future for each of those, and walks them all for every call.
    under_way = _UnderWay()
    for name, methods in table.items():
        counted = {method: under_way.counting(handler) for method, handler in methods.items()}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, counted)])
    reflection.enable_server_reflection([*table, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    health_service = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)

    async def publish_health() -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in ("", *table):
            await health_service.set(name, statuses.SERVING if service.ready else statuses.NOT_SERVING)

    try:
        if service.workspace.config.tls.enabled:
            port = server.add_secure_port(address, server_credentials(service.workspace, by_certificate=by_certificate))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(
            f"cannot listen on {address}: is another broker running? `listen` in broker.yaml sets it"
        ) from None
    await publish_health()
    service.every(TICK_SECONDS, publish_health)
    await server.start()
    try:
        yield with_port(address, port)
    finally:
        await health_service.enter_graceful_shutdown()
        await under_way.drain(server)


class _UnderWay:
    """gRPC alone would spend the whole time for draining on a client that is silent, or that only watches health."""

    def __init__(self) -> None:
        self._count = 0

    def counting(self, handler: Any) -> Any:
        kind = "unary_stream" if handler.response_streaming else "unary_unary"
        behaviour = getattr(handler, kind)

        async def counted(request: Any, context: Any) -> Any:
            self._count += 1
            try:
                return await behaviour(request, context)
            finally:
                self._count -= 1

        return handler._replace(**{kind: counted})

    async def drain(self, server: grpc.aio.Server) -> None:
        stopping = asyncio.ensure_future(server.stop(DRAIN_SECONDS))
        while not stopping.done():
            was_idle = not self._count
            await asyncio.wait([stopping], timeout=LAST_ANSWER_SECONDS)
            if was_idle and not self._count:
                await server.stop(None)
        await stopping
