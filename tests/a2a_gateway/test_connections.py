"""The HTTP client against servers that write their own bytes."""

import asyncio
import gzip
import socket
import time
from contextlib import asynccontextmanager, suppress

import pytest

from broker.core.remote import Egress
from broker.outbound import exchanges
from broker.outbound.guard import OutboundError
from broker.outbound.http import GuardedClient, read_body
from tests.support.company import company_tls

HELLO = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"
CHUNK_BEGUN = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe"
HANG_UP = None
ZIPPED = gzip.compress(b"0" * 100_000)


class Scripted:
    """Answers each request's head with the next of `answers`, and notes which connection it came on."""

    def __init__(self, answers):
        self.answers, self.heads, self.connections, self.used = iter(answers), [], [], []
        self.ended = 0

    async def serve(self, reader, writer):
        self.connections.append(writer)
        with suppress(OSError, EOFError, asyncio.LimitOverrunError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                self.heads.append(head)
                self.used.append(self.connections.index(writer))
                for piece in next(self.answers):
                    writer.write(piece) if piece is not HANG_UP else writer.close()
        self.ended += 1

    async def ask(self, method="GET", body=None, headers=None, timeout_s=30, path="/"):
        async with self.client.request(method, self.url + path, body, headers, timeout_s=timeout_s) as response:
            return response.status, await read_body(response, 1000)


@asynccontextmanager
async def scripted(*answers, ca_file=None, tls=None):
    peer = Scripted(answers)
    server = await asyncio.start_server(peer.serve, "127.0.0.1", 0, ssl=tls)
    peer.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    peer.client = GuardedClient(Egress(allow_loopback=True, ca_file=ca_file))
    try:
        yield peer
    finally:
        await peer.client.close()
        server.close()
        for writer in peer.connections:
            writer.transport.abort()


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ([b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", b"HTTP/1.1 100 Continue\r\n\r\n", HELLO], (200, b"hello")),
        ([b"HTTP/1.0 200 OK\r\n\r\nhello", HANG_UP], (200, b"hello")),
        ([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"], (200, b"hello")),
        ([b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello"], (200, b"hello")),
        ([CHUNK_BEGUN + b"\r\n3 \r\nllo\r\n0\r\nDigest: x\r\n\r\n"], (200, b"hello")),
        ([HELLO.replace(b"OK", b"OK\r\nConnection: close"), HANG_UP], (200, b"hello")),
        ([HELLO.replace(b"OK", b"OK\r\nContent-Security-Policy: a;\r\n  b\r\nX: \x01")], (200, b"hello")),
        ([b"HTTP/1.1 204 No Content\r\n\r\n"], (204, b"")),
        (
            [b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(ZIPPED), ZIPPED],
            (200, ZIPPED),
        ),
    ],
    ids=["interim", "until closed", "chunked", "bare line feeds", "trailer", "last", "folded", "empty", "not inflated"],
)
async def test_each_way_of_framing_an_answer(answer, read):
    async with scripted(answer, [HELLO]) as peer:
        assert await peer.ask("POST") == read
        assert await peer.ask("POST") == (200, b"hello")
        assert peer.used == [0, 1 if HANG_UP in answer else 0]


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ([HELLO[:-1], HANG_UP], "connection failed"),
        ([HELLO[:-1].replace(b":", b" :"), HANG_UP], "connection failed"),
        ([b"hello\r\n\r\n"], "connection failed"),
        ([b"HTTP/1.1 200 OK\r\nX: " + b"x" * 100_000], "connection failed"),
        ([CHUNK_BEGUN + b"\r\n", HANG_UP], "connection failed"),
        ([CHUNK_BEGUN + b"\r\n0\r\nX: " + b"x" * 400_000], "connection failed"),
        ([b"HTTP/1.1 102 Processing\r\n\r\n" * 10_000], "connection failed"),
        ([b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n" + HELLO], "connection failed"),
        ([HELLO.replace(b"OK", b"OK\r\nTransfer-Encoding: chunked")], "connection failed"),
        ([HANG_UP], "connection failed"),
        ([], "no answer in time"),
        ([b"HTTP/1.1 102 Processing\r\n\r\n"], "no answer in time"),
        ([HELLO[:-1]], "no answer in time"),
        ([b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n" + b"x" * 2000], "larger than"),
    ],
    ids=[
        "cut short",
        "cut short, with a padded name",
        "not HTTP",
        "endless head",
        "no last chunk",
        "endless trailer",
        "endless interim",
        "switched",
        "two lengths",
        "hung up",
        "silent",
        "only interim",
        "stalled",
        "too large",
    ],
)
async def test_a_connection_that_failed_carries_nothing_more(answer, why):
    async with scripted(answer, [HELLO]) as peer:
        with pytest.raises(OutboundError, match=why) as error:
            await peer.ask("POST", timeout_s=0.2 if "in time" in why else 30)
        assert error.value.sent
        assert await peer.ask("POST") == (200, b"hello")
        assert peer.used == [0, 1]


async def test_the_answer_to_a_cancelled_request_reaches_nobody_else():
    async with scripted([], [HELLO]) as peer:
        first = asyncio.ensure_future(peer.ask())
        while not peer.heads:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        first.cancel()
        await asyncio.wait([first])
        peer.connections[0].write(HELLO.replace(b"hello", b"first"))
        assert await peer.ask() == (200, b"hello")


async def test_a_second_answer_to_one_request_reaches_nobody_else():
    async with scripted([HELLO], [HELLO]) as peer:
        began = time.monotonic()
        await peer.ask("POST")
        peer.connections[0].write(HELLO.replace(b"hello", b"stray"))
        async with asyncio.timeout(10):  # at once, since an idle connection could be sent answers without end
            while not peer.ended:  # noqa: ASYNC110
                await asyncio.sleep(0.001)
        assert time.monotonic() - began < exchanges.IDLE_TIMEOUT_S
        assert await peer.ask("POST") == (200, b"hello")


@pytest.mark.parametrize("stray", [HELLO.replace(b"hello", b"stray"), b"HTTP/1.1 500 "])
async def test_nor_does_one_that_comes_along_with_the_first(stray):
    async with scripted([HELLO + stray], [HELLO]) as peer:
        assert [await peer.ask("POST") for _ in range(2)] == [(200, b"hello")] * 2
        assert peer.used == [0, 1]


async def test_an_idle_connection_is_closed_and_a_busy_one_is_not(monkeypatch):
    monkeypatch.setattr(exchanges, "IDLE_TIMEOUT_S", 0.02)
    async with scripted([HELLO], [HELLO[:-1]]) as peer, asyncio.timeout(10):
        await peer.ask("POST")
        async with peer.client.request("POST", peer.url, timeout_s=None) as response:
            await asyncio.sleep(0.06)
            peer.connections[0].write(b"o")
            assert await read_body(response, 1000) == b"hello"
        while not peer.ended:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        assert peer.used == [0, 0]


async def test_an_answer_that_nobody_reads_waits_at_the_server_and_is_whole_later():
    size = 30_000_000
    answer = [b"HTTP/1.1 200 OK\r\n\r\n", b"x" * size, HANG_UP]
    async with scripted(answer) as peer, peer.client.request("POST", peer.url, timeout_s=30) as response:
        await asyncio.sleep(0.1)
        first = await response.read()
        assert len(first) < 1_000_000
        assert len(first) + len(await read_body(response, size)) == size


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_slow_reader_gets_the_end_of_an_answer_over_tls(loop, tmp_path):
    ca_file, tls = company_tls(tmp_path, "127.0.0.1")
    answer = [b"HTTP/1.0 200 OK\r\n\r\n", b"x" * (exchanges.MAX_UNREAD_BYTES + 1)]

    async def read_late():
        async with (
            scripted(answer, ca_file=ca_file, tls=tls) as peer,
            peer.client.request("POST", peer.url, timeout_s=30) as response,
        ):
            while response.unread_bytes <= exchanges.MAX_UNREAD_BYTES:  # noqa: ASYNC110
                await asyncio.sleep(0.001)
            peer.connections[0].write(b"end")
            await asyncio.sleep(0)  # uvloop writes at the end of a turn
            with peer.connections[0].get_extra_info("socket").dup() as server:
                server.shutdown(socket.SHUT_WR)
            for _ in range(20):
                await asyncio.sleep(0)
            return await read_body(response, 1_000_000)

    assert pytest.importorskip(loop).run(read_late())[-4:] == b"xend"


async def test_closing_the_client_does_not_make_an_answer_whole():
    async with scripted([b"HTTP/1.0 200 OK\r\n\r\nhel"]) as peer:
        with pytest.raises(OutboundError, match="connection failed"):
            async with peer.client.request("POST", peer.url, timeout_s=30) as response:
                await peer.client.close()
                await read_body(response, 1000)


@pytest.mark.parametrize("is_reading", [True, False])
async def test_a_body_that_stops_being_http_fails_at_once(is_reading):
    async with scripted([CHUNK_BEGUN]) as peer, asyncio.timeout(10):
        with pytest.raises(OutboundError, match="connection failed"):
            async with peer.client.request("POST", peer.url, timeout_s=None) as response:
                peer.connections[0].write(b"\r\nno size\r\n")
                while not (is_reading or peer.ended):  # noqa: ASYNC110
                    await asyncio.sleep(0.001)
                await read_body(response, 1000)


async def test_a_deadline_holds_when_a_chunk_ends_at_that_moment():
    def end_the_chunk_and_be_busy():
        peer.connections[0].write(b"\r\n")
        time.sleep(0.2)

    async with scripted([CHUNK_BEGUN]) as peer, asyncio.timeout(10):
        with pytest.raises(OutboundError, match="no answer in time"):
            async with peer.client.request("POST", peer.url, timeout_s=0.2) as response:
                asyncio.get_running_loop().call_soon(end_the_chunk_and_be_busy)
                await read_body(response, 1000)


async def test_only_a_get_is_repeated_and_only_once():
    async with scripted([HANG_UP], [HELLO], [HANG_UP], [HANG_UP]) as peer:
        assert await peer.ask() == (200, b"hello")
        with pytest.raises(OutboundError, match="connection failed"):
            await peer.ask()
        assert len(peer.heads) == 4


async def test_a_server_may_refuse_a_body_without_reading_it():
    async with scripted([b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"], [HELLO]) as peer:
        assert await peer.ask("POST", b"x" * 30_000_000) == (413, b"")
        assert await peer.ask() == (200, b"hello")
        assert peer.used == [0, 1]


async def test_a_path_or_a_header_cannot_start_another_line():
    async with scripted([HELLO]) as peer:
        with pytest.raises(ValueError, match=r"(?i)injection"):
            await peer.ask(headers={"A": "b\r\nC: d"})
        await peer.ask("POST", headers={"accept": "text/plain"}, path="/a b?c=d e#f")
        assert peer.heads[0].decode().split("\r\n")[:-2] == [
            "POST /a%20b?c=d+e HTTP/1.1",
            f"Host: {peer.url.removeprefix('http://')}",
            "User-Agent: a2a-trust-broker",
            "accept: text/plain",
            "Accept-Encoding: identity",
            "Content-Length: 0",
        ]


async def test_a_proxy_gets_its_password_and_not_the_request(monkeypatch):
    async with scripted([b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n"]) as proxy:
        monkeypatch.setattr("broker.outbound.http.proxy_for", lambda host: proxy.url.replace("//", "//me:pw@"))
        with pytest.raises(OutboundError, match=r"^the proxy answered HTTP 407$") as error:
            async with proxy.client.request(
                "GET", proxy.url.replace("http", "https"), None, {"Key": "k"}, timeout_s=30
            ):
                pass
        assert not error.value.sent
        assert b"Proxy-Authorization: Basic bWU6cHc=\r\n" in proxy.heads[0]
        assert b"Key" not in proxy.heads[0]
