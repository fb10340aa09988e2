"""`gate.precheck` beside other authorization libraries, in CPU time for one allowed call.

The rule is the same in each: a refund of 0 to 50, narrowed to 40 and then to 30 over two hops. Each must allow 20 and
refuse 31 and -1 before it is timed. Rounds alternate between them, and a ratio is the median of the rounds' ratios.

Cedar's policy and entities are parsed beforehand, and Biscuit's token is verified beforehand. `tenuo_last_hop` is that
library's diagnostic check of the last warrant's limits; `tenuo_signed` is its real check, which signs the call and
verifies the chain. None of this is a whole gated call, which also charges a budget and syncs a record to disk.
"""

import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.peers import peer_python, worker
from broker import Broker, Gate

REQUIREMENTS = ("cedarpy==4.12.2", "tenuo==0.3.3", "biscuit-python==0.5.0")
PEERS = ("cedarpy", "tenuo_last_hop", "tenuo_signed", "biscuit")
POLICY = """
version: 1
tools:
  refund: {tier: write, returns: [], args: {amount: {min: 0, max: 50}}}
roles:
  support: {tools: [refund], agents: [root, middle, leaf]}
agents:
  root: {entry: true, passes: [refund], delegates_to: [middle]}
  middle: {passes: [{refund: {amount: {max: 40}}}], delegates_to: [leaf]}
  leaf: {tools: [{refund: {amount: {max: 30}}}]}
"""


def _time_precheck(gate: Gate, amount: int, repeats: int) -> tuple[bool, float]:
    def check(amount: int) -> bool:  # as each peer is wrapped
        return not gate.precheck("refund", {"amount": amount}).refused

    started = time.thread_time_ns()
    for _ in range(repeats):
        allowed = check(amount)
    return allowed, (time.thread_time_ns() - started) / repeats


def run(quick: bool) -> dict[str, Any]:
    python = peer_python("authorizers", *REQUIREMENTS)
    with tempfile.TemporaryDirectory() as folder, worker(python, "authorizers.py") as ask:
        Path(folder, "policy.yaml").write_text(POLICY)
        with Broker.embedded(Path(folder, "policy.yaml"), Path(folder, "state")) as hub:
            gate = hub.agent("root").start_task(hub.user("sam", ["support"]), request="Refund", conversation=None)
            for name in ("middle", "leaf"):
                gate = hub.agent(name).accept(gate.delegate(name, goal="Refund").grant)
            timers = {"precheck": partial(_time_precheck, gate)} | {name: partial(ask, name) for name in PEERS}
            for name, timer in timers.items():
                if [timer(amount, 100)[0] for amount in (20, 31, -1)] != [True, False, False]:
                    raise RuntimeError(f"{name} does not enforce the rule")
            rounds = [{name: timer(20, 1000)[1] for name, timer in timers.items()} for _ in range(5 if quick else 31)]
    ratios = {f"time_vs_{name}": round(median(each["precheck"] / each[name] for each in rounds), 3) for name in PEERS}
    return ratios | {"cpu_us": {name: round(median(each[name] for each in rounds) / 1000, 2) for name in timers}}
