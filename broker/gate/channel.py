"""The gRPC transport. One channel serves every thread and event loop of the process."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from broker import statuses, wire
from broker.core.reasons import Reason, Refusal
from broker.errors import InputError
from broker.gate.credentials import Credentials
from broker.gate.link import PING
from broker.loopback import is_loopback

OPTIONS = [
    ("grpc.max_receive_message_length", 4 * wire.MAX_MESSAGE_BYTES),
    # Find a restarted broker at once. gRPC's own back-off grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 300),
    # Or a new channel could be given the old one's dead connection.
    ("grpc.use_local_subchannel_pool", 1),
]
_SERVING = b"\x08\x01"  # a HealthCheckResponse with that status


class Channel:
    """A request that gets no answer moves the channel on: to the next address, or else to a new connection."""

    def __init__(
        self,
        addresses: Sequence[str],
        credentials: Credentials,
        token: Callable[[], str | None],
        tls: bool,
        *,
        resends: bool = False,
    ) -> None:
        """A caller that `resends` what got no answer is spared the cost of gRPC's own retries."""
        addresses = [address.strip() for each in addresses for address in _split(each) if address.strip()]
        if not addresses:
            raise InputError("give the broker's address, such as localhost:7443")
        if not tls and not all(is_loopback(address.rpartition(":")[0].strip("[]")) for address in addresses):
            raise InputError("without TLS, the broker's address must be on loopback")
        self._addresses = addresses
        self.spares = len(addresses) - 1
        self._credentials = credentials
        self._token = token
        self._tls = tls
        self._options = [*OPTIONS, ("grpc.enable_retries", int(not resends))]
        self._lock = threading.Lock()
        self._closed = False
        self._connect()

    def call(self, method: str, request: Message, seconds: float) -> Any:
        stub, payload, channel = self._prepare(method, request)
        try:
            return self._checked(stub(payload, seconds, self._metadata()), channel)
        except (grpc.RpcError, ValueError) as error:
            raise self._refusal(error, channel) from None

    async def call_async(self, method: str, request: Message, seconds: float) -> Any:
        stub, payload, channel = self._prepare(method, request)
        loop = asyncio.get_running_loop()
        finished = asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(finished.set)

        try:
            call = stub.future(payload, seconds, self._metadata())
            call.add_done_callback(wake)
            try:
                await finished.wait()
            except asyncio.CancelledError:
                call.cancel()
                raise
            return self._checked(call.result(), channel)
        except (grpc.RpcError, grpc.FutureCancelledError, ValueError) as error:
            raise self._refusal(error, channel) from None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._current[0].close()

    def _connect(self) -> None:
        """The channel before is not closed: calls under way finish on it, and it goes with the last of them."""
        credentials = self._credentials
        if self._tls:
            tls = grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.certificate)
            channel = grpc.secure_channel(self._addresses[0], tls, self._options)
        else:
            channel = grpc.insecure_channel(self._addresses[0], [*self._options, ("grpc.enable_http_proxy", 0)])
        self._current: tuple[grpc.Channel, dict[str, Any]] = channel, {}

    def _prepare(self, method: str, request: Message) -> tuple[Any, bytes, grpc.Channel]:
        if self._closed:
            raise Refusal(Reason.UNAVAILABLE, "the connection to the broker was closed")
        payload = request.SerializeToString()
        if len(payload) > wire.MAX_MESSAGE_BYTES:
            raise Refusal(
                Reason.TOO_LARGE, f"the request has {len(payload)} bytes, and the limit is {wire.MAX_MESSAGE_BYTES}"
            )
        if self._credentials.changed():
            with self._lock:
                self._connect()
        channel, stubs = self._current
        if method not in stubs:
            stubs[method] = _stub(channel, method)
        return stubs[method], payload, channel

    def _metadata(self) -> tuple[tuple[str, str], ...]:
        token = self._token()
        return (("authorization", f"Bearer {token}"),) if token else ()

    def _refusal(self, error: Exception, channel: grpc.Channel) -> Refusal:
        if not isinstance(error, grpc.RpcError):
            return Refusal(Reason.UNAVAILABLE, f"the request could not be sent: {error}")
        refusal = statuses.from_error(error)
        # gRPC keeps a connection whose other end has vanished until TCP gives up, which takes a quarter of an hour.
        if refusal.reason is Reason.UNAVAILABLE and (self.spares or error.code() is grpc.StatusCode.DEADLINE_EXCEEDED):
            self._move_on(channel)
        return refusal

    def _checked(self, answer: Any, channel: grpc.Channel) -> Any:
        """Only a ping is answered in bytes. A broker that has lost its store still answers it."""
        if isinstance(answer, bytes) and answer != _SERVING:
            self._move_on(channel)
            raise Refusal(Reason.UNAVAILABLE, "the broker is stopping, or cannot write to its store")
        return answer

    def _move_on(self, channel: grpc.Channel) -> None:
        with self._lock:
            if self._current[0] is channel and not self._closed:
                self._addresses.append(self._addresses.pop(0))
                self._connect()


def _split(addresses: str) -> list[str]:
    """At commas, unless they belong to one of gRPC's own targets."""
    return [addresses] if addresses.startswith(("ipv4:", "ipv6:")) else addresses.split(",")


def _stub(channel: grpc.Channel, method: str) -> Any:
    if method == PING:
        return channel.unary_unary(method)
    found = descriptor_pool.Default().FindMethodByName(f"broker.v1.{method}")
    path = f"/{found.containing_service.full_name}/{found.name}"
    return channel.unary_unary(path, None, GetMessageClass(found.output_type).FromString)
