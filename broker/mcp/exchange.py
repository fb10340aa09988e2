"""One HTTP request's way back to its client: plain JSON, unless a notification has to go before the answer.

The SDK's transports choose between the two for a whole server, and clients cap an event far below a JSON answer.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

import anyio
from mcp.shared.exceptions import NoBackChannelError
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from starlette.types import Receive, Send

from broker.mcp.channel import Json, encode
from broker.service.standing import Caller

KEEP_ALIVE_S = 15
_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class Exchange:
    """The SDK's `DispatchContext`. A handler finds the caller as its context's `request`."""

    can_send_request = False
    transport = TransportContext(kind="streamable-http", can_send_request=False)

    def __init__(self, caller: Caller, receive: Receive, send: Send, *, may_stream: bool) -> None:
        self.caller = caller
        self.request_id: int | str | None = None
        self.progress_token: int | str | None = None
        self.message_metadata = ServerMessageMetadata(request_context=caller)
        self.cancel_requested = anyio.Event()
        self.may_stream = may_stream
        self._receive, self._send = receive, send
        self._streaming = False

    async def send_raw_request(self, method: str, params: Mapping[str, Any] | None, opts: object = None) -> Json:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: object = None) -> None:
        if self.may_stream:
            await self.open_stream()
            await self._write(_event({"method": method, "params": params or {}}))

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        given = {"progressToken": self.progress_token, "progress": progress, "total": total, "message": message}
        await self.notify("notifications/progress", {key: value for key, value in given.items() if value is not None})

    async def open_stream(self) -> None:
        if not self._streaming:
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM})
            self._streaming = True

    async def attend(self, work: asyncio.Task[Any], *, leaving_cancels: bool) -> None:
        """Until `work` has ended, in whatever way."""

        async def watch() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            work.cancel()

        watching = asyncio.create_task(watch()) if leaving_cancels else None
        try:
            while not (await asyncio.wait([work], timeout=KEEP_ALIVE_S))[0]:
                if self._streaming:
                    await self._write(b":\n\n")
        finally:
            work.cancel()
            if watching:
                watching.cancel()

    async def end(self, answer: Json | None, status: int = 200, *headers: tuple[bytes, bytes]) -> None:
        """`answer` holds a `result` or an `error`."""
        message = answer and {"id": self.request_id, **answer}
        if self._streaming:
            await self._write(_event(message) if message else b"", more=False)
            return
        body = encode({"jsonrpc": "2.0", **message}) if message else b""
        head = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)), *headers]
        await self._send({"type": "http.response.start", "status": status, "headers": head})
        await self._write(body, more=False)

    async def _write(self, body: bytes, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": more})


def _event(message: Json) -> bytes:
    return b"event: message\ndata: %b\n\n" % encode({"jsonrpc": "2.0", **message})
