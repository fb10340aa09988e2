"""What a caller may see, and the way of each call: check, admit, run, report."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple, Self

from broker.core import calls, jsontext, mcp_calls, mcp_resources, outcomes, tracing
from broker.core.addresses import is_under
from broker.core.arguments import values_at
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.mcp import Sandboxed, Served
from broker.core.mcp_definitions import Definition, definition_of
from broker.core.policy import Tier, Tool
from broker.core.reasons import Reason, Refusal
from broker.core.redaction import hidden_in, masked
from broker.core.rulebook import Rulebook
from broker.errors import InputError
from broker.gate.holding import new_id
from broker.gate.paths import followed
from broker.gate.values import from_json, to_json
from broker.mcp import results
from broker.mcp.catalog import Catalog, Watched
from broker.mcp.channel import Json, too_deep
from broker.mcp.code import CodeRunner
from broker.mcp.invoking import Client, Ending, Invocation, cancelled, invalid_result, invoke
from broker.mcp.progress import Report
from broker.sandbox import SandboxUnavailable
from broker.service.runtime import DRAIN_SECONDS, TICK_SECONDS, Service
from broker.service.standing import Caller, as_caller

CALL_ID_KEY = "a2a-trust-broker/callId"
"""In `_meta`. From a client it is the `id` of `gate.call`; to a server it is an idempotency key."""

log = logging.getLogger("broker.mcp")


class _Plan(NamedTuple):
    """What a tool is, for one caller. It authorizes nothing."""

    rules: Rulebook
    facts: dict[str, str]
    tool: Tool
    served: Served | None
    sandboxed: Sandboxed | None
    definition: Definition | None
    hash: str  # of that


class _Admitted(NamedTuple):
    plan: _Plan
    leave: calls.Admission
    generation: int  # of the breaker
    grant_id: str
    server: Watched | None


class Gateway:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.catalog = Catalog(service)
        self._code = CodeRunner(service.workspace.folder)
        self._folder = os.path.realpath(service.workspace.folder)
        self._calls: set[asyncio.Task[Json]] = set()

    @classmethod
    @asynccontextmanager
    async def running(cls, service: Service) -> AsyncIterator[Self]:
        gateway = cls(service)
        upkeep = service.spawn(gateway._keep_up())
        try:
            yield gateway
        finally:
            upkeep.cancel()
            if gateway._calls:
                await asyncio.wait(gateway._calls, timeout=DRAIN_SECONDS)
            gateway._code.close()
            await gateway.catalog.close()

    async def _keep_up(self) -> None:
        while True:
            self.catalog.meet_new_servers()
            await self._code.prove_isolation(self.service.policy)
            await asyncio.sleep(TICK_SECONDS)

    async def call(
        self, caller: Caller, kind: str, name: str, args: Json, call_id: str = "", report: Report | None = None
    ) -> Json:
        """Raises Refusal. Cancelling this cancels the call at its server, and its outcome is still recorded."""
        client = Client(report)
        task = asyncio.create_task(self._call(caller, kind, name, args, call_id, client))
        self._calls.add(task)
        task.add_done_callback(self._forget)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            client.cancel()
            raise

    def _forget(self, task: asyncio.Task[Json]) -> None:
        self._calls.discard(task)
        if not task.cancelled():
            task.exception()  # its client may have left

    async def _call(self, caller: Caller, kind: str, name: str, args: Json, call_id: str, client: Client) -> Json:
        service, attempt, encoded = self.service, new_id(), jsontext.encode(args)
        # The quick encoder writes NaN as null, so the strict one has the last word wherever there is a null.
        text = to_json(args, "arguments", Reason.INVALID_ARGUMENTS) if b"null" in encoded else encoded.decode()
        parsed = None if len(encoded) > jsontext.MAX_BYTES or too_deep(args) else args  # else the decision refuses it

        async def decide[T](decision: Callable[[Chain], T]) -> T:
            return await as_caller(service, caller, "call", decision, target=name, args=text)

        def admit(just_read: Watched | None, chain: Chain) -> _Admitted | Served:
            plan, serves_hash = _plan(chain, kind, name), ""
            if plan.served:
                watched = self.catalog.known(chain.authority.policy, plan.served.server)
                if watched is None or not (watched is just_read or watched.is_current()):
                    return plan.served
                serves_hash = watched.hash_of(plan.served)
            request = calls.CallRequest(name, text, call_id, attempt, "", self._local_refusal(plan, args), parsed)
            leave, generation = mcp_calls.admit(chain, request, plan.served, serves_hash, service.read_secret)
            return _Admitted(plan, leave, generation, chain.grant.id, watched if plan.served else None)

        # 1. The decision. If it needs fresh definitions, it first shows that this caller may make us reach the server.
        decided = await decide(partial(admit, None))
        if isinstance(unread := decided, Served):
            watched = self.catalog.server(unread.server)
            if outage := await watched.catch_up():
                await decide(lambda chain: mcp_calls.refuse_unreachable(chain, unread, str(outage)))
            decided = await decide(partial(admit, watched))
        if isinstance(decided, Served):
            raise Refusal(Reason.STALE_RULES, "the policy has changed", hint="Try again.")
        plan, leave, generation, grant_id, server = decided
        served = plan.served
        if not leave.run:
            return results.replayed(leave.result) if kind == "tool" else from_json(leave.result)

        # 2. The run. An approver may have edited the arguments, so they are looked at again.
        admitted = args if leave.args == encoded else jsontext.load(leave.args)
        given = {key: value for key, value in admitted.items() if key not in plan.tool.inject}
        if client.has_cancelled:
            ending = cancelled(started=False)
        elif given != args and (refusal := self._local_refusal(plan, given)):
            ending = Ending("failed", refusal, None)
        elif server and served:
            meta = {
                CALL_ID_KEY: leave.call_id,
                "traceparent": tracing.traceparent(tracing.run_id(leave.call_id, leave.run)),
            }
            ending = await invoke(server, Invocation(plan.tool, served, plan.hash, admitted, meta), client)
        else:
            ending = await self._run_code(plan, admitted)

        # 3. The record of how it went.
        ending, outcome = _outcome(plan, admitted, ending, stored=bool(call_id))

        def report(ledger: Ledger, authority: Authority) -> None:
            chain = Chain.load(ledger, authority, grant_id)
            mcp_calls.report(chain, leave, outcome, served, generation, ending.server_failed)

        try:
            await service.decide(report)
        except Refusal as unrecorded:  # the tool has run, so its result is not kept from the caller
            log.warning("the outcome of call %s was not recorded: %s", leave.call_id, unrecorded.reason)
        if isinstance(ending.answer, Refusal):
            raise ending.answer
        return ending.answer

    def _local_refusal(self, plan: _Plan, args: Json) -> Refusal | None:
        """What the ledger cannot see: where links lead on this machine, and the server's own schema."""
        name = plan.tool.name
        try:
            checked = plan.rules.check(name, args, plan.facts, followed)
            for limits in plan.rules.access[name]:
                self._keep_out_of_working_folder(limits.paths, checked)
            if plan.definition:
                plan.definition.check_arguments(checked)
            elif plan.served:
                mcp_resources.check_address(checked)
        except Refusal as refusal:
            return refusal
        return None

    def _keep_out_of_working_folder(self, paths: dict[str, tuple[str, ...]], args: Json) -> None:
        """It holds every key, and is often inside the very project that a tool may read."""
        for argument, roots in paths.items():
            if is_under(self._folder, os.path.realpath(roots[-1])):
                for path in values_at(args, argument):
                    is_path = isinstance(path, str) and "\0" not in path  # another role's limits may have let it in
                    if is_path and self._may_be_in_working_folder(path):
                        detail = f"{argument}: in the broker's working folder"
                        raise Refusal(Reason.ARGUMENT_NOT_ALLOWED, detail, hint=f"Change {argument}.")

    def _may_be_in_working_folder(self, path: str) -> bool:
        try:
            return is_under(followed(path).casefold(), self._folder.casefold())
        except OSError:
            return True

    async def _run_code(self, plan: _Plan, args: Json) -> Ending:
        assert plan.sandboxed
        try:
            return Ending("done", await self._code.run(plan.sandboxed, args))
        except InputError as error:
            return Ending("failed", SandboxUnavailable(str(error)))
        except Refusal as refusal:
            return Ending("failed", refusal)
        except OSError as error:
            log.error("the sandbox failed during a run of %s: %s", plan.tool.name, error)
            return Ending("unknown", Refusal(Reason.INTERNAL, "the sandbox failed during the run"))


def _plan(chain: Chain, kind: str, name: str) -> _Plan:
    policy = chain.authority.policy
    rules, served = chain.authority.rulebook(chain.permissions()), policy.served.get(name)
    offered_as = served.kind if served else "tool" if name in policy.sandboxed else None
    if name not in rules.tools or offered_as != kind:
        raise Refusal(Reason.TOOL_NOT_ALLOWED, "the grant does not include this tool, or the gateway does not serve it")
    tool, definition, pin = policy.tools[name], None, None
    if served:
        mcp_calls.check_breaker(chain, served)
        if pin := mcp_calls.approved(chain, served):
            definition = definition_of(pin.approved)
            if faults := definition.faults(tool):
                raise mcp_calls.withheld(faults[0])
    return _Plan(
        rules,
        chain.facts(),
        tool,
        served,
        policy.sandboxed.get(name),
        definition,
        pin.approved_hash if pin else "",
    )


def _outcome(plan: _Plan, args: Json, ending: Ending, *, stored: bool) -> tuple[Ending, outcomes.Report]:
    tool, served, text = plan.tool, plan.served, b""
    secrets = [*ending.secrets, *hidden_in(args, tool.redact)]
    if not isinstance(ending.answer, Refusal):
        result = results.checked(tool, plan.definition, ending.answer, secrets)
        text, ending = result.text, ending._replace(answer=result.value)
        if result.problem:
            ending = Ending("invalid_result", invalid_result(result.problem), True)
    outcome = outcomes.Report(ending.how, result_digest=jsontext.digest(text), is_own=True)
    if tool.tier is Tier.READ and ending.how in ("unknown", "timed_out", "cancelled"):
        outcome.how = "failed"  # a read has no effect to be unsure of
    notes: Json = {"server": served.server, served.kind: served.name} if served else {}
    if isinstance(ending.answer, Refusal):
        outcome.message = masked(str(ending.answer), (), secrets)
    elif ending.how != "done":
        outcome.message = "the server answered with an error"
    elif stored or not (tool.tier is Tier.READ or tool.repeatable):  # otherwise nothing could ask for it again
        outcome.result = text.decode()
    outcome.notes = jsontext.encode({**notes, "result_bytes": len(text)}).decode()
    return ending, outcome
