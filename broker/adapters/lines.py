"""Which grant each agent of a run holds.

An agent is looked up by its own name, never by who called it, so a child cannot come by its parent's grant. Grants
live only here, behind a context variable: nothing that a framework saves or shows to a model holds one.
"""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, Self

from broker.adapters.usage import Hold, Prices
from broker.core.reasons import Reason
from broker.gate.agents import Agent
from broker.gate.clients import AgentClient
from broker.gate.errors import Denied
from broker.gate.gates import GateView
from broker.gate.holding import new_id
from broker.gate.jobs import Job

HANDOFF, STEP = "handoff", "step"

log = logging.getLogger("broker.adapters")
_current: ContextVar[Line | None] = ContextVar("broker_line", default=None)


def line_if_any() -> Line | None:
    return _current.get()


def current_line() -> Line:
    if (line := _current.get()) and not line.run.closed:  # work that a block spawned may outlive it
        return line
    raise Denied(Reason.NO_GATE, "run this agent inside `with team.task(...)` or `with team.resume(...)`")


class Run:
    """What all the lines inside one `with` block share."""

    def __init__(self, workload: Callable[[str], AgentClient], prices: Prices, *, resumed: bool) -> None:
        self._workload = workload
        self._pauses: dict[str, str] = {}  # a grant's ID, to the approval that it waits for if that is known
        self.prices = prices
        self.resumed = resumed
        self.closed = False
        self.owner: object = None  # the asyncio task, or else the thread, that is inside the block
        self.ungated: Exception | None = None  # once something that cannot be gated is met, no model is asked again
        self.holds: dict[Hashable, Hold] = {}
        self.questions: dict[tuple[str, str], Job] = {}  # by a grant's ID and the remote agent that awaits its reply

    def workload(self, agent: str, *, blocking: bool) -> Agent:
        return Agent.styled(self._workload(agent), blocking=blocking)

    def pause(self, gate: GateView, approval_id: str = "") -> None:
        self._pauses[gate.id] = approval_id or self._pauses.get(gate.id, "")

    def pause_below(self, gate: GateView) -> str | None:
        """None if nothing is paused at or below this grant."""
        return max((waits for id, waits in self._pauses.copy().items() if id.startswith(gate.id)), default=None)

    def go_on(self, gate: GateView) -> None:
        for id in self._pauses.copy():
            if id.startswith(gate.id):
                self._pauses.pop(id, None)


class Line:
    """One agent at work, and the agents that control passes to from there without a call to return from.

    A task has a line, and so has each call of a tool or a sub-agent, which keeps parallel siblings apart.
    """

    def __init__(self, run: Run, first: GateView, scope: str = "", memo: dict[str, Any] | None = None) -> None:
        """`scope` tells apart the lines that start from one grant. `memo` is the adapter's, to save at a pause."""
        self.run = run
        self.first = self.active = first
        self.memo = {} if memo is None else memo
        self.stop: Exception | None = None  # why one of its agents may not go on; frameworks wrap or swallow it
        self.sent: dict[str, tuple[Any, Job]] = {}  # hand-offs to remote agents that are yet to speak, with the seat
        self._scope = scope
        self._gates = {first.chain[-1]: first}
        self._visits: Counter[str] = Counter()
        self._nonce = new_id()
        self._restored = not run.resumed

    def __enter__(self) -> Self:
        self._outer = _current.get()
        _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.set(self._outer)

    async def find(self, agent: str, *, blocking: bool) -> GateView | None:
        if agent not in self._gates:
            await self._restore(blocking=blocking)
        return self._gates.get(agent)

    async def gate_of(self, agent: str, via: Sequence[str], *, blocking: bool) -> GateView:
        """An agent that starts unannounced is a delegation too: from the last of `via` that is here, down the rest."""
        if not await self.find(agent, blocking=blocking):
            here = max((place for place, name in enumerate(via) if name in self._gates), default=None)
            gate, path = (self.active, ()) if here is None else (self._gates[via[here]], via[here + 1 :])
            for name in (*path, agent):
                gate = await self._join(gate, name, STEP, f"Carry on from {gate.chain[-1]}", None, blocking=blocking)
        return self._gates[agent]

    async def hand_over(self, source: GateView, agent: str, goal: str, input: Any, *, blocking: bool) -> None:
        """Handing back to an agent up the chain ends the jobs below it. Any other hand-off is a new delegation."""
        await self._restore(blocking=blocking)
        held = self._gates.get(agent)
        if held and source.id.startswith(held.id):
            await self._end_jobs(held.id + ".", blocking=blocking)
        elif not (held and held.chain[:-1] == source.chain):  # unless saved state is repeating this very hand-off
            await self._join(source, agent, HANDOFF, goal, input, blocking=blocking)
            if held:
                await quietly(held.styled(blocking=blocking).finish())
        self.active = self._gates[agent]

    async def leave(self, agent: str, *, blocking: bool) -> None:
        """The agent has done its step, unless it has paused."""
        gate = self._gates.get(agent)
        if gate and self.run.pause_below(gate) is None:
            await self._end_jobs(gate.id, blocking=blocking)

    async def close(self, *, blocking: bool, broke: bool = False) -> None:
        if not self._scope:
            await self._restore(blocking=blocking)
        await self._end_jobs(self.first.id, blocking=blocking, broke=broke)

    async def _join(
        self, parent: GateView, agent: str, kind: str, goal: str, input: Any, *, blocking: bool
    ) -> GateView:
        # Hooks that race to seat one agent send one ID, and so get one job.
        id = f"{self._scope}/{kind}/{agent}/{self._nonce}/{self._visits[agent]}"
        return await self._accept(
            await parent.styled(blocking=blocking).delegate(agent, goal, input=input, id=id), blocking
        )

    async def _accept(self, job: Job, blocking: bool) -> GateView:
        gate = await self.run.workload(job.agent, blocking=blocking).accept(job.grant)
        self._gates[job.agent] = gate
        return gate

    async def _restore(self, *, blocking: bool) -> None:
        """The broker knows which hand-offs were open when the run paused."""
        if self._restored:
            return
        holders = [self.first]
        for holder in holders:
            gate = holder.styled(blocking=blocking)
            for id in (await gate.status()).open_jobs:
                if id.startswith((f"{self._scope}/{HANDOFF}/", f"{self._scope}/{STEP}/")):
                    holders.append(await self._accept(await gate.job(id), blocking))
                    if id.startswith(f"{self._scope}/{HANDOFF}/"):
                        self.active = holders[-1]
        self._restored = True

    async def _end_jobs(self, prefix: str, *, blocking: bool, broke: bool = False) -> None:
        ending = [gate for gate in self._gates.copy().values() if gate is not self.first and gate.id.startswith(prefix)]
        for gate in sorted(ending, key=lambda gate: -len(gate.id)):  # children first
            self._gates.pop(gate.chain[-1], None)
            self._visits[gate.chain[-1]] += 1
            if self.active.id.startswith(gate.id):
                self.active = self._gates.get(gate.chain[-2], self.first)
            ender = gate.styled(blocking=blocking)
            await quietly(ender.decline("the run was cut short") if broke else ender.finish())


async def quietly(report: Awaitable[object]) -> None:
    """For telling the broker of what is over, when a refusal could stop nothing. What stays open ends in time."""
    try:
        await report
    except Denied as refusal:
        log.warning("the broker did not take a report: %s", refusal.reason)
