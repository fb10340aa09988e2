"""The HTTP listener against clients that write their own bytes."""

import asyncio
import re
import socket
from contextlib import asynccontextmanager

import pytest
from starlette.requests import Request
from starlette.responses import Response

from broker import web, webconnection
from broker.config import Tls, split_address
from broker.service.runtime import Service
from broker.workspace import Workspace

OFFER = b"Host: x\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
SIZED = b"POST /echo?a=%20 HTTP/1.1\r\n" + OFFER + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = b"POST /echo HTTP/1.1\r\n" + OFFER + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"
LAST = b"POST /echo HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: 3\r\n\r\nbye"


@pytest.fixture
async def answers_to(tmp_path, monkeypatch):
    @asynccontextmanager
    async def echo(_):
        async def app(scope, receive, send):
            await asyncio.sleep(0.3 if scope["query_string"] == b"slow" else 0)
            await Response(b"[%s%s]" % (scope["query_string"], await Request(scope, receive).body()))(
                scope, receive, send
            )

        yield app

    async def answers_to(*pieces):
        reader, writer = await asyncio.open_connection(*split_address(address))
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0)
        said = await asyncio.wait_for(reader.read(), 15)
        writer.close()
        return [body or status for body, status in re.findall(rb"\[([^]]*)\]|HTTP/1.1 (4\d\d)", said)]

    monkeypatch.setattr(web, "edges", lambda _: {"/echo": echo})
    workspace = Workspace.create(tmp_path / "state")
    workspace.config = workspace.config.model_copy(update={"tls": Tls(enabled=False)})
    async with (
        Service.running(workspace, workspace.policy_path) as service,
        web.listening(service, "127.0.0.1:0") as address,
    ):
        answers_to.address = address
        yield answers_to


async def test_a_request_that_offers_an_upgrade_keeps_its_body_and_its_connection(answers_to):
    whole = SIZED + CHUNKED + b"GET /echo HTTP/1.1\r\n" + OFFER + b"\r\n" + LAST
    for size in (1, 50, len(whole)):
        pieces = [whole[start : start + size] for start in range(0, len(whole), size)]
        assert await answers_to(*pieces) == [b"a=%20hello", b"hello", b"", b"bye"]
    assert await answers_to(LAST.replace(b"close", b"close, upgrade\r\nUpgrade: websocket")) == [b"bye"]


async def test_its_body_is_never_taken_for_a_request(answers_to):
    outer = b"POST /echo HTTP/1.1\r\n" + OFFER + b"Content-Length: %d\r\n\r\n" % len(LAST)
    assert await answers_to(outer + LAST + LAST) == [LAST, b"bye"]


async def test_requests_cannot_pile_up_behind_one_another(answers_to):
    slow = b"GET /echo?slow HTTP/1.1\r\nHost: x\r\n\r\n"
    assert await answers_to(slow + SIZED * 100 + LAST) == []


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux has it")
async def test_a_client_that_never_takes_its_answer_is_dropped(answers_to, monkeypatch):
    monkeypatch.setattr(webconnection, "UNREAD_SECONDS", 0.05)
    dropped, note = asyncio.Event(), webconnection.Connection.connection_lost
    monkeypatch.setattr(webconnection.Connection, "connection_lost", lambda *args: (note(*args), dropped.set()))
    _, writer = await asyncio.open_connection(*split_address(answers_to.address))
    writer.write(LAST.replace(b"3", b"16000000").replace(b"bye", b"x" * 16_000_000))
    await asyncio.wait_for(dropped.wait(), 15)
    writer.transport.abort()


async def test_only_an_idle_connection_is_closed_for_idling(answers_to, monkeypatch):
    monkeypatch.setattr(webconnection, "IDLE_SECONDS", 0.02)
    assert await answers_to(SIZED + b"GET /echo?slow HTTP/1.1\r\nHost: x\r\n\r\n") == [b"a=%20hello", b"slow"]


async def test_an_answer_may_take_longer_than_a_request_may(answers_to, monkeypatch):
    monkeypatch.setattr(webconnection, "REQUEST_SECONDS", 0.2)
    assert await answers_to(LAST.replace(b"/echo", b"/echo?slow")) == [b"slowbye"]


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"CONNECT x:443 HTTP/1.1\r\nHost: x\r\n\r\n" + LAST,
        SIZED.replace(b"Content-Length", b"Transfer-Encoding: chunked\r\nContent-Length"),
        SIZED.replace(b"Host: x\r\n", b""),
        b"hello\r\n\r\n",
    ],
    ids=["connect", "two lengths", "no host", "not HTTP"],
)
async def test_a_bad_request_ends_the_connection(answers_to, request_bytes):
    assert await answers_to(request_bytes) == [b"400"]
