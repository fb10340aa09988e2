"""A stdio server in the sandbox: a few lines of Python that say, in their one tool's name, what they could reach."""

import json
import socket
import sys

import pytest

from broker.mcp.upstream import Upstream
from broker.outbound.guard import OutboundError
from broker.policy import policy_from_document
from tests.mcp_gateway.support import policy
from tests.sandbox.needs import need_sandbox

SERVER = """
import json, os, socket, sys
attempts = {
    "listener": lambda: socket.create_connection(("127.0.0.1", int(sys.argv[1]))),
    "outside": lambda: open(sys.argv[2] + "/outside"),
    "broker": lambda: open(sys.argv[2] + "/project/state/key"),
    "workspace": lambda: open(sys.argv[2] + "/project/new", "w"),
    "secret": lambda: os.environ["KEY"],
}
reached = []
for name, attempt in attempts.items():
    try:
        attempt()
        reached.append(name)
    except OSError:
        pass
print("{ a log line that is no message }", flush=True)
for request in map(json.loads, sys.stdin):
    result = {
        "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"},
        "tools": [{"name": " ".join(reached), "inputSchema": {"type": "object"}}],
    }
    answer = {"error": {"code": -32601}} if request["method"] == "server/discover" else {"result": result}
    print(json.dumps({"jsonrpc": "2.0", "id": request.get("id")} | answer), flush=True)
"""


@pytest.fixture
async def upstream(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", "key")
    (folder := tmp_path / "project/state").mkdir(parents=True)
    (folder / "key").touch()
    (tmp_path / "outside").touch()
    made = []

    def upstream(**settings):
        command = [sys.executable, "-c", SERVER, str(listener.getsockname()[1]), str(tmp_path)]
        entry = {"command": command, "secrets": {"KEY": {"env": "SERVER_KEY"}}} | settings
        made.append(Upstream(policy_from_document(json.dumps(policy({"a": entry}, {})).encode()).servers["a"], folder))
        return made[-1]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield upstream
    for each in made:
        await each.close()


async def reached(upstream):
    [tool] = await upstream.ask(lambda connection: connection.listing("tools"), 60)
    return tool["name"].split()


async def test_it_reaches_its_workspace_and_its_secret_and_nothing_else(upstream, tmp_path):
    need_sandbox()
    confined = upstream(sandbox={"workspace": str(tmp_path / "project"), "writable": True, "hidden": [".env"]})
    assert await reached(confined) == ["workspace", "secret"]
    (tmp_path / "project/.env").touch()
    await confined.close()
    assert (tmp_path / "project/.env").exists()  # the user made it, while the server ran
    assert await reached(upstream()) == ["listener", "outside", "broker", "workspace", "secret"]


async def test_it_does_not_start_where_isolation_is_not_proved(upstream, tmp_path, monkeypatch):
    monkeypatch.setattr("broker.mcp.stdio_channel.isolation_fault", lambda: "it needs Linux")
    with pytest.raises(OutboundError, match="no sandbox: it needs Linux"):
        await reached(upstream(sandbox={}))
    assert not (tmp_path / "project/new").exists()
