"""Carries admitted requests to remote agents. Each answer is noted in the ledger before anybody else sees it."""

import asyncio
import hmac
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from functools import lru_cache, partial
from typing import NoReturn

from broker.core import jsontext, remote_reports, tracing
from broker.core.chain import Chain
from broker.core.reasons import Reason, Refusal
from broker.core.remote_reports import Failure
from broker.core.remote_requests import Leave, Sending
from broker.core.remote_state import ENDED
from broker.outbound.guard import OutboundError, Throttled
from broker.outbound.peers import Exchange, Peer
from broker.protocol import extension, handoff, messages, progress
from broker.protocol.faults import Fault
from broker.protocol.schema import Json
from broker.service.routes import Routes
from broker.service.runtime import TICK_SECONDS, Service
from broker.service.watches import COME_BACK, Watches

QUICK_TIMEOUT_S = 30  # for anything but a message or a stream
MAX_EVENTS = 100_000
MAX_FAILED_POLLS = 5
SHORTEST_POLL_S, LONGEST_POLL_S = 0.005, 1.0
NO_HISTORY = {"historyLength": 0}  # where nobody reads it: it grows with each turn, until no answer fits the limit

log = logging.getLogger("broker.relay")


def exchange_for(leave: Leave, method: str, params: Json, extensions: tuple[str, ...]) -> Exchange:
    # A long one lasts just past the deadline, so that running out of time is recorded as that.
    is_long = method in (messages.SEND, messages.STREAM, messages.SUBSCRIBE)
    timeout_s = max(0, leave.time_ms) / 1000 + 0.05 if is_long else QUICK_TIMEOUT_S
    headers = {"traceparent": tracing.traceparent(leave.job or leave.holder)}
    return Exchange(method, params, timeout_s, headers, extensions)


class Relay:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._pseudonym = lru_cache(4096)(partial(_pseudonym, service.workspace.secret("vendor-pseudonyms")))
        self.routes = Routes(service)
        self.watches = Watches(service)
        self.busy: set[str] = set()  # jobs with a request under way
        service.every(TICK_SECONDS, self.watches.check)

    def peer(self, leave: Leave) -> Peer:
        return self.routes.to(leave.peer).peer

    def streams(self, leave: Leave, *, from_snapshot: bool = False) -> bool:
        """Only in 1.x does a subscription begin with the task as it stands."""
        try:
            route = self.routes.to(leave.peer)
            return route.card.streaming and not (from_snapshot and route.endpoint.version == "0.3")
        except OutboundError:
            return False  # the request that follows fails in the same way, and is noted

    def message(self, sending: Sending, method: str, request: Json, extensions: tuple[str, ...]) -> Exchange:
        """All that a vendor learns of the task: its budget, the trace, and a pseudonym that no other vendor shares."""
        leave, user = sending.leave, sending.user
        terms = {
            "user": self._pseudonym(leave.peer.name, user.tenant, user.id),
            "budget": handoff.budget_terms(sending.left, leave.time_ms),
            "skills": sorted(sending.skills),
            **handoff.terms_in(request["message"]),
        }
        message = handoff.with_terms(request["message"], terms)
        if leave.task_id:
            message["taskId"] = leave.task_id
            if leave.context_id:  # without it the SDK's server invents another
                message["contextId"] = leave.context_id
        elif method == messages.SEND:
            # A task can be cancelled, or found after a restart, only once its ID is known.
            request = {**request, "configuration": {**request.get("configuration", {}), "returnImmediately": True}}
        return exchange_for(leave, method, {**request, "message": message}, (*extensions, extension.URI))

    async def call(self, leave: Leave, exchange: Exchange, sending: Sending | None = None) -> Json:
        """Returns `{"task": ...}` or `{"message": ...}`. Raises Fault or Refusal."""
        self.busy.add(leave.job)
        try:
            answer = await self.peer(leave).call(exchange)
        except (OutboundError, Fault) as error:
            await self.fail(leave, error, sending)
        finally:
            self.busy.discard(leave.job)
        answer = answer if sending else {"task": answer}
        # A remark on a task that is under way says nothing of its state.
        whole = {"task": {"id": leave.task_id}} if "message" in answer and leave.task_id else answer
        await self._note(leave, answer, whole, sending is not None)
        return {"task": self._shown(leave, answer["task"])} if "task" in answer else answer

    async def settled(self, leave: Leave, task: Json, extensions: tuple[str, ...], history: int | None) -> Json:
        """The task, once it has ended or wants something. Asking costs at most an eighth more time than it took."""
        if progress.state_of(task) != "working":
            return task
        started, failures = time.monotonic(), 0
        asked = {"id": task["id"]} if history is None else {"id": task["id"], "historyLength": history}
        with self.watches.over(leave) as watch:
            while progress.state_of(task) == "working":
                pause_s = max((time.monotonic() - started) / 8, SHORTEST_POLL_S * 4**failures)
                await watch.during(asyncio.sleep(min(pause_s, LONGEST_POLL_S)))
                exchange = exchange_for(leave, messages.GET, asked, extensions)
                try:
                    task, failures = await watch.during(self.peer(leave).call(exchange)), 0
                except Throttled:  # the caller sent one request, so it must not fail because we send many
                    started -= 8 * LONGEST_POLL_S  # which makes every pause from now on the longest
                except (OutboundError, Fault) as error:
                    if (failures := failures + 1) >= MAX_FAILED_POLLS:
                        await self.fail(leave, error, None, goes_on=True)
        answer = {"task": task}
        await self._note(leave, answer, answer, False)
        return self._shown(leave, task)

    async def events(self, leave: Leave, exchange: Exchange, sending: Sending | None) -> AsyncGenerator[Json]:
        """The first event, and each change of state, is durable before it is passed on."""
        assembly, noted, count = progress.Assembly(leave.task_id, leave.context_id), None, 0
        holds_back = self._has_schema(leave)
        try:
            with self.watches.over(leave, sends=bool(sending)) as watch:
                async with aclosing(self.peer(leave).events(exchange)) as events:
                    # A message's first event is waited for whatever happens: it names the task to cancel.
                    event = await (anext(events, None) if sending else watch.during(anext(events, None)))
                    while event is not None:
                        if (count := count + 1) > MAX_EVENTS:
                            raise OutboundError(f"more than {MAX_EVENTS} events")
                        if "message" in event and not leave.task_id and noted is None:
                            await self._note(leave, event, event, True)
                            yield event
                            return
                        assembly.add(event)
                        if assembly.state != noted or assembly.objection or _has_foreign_link(leave, event):
                            whole = {"task": await self._assembled(leave, assembly, exchange)}
                            await self._note(leave, event, whole, bool(sending) and not noted, assembly.objection)
                            noted = assembly.state
                            if count == 1 and not leave.task_id and "task" not in event:  # as 0.3 allows
                                yield {"task": assembly.as_submitted}
                            if holds_back and noted == "completed" and "task" not in event:
                                for update in progress.artifact_updates(whole["task"]):
                                    yield update
                        if "task" in event:
                            yield {"task": self._shown(leave, event["task"])}
                        elif not (holds_back and "artifactUpdate" in event):
                            yield event
                        event = None if noted in ENDED else await watch.during(anext(events, None))
            if noted is None:
                raise OutboundError("the stream ended before its first event")
        except (OutboundError, Fault) as error:
            await self.fail(leave, error, None if noted else sending, streamed=True, goes_on=bool(noted))

    async def fail(
        self,
        leave: Leave,
        error: OutboundError | Fault,
        sending: Sending | None,
        *,
        streamed: bool = False,
        goes_on: bool = False,
    ) -> NoReturn:
        failure = Failure(str(error), receipt=sending.receipt if sending else "")
        if isinstance(error, Fault):
            failure.callers_fault = error.blames_caller
            # The 0.3 SDK says this to a subscriber whenever the task has no stream, as while it waits for input.
            failure.task_is_gone = error.reason == "TASK_NOT_FOUND" and not (sending or streamed)
        else:
            failure.sent = error.sent
            log.warning("%s: %s", leave.peer.name, error)
        if leave.job:
            await self.on_job(leave, lambda job: remote_reports.note_failure(job, failure, of_message=bool(sending)))
        if isinstance(error, Fault):
            raise error
        hint = "The agent may have acted on this." if sending and error.sent else "The agent could not be reached."
        raise Refusal(Reason.PEER_FAILED, str(error), hint=f"{hint} {COME_BACK}" if goes_on else hint)

    def on_job(self, leave: Leave, decision: Callable[[Chain], None]) -> Awaitable[None]:
        return self._service.decide(lambda ledger, authority: decision(Chain.load(ledger, authority, leave.job)))

    def _has_schema(self, leave: Leave) -> bool:
        definition = self._service.policy.agents.get(leave.peer.name)
        return definition is not None and definition.result is not None

    def _shown(self, leave: Leave, task: Json) -> Json:
        """Only a completed task's artifacts have been checked against the agent's schema."""
        if progress.state_of(task) != "completed" and self._has_schema(leave):
            return {name: value for name, value in task.items() if name != "artifacts"}
        return task

    async def _assembled(self, leave: Leave, assembly: progress.Assembly, exchange: Exchange) -> Json:
        if assembly.state == "completed" and leave.task_id and not assembly.has_snapshot:
            # Earlier turns may have made artifacts that this stream did not show.
            with suppress(OutboundError, Fault):
                asked = exchange_for(leave, messages.GET, {"id": leave.task_id, **NO_HISTORY}, exchange.extensions)
                if progress.state_of(task := await self.peer(leave).call(asked)) == "completed":
                    return task
        return assembly.task

    def _note(self, leave: Leave, shown: Json, whole: Json, is_answer: bool, objection: str = "") -> Awaitable[None]:
        """`shown` is what the caller would get, and `whole` the task or message that it amounts to."""
        seen = progress.sighting(whole, wants_data=self._has_schema(leave))
        seen.answers_message, seen.objection = is_answer, objection
        if _has_foreign_link(leave, shown) or (whole is not shown and _has_foreign_link(leave, whole)):
            seen.objection = "a `url` part names a host that is not in `url_hosts`"
        return self.on_job(leave, lambda job: remote_reports.note(job, leave, seen))


def _pseudonym(key: bytes, *whose: str) -> str:
    return hmac.digest(key, jsontext.encode(whose), "sha256")[:16].hex()


def _has_foreign_link(leave: Leave, answer: Json) -> bool:
    return progress.has_foreign_link(answer, leave.peer.remote.url_hosts)
