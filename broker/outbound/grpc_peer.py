"""Speaks A2A to a remote agent over gRPC, under the same rules as the HTTP client."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
from yarl import URL

from broker.cards.reading import Endpoint
from broker.outbound.connections import CONNECT_TIMEOUT_S
from broker.outbound.guard import OutboundError, proxy_for
from broker.outbound.http import GuardedClient
from broker.outbound.peers import Exchange, checked_answer, invalid_answer
from broker.protocol import protobuf
from broker.protocol.faults import Fault
from broker.protocol.messages import MAX_MESSAGE_BYTES, METHODS, Malformed
from broker.protocol.schema import Json

DRAIN_SECONDS = 24 * 3600  # streams on a replaced channel end by their own deadlines
_READY = grpc.ChannelConnectivity.READY
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


class GrpcPeer:
    def __init__(self, client: GuardedClient, endpoint: Endpoint) -> None:
        self._client = client
        self._endpoint = endpoint
        self._channel: grpc.aio.Channel | None = None
        self._connecting = asyncio.Lock()
        self._closing: set[asyncio.Future[None]] = set()

    async def call(self, exchange: Exchange) -> Json:
        call, secret = await self._start(exchange)
        with self._errors(call, secret):
            encoded = await call
            return await self._read(exchange, call, encoded)

    async def events(self, exchange: Exchange) -> AsyncGenerator[Json]:
        call, secret = await self._start(exchange)
        with self._errors(call, secret):
            async for encoded in call:
                yield await self._read(exchange, call, encoded)

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    async def _start(self, exchange: Exchange) -> tuple[Any, dict[str, str]]:
        method, secret = METHODS[exchange.method], await self._client.credentials.headers()
        try:
            request = protobuf.to_bytes(method.request, {**exchange.params, "tenant": self._endpoint.tenant})
        except Malformed as error:
            raise Fault("INVALID_PARAMS", str(error)) from None
        headers = {**exchange.headers, **secret, "a2a-version": self._endpoint.version}
        if exchange.extensions:
            headers["a2a-extensions"] = ",".join(exchange.extensions)
        channel = await self._connected()
        start: Any = (channel.unary_stream if method.streams else channel.unary_unary)(
            f"/{protobuf.SERVICE}/{exchange.method}"
        )
        metadata = [(name.lower(), value) for name, value in headers.items()]
        return start(request, metadata=metadata, timeout=exchange.timeout_s), secret

    async def _read(self, exchange: Exchange, call: Any, encoded: bytes) -> Json:
        exchange.activated = (await call.initial_metadata()).get("a2a-extensions") or ""
        encoded = self._client.credentials.concealed(encoded)
        return checked_answer(exchange.method, protobuf.from_bytes(METHODS[exchange.method].response, encoded))

    @contextmanager
    def _errors(self, call: Any, secret: dict[str, str]) -> Iterator[None]:
        try:
            yield
        except Malformed as error:
            raise invalid_answer(error) from None
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                self._client.credentials.forget(secret)
            message = self._client.credentials.concealed((error.details() or "").encode()).decode()
            fault = protobuf.fault_in(error.trailing_metadata() or (), message)
            if fault is None and error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                fault = Fault("INVALID_PARAMS", message)
            raise fault or OutboundError(f"gRPC {error.code().name}") from None
        finally:
            call.cancel()

    async def _connected(self) -> grpc.aio.Channel:
        """A channel that is ready. Waiting for that first tells "never sent" from "may have been sent"."""
        if self._channel and self._channel.get_state() == _READY:
            return self._channel
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S), self._connecting:
                if self._channel and self._channel.get_state() == _READY:
                    return self._channel
                old, self._channel = self._channel, await self._open()  # the name may have moved, so look it up again
                if old:
                    closing = asyncio.ensure_future(old.close(grace=DRAIN_SECONDS))
                    self._closing.add(closing)
                    closing.add_done_callback(self._closing.discard)
                while (state := self._channel.get_state(try_to_connect=True)) != _READY:
                    if state == grpc.ChannelConnectivity.TRANSIENT_FAILURE:
                        raise TimeoutError
                    await self._channel.wait_for_state_change(state)
                return self._channel
        except TimeoutError:
            raise OutboundError(f"cannot connect to {self._endpoint.url}", sent=False) from None

    async def _open(self) -> grpc.aio.Channel:
        """gRPC is handed the addresses that we checked, so that it cannot be given others."""
        text = self._endpoint.url
        try:
            url = URL(text if "://" in text else f"//{text}")
            host, port = url.raw_host or "", url.port or 443
        except ValueError as error:
            raise OutboundError(f"not an address: {error}", sent=False) from None
        # A bare host:port says nothing of TLS. By custom it is plain text on loopback only.
        plain = url.scheme == "http" or (not url.scheme and host in _LOOPBACK_NAMES)
        proxy = None if plain else proxy_for(host)
        addresses = await self._client.addresses(host, port, encrypted=not plain, proxied=bool(proxy))
        authority = f"{url.host_subcomponent}:{port}"
        options: list[tuple[str, Any]] = [
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
            ("grpc.enable_retries", 0),
            ("grpc.service_config_disable_resolution", 1),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.default_authority", authority),
            ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),
        ]
        if proxy:
            target = f"dns:///{authority}"
        elif ipv4 := [f"{address}:{port}" for address in addresses if ":" not in address]:
            target = "ipv4:" + ",".join(ipv4)
        else:
            target = "ipv6:" + ",".join(f"[{address}]:{port}" for address in addresses)
        if plain:
            return grpc.aio.insecure_channel(target, options)
        return grpc.aio.secure_channel(target, self._tls(), [*options, ("grpc.ssl_target_name_override", host)])

    def _tls(self) -> grpc.ChannelCredentials:
        authorities, certificate, key = self._client.tls_files
        files = (authorities or ssl.get_default_verify_paths().cafile, key, certificate)
        try:
            return grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
        except OSError as error:
            raise OutboundError(f"cannot load {error.filename}: {error.strerror}", sent=False) from None
