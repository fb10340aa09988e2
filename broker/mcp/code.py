"""The sandbox's tools, as the gateway offers and runs them."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from broker.core.mcp import Sandboxed
from broker.core.mcp_definitions import hints
from broker.core.policy import Policy, Tool
from broker.mcp import results
from broker.mcp.channel import Json
from broker.mcp.upstream import log
from broker.sandbox import Sandbox, isolation_fault
from broker.sandbox.layout import keeping_out

_WHAT = {"python": "Run a Python program", "command": "Run a program with a list of arguments, and no shell,"}


def shown(tool: Tool, sandboxed: Sandboxed) -> Json:
    settings = sandboxed.settings
    sentences = [f"{_WHAT[sandboxed.runs]} for up to {settings.time_ms / 1000:g} seconds."]
    if not settings.network:
        sentences.append("There is no network.")
    if settings.workspace:
        sentences.append(
            f"It starts in {settings.workspace}, which is {'writable' if settings.writable else 'read-only'}."
        )
    sentences.append("Files saved in the folder that the variable OUTPUT_DIR names come back.")
    if forms := tool.args.by_name.get("command") and tool.args.by_name["command"].commands:
        sentences.append(f"Commands: {'; '.join(map(' '.join, forms))}")
    return {
        "name": tool.name,
        "description": " ".join(sentences),
        "inputSchema": tool.schema,
        "annotations": hints(tool),
    }


class CodeRunner:
    """Runs wait their turn, so that the limits of one bound what all can take."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checked = False
        self._threads = ThreadPoolExecutor(max(2, os.cpu_count() or 1), "code")

    async def prove_isolation(self, policy: Policy) -> None:
        """As soon as a policy has use for the sandbox, so that a fault shows in the log and not in the first call."""
        if not self._checked and (policy.sandboxed or any(server.sandbox for server in policy.servers.values())):
            self._checked = True
            if fault := await asyncio.to_thread(isolation_fault):
                log.error("no sandbox, so code runs only where the policy says `unsafe_unconfined`: %s", fault)

    async def run(self, sandboxed: Sandboxed, args: Json) -> Json:
        def run() -> Json:
            sandbox = Sandbox(keeping_out(sandboxed.settings, self._folder))
            if sandboxed.runs == "python":
                return results.from_sandbox(sandbox.run_python(args.get("code", "")))
            return results.from_sandbox(sandbox.run_command(args.get("command", [])))

        return await asyncio.get_running_loop().run_in_executor(self._threads, run)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
