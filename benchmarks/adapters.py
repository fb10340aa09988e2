"""What each adapter adds to a framework's own time, and how long `from broker import Agent, gated` takes.

Median milliseconds, with a scripted model, an embedded broker and every commit synced. The same agent runs bare and
gated, in turns. A call is one write with the model call that asks for it, which takes four commits. `gate_alone` is
that same work done on a gate directly, and `vs_gate_alone` the adapter's added time over it. A parallel call is one
more write in the same turn, where commits are shared. The `large` agent has 100 tools and a 100 kB prompt.
"""

import asyncio
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

from benchmarks import harness
from benchmarks.workers.framework_agents import BUILDERS, MODEL, Script
from broker import Broker
from broker.adapters import Team

EXTRA = 8
SHAPES = {"one": (1, 1), "calls": (1, 1 + EXTRA), "turns": (1 + EXTRA, 1)}  # turns, and calls in each
SIZES = {"small": (1, "Help me"), "large": (100, "Some ordinary words. " * 5000)}
IMPORT = "import time; t = time.perf_counter(); from broker import Agent, gated; print(time.perf_counter() - t)"


def policy() -> dict:
    tools = [f"tool_{number}" for number in range(SIZES["large"][0])]
    return harness.policy() | {
        "tools": {name: {"tier": "write", "returns": [], "args": {"text": {"max_length": 99}}} for name in tools},
        "roles": {"employee": {"tools": tools, "agents": ["assistant"]}},
        "agents": {"assistant": {"entry": True, "tools": tools}},
    }


def per_extra(times: dict[str, list[float]], shape: str) -> float:
    return (statistics.median(times[shape]) - statistics.median(times["one"])) / EXTRA


async def time_gate(team: Team, user: str) -> float:
    async with team.task("assistant", user, "Help me", conversation=None) as task:
        gate, started = task.gate.aio, time.perf_counter()
        for number in range(EXTRA):
            await (await gate.spend(1000)).settle(100)
            await gate.call("tool_0", {"text": str(number)}, lambda text: "done")
        return 1000 * (time.perf_counter() - started) / EXTRA


async def time_framework(build, team: Team, user: str, tools: int, prompt: str, repeats: int) -> dict[str, float]:
    script, times, alone = Script(tools), {False: defaultdict(list), True: defaultdict(list)}, []
    runs = {gated: build(script, gated) for gated in times}
    for repeat in range(-1, repeats):  # the first warms up
        alone.append(await time_gate(team, user))
        for (name, shape), gated in itertools.product(SHAPES.items(), times):
            script.start(*shape)
            started = time.perf_counter()
            async with team.task("assistant", user, "Help me", conversation=None) if gated else nullcontext():
                await runs[gated](prompt)
            if repeat >= 0:
                times[gated][name].append(1000 * (time.perf_counter() - started))
            if script.ran != shape[0] * shape[1]:
                raise RuntimeError(f"{script.ran} tools ran, in {shape}")
    bare, gated = times.values()
    added = per_extra(gated, "turns") - per_extra(bare, "turns")
    figures = {
        "bare_call": per_extra(bare, "turns"),
        "added_per_call": added,
        "added_per_parallel_call": per_extra(gated, "calls") - per_extra(bare, "calls"),
        "added_per_one_call_task": statistics.median(gated["one"]) - statistics.median(bare["one"]),
        "gate_alone": statistics.median(alone),
        "vs_gate_alone": added / statistics.median(alone),
    }
    return {name: round(value, 2) for name, value in figures.items()}


def run(quick: bool) -> dict:
    repeats = 5 if quick else 25
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(repeats)]
    figures: dict = {"import_ms": round(1000 * statistics.median(imports))}
    with tempfile.TemporaryDirectory() as folder:
        workspace = harness.make_workspace(Path(folder), policy())
        with Broker.embedded(workspace.policy_path, workspace.folder) as hub:
            team, user = Team(hub.agent, prices={MODEL: (1, 4)}), hub.user("alice", ["employee"])
            for (name, build), (size, shape) in itertools.product(BUILDERS.items(), SIZES.items()):
                figures[f"{name}_{size}"] = asyncio.run(time_framework(build, team, user, *shape, repeats))
    return figures
