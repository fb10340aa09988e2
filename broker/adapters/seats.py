"""All that an adapter does on an agent's behalf. An adapter only translates its framework's hooks into these calls."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from broker.adapters.lines import Line, current_line, line_if_any, quietly
from broker.adapters.outlines import Schema, Ungated, policy_name
from broker.adapters.usage import Hold, Usage, expected_usage
from broker.core import jsontext
from broker.core.policy import Tier
from broker.core.reasons import Reason
from broker.gate import results
from broker.gate.errors import ApprovalRequired, Denied, ToolFailed
from broker.gate.gates import GateView
from broker.gate.jobs import Job
from broker.gate.link import run_inline

Pauses = tuple[type[BaseException], ...]
"""The exceptions by which a framework stops a call in order to run it again later."""

GOAL_ARGUMENTS = ("goal", "input", "request")


class ToolCall(NamedTuple):
    """What a model asked for."""

    tool: str
    args: Any
    id: str
    """The same when saved state is replayed, and another each time that the model asks."""
    schema: Schema | None = None

    @property
    def key(self) -> str:
        """Some models number their calls afresh in each turn, so an ID alone will not do."""
        return jsontext.digest(json.dumps(self[:3], sort_keys=True, default=repr).encode())[:32]


def for_model(refusal: Denied) -> str:
    return json.dumps(refusal.for_model())


def parse_arguments(text: str) -> Any:
    """What is not JSON goes on as text, for the broker to refuse."""
    try:
        return json.loads(text or "{}")
    except ValueError, RecursionError:
        return text


async def seat_of(agent: str, via: Sequence[str] = (), *, blocking: bool = False) -> Seat:
    """Raises Denied outside a task, or if the agent may not take part in it. See `Line.gate_of` for `via`."""
    line = current_line()
    with _stopping(line):
        return Seat(line, await line.gate_of(agent, via, blocking=blocking), blocking=blocking)


def active_seat(*, blocking: bool = False) -> Seat:
    """For a hook that is not told whose it is."""
    line = current_line()
    return Seat(line, line.active, blocking=blocking)


def require_gated(agent: str) -> None:
    """For an agent with no gate that is about to start. Inside a task, the policy must name it for one above it."""
    if line_if_any():
        seat, path = active_seat(), f"agent:{policy_name(agent)}"
        if not any(path in seat.gate.ungated(above) for above in seat.gate.chain):
            seat.require_named({seat.agent: [path]})


async def settle(key: Hashable, usage: Usage | None) -> None:
    """After a model call. One that fails, or reports no usage, has spent all that was reserved."""
    run = current_line().run
    if hold := run.holds.pop(key, None):
        known = usage if usage and usage.input + usage.output else None
        used = (known.input + known.output, run.prices.cost_usd(hold.model, known)) if known else ()
        await quietly(hold.reservation.settle(*used))


class Seat:
    """One agent's place in a run. With `blocking`, no method suspends, and `run_inline` runs it."""

    def __init__(self, line: Line, gate: GateView, *, blocking: bool) -> None:
        self.line = line
        self.gate = gate.styled(blocking=blocking)
        self.agent = gate.chain[-1]
        self._blocking = blocking

    # Before and around a model call

    def require_named(self, paths: Mapping[str, Iterable[str]]) -> None:
        """Refuse to go on unless the policy names each of these agents' paths that cannot be gated."""
        unnamed = {agent: set(names) - set(self.gate.ungated(agent)) for agent, names in paths.items()}
        if any(unnamed.values()):
            raise self.stop_for({agent: names for agent, names in unnamed.items() if names})

    def stop_for(self, paths: Mapping[str, Iterable[str]]) -> Ungated:
        """Noted on the run too, since frameworks turn what a tool raises into text for the model."""
        self.line.stop = self.line.run.ungated = error = Ungated(paths)
        return error

    def injected(self, tool: str) -> dict[str, str]:
        """The arguments that come from the grant, with their values."""
        rule = self.gate.rule(tool)
        return {name: self.gate.facts.get(fact, "") for name, fact in rule.inject.items()} if rule else {}

    def shown(self, tool: str, schema: Schema) -> Schema:
        """Without the injected arguments, since a model that gives one is refused."""
        if not (hidden := self.injected(tool)):
            return schema
        return schema | {
            "properties": {name: each for name, each in schema.get("properties", {}).items() if name not in hidden},
            "required": [name for name in schema.get("required") or () if name not in hidden],
        }

    async def reserve(self, key: Hashable, model: str, prompt: Any, max_output: int | None) -> None:
        """Count a step, and hold what the call may use until `settle(key)`. Raises Denied if it does not fit."""
        run, usage = self.line.run, expected_usage(prompt, max_output)
        if run.ungated:
            self.line.stop = run.ungated
            raise run.ungated
        run.go_on(self.gate)  # a model is asked only once its earlier calls are answered
        reservation = self.gate.spend(usage.input + usage.output, run.prices.cost_usd(model, usage))
        with _stopping(self.line):
            try:
                await reservation
            except Denied as refusal:
                if refusal.reason is not Reason.LOOP_WARNING:
                    raise
                await reservation  # a warning leaves one more step
        run.holds[key] = Hold(model, reservation)

    # Tools

    async def call(self, call: ToolCall, run: Callable[[dict[str, Any]], Awaitable[Any]], pauses: Pauses = ()) -> Any:
        """`run(checked_args)` if the broker allows it. A repeat gets the stored result, as plain JSON values."""
        paused: BaseException | None = None

        async def tool(**checked: Any) -> Any:
            nonlocal paused
            with Line(self.line.run, self.gate, call.key) as line, self.gate:
                try:
                    value = await run(checked)
                except pauses as pause:
                    paused = pause
                    raise ToolFailed("paused by the framework, which will run it again") from None
                except Exception:
                    await line.close(blocking=self._blocking, broke=True)
                    raise
            await line.close(blocking=self._blocking)
            return value

        fn = (lambda **checked: run_inline(tool(**checked))) if self._blocking else tool
        with self._noting(pauses):
            try:
                return await self.gate.call(call.tool, _with_defaults(call, self), fn, self._id(call))
            except ToolFailed:
                if paused:
                    raise paused from None
                raise

    async def must_wait(self, call: ToolCall) -> bool:
        """Whether `call` would raise ApprovalRequired. If so, the approval is open from now."""
        try:
            with self._noting(()):
                await self.gate.ask_ahead(call.tool, _with_defaults(call, self), self._id(call))
        except Denied as refusal:
            return isinstance(refusal, ApprovalRequired)
        return False

    async def no_such_tool(self, tool: str, args: Any) -> Denied:
        """The model made up a name. The broker hears of it, unless it would allow a tool of that name."""
        try:
            if self.gate.rule(tool) is None:
                await self.gate.call(tool, args if isinstance(args, dict) else {}, _missing)
        except Denied as refusal:
            return refusal
        except ToolFailed:
            pass
        return Denied(Reason.TOOL_NOT_ALLOWED, "the agent has no such tool")

    # Other agents

    async def delegate(
        self,
        agent: str,
        call: ToolCall,
        run: Callable[[], Awaitable[Any]],
        pauses: Pauses = (),
        *,
        memo: dict[str, Any] | None = None,
        resumable: bool = True,
    ) -> Any:
        """`run()` a sub-agent under a grant of its own. A repeat takes up the same job, or gets its result.

        A child that returns while a person is awaited has not finished: this raises ApprovalRequired, and keeps the
        job open if the framework is `resumable` from there.
        """
        goal, input = handoff_of(call)
        with self._noting(pauses):
            job = await self.send(agent, goal, input, call.key)
            if job.ended or not job.grant:
                return await self.answer_of(job)
            child = await self.line.run.workload(agent, blocking=self._blocking).accept(job.grant)
            line = Line(self.line.run, child, memo=memo)
            line.run.go_on(child)
            try:
                with line, child:
                    value = await run()
            except pauses:
                raise
            except asyncio.CancelledError:
                await quietly(job.cancel())
                raise
            except Exception as error:
                if not (line.stop or isinstance(error, Denied)):
                    await quietly(child.fail(type(error).__name__))
                    raise
                line.stop = line.stop or error
            if line.stop:
                await quietly(child.decline(getattr(line.stop, "reason", "it would use what cannot be gated")))
                raise line.stop
            try:
                if (approval_id := line.run.pause_below(child)) is not None:
                    raise ApprovalRequired(Reason.APPROVAL_REQUIRED, f"{agent} has paused", approval_id=approval_id)
                await line.close(blocking=self._blocking)
                await child.finish(json.loads(results.as_json(value)))
            except Denied as refusal:
                if not (resumable and isinstance(refusal, ApprovalRequired)):
                    await quietly(job.cancel())
                raise
            return value

    async def send(self, agent: str, goal: str, input: Any, id: str) -> Job:
        """A new job, or the reply to a remote agent that has asked this one a question."""
        questions, key = self.line.run.questions, (self.gate.id, agent)
        with self._noting(()):
            if (job := questions.get(key)) is None or job.id == id:
                return await self.gate.delegate(agent, goal, input=input, id=id)
            await job.reply(goal, input=input, id=id)
        questions.pop(key, None)
        return job

    async def answer_of(self, job: Job) -> Any:
        """Its result, or the question that a remote agent asks first."""
        try:
            return await job.result()
        except Denied as refusal:
            if refusal.reason is not Reason.INPUT_REQUIRED:
                raise
        self.line.run.questions[self.gate.id, job.agent] = job
        return job.message

    async def hand_over(self, agent: str, call: ToolCall) -> None:
        """Control passes to `agent`, and does not return by itself."""
        await self.line.hand_over(self.gate, agent, *handoff_of(call), blocking=self._blocking)
        self.line.run.go_on(self.gate)

    def pause(self) -> None:
        """The framework may stop here and go on later, so the task must stay open."""
        self.line.run.pause(self.gate)

    @contextmanager
    def _noting(self, pauses: Pauses) -> Iterator[None]:
        noted: Pauses = (ApprovalRequired, *pauses)
        try:
            yield
        except noted as pause:
            self.line.run.pause(self.gate, getattr(pause, "approval_id", ""))
            raise

    def _id(self, call: ToolCall) -> str | None:
        """A side effect goes by its arguments, so that the model's repeat under a new ID does not run it again.

        What may run each time that it is asked for goes by the call, so that replayed state is not charged again.
        """
        rule = self.gate.rule(call.tool)
        return call.key if rule and (rule.tier is Tier.READ or rule.repeatable) else None


@contextmanager
def _stopping(line: Line) -> Iterator[None]:
    try:
        yield
    except Denied as stop:
        line.stop = stop
        raise


def _with_defaults(call: ToolCall, seat: Seat) -> Any:
    """The framework would fill these in after the check, so they go in before it."""
    if not isinstance(call.args, dict):
        return call.args
    properties = seat.shown(call.tool, call.schema or {}).get("properties", {})
    defaults = {name: each.get("default") for name, each in properties.items() if isinstance(each, dict)}
    return {name: value for name, value in defaults.items() if value is not None} | call.args


def handoff_of(call: ToolCall) -> tuple[str, Any]:
    """The goal and the input, from the arguments of a tool that stands for an agent."""
    args = call.args if isinstance(call.args, dict) else {"input": call.args}
    texts = {name: value for name, value in args.items() if isinstance(value, str) and value.strip()}
    for name in GOAL_ARGUMENTS:
        if name in texts:
            return texts[name], {other: value for other, value in args.items() if other != name} or None
    return next(iter(texts.values()), f"Asked through {call.tool}"), args or None


def _missing(**_: Any) -> None:
    raise ToolFailed("the agent has no such tool")
