"""Opens connections for the HTTP client, and keeps the idle ones.

aiohttp resolves, connects, tunnels and shakes hands, and then gives up the transport. Its session is left out: that
layer is for redirects, cookies and decompression, all of which we refuse, and it trebles the cost of a request.
"""

import asyncio
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from broker.outbound.exchanges import Connection, Response, head_of
from broker.outbound.guard import Blocked, OutboundError

CONNECT_TIMEOUT_S = 10  # for each address
_HEADERS = {"User-Agent": "a2a-trust-broker", "Accept": "*/*", "Accept-Encoding": "identity"}


class Pool:
    def __init__(self, **settings: Any) -> None:
        self.connector = aiohttp.TCPConnector(**settings)
        self.idle: dict[URL, dict[Connection, None]] = {}  # by origin, the latest last


class Address:
    """A URL, and how to reach it."""

    def __init__(self, url: URL, pool: Pool, proxy: str | None) -> None:
        self.url, self.proxy = url, proxy
        self._connector, self._idle = pool.connector, pool.idle.setdefault(url.origin(), {})
        self._loop = asyncio.get_running_loop()
        self._origin = aiohttp.ClientRequest("GET", url, proxy=URL(proxy) if proxy else None, loop=self._loop)
        self._headers = CIMultiDict({"Host": self._origin.headers["Host"], **_HEADERS})

    async def ask(
        self, method: str, headers: Mapping[str, str], body: bytes | None, timeout_s: float | None
    ) -> Response:
        """Returns once the head has come. `timeout_s` covers reading the rest too. Raises OSError once it is sent."""
        left_s = math.inf if timeout_s is None else timeout_s
        all_headers = self._headers.copy()
        all_headers.update(headers)
        if body is not None or method == "POST":
            all_headers["Content-Length"] = str(len(body or b""))
        request = head_of(f"{method} {self.url.raw_path_qs} HTTP/1.1", all_headers) + (body or b"")
        while self._idle:
            if not (connection := self._idle.popitem()[0]).is_closing:
                break
        else:
            began = self._loop.time()
            connection = await self._connect(timeout_s)
            left_s -= self._loop.time() - began
        response = connection.send(request, left_s)
        try:
            while not response.status:
                await response.news()
        except BaseException:
            response.close()
            raise
        return response

    async def _connect(self, timeout_s: float | None) -> Connection:
        limits = aiohttp.ClientTimeout(connect=timeout_s, sock_connect=CONNECT_TIMEOUT_S)
        try:
            opened = await self._connector.connect(self._origin, [], limits)
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            raise _not_connected(error) from None
        if opened.transport is None or opened.transport.is_closing():
            opened.close()
            raise _not_connected(ConnectionResetError())
        give_back = partial(_give_back, opened, opened.transport.get_protocol())
        return Connection(opened.transport, self._idle, give_back, lambda: self._connector.closed)


def _give_back(opened: aiohttp.connector.Connection, protocol: asyncio.BaseProtocol) -> None:
    """The connector closes what it opened when it is closed itself, and waits to hear of each."""
    protocol.connection_lost(None)
    opened.close()


def explained(error: BaseException) -> OutboundError:
    """Without the library's own text, which may quote the request's headers."""
    if isinstance(error, TimeoutError):
        return OutboundError("no answer in time")
    return OutboundError(f"the connection failed ({type(error).__name__})")


def _not_connected(error: BaseException) -> OutboundError:
    if isinstance(error, aiohttp.ClientConnectorError):
        why = str(error.os_error if isinstance(error.os_error, Blocked) else error)
    elif isinstance(error, aiohttp.InvalidURL):
        why = f"not a URL: {error}"
    elif isinstance(error, aiohttp.ClientHttpProxyError):
        why = f"the proxy answered HTTP {error.status}"
    else:
        why = "no connection in time" if isinstance(error, TimeoutError) else str(explained(error))
    return OutboundError(why, sent=False)
