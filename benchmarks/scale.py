"""Whether anything slows down as things grow, and what a user waits for.

`large_vs_empty`: a whole small task (start, delegate, accept, a side effect, finish) through the blocking gate over
mTLS, one request at a time, on a store of a million records against an empty one, in turns. The ratio of the medians.
`call_ms`: a whole gated call (Admit and Report, each synced) over mTLS, one at a time, on the large store.
`start_ms`: a new Python process, with that of one that does nothing beside it. Medians.
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import harness
from broker import Agent
from broker.workspace import Workspace

_numbers = itertools.count()
STARTS = {
    "python": ["-c", "pass"],
    "broker_help": ["-m", "broker", "--help"],
    "import_agent_gated": ["-c", "from broker import Agent, gated"],
}


class Caller:
    def __init__(self, workspace: Workspace, address: str) -> None:
        self._user = workspace.issuer.user_token("alice", ["employee"], "42")
        self._orchestrator, self._tickets = (
            Agent.connect(address, workspace.enroll(name)) for name in ("orchestrator", "tickets")
        )

    def gates(self):
        root = self._orchestrator.start_task(self._user, "Help", conversation=None)
        return root, self._tickets.accept(root.delegate("tickets", goal="File a ticket").grant)

    def whole_task(self) -> None:
        root, gate = self.gates()
        gate.finish(file_ticket(gate))
        root.finish()


def file_ticket(gate) -> str:
    return gate.call("create_ticket", {"title": f"Ticket {next(_numbers)}", "queue": "it"}, lambda **args: "INC-1")


def milliseconds(work) -> float:
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)


def run(quick: bool) -> dict:
    records, turns = (50_000, 100) if quick else (1_000_000, 600)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        empty, large = (harness.make_workspace(folder / name, harness.policy()) for name in ("empty", "large"))
        harness.fill(large, records)
        size = Path(large.store_url).stat().st_size
        callers = [Caller(each, stack.enter_context(harness.served(each))) for each in (empty, large)]
        times = [[milliseconds(caller.whole_task) for caller in callers] for _ in range(turns)]
        on_empty, on_large = (statistics.median(column) for column in zip(*times, strict=True))
        _, gate = callers[1].gates()
        calls = statistics.quantiles([milliseconds(lambda: file_ticket(gate)) for _ in range(5 * turns)], n=100)

    def start(arguments: list[str]) -> float:
        command = [sys.executable, *arguments]
        return statistics.median(
            milliseconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(9)
        )

    return {
        "large_vs_empty": round(on_large / on_empty, 3),
        "records": records,
        "bytes_per_record": size // records,
        "task_ms": {"empty": round(on_empty, 2), "large": round(on_large, 2)},
        "call_ms": {"median": round(calls[49], 2), "p99": round(calls[98], 2)},
        "start_ms": {name: round(start(arguments)) for name, arguments in STARTS.items()},
    }
