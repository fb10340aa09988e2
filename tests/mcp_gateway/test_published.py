"""The official client, through `broker mcp stdio`, to the protocol's own reference servers."""

import asyncio
import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import AsyncExitStack
from functools import partial

import pytest
import yaml
from mcp import Client, MCPError, StdioServerParameters, types

from broker.audit.events import Filter
from broker.cli.session import session
from broker.mcp.visits import look
from broker.v1 import mcp_pb2 as pb
from broker.workspace import Workspace
from tests.docs import test_manual as manual
from tests.mcp_gateway.support import (
    PUBLISHED,
    ROOT,
    Gated,
    data,
    error_of,
    eventually,
    names,
    policy,
    published,
    refusal,
)
from tests.sandbox.needs import need_sandbox
from tests.support.fleet import PATIENCE_SECONDS, cli, write_policy


def over_stdio(*options, **client):
    arguments = ["-m", "broker", "mcp", "stdio", *map(str, options)]
    return Client(StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ)), **client)


async def test_tools_prompts_and_resources_of_a_shared_broker(tmp_path):
    tools = {
        "get-sum": {"mcp": "everything", "args": {"a": {"min": 0, "max": 10}}},
        "get-structured-content": {"mcp": "everything"},
        "get-tiny-image": {"mcp": "everything"},
        "long": {"mcp": {"server": "everything", "tool": "trigger-long-running-operation"}, "tier": "write"},
        "weather": {"mcp": {"server": "everything", "prompt": "args-prompt"}},
        "documents": {
            "mcp": {"server": "everything", "resources": True},
            "args": {"uri": {"pattern": r".*/features\.md"}},
        },
    }
    heard = defaultdict(asyncio.Event)

    async def hear(message=None, *_, **__):
        heard[getattr(message, "method", "progress")].set()

    with Gated(tmp_path, policy({"everything": {"command": published("everything")}}, tools)) as gated:
        gated.approve("everything")
        (tmp_path / "user").write_text(gated.user("alice", ["staff"]))
        signed_in = ("--credentials", gated.workspace.enroll("assistant"), "--user-token-file", tmp_path / "user")
        async with over_stdio("--url", gated.url, *signed_in, mode="legacy", message_handler=hear) as client:
            assert await names(client) == {"get-sum", "get-structured-content", "get-tiny-image", "long"}
            assert "is 5" in (await client.call_tool("get-sum", {"a": 2, "b": 3})).content[0].text
            assert await error_of(client, "get-sum", a=11, b=3) == "argument_not_allowed"
            assert await error_of(client, "get-env") == "tool_not_allowed"
            assert (
                "temperature"
                in (await client.call_tool("get-structured-content", {"location": "Chicago"})).structured_content
            )
            assert "image" in {block.type for block in (await client.call_tool("get-tiny-image")).content}

            assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["weather"]
            assert "Oslo" in (await client.get_prompt("weather", {"city": "Oslo"})).messages[0].content.text
            [resource] = (await client.list_resources()).resources
            assert "Features" in (await client.read_resource(resource.uri)).contents[0].text
            with pytest.raises(MCPError, match="tool_not_allowed"):
                await client.read_resource(resource.uri.replace("features", "architecture"))

            async with asyncio.timeout(PATIENCE_SECONDS):
                call = asyncio.create_task(client.call_tool("long", {"duration": 100, "steps": 2000}, None, hear))
                await heard["progress"].wait()
                call.cancel()
                with gated.operator as operator:
                    cancelled = partial(asyncio.to_thread, operator.audit.search, Filter(outcome="cancelled"))
                    await eventually(cancelled, lambda found: found.events)
                    heard.clear()
                    operator.rpc(
                        "Mcp.RevokeDefinitions", pb.DefinitionsRequest(server="everything", tools={"long": ""})
                    )
                await heard["notifications/tools/list_changed"].wait()
        assert gated.replayed("alice")["resources_listed"] == 1


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_manuals_policy_with_an_approval_while_the_client_runs(tmp_path, mode):
    (notes := tmp_path / "notes").mkdir()
    (notes / "a.txt").write_text("Hello")
    [text] = manual.blocks("docs/mcp.md", "yaml")
    document = yaml.safe_load(text.replace("/srv/notes", str(notes)))
    document["mcp_servers"]["files"]["command"][:1] = published("filesystem")
    workspace = Workspace.create(tmp_path / "state", write_policy(tmp_path / "policy.yaml", document))
    told = asyncio.Event()

    async def hear(message):
        if isinstance(message, types.ToolListChangedNotification):
            told.set()

    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(over_stdio("--dir", workspace.folder, mode=mode, message_handler=hear))
        changes = mode == "auto" and await stack.enter_async_context(client.listen(tools_list_changed=True))
        assert await names(client) == set()
        await look(workspace, "files", again=False)
        with session(None, workspace.folder) as admin:
            [seen] = admin.rpc("Mcp.ListServers", pb.ListServersRequest()).servers
            hashes = {each.tool: each.hash for each in seen.definitions if each.tool}
            admin.rpc("Mcp.ApproveDefinitions", pb.DefinitionsRequest(server="files", tools=hashes))
        await asyncio.wait_for(anext(changes) if changes else told.wait(), PATIENCE_SECONDS)
        assert await names(client) == {"read_text_file", "write_file"}
        assert (await client.call_tool("read_text_file", {"path": "a.txt"})).content[0].text == "Hello"
        assert await error_of(client, "write_file", path="a.txt", content="") == "approval_required"


def git(folder, *arguments):
    return subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository(tmp_path):
    """A project with the shipped policy in force, and the broker's own folder inside it, where it often ends up."""
    need_sandbox()
    root = tmp_path / "project"
    git(tmp_path, "init", "-q", "-b", "main", root)
    git(root, "init", "-q", "--bare", "origin")
    git(root, "config", "remote.origin.url", f"{root}/origin")
    for hook in ("pre-commit", "pre-push"):  # as if they ran the tests
        (root / ".git/hooks" / hook).write_text("#!/bin/sh\ntouch hook-ran\n")
        (root / ".git/hooks" / hook).chmod(0o755)
    (root / ".env.example").write_text("KEY=")
    git(root, "add", ".env.example")
    (root / ".env").write_text("KEY=canary")
    (root / "old.txt").write_text("old")
    (root / "innocent").symlink_to(".env")
    shipped = yaml.safe_load((ROOT / "policies/coding-agent.yaml").read_text().replace("/srv/workspace", str(root)))
    files = shipped["mcp_servers"]["files"]
    files["command"][:1] = command = published("filesystem")
    files["sandbox"]["read"] = [str(PUBLISHED), command[0]]
    Workspace.create(root / "state", write_policy(tmp_path / "policy.yaml", json.dumps(shipped)))
    review = cli("mcp", "diff", "files", "--json", cwd=root)
    assert cli("mcp", "approve", "files", "--hash", json.loads(review.stdout)["hash"], cwd=root).returncode == 0
    return root


def test_the_shipped_policy_passes_its_own_examples():
    assert cli("policy", "test", ROOT / "policies/coding-agent.yaml").stdout == "18 passed, 0 failed\n"


async def test_a_coding_agent_under_the_shipped_policy(repository):
    async def run(tool, *command):
        return await client.call_tool(tool, {"command": command})

    async def approved(tool, *command):
        pending = refusal(await run(tool, *command))
        with session(None, repository / "state", name="dev", roles=["developer"], in_tenant="local") as person:
            person.approve(pending["approval_id"])
        return data(await run(tool, *command))

    async with over_stdio("--dir", repository / "state") as client:
        assert len(await names(client)) == 11
        for text in ("1", "2", "1"):
            assert not (await client.call_tool("write_file", {"path": "app.py", "content": f"print({text})"})).is_error
        assert (await client.call_tool("read_text_file", {"path": "app.py"})).content[0].text == "print(1)"
        for path in (".env", "innocent", "../policy.yaml", "state/keys/secret"):
            assert await error_of(client, "read_text_file", path=path) == "argument_not_allowed"
        assert await error_of(client, "write_file", path=".git/hooks/pre-push", content="") == "argument_not_allowed"

        code = "import app, os; print(open('.env').read(), os.listdir('state')); open('/tmp/out/a.png', 'w').write('x')"
        ran = await client.call_tool("run_python", {"code": code})
        assert (json.loads(ran.content[0].text)["stdout"], ran.content[1].type) == ("1\n []\n", "image")
        assert "app.py" in data(await run("run_command", "git", "status"))["stdout"]
        assert refusal(await run("run_command", "git", "push"))["error"] == "argument_not_allowed"

        await run("git_commit", "git", "add", "app.py")
        await run("git_commit", "git", "add", ".env.example")  # hidden, which git must not take for emptied
        assert data(await run("git_commit", "git", "commit", "-m", "Add app"))["exit_code"] == 0
        assert (await approved("delete", "rm", "old.txt"))["exit_code"] == 0
        commit = git(repository, "rev-parse", "HEAD").strip()
        await run("git_branch", "git", "switch", "-c", commit)
        assert data(await run("git_commit", "git", "commit", "--allow-empty", "-m", "Unreviewed"))["exit_code"] == 0
        assert (await approved("git_push", "git", "push", "origin", f"{commit}^0:refs/heads/main"))["exit_code"] == 0
    assert git(repository / "origin", "log", "--format=%s", "main") == "Add app\n"
    assert git(repository / "origin", "show", "main:.env.example") == "KEY="
    assert not (repository / "hook-ran").exists()
    assert not (repository / "old.txt").exists() and (repository / ".env").read_text() == "KEY=canary"
