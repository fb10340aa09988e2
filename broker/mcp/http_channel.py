"""Streamable HTTP to a server, with that server's own credential. Nothing of a caller's request headers gets here."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path

from mcp import MCPError
from mcp.shared.inbound import MCP_METHOD_HEADER, MCP_PROTOCOL_VERSION_HEADER
from mcp.types import INVALID_REQUEST

from broker.core.mcp import Server
from broker.mcp.channel import MAX_MESSAGE_BYTES, Channel, Json, Message, cancellation, encode, parse
from broker.outbound.exchanges import Response
from broker.outbound.guard import OutboundError
from broker.outbound.http import GuardedClient, read_body, read_events

COURTESY_TIMEOUT_S = 2  # for messages whose answer nobody needs
SESSION_HEADER = "mcp-session-id"
_EVENTS = "text/event-stream"


class SessionLost(OutboundError):
    """The server has forgotten us, and did nothing with the request."""

    def __init__(self) -> None:
        super().__init__("the server has ended the session", sent=False)


class RequestRefused(OutboundError):
    """For what was in it."""


class HttpChannel(Channel):
    def __init__(self, server: Server, folder: Path, on_change: Callable[[], None]) -> None:
        super().__init__(on_change)
        self._url = server.url
        self._client = GuardedClient(server.egress, server.credential, folder=folder)
        self._headers = {"content-type": "application/json", "accept": f"application/json, {_EVENTS}"}
        self._cancellations: set[asyncio.Task[None]] = set()

    async def _exchange(self, request: Json, headers: Mapping[str, str]) -> Message:
        try:
            async with self._client.request(
                "POST", self._url, encode(request), {**self._headers, **headers}, timeout_s=None
            ) as response:
                if response.status != 200:
                    return await self._failure(response, request["method"], headers)
                if request["method"] == "initialize" and (session := response.header(SESSION_HEADER)):
                    self._headers[SESSION_HEADER] = session
                if response.content_type != _EVENTS:
                    return parse(await read_body(response, MAX_MESSAGE_BYTES))
                return await self._answer_among_events(response, headers)
        except asyncio.CancelledError:
            if MCP_METHOD_HEADER not in headers and request["method"] != "initialize":  # since 2026, hanging up says it
                telling = asyncio.create_task(self._cancel(request, headers))
                self._cancellations.add(telling)
                telling.add_done_callback(self._cancellations.discard)
            raise

    async def _answer_among_events(self, response: Response, headers: Mapping[str, str]) -> Message:
        async for data in read_events(response, MAX_MESSAGE_BYTES):
            if (message := parse(data)).method is None:
                return message
            await self._hear(message, headers)
        raise OutboundError("the stream ended before the answer")

    async def _failure(self, response: Response, method: str, headers: Mapping[str, str]) -> Message:
        status = response.status
        if await self._has_forgotten_us(status, method, headers):
            self.is_open = False
            raise SessionLost
        if status in (400, 404):
            with contextlib.suppress(OutboundError):
                if (message := parse(await read_body(response, MAX_MESSAGE_BYTES))).error:
                    return message
        if method == "server/discover" and status not in (401, 403):
            raise MCPError(INVALID_REQUEST, f"HTTP {status}")  # how an older server says that it is one
        if status in (400, 413, 422, 431):
            raise RequestRefused(f"HTTP {status}", sent=False)
        raise OutboundError(f"HTTP {status}", sent=not 400 <= status < 500 or status in (408, 499))

    async def _has_forgotten_us(self, status: int, method: str, headers: Mapping[str, str]) -> bool:
        """The specification says 404. Many servers say 400, but so they do to a caller's bad arguments."""
        if status == 400 and method == "tools/list":  # as does one that was replaced by one of another revision
            return True
        if status not in (400, 404) or SESSION_HEADER not in self._headers:
            return False
        ping = {"jsonrpc": "2.0", "id": f"ping-{next(self._ids)}", "method": "ping"}
        try:
            return status == 404 or await self._post(ping, headers) != 200
        except OutboundError:
            return True

    async def _send(self, message: Json, headers: Mapping[str, str]) -> None:
        await self._post(message, headers)

    async def _post(self, message: Json, headers: Mapping[str, str]) -> int:
        all_headers = {**self._headers, **headers}
        async with self._client.request("POST", self._url, encode(message), all_headers, timeout_s=None) as response:
            return response.status

    async def _cancel(self, request: Json, headers: Mapping[str, str]) -> None:
        with contextlib.suppress(OutboundError, TimeoutError):
            async with asyncio.timeout(COURTESY_TIMEOUT_S):
                await self._send(cancellation(request), headers)

    async def listen(self, version: str) -> None:
        self._headers[MCP_PROTOCOL_VERSION_HEADER] = version  # for ending the session too
        async with self._client.request("GET", self._url, None, self._headers, timeout_s=None) as response:
            if response.status == 200 and response.content_type == _EVENTS:
                self._note_listening()
                await self._answer_among_events(response, {})

    async def secrets(self) -> list[str]:
        return [value.removeprefix("Bearer ") for value in (await self._client.credentials.headers()).values()]

    async def close(self) -> None:
        await asyncio.gather(*self._cancellations)
        if self.is_open and SESSION_HEADER in self._headers:
            with contextlib.suppress(OutboundError):
                async with self._client.request("DELETE", self._url, None, self._headers, timeout_s=COURTESY_TIMEOUT_S):
                    pass
        self.is_open = False
        await self._client.close()
