"""Runs a broker in front of the compatibility kit's agent, behind a loopback shim that adds the credentials.

The kit can send none, and speaks plain text only. The shim also makes up for two things that the kit leaves out: the
gRPC `tenant` that the card asks for, and `A2A-Version` when it fetches the card.

Usage: python -m tests.a2a_gateway.kit_shim AGENT_URL HTTP_PORT GRPC_PORT
"""

import asyncio
import os
import signal
import ssl
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import grpc
from a2a.types import a2a_pb2
from aiohttp import web
from google.protobuf.message_factory import GetMessageClass

from broker.config import Public
from broker.protocol import extension, protobuf
from tests.support.remote import TOKEN, Gateway

PLENTY = 100_000
_PER_HOP = {"host", "connection", "content-length", "transfer-encoding"}


def http_shim(gateway, credentials, session):
    trust = ssl.create_default_context(cafile=gateway.workspace.ca_path)

    async def forward(request):
        headers = {name: value for name, value in request.headers.items() if name.lower() not in _PER_HOP}
        if "/.well-known/" in request.path:
            headers["A2A-Version"] = "1.0"
        url, body = gateway.url + request.raw_path, await request.read()
        async with session.request(request.method, url, data=body, headers=headers | credentials, ssl=trust) as answer:
            kept = {name: value for name, value in answer.headers.items() if name.lower() not in _PER_HOP}
            response = web.StreamResponse(status=answer.status, headers=kept)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response

    return web.ServerRunner(web.Server(forward, handler_cancellation=True))


def grpc_shim(gateway, credentials):
    trust = grpc.ssl_channel_credentials(gateway.workspace.ca_path.read_bytes())
    channel = grpc.aio.secure_channel(gateway.addresses["tokens"], trust)

    def handler(method):
        async def forward(request, context):
            metadata = [*context.invocation_metadata(), *((name.lower(), value) for name, value in credentials.items())]
            request += GetMessageClass(method.input_type)(tenant="travel").SerializeToString()
            try:
                async for answer in channel.unary_stream(f"/{protobuf.SERVICE}/{method.name}")(
                    request, metadata=metadata
                ):
                    yield answer
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details(), tuple(error.trailing_metadata()))

        return grpc.unary_stream_rpc_method_handler(forward)

    methods = {method.name: handler(method) for method in a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods}
    return grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(protobuf.SERVICE, methods)])


async def serve(gateway, http_port, grpc_port):
    credentials = {"Authorization": f"Bearer {gateway.token}", extension.USER_HEADER: gateway.user("kit", ["employee"])}
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with aiohttp.ClientSession(skip_auto_headers=["Content-Type"]) as session:
        runner, server = http_shim(gateway, credentials, session), grpc_shim(gateway, credentials)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", http_port).start()
        server.add_insecure_port(f"127.0.0.1:{grpc_port}")
        await server.start()
        print(f"--sut-host http://127.0.0.1:{http_port}/agents/travel", flush=True)
        await stopped.wait()
        await server.stop(0)
        await runner.cleanup()


if __name__ == "__main__":
    agent_url, http_port, grpc_port = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    os.environ["TRAVEL_TOKEN"] = TOKEN
    limits = {"max_fan_out": PLENTY, "max_delegations": PLENTY, "max_refusals": PLENTY, "budget": {"steps": PLENTY}}
    with (
        tempfile.TemporaryDirectory() as folder,
        Gateway(
            Path(folder),
            SimpleNamespace(card_url=agent_url),
            {"travel": {"remote": {"url_hosts": ["example.com"]}, "skills": ["tck"]}},
            config={"public": Public(url=f"http://127.0.0.1:{http_port}", grpc=f"127.0.0.1:{grpc_port}")},
            limits=limits,
            trusted_destinations={"url_hosts": ["example.com"]},
        ) as running,
    ):
        asyncio.run(serve(running, http_port, grpc_port))
