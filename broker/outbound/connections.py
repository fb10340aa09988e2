"""One HTTP request on a connection from aiohttp's pool.

aiohttp connects, tunnels, writes and parses. Its session is left out: that layer is for redirects, cookies and
decompression, all of which we refuse, and it doubles the cost of a request. What lies below it is not public, so
pyproject.toml allows only the releases that have passed tests/a2a_gateway/test_connections.py.
"""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from broker.outbound.guard import Blocked, OutboundError

CONNECT_TIMEOUT_S = 10  # for each address
_HEADERS = {"User-Agent": "a2a-trust-broker", "Accept": "*/*", "Accept-Encoding": "identity"}

FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)
"""What sending a request or reading its answer may raise. `explained` makes an OutboundError of each."""


class _OneAnswer(ResponseHandler):
    """Takes one final answer for each request, and tells its reader of whatever ends the connection."""

    _is_asked = False
    _content: aiohttp.StreamReader | None = None

    def set_response_params(self, **params: Any) -> None:
        self._is_asked, self._content = True, None
        super().set_response_params(**params)

    def feed_data(self, data: tuple[RawResponseMessage, aiohttp.StreamReader], size: int = 0) -> None:
        head, content = data
        if not self._is_asked:  # aiohttp would queue any number, and give them to the next requests
            self.abort()
        elif head.code >= 200 or head.code == 101:
            self._is_asked, self._content = False, content
            super().feed_data(data, size)

    def pause_reading(self) -> None:
        """Not the parser too, as for decompression: what it holds back is lost if the server then closes."""
        self._reading_paused = True
        if self.transport is not None:
            self.transport.pause_reading()

    def resume_reading(self, *args: Any, **named: Any) -> None:
        if self._reading_paused:  # a reader asks after every read, and each time aiohttp would run its parser
            super().resume_reading(*args, **named)

    def set_exception(self, exc: BaseException, *cause: Any, **named: Any) -> None:
        super().set_exception(exc, *cause, **named)
        content = self._content
        if content is not None and not content.is_eof() and content.exception() is None:
            content.set_exception(exc)
            # A reader that the end of a chunk has just woken waits again, without looking for an exception.
            self._loop.call_soon(content.set_exception, exc)


class Pool(aiohttp.TCPConnector):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        handler: type[ResponseHandler] = _OneAnswer
        self._factory = partial(handler, loop=self._loop)


class Address:
    """A URL, and how to reach it."""

    def __init__(self, url: URL, pool: Pool, proxy: str | None) -> None:
        self.url, self.pool, self.proxy = url, pool, proxy
        self.origin = aiohttp.ClientRequest(
            "GET", url, proxy=URL(proxy) if proxy else None, loop=asyncio.get_running_loop()
        )
        self.headers = CIMultiDict({"Host": self.origin.headers["Host"], **_HEADERS})


class Response:
    """Close it, whether or not its `content` has been read."""

    status: int
    headers: CIMultiDictProxy[str]
    content: aiohttp.StreamReader

    def __init__(self, connection: Connection, deadline: float | None) -> None:
        self._connection = connection
        self._has_head = False
        self._timer = None if deadline is None else asyncio.get_running_loop().call_at(deadline, self._expire)

    @classmethod
    async def to(
        cls, address: Address, method: str, headers: Mapping[str, str], body: bytes | None, timeout_s: float | None
    ) -> Response:
        """Returns once the head has come. `timeout_s` covers reading the rest too."""
        loop = asyncio.get_running_loop()
        deadline = None if timeout_s is None else loop.time() + timeout_s
        all_headers = address.headers.copy()
        all_headers.update(headers)
        if body is not None or method == "POST":
            all_headers["Content-Length"] = str(len(body or b""))
        limits = aiohttp.ClientTimeout(connect=timeout_s, sock_connect=CONNECT_TIMEOUT_S)
        try:
            connection = await address.pool.connect(address.origin, [], limits)
        except FAILURES as error:
            raise _not_connected(error) from None
        response, protocol = cls(connection, deadline), connection.protocol
        try:
            assert protocol is not None
            protocol.set_response_params(read_until_eof=True, auto_decompress=False)
            writer = StreamWriter(protocol, loop)
            await writer.write_headers(f"{method} {address.url.raw_path_qs} HTTP/1.1", all_headers)
            await writer.write(body or b"", drain=False)  # a server may answer without reading it all
            head, response.content = await protocol.read()
        except BaseException:
            response.close()
            raise
        response.status, response.headers, response._has_head = head.code, head.headers, True
        return response

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    def close(self) -> None:
        """The pool gets the connection back only if nothing of this request or its answer is left on it."""
        if self._timer:
            self._timer.cancel()
        transport = self._connection.transport
        if transport and not (self._has_head and self.content.is_eof() and not transport.get_write_buffer_size()):
            transport.abort()
            self._connection.close()
        else:
            self._connection.release()

    def _expire(self) -> None:
        if self._connection.protocol is not None:
            self._connection.protocol.set_exception(TimeoutError())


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
