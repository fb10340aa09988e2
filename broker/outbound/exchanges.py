"""One request at a time on an open HTTP/1.1 connection, whose answers httptools parses."""

import asyncio
from collections.abc import Callable, Mapping

import httptools

from broker.deadline import Deadline

MAX_HEAD_BYTES = 64 * 1024  # interim answers included; and again for what lies between two pieces of a body
MAX_UNREAD_BYTES = 256 * 1024
# Many servers drop an idle connection after five seconds, and a send that meets that moment cannot be retried.
IDLE_TIMEOUT_S = 4
_NOT_CONTROLS = bytes([ord("\t"), *range(0x20, 0x7F), *range(0x80, 0x100)])


class BadAnswer(OSError):
    """It is not HTTP, its head is too large, or nobody asked for it."""


def head_of(request_line: str, headers: Mapping[str, str]) -> bytes:
    head = "\r\n".join((request_line, *map(": ".join, headers.items()), "\r\n")).encode()
    if len(head.translate(None, _NOT_CONTROLS)) != 2 * len(headers) + 4:
        raise ValueError("a header holds a control character, which would allow injection")
    return head


class Response:
    """Close it, whether or not it has been read. Reading raises OSError."""

    __slots__ = ("_connection", "error", "headers", "is_whole", "pieces", "status", "unread_bytes", "waiter")

    def __init__(self, connection: Connection) -> None:
        self._connection: Connection | None = connection
        self.status = 0  # until its head has come
        self.headers: dict[bytes, bytes] = {}
        self.pieces: list[bytes] = []
        self.unread_bytes = 0
        self.is_whole = False
        self.error: OSError | None = None
        self.waiter: asyncio.Future[None] | None = None

    def header(self, name: str) -> str:
        return self.headers.get(name.lower().encode(), b"").strip().decode(errors="replace")

    @property
    def content_type(self) -> str:
        return self.header("content-type").partition(";")[0].strip().lower()

    async def read(self) -> bytes:
        """As much of the body as has come; nothing at its end."""
        while not (self.pieces or self.is_whole):
            await self.news()
        data, self.pieces, self.unread_bytes = b"".join(self.pieces), [], 0
        return data

    def news(self) -> asyncio.Future[None]:
        if self.error or self._connection is None:
            raise self.error or ConnectionAbortedError
        self.waiter = self._connection.wait()
        return self.waiter

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.finish()


class Connection(asyncio.Protocol):
    """Stands in `idle` while it can take a request. Whatever goes wrong ends it."""

    def __init__(
        self,
        transport: asyncio.Transport,
        idle: dict[Connection, None],
        on_end: Callable[[], None],
        is_client_closed: Callable[[], bool],
    ) -> None:
        self._transport, self._idle, self._on_end, self._is_client_closed = transport, idle, on_end, is_client_closed
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        # As browsers and aiohttp do, for servers that fold headers, end lines or pad chunk sizes in their own way.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._response = Response(self)
        self._response.is_whole = True  # none is awaited yet
        self._is_reusable = self._is_paused = False
        self._head_bytes = 0
        self._deadline = Deadline(lambda: self._end(TimeoutError()))
        transport.set_protocol(self)
        # While paused, TLS must not read ahead: uvloop drops what it holds when it comes upon the end of the stream.
        if limit_reading := getattr(transport, "set_read_buffer_limits", None):
            limit_reading(high=1, low=0)

    def send(self, request: bytes, timeout_s: float) -> Response:
        self._response, self._is_reusable, self._head_bytes = Response(self), False, 0
        self._deadline.after(timeout_s)
        self._transport.write(request)  # without waiting, since a server may answer before it has read it all
        return self._response

    def wait(self) -> asyncio.Future[None]:
        if self._is_paused:
            self._is_paused = False
            self._transport.resume_reading()
        return self._loop.create_future()

    def finish(self) -> None:
        """It is used again only if nothing of this request or its answer is left on it."""
        if self._is_reusable and not (self._transport.is_closing() or self._transport.get_write_buffer_size()):
            self._idle[self] = None
            self._deadline.after(IDLE_TIMEOUT_S)
        else:
            self._end(ConnectionAbortedError())

    @property
    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def data_received(self, data: bytes) -> None:
        response = self._response
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError, httptools.HttpParserUpgrade:
            return self._end(BadAnswer())
        if self._head_bytes > MAX_HEAD_BYTES:
            return self._end(BadAnswer())
        if response.unread_bytes > MAX_UNREAD_BYTES and not (response.is_whole or self._is_paused):
            self._is_paused = True
            self._transport.pause_reading()
        return self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        response = self._response
        states_length = b"content-length" in response.headers or b"transfer-encoding" in response.headers
        if response.status and not (states_length or exc or response.error or self._is_client_closed()):
            response.is_whole = True
        self._end(ConnectionResetError())
        self._on_end()

    def on_message_begin(self) -> None:
        if self._response.is_whole:  # it would be taken for the answer to the next request
            raise BadAnswer

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._response.status:  # or it is a trailer
            self._response.headers.setdefault(name.lower().rstrip(), value)

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self._response.headers.clear()
        else:
            self._response.status, self._head_bytes = status, 0

    def on_body(self, body: bytes) -> None:
        self._response.pieces.append(body)
        self._response.unread_bytes += len(body)
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        if self._response.status:
            self._response.is_whole, self._is_reusable = True, self._parser.should_keep_alive()

    def _wake(self) -> None:
        if (waiter := self._response.waiter) and not waiter.done():
            waiter.set_result(None)

    def _end(self, why: OSError) -> None:
        self._idle.pop(self, None)
        self._is_reusable = False
        self._response.error = self._response.error or why
        self._deadline.cancel()
        self._transport.abort()
        self._wake()
