"""What the MCP gateway adds to a call: the official client, in turns straight to a server and through the broker.

`http` is `broker serve` over TLS, with a workload's token and a user's, in front of an HTTP server; the direct call has
neither TLS nor tokens. `http_2025` is the same with a client of revision 2025-11-25. `stdio` is `broker mcp stdio` in
front of a stdio server. Every call is a new side effect, so it is checked, charged, stored and committed twice: before
it runs and after. Every answer is checked to be its echo. Figures are medians, one call at a time.

Each is timed with a server of 10 tools and an argument of 100 bytes. `http_1_mb` and `stdio_1_mb` send and get back
1 MB; `http_1000_tools` has a server of 1,000, all in the policy. `list_ms` is a whole tools/list, direct and gated.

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
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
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
LINE = 'print(rows[0], {"of": "a file that a tool has read"})\n'
SMALL, LARGE = (LINE * 3)[:100], LINE * (10**6 // len(LINE))
FEW_TOOLS, MANY_TOOLS = 10, 1000

_numbers = itertools.count()


def run(quick: bool) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        figures = asyncio.run(_measure(Path(folder), 15 if quick else 100))
    if isolation_fault() is None:
        sandbox = Sandbox()
        figures["sandbox_command_ms"] = _median_ms(lambda: sandbox.run_command(["true"]))
        figures["sandbox_python_ms"] = _median_ms(lambda: sandbox.run_python("pass"))
    return figures


async def _measure(folder: Path, turns: int) -> dict:
    figures, few_turns = {}, max(2, turns // 20)
    with (folder / "page").open("wb", buffering=0) as file:
        compare = partial(_compare, file.fileno())
        async with _over_http(folder / "few", FEW_TOOLS) as pair_in:
            pair = await pair_in("auto")
            figures["http"] = await compare(*pair, SMALL, turns) | await _listings(*pair, FEW_TOOLS)
            figures["http_2025"] = await compare(*await pair_in("legacy"), SMALL, turns)
            figures["http_1_mb"] = await compare(*pair, LARGE, few_turns)
        async with _over_http(folder / "many", MANY_TOOLS) as pair_in:
            pair = await pair_in("auto")
            figures["http_1000_tools"] = await compare(*pair, SMALL, turns) | await _listings(*pair, MANY_TOOLS)
        async with _over_stdio(folder / "stdio") as pair:
            figures["stdio"] = await compare(*pair, SMALL, turns)
            figures["stdio_1_mb"] = await compare(*pair, LARGE, few_turns)
    return figures


async def _workspace(folder: Path, server: dict, tools: int) -> Workspace:
    names = ["echo", *(f"echo_{number}" for number in range(1, tools))]
    policy = harness.policy()
    policy["mcp_servers"] = {"echo": {"owner": "benchmark", **server}}
    tool = {"mcp": "echo", "tier": "write", "returns": [], "args": {"text": {"max_length": 2 * 10**6}}}
    policy["tools"] |= dict.fromkeys(names, tool)
    policy["roles"]["employee"]["tools"] += names
    policy["agents"]["orchestrator"]["tools"] = names
    workspace = harness.make_workspace(folder, policy, listen=Listen(mtls=None, tokens=None, http="127.0.0.1:0"))
    await look(workspace, "", again=True)
    await asyncio.to_thread(_approve_all, workspace)
    workspace.path("user.token").write_text(workspace.issuer.user_token("alice", ["employee"], "42"))
    return workspace


def _approve_all(workspace: Workspace) -> None:
    with session(None, workspace.folder) as admin:
        seen = admin.rpc("Mcp.ListServers", pb.ListServersRequest()).servers[0].definitions
        hashes = {each.tool: each.hash for each in seen}
        admin.rpc("Mcp.ApproveDefinitions", pb.DefinitionsRequest(server="echo", tools=hashes))


@asynccontextmanager
async def _over_http(folder: Path, tools: int) -> AsyncIterator[Callable[[str], Awaitable[tuple[Client, Client]]]]:
    """Gives a way to get a direct client and a gated one, in one of the SDK's modes."""
    async with AsyncExitStack() as stack:
        _, echo = stack.enter_context(harness.listening(SERVER, str(tools), "--http"))
        workspace = await _workspace(folder, {"url": echo["http"], "allow_loopback": True}, tools)
        _, bound = stack.enter_context(harness.serving(workspace))
        headers = {
            "Authorization": f"Bearer {workspace.issuer.workload_token('orchestrator')}",
            USER_HEADER: workspace.path("user.token").read_text(),
        }
        signed_in = {"headers": headers, "verify": ssl.create_default_context(cafile=workspace.ca_path)}

        async def client(url: str, mode: str, **options: object) -> Client:
            http = await stack.enter_async_context(httpx2.AsyncClient(trust_env=False, timeout=60, **options))
            transport = streamable_http_client(url, http_client=http)
            return await stack.enter_async_context(Client(transport, mode=mode, cache=None))

        async def pair_in(mode: str) -> tuple[Client, Client]:
            return await client(echo["http"], mode), await client(f"https://{bound['http']}/mcp", mode, **signed_in)

        yield pair_in


@asynccontextmanager
async def _over_stdio(folder: Path) -> AsyncIterator[tuple[Client, Client]]:
    def client(*arguments: object) -> Client:
        return Client(StdioServerParameters(command=sys.executable, args=[*map(str, arguments)], env=dict(os.environ)))

    workspace = await _workspace(folder, {"command": [sys.executable, SERVER, str(FEW_TOOLS)]}, FEW_TOOLS)
    options = "--dir", workspace.folder, "--user-token-file", workspace.path("user.token")
    async with client(SERVER, FEW_TOOLS) as direct, client("-m", "broker", "mcp", "stdio", *options) as gated:
        yield direct, gated


async def _listings(direct: Client, gated: Client, tools: int) -> dict:
    times: dict[str, list[float]] = {"direct": [], "gateway": []}
    for _ in range(TURN):
        for client, taken in zip((direct, gated), times.values(), strict=True):
            began = time.perf_counter()
            if len((await client.list_tools()).tools) != tools:
                raise RuntimeError("a tool is missing from the list")
            taken.append(1000 * (time.perf_counter() - began))
    return {"list_ms": {name: round(statistics.median(taken), 1) for name, taken in times.items()}}


async def _compare(page: int, direct: Client, gated: Client, text: str, turns: int) -> dict:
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
