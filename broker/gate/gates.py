"""The gate: all that an agent can do under one grant."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

from broker.core import tracing
from broker.core.policy import Tool
from broker.core.reasons import Reason, Refusal
from broker.gate import values
from broker.gate.calling import Call
from broker.gate.errors import Denied
from broker.gate.holding import Holding, Wait, new_id
from broker.gate.jobs import Job
from broker.gate.link import Link
from broker.gate.paths import followed
from broker.gate.spending import Reservation
from broker.gate.values import AnyClaim, Budget, Handoff, PendingApproval, Precheck, Status, sendable, to_json
from broker.v1 import broker_pb2 as pb
lazy from broker.gate import blocking
lazy from broker.gate.sanitize import sanitize

_PASSES = Precheck(False)
# A stack, not a token to reset, so that many threads and tasks can enter one gate.
_entered: ContextVar[tuple[GateView, ...]] = ContextVar("broker_gates", default=())


def current_gate() -> GateView:
    """The gate of the enclosing `with gate:` block. Its `.sync` and `.aio` give it in either style."""
    if entered := _entered.get():
        return entered[-1]
    raise Denied(Reason.NO_GATE, "call this inside `with gate:`")


class GateView:
    """What needs no word with the broker, in either style. A gate may be shared between threads and tasks."""

    def __init__(self, link: Link, holding: Holding) -> None:
        self._link = link
        self._holding = holding
        self.grant = holding.token
        """The string to keep: any process of the same workload resumes with `accept(grant)`."""
        self.trace_id = holding.view.trace_id

    @cached_property
    def handoff(self) -> Handoff:
        return values.handoff_from(self._holding.view.handoff)

    @property
    def id(self) -> str:
        """Names the grant in the audit log, and is no secret. A child's begins with its parent's."""
        return self._holding.view.id

    @property
    def tenant(self) -> str:
        return self._holding.view.tenant

    @property
    def chain(self) -> list[str]:
        """The agents from the entry agent down to this one."""
        return list(self._holding.view.chain)

    @property
    def isolated(self) -> bool:
        """Whether the parent must hear nothing from this agent but its result."""
        return self._holding.view.isolated

    @property
    def tools(self) -> list[str]:
        """What this agent may call itself."""
        return sorted(self._holding.rules.tools)

    @property
    def delegates_to(self) -> list[str]:
        return list(self._holding.view.delegates_to)

    @property
    def facts(self) -> Mapping[str, str]:
        """What tools' `inject` settings draw on, such as "user.id"."""
        return MappingProxyType(self._holding.facts)

    def ungated(self, agent: str) -> list[str]:
        """What the policy lets that agent run without a gate."""
        named = self._holding.view.ungated
        return list(named[agent].names) if agent in named else []

    def rule(self, tool: str) -> Tool | None:
        """What the policy says of a tool that this agent may call."""
        return self._holding.rules.tools.get(tool)

    @property
    def traceparent(self) -> str:
        """A W3C header for this grant's own outgoing requests."""
        return tracing.traceparent(self._holding.view.id)

    @cached_property
    def sync(self) -> blocking.Gate:
        return blocking.Gate(self._link.styled(blocking=True), self._holding)

    @cached_property
    def aio(self) -> Gate:
        return self.styled(blocking=False)

    def styled(self, *, blocking: bool) -> Gate:
        """For code that serves both styles: with `blocking`, the coroutines never suspend, and suit `run_inline`."""
        return Gate(self._link.styled(blocking=blocking), self._holding)

    def precheck(self, tool: str, args: Mapping[str, Any]) -> Precheck:
        """The local, stateless part of `call` alone: allowlist, schema, argument limits and injection."""
        holding = self._holding
        try:
            try:
                holding.rules.check(tool, args, holding.facts, followed)
            except Refusal:
                if tool not in holding.rules.tools or values.plain_json(args):
                    raise
                as_sent = values.from_json(values.arguments_json(args))  # `call` takes a Path or a model too
                holding.rules.check(tool, as_sent, holding.facts, followed)
        except Refusal as refusal:
            return Precheck(True, refusal.reason, refusal.detail)
        return _PASSES

    def sanitize(self, text: str) -> str:
        """Remove images and links to hosts that the policy does not trust, before text is shown to a person."""
        return sanitize(text, list(self._holding.view.trusted_hosts))

    def __enter__(self) -> Self:
        """Make this the gate of `@gated` functions. Leaving the block does not finish the grant."""
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return f"<Gate {' > '.join(self.chain)} in {self.trace_id}>"


class Gate(GateView):
    async def call(
        self,
        tool: str,
        args: Mapping[str, Any],
        fn: Callable[..., Any],
        id: str | None = None,
        *,
        wait: Wait = None,
        preview: Callable[..., Any] | None = None,
        reconcile: Callable[..., Any] | None = None,
    ) -> Any:
        """Run `fn(**checked_args)` if the broker allows it, and return its result. Raises Denied otherwise.

        A side effect with the same arguments runs once in a task, and a repeat gets the stored result; give each an
        `id` if it is meant to run twice. `wait` is how many seconds to wait for a person. `preview(**checked_args)` is
        a dry run to show them. `reconcile(**checked_args)` is asked when an earlier attempt's outcome is unknown: it
        returns the result if the effect happened, and raises ToolFailed if it did not.
        """
        return await Call(self._link, self._holding, tool, args, id).run(fn, wait, preview, reconcile)

    async def ask_ahead(self, tool: str, args: Mapping[str, Any], id: str | None = None) -> None:
        """Raise ApprovalRequired if `call` would. It never authorizes, and leaves a refusal of the call to `call`."""
        if not self.precheck(tool, args).refused:
            await Call(self._link, self._holding, tool, args, id).ask_ahead()

    async def delegate(
        self,
        agent: str,
        goal: str = "",
        *,
        input: Any = None,
        constraints: Any = (),
        tools: Iterable[str] | None = None,
        budget: Mapping[str, Any] | Budget | None = None,
        id: str | None = None,
        wait: Wait = None,
    ) -> Job:
        """Hand work to a local or remote agent. Repeating an `id` returns the same job.

        Leaving out `tools` gives all that this grant and the callee have in common, and `[]` gives none. `budget`
        caps any of steps, tool_calls, tokens, cost_usd and time (seconds, or text such as "5m").
        """
        request = pb.DelegateRequest(
            grant=self.grant,
            id=sendable(id or new_id(), "id"),
            agent=sendable(agent, "agent", Reason.AGENT_NOT_ALLOWED),
            handoff=pb.Handoff(
                goal=sendable(goal, "goal", Reason.INVALID_HANDOFF),
                user=self._holding.facts["user.id"],
                constraints_json=to_json(
                    () if constraints is None else constraints, "constraints", Reason.INVALID_HANDOFF
                ),
                budget=values.cap_message(budget),
                input_json="" if input is None else to_json(input, "input", Reason.INVALID_HANDOFF),
            ),
            tools=None if tools is None else pb.ToolNames(names=values.names(tools, "tools")),
        )
        link = self._link
        return Job(
            link,
            self._holding,
            await self._holding.with_approval(link, lambda: link.ask("Broker.Delegate", request), wait),
        )

    async def job(self, id: str) -> Job:
        """A job that this grant delegated, perhaps in another process."""
        request = pb.JobRequest(grant=self.grant, id=sendable(id, "id"))
        return Job(self._link, self._holding, await self._link.ask("Broker.GetJob", request))

    def spend(self, tokens: int = 0, cost_usd: float = 0, *, id: str | None = None) -> Reservation:
        """Reserve the most that one model call may use, and count a step. Then `settle` to what it did use."""
        return Reservation(self._link, self.grant, tokens, cost_usd, id)

    async def status(self) -> Status:
        """The budget left, the labels, and the approvals that are waiting at any depth below."""
        answer = await self._link.ask("Broker.GetStatus", pb.GrantRequest(grant=self.grant))
        pending = [PendingApproval(approval.id, approval.agent, approval.action) for approval in answer.approvals]
        return Status(values.budget_from(answer.remaining), frozenset(answer.labels), pending, list(answer.open_jobs))

    async def finish(self, result: Any = None, *, claims: Iterable[AnyClaim] | AnyClaim = ()) -> None:
        """End this grant with a result, and cancel whatever is still open below it."""
        text = to_json(result, "result", Reason.INVALID_RESULT)
        await self._end(pb.FinishRequest(result_json=text, claims=values.claim_messages(claims)))

    async def fail(self, message: str) -> None:
        """End this grant because the agent broke. It counts against the agent's breaker."""
        await self._end(pb.FinishRequest(failure=sendable(message, "message")))

    async def decline(self, message: str) -> None:
        """End this grant because the job cannot or should not be done. The breaker does not count it."""
        await self._end(pb.FinishRequest(declined=sendable(message, "message")))

    async def _end(self, request: pb.FinishRequest) -> None:
        request.grant = self.grant
        await self._link.ask("Broker.Finish", request)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()
