"""What each adapter adds to a framework's own time, and how long `from broker import Agent, gated` takes.

Median milliseconds, with a scripted model, an embedded broker and every commit synced. The same agent runs bare and
gated, in turns. A turn is one model call and one write. `added_per_call` is per tool call beyond the first in one turn,
so no model call is in it, and `added_per_turn` per turn beyond the first. `gate_alone` is the same work done on a gate
directly. The `large` agent has 100 tools and a 100 kB prompt.
"""

import asyncio
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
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


async def time_framework(build, team: Team, user: str, tools: int, prompt: str, repeats: int) -> dict[str, float]:
    script, times = Script(tools), {False: defaultdict(list), True: defaultdict(list)}
    runs = {gated: build(script, gated) for gated in times}
    for repeat, (name, shape), gated in itertools.product(range(-1, repeats), SHAPES.items(), times):
        script.start(*shape)
        started = time.perf_counter()
        if gated:
            async with team.task("assistant", user, "Help me", conversation=None):
                await runs[gated](prompt)
        else:
            await runs[gated](prompt)
        if repeat >= 0:  # the first warms up
            times[gated][name].append(1000 * (time.perf_counter() - started))
        if script.ran != shape[0] * shape[1]:
            raise RuntimeError(f"{script.ran} tools ran, in {shape}")
    bare, gated = times.values()
    figures = {
        "bare_turn": per_extra(bare, "turns"),
        "added_per_call": per_extra(gated, "calls") - per_extra(bare, "calls"),
        "added_per_turn": per_extra(gated, "turns") - per_extra(bare, "turns"),
        "added_per_short_run": statistics.median(gated["one"]) - statistics.median(bare["one"]),
    }
    return {name: round(value, 2) for name, value in figures.items()}


async def time_gate(hub: Broker, user: str, repeats: int) -> dict[str, float]:
    gate, times = await hub.agent("assistant").aio.start_task(user, "Help me", conversation=None), defaultdict(list)
    for number in range(repeats * EXTRA):
        started = time.perf_counter()
        await (await gate.spend(1000)).settle(100)
        between = time.perf_counter()
        await gate.call("tool_0", {"text": str(number)}, lambda text: "done")
        times["call"].append(time.perf_counter() - between)
        times["turn"].append(time.perf_counter() - started)
    return {name: round(1000 * statistics.median(each), 2) for name, each in times.items()}


def run(quick: bool) -> dict:
    repeats = 5 if quick else 25
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(repeats)]
    figures: dict = {"import_ms": round(1000 * statistics.median(imports))}
    with tempfile.TemporaryDirectory() as folder:
        workspace = harness.make_workspace(Path(folder), policy())
        with Broker.embedded(workspace.policy_path, workspace.folder) as hub:
            team, user = Team(hub.agent, prices={MODEL: (1, 4)}), hub.user("alice", ["employee"])
            figures["gate_alone"] = asyncio.run(time_gate(hub, user, repeats))
            for (name, build), (size, shape) in itertools.product(BUILDERS.items(), SIZES.items()):
                figures[f"{name}_{size}"] = asyncio.run(time_framework(build, team, user, *shape, repeats))
    return figures
