"""A served broker with the official client in front of it, and real servers behind."""

import asyncio
import fcntl
import json
import shutil
import ssl
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from broker.audit.events import Filter
from broker.v1 import mcp_pb2 as pb
from tests.sandbox.needs import need
from tests.support.fleet import PATIENCE_SECONDS, Served, cli

ROOT = Path(__file__).parents[2]
DESK = [sys.executable, str(Path(__file__).with_name("desk_server.py"))]
PUBLISHED = ROOT / ".venv" / "mcp-servers"
PUBLISHED_VERSION = "2026.8.31"


def published(name):
    """The command for one of the protocol's own reference servers, installed on first use."""
    need("npm")
    PUBLISHED.mkdir(parents=True, exist_ok=True)
    with (PUBLISHED / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := PUBLISHED / f"installed-{PUBLISHED_VERSION}").exists():
            packages = [
                f"@modelcontextprotocol/server-{each}@{PUBLISHED_VERSION}" for each in ("everything", "filesystem")
            ]
            subprocess.run(
                ["npm", "install", "--silent", "--no-audit", "--ignore-scripts", "--prefix", PUBLISHED, *packages],
                check=True,
            )
            done.touch()
    return [
        str(Path(shutil.which("node")).resolve()),
        str(PUBLISHED / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"),
    ]


@contextmanager
def desk_over_http(port=0):
    with subprocess.Popen([*DESK, "--http", str(port)], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def policy(servers, tools, **more):
    """Each tool reads, unless it says otherwise, and `assistant` may call them all for a member of `staff`."""
    return {
        "version": 1,
        "limits": {"budget": {"tool_calls": 100}},
        "people": {
            "approver": {"roles": ["manager"]},
            "operator": {"roles": ["admin"], "all_tenants": True},
            "auditor": {"roles": ["admin"], "all_tenants": True},
        },
        "mcp_servers": {name: {"owner": "tests"} | server for name, server in servers.items()},
        "tools": {name: {"tier": "read", "returns": []} | tool for name, tool in tools.items()},
        "roles": {"staff": {"tools": list(tools), "agents": ["assistant"]}, "manager": {}, "admin": {}},
        "agents": {"assistant": {"entry": True, "tools": list(tools)}},
    } | more


class Gated(Served):
    @property
    def url(self):
        return f"https://{self.addresses['http']}/mcp"

    def http(self, agent="assistant", roles=("staff",), user=None, tenant="42", **headers):
        """A new user each time, and so a new standing task."""
        headers = {
            "Authorization": f"Bearer {self.workspace.issuer.workload_token(agent)}",
            "Broker-User-Token": self.user(user or uuid.uuid4().hex, roles, tenant),
        } | {name.replace("_", "-"): value for name, value in headers.items()}
        tls = ssl.create_default_context(cafile=self.workspace.ca_path)
        present = {name: value for name, value in headers.items() if value}
        return httpx2.AsyncClient(headers=present, verify=tls, timeout=PATIENCE_SECONDS, trust_env=False)

    @asynccontextmanager
    async def client(self, mode="auto", **who):
        async with (
            self.http(**who) as http,
            Client(streamable_http_client(self.url, http_client=http), mode=mode) as client,
        ):
            yield client

    def definitions(self, server):
        with self.operator as operator:
            [found] = operator.rpc("Mcp.ListServers", pb.ListServersRequest(server=server)).servers
        return {each.tool or each.name: each for each in found.definitions}

    def replayed(self, user):
        """Ends the user's standing task, verifies its evidence offline, and counts the file's records by kind."""
        with self.operator as operator:
            events = operator.audit.search(Filter(user=user), limit=1000).events
            [trace_id] = {event.trace_id for event in events}
            operator.revoke(trace_id)
            (evidence := self.folder.with_name("evidence.json")).write_bytes(operator.audit.evidence(trace_id))
        (key := self.folder.with_name("audit.key")).write_text(cli("audit", "key", "--dir", self.folder).stdout)
        report = json.loads(cli("audit", "verify", evidence, "--key", key, "--json").stdout)
        assert (report["verdict"], report["records"]) == ("verified", len(events) + 2), (
            report
        )  # and the two that end it
        assert "not replayed" not in json.dumps(report).lower(), report
        return Counter(event.kind for event in events)

    def seen(self, server):
        give_up_at = time.monotonic() + PATIENCE_SECONDS
        while "unseen" in [each.status for each in self.definitions(server).values()]:
            assert time.monotonic() < give_up_at, self.log.read_text()
            time.sleep(0.05)
        return self.definitions(server)

    def approve(self, *servers):
        for server in servers:
            hashes = {tool: each.hash for tool, each in self.seen(server).items() if each.hash}
            with self.operator as operator:
                operator.rpc("Mcp.ApproveDefinitions", pb.DefinitionsRequest(server=server, tools=hashes))


def data(result):
    assert not result.is_error, result
    return json.loads(result.content[-1].text)


def refusal(result):
    assert result.is_error, result
    return json.loads(result.content[0].text)


async def error_of(client, tool, **args):
    return refusal(await client.call_tool(tool, args))["error"]


async def names(client):
    return {tool.name for tool in (await client.list_tools()).tools}


async def eventually(ask, is_right):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not is_right(await ask()):  # noqa: ASYNC110 (what is awaited is in another process)
            await asyncio.sleep(0.05)
