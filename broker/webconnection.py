"""One client's connection to the HTTP listener: uvicorn's, with the limits that it lacks."""

import asyncio
import math
import socket
import ssl
from contextlib import suppress
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from broker.deadline import Deadline

MAX_HEAD_BYTES = 128 * 1024  # room for three tokens of the largest size
MAX_PIPELINED = 32  # uvicorn reads on after each answer, and would queue requests without end
REQUEST_SECONDS = 60  # for its head to arrive, and again for its body
# Longer than clients and load balancers keep an idle connection: a POST that meets its closing cannot be retried.
IDLE_SECONDS = 120
UNREAD_SECONDS = 120  # for a client to take any more of its answer


class _Gathering:
    """A transport that sends each turn of the loop's writes as one: uvicorn writes a head and its body apart."""

    MAX_HELD_BYTES = 64 * 1024

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.is_closing = transport.is_closing
        self._held = b""
        self._soon = asyncio.get_running_loop().call_soon

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held:
            self._soon(self.flush)
        self._held += data
        if len(self._held) > self.MAX_HELD_BYTES:
            self.flush()

    def close(self) -> None:
        self.flush()
        if not self.is_closing():  # closed twice, asyncio's TLS transport answers no more questions
            self._transport.close()

    def flush(self) -> None:
        held, self._held = self._held, b""
        # In pieces, since a TLS connection keeps a buffer as large as its largest write for as long as it lives.
        for start in range(0, 0 if self.is_closing() else len(held), self.MAX_HELD_BYTES):
            self._transport.write(held[start : start + self.MAX_HELD_BYTES])


class Connection(HttpToolsProtocol):
    """Passes on the client's certificate, and bounds a request's head and its time: uvicorn would allow any."""

    _head_bytes = 0
    _is_timing_request = True

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._deadline = Deadline(self._expire)
        self._deadline.after(REQUEST_SECONDS)
        self.transport = _Gathering(transport)  # type: ignore[assignment]
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # closing waits for ever on a client that does not take its answer
            with suppress(OSError):
                unread_ms = int(UNREAD_SECONDS * 1000)
                transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, unread_ms)
        tls = transport.get_extra_info("ssl_object")
        if der := tls and tls.getpeercert(binary_form=True):
            self.app_state = {"client_certificate": ssl.DER_cert_to_PEM_cert(der).encode()}

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._head_bytes += len(data)
        self._parse(data)
        between_requests = self.cycle is None or self.cycle.response_complete
        if self._head_bytes > MAX_HEAD_BYTES:  # or trailers, which pile up in the same way
            if between_requests:
                self.send_400_response(f"The request's headers are larger than {MAX_HEAD_BYTES} bytes.")
            self.transport.close()
        elif not self._is_timing_request:
            self._is_timing_request = between_requests or self.cycle.more_body
            self._deadline.after(REQUEST_SECONDS if self._is_timing_request else math.inf)

    def on_headers_complete(self) -> None:
        self._head_bytes, self._is_timing_request = 0, False
        if len(self.pipeline) >= MAX_PIPELINED:
            self.transport.close()  # without a word, which would be taken for an earlier request's answer
            raise httptools.HttpParserError
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_timing_request = False
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self.transport.flush()  # type: ignore[attr-defined]
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()
            if not self._is_timing_request:
                self._deadline.after(IDLE_SECONDS)

    def shutdown(self) -> None:
        super().shutdown()
        self._stop_reading_once_sent()

    def _parse(self, data: bytes | memoryview) -> None:
        """Java's client offers `Upgrade: h2c`, and httptools would skip the body. So the request is read without it."""
        pieces = [data]
        while pieces and self.parser is not None:
            piece = pieces.pop()
            try:
                self.parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    return self.send_400_response("This is no proxy.")
                pieces += [memoryview(piece)[upgrade.args[0] :], self._head_without_upgrade()]
                self.parser = httptools.HttpRequestParser(self)  # the first may have taken the request for its last
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own
            except httptools.HttpParserError:
                return self.send_400_response("The request is not valid HTTP.")
        return None

    def _head_without_upgrade(self) -> bytes:
        first = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join([first, *(b"%s: %s" % each for each in self.headers if each[0] != b"upgrade"), b"\r\n"])

    def _stop_reading_once_sent(self) -> None:
        """A TLS connection that is closing waits for the client to say goodbye too, which an idle one never does."""
        if self not in self.connections:
            return
        if self.transport.is_closing() and not self.transport.get_write_buffer_size():
            with suppress(OSError), self.transport.get_extra_info("socket").dup() as connection:
                connection.shutdown(socket.SHUT_RD)  # not `abort`, which would drop what a slow client has yet to take
        else:
            self.loop.call_later(0.05, self._stop_reading_once_sent)

    def _expire(self) -> None:
        if self._is_timing_request:
            self.transport.abort()
        else:
            self.transport.close()  # a slow client still gets the end of its answer
