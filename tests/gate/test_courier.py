"""The async gate's way over a blocking channel, against a real gRPC server whose answers wait to be released."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from broker.gate.courier import awaited


class Server:
    def __init__(self):
        self.arrived, self.release, self.ended = threading.Event(), threading.Event(), threading.Event()

    def answer(self, request, context):
        if request == b"refuse":
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "no")
        if request == b"slow":
            context.add_callback(self.ended.set)
            self.arrived.set()
            self.release.wait(60)
        return request


@pytest.fixture
def server():
    found, running = Server(), grpc.server(ThreadPoolExecutor(4))
    methods = {"Ask": grpc.unary_unary_rpc_method_handler(found.answer)}
    running.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Test", methods)])
    port = running.add_insecure_port("127.0.0.1:0")
    running.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        found.ask = lambda text, waits=False: awaited(channel.unary_unary("/Test/Ask"), text, 60, waits=waits)
        yield found
        found.release.set()
    running.stop(None).wait()


async def test_each_caller_gets_its_own_answer_on_any_loop(server):
    async def many(name):
        texts = [b"%s %d" % (name, number) for number in range(10)]
        assert [await server.ask(text) for text in texts] == await asyncio.gather(*map(server.ask, texts)) == texts
        for waits in (False, True):
            with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
                await server.ask(b"refuse", waits)

    await asyncio.gather(many(b"here"), asyncio.to_thread(asyncio.run, many(b"there")))


@pytest.mark.parametrize("waits", [False, True])
async def test_a_slow_call_holds_up_no_other_and_may_be_cancelled(server, waits):
    slow = asyncio.ensure_future(server.ask(b"slow", waits))
    assert await asyncio.to_thread(server.arrived.wait, 30)
    assert await server.ask(b"quick") == b"quick"
    slow.cancel()
    with pytest.raises(asyncio.CancelledError):
        await slow
    if not waits:
        server.release.set()
    assert await asyncio.to_thread(server.ended.wait, 30)
    assert await server.ask(b"next") == b"next"
