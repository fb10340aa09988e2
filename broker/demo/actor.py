"""What the demo's agents share. Each is a process with its own certificate, and a script in place of a model.

An agent reads its cues from standard input and writes its lines to standard output, one JSON object each. The demo
carries grants from one agent to another over those pipes, as a queue or an HTTP call would.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from broker import Agent, ApprovalRequired, Denied
from broker.demo.tools import Tools
from broker.gate.blocking import Gate, Job

DATA = "acme"


class Actor:
    """A cue names one of the subclass's methods."""

    def __init__(self, name: str, folder: Path) -> None:
        self.folder = folder
        address = json.loads(sys.stdin.readline())["broker"]
        self.agent = Agent.connect(address, credentials=folder / "agents" / name, timeout=30)
        self.tools = Tools(folder / DATA)

    def perform(self) -> None:
        for line in sys.stdin:
            cue = json.loads(line)
            _write({"done": getattr(self, cue["scene"])(**cue["args"])})

    def hand_over(self, job: Job, scene: str = "work", **args: Any) -> None:
        """Send a job's grant to its agent, and wait until that has played its part."""
        _write({"to": job.agent, "scene": scene, "args": {"grant": job.grant, **args}})
        sys.stdin.readline()

    def think(self, gate: Gate, cost_usd: float = 0.004) -> None:
        """Where a model call would be: reserve the most that it may use, and settle to what it did."""
        with gate.spend(tokens=2000, cost_usd=cost_usd) as reservation:
            reservation.settle(tokens=800, cost_usd=cost_usd)

    def say(self, text: str, mark: str = "done") -> None:
        _write({"say": text, "mark": mark})

    def must_ask(self, gate: Gate, tool: str, args: dict[str, Any], why: str) -> str:
        """The approval's ID. The demo fails if the call runs without one."""
        try:
            gate.call(tool, args, getattr(self.tools, tool))
        except ApprovalRequired as pending:
            self.say(why, "waits")
            return pending.approval_id
        raise RuntimeError(f"{tool} ran without approval")

    @contextmanager
    def refused(self, reason: str, attempt: str) -> Iterator[None]:
        """The demo fails unless the broker refuses the block for this very reason."""
        try:
            yield
        except Denied as denial:
            if denial.reason != reason:
                raise
            _write({"say": attempt, "mark": "refused", "reason": denial.reason})
        else:
            raise RuntimeError(f"not refused: {attempt}")


def _write(message: dict[str, Any]) -> None:
    print(json.dumps(message), flush=True)
