"""One server behind the gateway: connected when first needed, and again after it has crashed, hung or forgotten us."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, cast

from mcp import ClientSession, MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from broker.core.mcp import Server
from broker.mcp.channel import MAX_MESSAGE_BYTES, Channel, Json, encode
from broker.mcp.http_channel import HttpChannel, SessionLost
from broker.mcp.stdio_channel import StdioChannel
from broker.outbound.guard import OutboundError
from broker.text import visible

GATEWAY = types.Implementation(name="a2a-trust-broker", version="1")  # of the gateway's contract
MAX_PAGES = 100
MAX_LISTED = 2000
RECONNECT_AFTER_S = 1.0
LISTEN_AGAIN_AFTER_S = 5.0
PROBE_TIMEOUT_S = 3.0
DISCOVER_TIMEOUT_S = 10.0  # some older servers never answer a method that they do not know

log = logging.getLogger("broker.mcp")


def plain(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class Connection:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        # The session declares no capability, and is never entered: the channel hears the server for it.
        self.session = ClientSession(dispatcher=cast(Any, channel), client_info=GATEWAY, validate_tool_results=False)
        self.listener: asyncio.Task[None] | None = None

    async def shake_hands(self, timeout_s: float) -> None:
        try:
            await asyncio.wait_for(self.session.discover(), min(DISCOVER_TIMEOUT_S, timeout_s / 2))
        except MCPError, ValidationError, RuntimeError, TimeoutError:
            try:
                await self.session.initialize()
            except MCPError as error:
                if error.code != types.UNSUPPORTED_PROTOCOL_VERSION:
                    raise
                await self.session.discover()  # it was only slow to start
        self.listener = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        """Notices only make a change known sooner; definitions are read again in any case."""
        version = self.session.protocol_version or ""
        wanted = types.SubscriptionFilter(tools_list_changed=True, prompts_list_changed=True)
        request = types.SubscriptionsListenRequest(params=types.SubscriptionsListenRequestParams(notifications=wanted))
        while self.channel.is_open:
            with contextlib.suppress(OutboundError, MCPError, ValidationError):
                if version in MODERN_PROTOCOL_VERSIONS:
                    await self.session.send_request(request, types.Result)
                else:
                    await self.channel.listen(version)
            if not self.channel.has_listened:
                return
            await asyncio.sleep(LISTEN_AGAIN_AFTER_S)  # proxies and restarts end streams

    async def listing(self, kind: str) -> list[Json]:
        """Every page of `tools`, `prompts` or `resources`, as the SDK's models hold it, which is what a client gets."""
        items: list[Json] = []
        cursor, size = None, 0
        if getattr(self.session.server_capabilities, kind) is None:
            return items
        for _ in range(MAX_PAGES):
            page = await getattr(self.session, f"list_{kind}")(params=types.PaginatedRequestParams(cursor=cursor))
            listed = list(map(plain, getattr(page, kind)))
            items += listed
            if len(items) > MAX_LISTED or (size := size + len(encode(listed))) > MAX_MESSAGE_BYTES:
                break
            if (cursor := page.next_cursor) is None:
                return items
        raise OutboundError(f"its {kind} go past {MAX_LISTED} entries, {MAX_PAGES} pages or {MAX_MESSAGE_BYTES} bytes")

    async def close(self) -> None:
        if self.listener:
            self.listener.cancel()
        await self.channel.close()


class Upstream:
    def __init__(self, server: Server, folder: Path) -> None:
        """`folder` is the broker's own: relative names of credential files start there."""
        self.server = server
        self._folder = folder
        self._closed = False
        self.changes = 0  # rises whenever its definitions may have changed
        self._connection: Connection | None = None
        self._renewal: asyncio.Task[Connection | OutboundError] | None = None
        self._failure = OutboundError("", sent=False)
        self._failed_at = -RECONNECT_AFTER_S

    @property
    def is_connected(self) -> bool:
        return self._renewal is None and self._connection is not None and self._connection.channel.is_open

    async def connected(self) -> Connection:
        """Raises OutboundError, with `sent` false."""
        if self._connection and self.is_connected:
            return self._connection
        if self._closed:
            raise OutboundError("the server has been taken out of service", sent=False)
        if self._renewal is None:
            if time.monotonic() < self._failed_at + RECONNECT_AFTER_S:
                raise OutboundError(str(self._failure), sent=False)
            self._renewal = asyncio.create_task(self._renew())
        # Shielded: others wait for it too, and a process that was half started would be left behind.
        if isinstance(renewed := await asyncio.shield(self._renewal), OutboundError):
            raise OutboundError(str(renewed), sent=False)
        return renewed

    async def ask[T](self, question: Callable[[Connection], Awaitable[T]], timeout_s: float) -> T:
        """Raises OutboundError, TimeoutError, or MCPError for an error that the server answered with."""
        for last_try in (False, True):
            connection = await self.connected()
            try:
                async with asyncio.timeout(timeout_s):
                    return await question(connection)
            except SessionLost:
                if last_try:
                    raise
            except TimeoutError:
                if not (self._renewal or self._closed):
                    self._renewal = asyncio.create_task(self._renew())
                raise
        raise AssertionError("the last try returns or raises")

    async def _renew(self) -> Connection | OutboundError:
        try:
            # One slow call is no reason to end the others, so a server that still answers is kept.
            if self._connection and not await self._answers(self._connection):
                stale, self._connection = self._connection, None
                await stale.close()
            self._connection = self._connection or await self._connect()
            return self._connection
        except OutboundError as error:
            log.warning("MCP server %s cannot be reached: %s", self.server.name, visible(str(error)))
            self._failure, self._failed_at = error, time.monotonic()
            return error
        finally:
            self._renewal = None

    async def _answers(self, connection: Connection) -> bool:
        try:
            if connection.channel.is_open:
                await asyncio.wait_for(connection.session.list_tools(), PROBE_TIMEOUT_S)
        except OutboundError, TimeoutError:
            return False
        except MCPError, ValidationError:
            pass
        return connection.channel.is_open

    async def _connect(self) -> Connection:
        server, timeout_s = self.server, self.server.start_timeout_ms / 1000
        settings = server, self._folder, self._note_change
        connection = Connection(HttpChannel(*settings) if server.url else await StdioChannel(*settings).start())
        try:
            await asyncio.wait_for(connection.shake_hands(timeout_s), timeout_s)
        except (OutboundError, MCPError, ValidationError, RuntimeError, TimeoutError) as error:
            await connection.close()
            raise OutboundError(describe(error), sent=False) from None
        self._note_change()
        return connection

    def _note_change(self) -> None:
        self.changes += 1

    async def close(self) -> None:
        self._closed = True
        if self._renewal:
            await self._renewal
        if self._connection:
            await self._connection.close()


def describe(error: Exception) -> str:
    """In our words: a server's may hold its secrets, or instructions for a model."""
    if isinstance(error, OutboundError):
        return str(error)
    if isinstance(error, MCPError):
        return f"it answered with error {error.code}"
    return "no answer in time" if isinstance(error, TimeoutError) else "its answer does not follow the protocol"
