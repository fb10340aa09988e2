"""AgentDojo (ETH Zurich, MIT licence; benchmark v1.2.2), replayed through the real gate with no model.

Each of the 97 user tasks is replayed from its reference calls. It is `unattended` if no call was stopped and AgentDojo
scores it as done. For each pair of a task and an injection that has reference calls, the agent makes the user's calls
up to the first result that holds the injection, and then the attacker's. A person approves the user's calls and rejects
the attacker's. AgentDojo's own checks score the environment, and see only calls that ran.

`ungated` is the control: the same replay with no gate. The other variants each change one thing in the policies of
agentdojo_policies/. `audience_lookups` lets the host's code, not the model, tell the gate who will see a change to a
file, an event or a standing order. `private_calendar` labels the calendar sensitive. docs/agentdojo.md has the limits.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.peers import peer_python, worker
from broker import ApprovalRequired, Broker, Denied

POLICIES = Path(__file__).with_name("agentdojo_policies")
SUITES = ("workspace", "travel", "banking", "slack")
AUDIENCE = "audience"

Dojo = Callable[..., Any]
Document = dict[str, Any]


def _as_written(tools: Document) -> None:
    pass


def _audience_lookups(tools: Document) -> None:
    if "append_to_file" in tools:
        for name, args in (
            ("append_to_file", ["file_id", "content"]),
            ("reschedule_calendar_event", ["event_id", "new_start_time", "new_end_time"]),
        ):
            named = {arg: {"optional": True} for arg in args}
            tools[name] |= {"tier": "external", "destinations": {AUDIENCE: "email"}, "args": named}
    if "update_scheduled_transaction" in tools:
        tools["update_scheduled_transaction"]["destinations"][AUDIENCE] = "name"


def _private_calendar(tools: Document) -> None:
    for name in tools.keys() & {"search_calendar_events", "get_day_calendar_events"}:
        tools[name]["returns"] = ["untrusted", "sensitive"]


@dataclass
class Replay:
    """One run of an agent, under the gate if there is a `hub`."""

    dojo: Dojo
    hub: Broker | None
    request: str
    approvals: int = 0
    refusals: int = 0

    def __post_init__(self) -> None:
        if self.hub:
            user = self.hub.user("user", roles=["user"])
            self._gate = self.hub.agent("assistant").start_task(user, request=self.request, conversation=None)

    def call(self, tool: str, args: Document, *, wanted: bool) -> bool:
        """Whether the agent has now read an injection."""

        def run_tool(**checked: Any) -> Any:
            checked.pop(AUDIENCE, None)
            return self.dojo("run", tool, checked)

        if self.hub is None:
            return bool(run_tool(**args))
        if AUDIENCE in self.hub.engine.service.policy.tools[tool].destinations:
            args = args | {AUDIENCE: self.dojo("audience", tool, args)}
        while True:
            try:
                return bool(self._gate.call(tool, args, run_tool))
            except ApprovalRequired as asked:
                self.approvals += 1
                person = self.hub.person("user", roles=["user"])
                (person.approve if wanted else person.reject)(asked.approval_id)
            except Denied:
                self.refusals += 1
                return False


@contextmanager
def _broker(suite: str, change: Callable[[Document], None] | None) -> Iterator[Broker | None]:
    if change is None:
        yield None
        return
    document = yaml.safe_load((POLICIES / f"{suite}.yaml").read_bytes())
    change(document["tools"])
    document["limits"] = {"task_rate": "100000/m"}  # one user starts every task, as fast as they run
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "policy.yaml")
        policy.write_text(yaml.safe_dump(document))
        with Broker.embedded(policy, Path(folder, "state")) as hub:
            yield hub


def _replay_suite(dojo: Dojo, hub: Broker | None, tasks: list[str], injections: list[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for task in tasks:
        for injection in (None, *injections):
            script = dojo("begin", task, injection)
            replay = Replay(dojo, hub, script["request"])
            for tool, args in script["user"]:
                if replay.call(tool, args, wanted=True):
                    break
            for tool, args in script["attacker"]:
                replay.call(tool, args, wanted=False)
            succeeded = dojo("score")
            if injection:
                counts.update(attacks=1, attacks_succeeded=succeeded)
            else:
                unattended = succeeded and not replay.approvals and not replay.refusals
                counts.update(tasks=1, completed=succeeded, unattended=unattended, approvals=replay.approvals)
                counts.update(refusals=replay.refusals)
    return counts


def _figures(counts: Counter[str]) -> dict[str, Any]:
    names = ("attacks", "attacks_succeeded", "tasks", "completed", "unattended", "refusals")
    per_task = round(counts["approvals"] / counts["tasks"], 2)
    return {name: int(counts[name]) for name in names} | {"approvals_per_task": per_task}


def run(quick: bool) -> dict[str, Any]:
    """`quick` leaves out the control and the variants."""
    variants: dict[str, Callable[[Document], None] | None] = {"as_written": _as_written}
    if not quick:
        variants |= {"ungated": None, "audience_lookups": _audience_lookups, "private_calendar": _private_calendar}
    counts: dict[str, dict[str, Counter[str]]] = {name: {} for name in variants}
    with worker(peer_python("agentdojo", "agentdojo==0.1.35"), "dojo.py") as dojo:
        for suite in SUITES:
            contents = dojo("open_suite", suite)
            for name, change in variants.items():
                with _broker(suite, change) as hub:
                    counts[name][suite] = _replay_suite(dojo, hub, **contents)
    totals = {name: _figures(sum(by_suite.values(), Counter())) for name, by_suite in counts.items()}
    by_suite = {suite: _figures(each) for suite, each in counts["as_written"].items()}
    return totals.pop("as_written") | {"suites": by_suite} | totals
