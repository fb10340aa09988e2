"""Stopping waits for requests that are under way, and for nothing else."""

import asyncio
import socket
import ssl
import time
from contextlib import asynccontextmanager

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from starlette.responses import Response

from broker import web
from broker.config import split_address
from broker.eventloop import new_event_loop
from broker.rpc import server as rpc
from broker.service.runtime import Service
from broker.workspace import Workspace

NEVER_SECONDS = 3600
LARGE = b"x" * 20_000_000  # more than the kernel holds for a client


@pytest.fixture
def run(tmp_path, monkeypatch):
    for module in (web, rpc):
        monkeypatch.setattr(module, "DRAIN_SECONDS", NEVER_SECONDS)
    monkeypatch.setattr(rpc, "LAST_ANSWER_SECONDS", 0.2)
    workspace = Workspace.create(tmp_path / "state")

    async def with_service(scene):
        async with Service.running(workspace, workspace.policy_path) as service, asyncio.timeout(15):
            await scene(service)

    def run(scene):
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(with_service(scene))

    return run


async def silent_client(service, address, request=b""):
    context = ssl.create_default_context(cafile=service.workspace.ca_path)
    context.set_alpn_protocols(["h2", "http/1.1"])

    def connect():
        plain = socket.create_connection(split_address(address), 15)
        connection = context.wrap_socket(plain, server_hostname="localhost")
        connection.sendall(request)
        return connection

    return await asyncio.to_thread(connect)


def test_idle_https_clients_hold_nothing_up_and_a_slow_one_gets_its_whole_answer(run, monkeypatch):
    answered = asyncio.Event()

    @asynccontextmanager
    async def large(_):
        async def app(*request):
            await Response(LARGE)(*request)
            answered.set()

        yield app

    monkeypatch.setattr(web, "edges", lambda _: {"/large": large})

    async def scene(service):
        async with web.listening(service, "127.0.0.1:0") as address:
            idle = [await silent_client(service, address, each) for each in (b"", b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")]
            slow = await silent_client(service, address, b"GET /large HTTP/1.1\r\nHost: x\r\n\r\n")
            await answered.wait()

            def read_late():
                idle[0].recv(1)  # returns once the broker is closing its connections
                time.sleep(0.2)
                return slow.makefile("rb").read()

            reading = asyncio.create_task(asyncio.to_thread(read_late))
        assert (await reading).partition(b"\r\n\r\n")[2] == LARGE
        for each in (*idle, slow):
            each.close()

    run(scene)


def test_idle_grpc_clients_hold_nothing_up_and_a_slow_request_is_answered(run, monkeypatch):
    begun = asyncio.Event()

    async def slow(request, context):
        begun.set()
        await asyncio.sleep(3 * rpc.LAST_ANSWER_SECONDS)
        return request

    table = {"test.Slow": {"Echo": grpc.unary_unary_rpc_method_handler(slow)}}
    monkeypatch.setattr(rpc, "method_handlers", lambda *_, **__: table)

    async def scene(service):
        async with rpc.listening(service, "127.0.0.1:0", by_certificate=False) as address:
            idle = await silent_client(service, address)
            trust = grpc.ssl_channel_credentials(service.workspace.ca_path.read_bytes())
            channel = grpc.aio.secure_channel(address, trust)
            watching = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
            await watching.read()
            answer = channel.unary_unary("/test.Slow/Echo")(b"hello")
            await begun.wait()
        assert await answer == b"hello"
        await channel.close()
        idle.close()

    run(scene)
