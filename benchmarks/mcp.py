"""What the MCP gateway adds to a call: the official client, straight to an echo server and through the broker, in turns.

`http` is `broker serve` over TLS, with a workload's token and a user's, in front of an HTTP server; the direct call has
neither TLS nor tokens. `http_2025` is the same with a client of revision 2025-11-25. `stdio` is `broker mcp stdio` in
front of a stdio server. Every call is a new side effect, so it is checked, charged, stored and committed twice: before
it runs and after. Every answer is checked to be its echo. Figures are medians, one call at a time.

`sync_ms` is the disk's own time to overwrite and sync one page in the store's folder, timed in the same turns, and
`added_beyond_sync_ms` leaves out two of those. The sandbox's figures are whole runs of a program that does nothing.
"""

import asyncio
import itertools
import os
import ssl
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from benchmarks import harness
from benchmarks.peers import WORKERS
from broker.cli.session import session
from broker.config import Listen
from broker.mcp.visits import look
from broker.protocol.extension import USER_HEADER
from broker.sandbox import Sandbox, isolation_fault
from broker.v1 import mcp_pb2 as pb
from broker.workspace import Workspace

SERVER = str(WORKERS / "echo_mcp.py")
COMMITS_PER_CALL = 2
TURN = 10
LARGE = "A line of a file that a tool has read.\n" * 12_500  # 500 kB

_numbers = itertools.count()


def run(quick: bool) -> dict:
    with tempfile.TemporaryDirectory() as folder, harness.listening(SERVER, "--http") as (_, echo):
        over_http = _workspace(Path(folder, "http"), {"url": echo["http"], "allow_loopback": True})
        over_stdio = _workspace(Path(folder, "stdio"), {"command": [sys.executable, SERVER]})
        with harness.listening("-m", "broker", "serve", "--dir", str(over_http.folder), "--json") as (_, bound):
            gateway = f"https://{bound['http']}/mcp"
            figures = asyncio.run(_measure(echo["http"], gateway, over_http, over_stdio, 15 if quick else 100))
    if isolation_fault() is None:
        sandbox = Sandbox()
        figures["sandbox_command_ms"] = _median_ms(lambda: sandbox.run_command(["true"]))
        figures["sandbox_python_ms"] = _median_ms(lambda: sandbox.run_python("pass"))
    return figures


def _workspace(folder: Path, server: dict) -> Workspace:
    policy = harness.policy()
    policy["mcp_servers"] = {"echo": {"owner": "benchmark", **server}}
    policy["tools"]["echo"] = {"mcp": "echo", "tier": "write", "returns": [], "args": {"text": {"max_length": 10**6}}}
    policy["roles"]["employee"]["tools"].append("echo")
    policy["agents"]["orchestrator"]["tools"] = ["echo"]
    workspace = harness.make_workspace(folder, policy, listen=Listen(mtls=None, tokens=None, http="127.0.0.1:0"))
    asyncio.run(look(workspace, "", again=True))
    with session(workspace.folder) as admin:
        [seen] = admin.rpc("Mcp.ListServers", pb.ListServersRequest()).servers[0].definitions
        admin.rpc("Mcp.ApproveDefinitions", pb.DefinitionsRequest(server="echo", tools={"echo": seen.hash}))
    workspace.path("user.token").write_text(workspace.issuer.user_token("alice", ["employee"], "42"))
    return workspace


async def _measure(server: str, gateway: str, over_http: Workspace, over_stdio: Workspace, turns: int) -> dict:
    headers = {
        "Authorization": f"Bearer {over_http.issuer.workload_token('orchestrator')}",
        USER_HEADER: over_http.path("user.token").read_text(),
    }
    folder, token = str(over_stdio.folder), str(over_stdio.path("user.token"))
    broker_stdio = ["-m", "broker", "mcp", "stdio", "--dir", folder, "--user-token-file", token]
    async with AsyncExitStack() as stack:

        async def http(url: str, mode: str, **options: object) -> Client:
            client = await stack.enter_async_context(httpx2.AsyncClient(trust_env=False, **options))
            return await stack.enter_async_context(Client(streamable_http_client(url, http_client=client), mode=mode))

        async def stdio(*arguments: str) -> Client:
            command = StdioServerParameters(command=sys.executable, args=list(arguments), env=dict(os.environ))
            return await stack.enter_async_context(Client(command))

        signed_in = {"headers": headers, "verify": ssl.create_default_context(cafile=over_http.ca_path)}
        pairs = {
            "http": (await http(server, "auto"), await http(gateway, "auto", **signed_in)),
            "http_2025": (await http(server, "legacy"), await http(gateway, "legacy", **signed_in)),
            "stdio": (await stdio(SERVER), await stdio(*broker_stdio)),
        }
        page = stack.enter_context(over_http.path("page").open("wb", buffering=0)).fileno()
        figures = {name: await _compare(*pair, page, "Hello", turns) for name, pair in pairs.items()}
        return figures | {"http_500_kb": await _compare(*pairs["http"], page, LARGE, max(2, turns // 20))}


async def _compare(direct: Client, gated: Client, page: int, text: str, turns: int) -> dict:
    async def call(client: Client) -> None:
        sent = f"{text} {next(_numbers)}"
        if (result := await client.call_tool("echo", {"text": sent})).content[0].text != sent:
            raise RuntimeError(f"not an echo: {str(result)[:500]}")

    async def sync() -> None:
        os.pwrite(page, os.urandom(4096), 0)
        getattr(os, "fdatasync", os.fsync)(page)

    steps: list[Callable[[], Awaitable[None]]] = [lambda: call(direct), lambda: call(gated), sync]
    times: list[list[float]] = [[], [], []]
    for _ in range(turns + 1):
        for step, taken in zip(steps, times, strict=True):
            for _ in range(TURN):
                began = time.perf_counter()
                await step()
                taken.append(1000 * (time.perf_counter() - began))
    direct_ms, gateway_ms, sync_ms = (statistics.median(taken[TURN:]) for taken in times)
    figures = {"direct_ms": direct_ms, "gateway_ms": gateway_ms, "sync_ms": sync_ms, "added_ms": gateway_ms - direct_ms}
    figures["added_beyond_sync_ms"] = figures["added_ms"] - COMMITS_PER_CALL * sync_ms
    return {name: round(value, 2) for name, value in figures.items()}


def _median_ms(work: Callable[[], object]) -> float:
    return round(1000 * statistics.median(timeit.repeat(work, number=1, repeat=15)), 1)
