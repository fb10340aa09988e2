"""What an application holds: the workloads of its agents, and a task around each run."""

import asyncio
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from broker.adapters.lines import Line, Run, line_if_any, quietly
from broker.adapters.usage import Prices, Rates
from broker.core.reasons import Reason
from broker.errors import InputError
from broker.gate.agents import Agent
from broker.gate.clients import Addresses, AgentClient
from broker.gate.errors import Denied
from broker.gate.gates import Gate, GateView
from broker.gate.link import run_inline


class Team:
    """The agents that run in this process. It holds no user's state, so one serves any number of users at once."""

    def __init__(self, workload: Callable[[str], AgentClient], *, prices: Mapping[str, Rates] | None = None) -> None:
        """`workload` gives an agent's connection by name, as `hub.agent` does.

        `prices` gives a model's dollars per million input and output tokens, where list prices will not do.
        """
        self._workload = functools.cache(workload)
        self._prices = Prices(prices or {})
        self._connections = ExitStack()

    @classmethod
    def connect(
        cls,
        address: Addresses,
        credentials: str | os.PathLike[str],
        *,
        prices: Mapping[str, Rates] | None = None,
        **options: Any,
    ) -> Self:
        """`credentials` holds a folder for each agent, from `broker agent enroll`. Options are `Agent.connect`'s."""

        def connection(name: str) -> AgentClient:
            return team._connections.enter_context(Agent.connect(address, Path(credentials, name), **options))

        team = cls(connection, prices=prices)
        return team

    def close(self) -> None:
        """Close the connections that `connect` opened."""
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def task(
        self, agent: str, user: str | None = None, request: str = "", *, conversation: str | None, **options: Any
    ) -> Task:
        """A new task, which the entry `agent` starts for a user. The arguments are those of `Agent.start_task`."""
        run = Run(self._workload, self._prices, resumed=False)
        return Task(run, agent, lambda entry: entry.start_task(user, request, conversation=conversation, **options))

    def resume(self, agent: str, grant: str) -> Task:
        """A task that was paused, in this process or another. `grant` is its `Task.grant`."""
        return Task(Run(self._workload, self._prices, resumed=True), agent, lambda entry: entry.accept(grant))


class Task:
    """Run the framework inside `with` or `async with`. Leaving the block finishes the task, unless the run has paused.

    A run that raises leaves it open too, so that a retry under `Team.resume` repeats no side effect.
    """

    gate: GateView
    """The entry agent's."""

    def __init__(self, run: Run, agent: str, opening: Callable[[Agent], Awaitable[Gate]]) -> None:
        self._run = run
        self._agent = agent
        self._opening = opening
        self._kept = False
        self.finished = False

    @property
    def grant(self) -> str:
        """The string to keep for `Team.resume`, apart from the framework's saved state."""
        return self.gate.grant

    @property
    def trace_id(self) -> str:
        return self.gate.trace_id

    def keep_open(self) -> None:
        """Leave the task open after the block, for a pause that the adapter cannot see or for another run."""
        self._kept = True

    async def _enter(self, *, blocking: bool) -> Self:
        self._run.owner, outer = _owner(), line_if_any()
        if self._run.closed:
            raise InputError("this task's block has run already: use team.resume(agent, task.grant)")
        if outer and not outer.run.closed and outer.run.owner is self._run.owner:
            # Generators share their caller's context, so two that take turns would each go on in the other's task.
            raise InputError("another task is open here: give each its own asyncio task or thread")
        self.gate = await self._opening(self._run.workload(self._agent, blocking=blocking))
        self._line = Line(self._run, self.gate).__enter__()
        return self

    async def _exit(self, error: BaseException | None, *, blocking: bool) -> None:
        self._line.__exit__()
        self._run.closed = True
        await quietly(self._end(error or self._run.ungated, blocking=blocking))
        stop = self._run.ungated or self._line.stop
        if stop and (error.__cause__ is stop if error else self._run.ungated):  # the framework wrapped or hid it
            raise stop from None

    async def _end(self, error: BaseException | None, *, blocking: bool) -> None:
        gate, stop = self.gate.styled(blocking=blocking), self._line.stop
        if error and isinstance(stop, Denied) and stop.reason not in (Reason.UNAVAILABLE, Reason.OVERLOADED):
            await gate.decline(stop.reason)
            self.finished = True
        elif not (self._kept or self._run.pause_below(gate) is not None or (await gate.status()).approvals):
            await self._line.close(blocking=blocking, broke=error is not None)
            if error is None:
                await gate.finish()
                self.finished = True

    def __enter__(self) -> Self:
        return run_inline(self._enter(blocking=True))

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        run_inline(self._exit(error, blocking=True))

    async def __aenter__(self) -> Self:
        return await self._enter(blocking=False)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._exit(error, blocking=False)


def _owner() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return threading.current_thread()
