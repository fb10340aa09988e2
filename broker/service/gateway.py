"""What the A2A gateway does for a client, on any binding. A message is a delegation, decided like any other."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any

import msgspec

from broker.core import remote_ids, remote_requests, strictjson
from broker.core.amounts import Cap
from broker.core.chain import Chain
from broker.core.delegation import DelegationRequest
from broker.core.reasons import Reason, Refusal
from broker.core.remote import Approved
from broker.core.remote_requests import Leave, Sending
from broker.outbound.peers import Exchange
from broker.protocol import handoff, messages, progress
from broker.protocol.faults import Fault
from broker.protocol.schema import Json
from broker.service import task_lists
from broker.service.published import Publisher
from broker.service.relay import exchange_for
from broker.service.runtime import Service
from broker.service.standing import Caller, as_caller

MAX_REFERENCES = 100


class Call(msgspec.Struct):
    """A client's request, with checked `params`. The last two fields are for the answer's headers."""

    caller: Caller
    agent: str
    method: str
    params: Json
    extensions: tuple[str, ...] = ()
    is_legacy: bool = False
    activated: str = ""
    trace_id: str = ""


class Gateway:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._relay = service.remote_work.relay
        self.publisher = Publisher(service)

    def call(self, call: Call) -> Coroutine[Any, Any, Json]:
        """Raises Fault or Refusal. Do not cancel this: once a message is admitted, its answer must be noted."""
        return self._send(call) if call.method == messages.SEND else self._call_without_message(call)

    async def _call_without_message(self, call: Call) -> Json:
        if call.method == messages.LIST:
            return await self._list(call)
        if call.method == messages.EXTENDED_CARD:
            leave, skills = await self._decide(
                call, lambda chain: (self._read(call, chain), _skills(chain, call.agent))
            )
            return self.publisher.signed(await self.publisher.extended(leave, skills), for_legacy=call.is_legacy)
        if call.method in messages.PUSH_METHODS:
            await self._decide(call, _refuse_push)
        leave = await self._decide(call, lambda chain: self._read(call, chain))
        task = await self._ask(call, leave, call.method)
        return handoff.for_client(task, call.params.get("historyLength"))

    async def events(self, call: Call) -> AsyncGenerator[Json]:
        """The client may go at any time. The first event is fetched even so, for the task's ID."""
        events = self._events(call)
        first = asyncio.ensure_future(anext(events))
        try:
            yield await asyncio.shield(first)
            async for event in events:
                yield event
        finally:
            self._service.spawn(_abandon(first, events))

    async def _send(self, call: Call) -> Json:
        sending, request = await self._admit(call)
        leave, configuration = sending.leave, call.params.get("configuration", {})
        answer = await self._first_answer(call, sending, request)
        if task := answer.get("task"):
            history = configuration.get("historyLength")
            if not configuration.get("returnImmediately"):
                task = await self._relay.settled(leave, task, _allowed(call, leave), history)
            return {"task": handoff.for_client(task, history)}
        return answer

    async def _events(self, call: Call) -> AsyncGenerator[Json]:
        sending, request = None, call.params
        if call.method == messages.STREAM:
            sending, request = await self._admit(call)
            leave = sending.leave
        else:
            self._relay.watches.require_room()
            leave = await self._decide(call, lambda chain: self._read(call, chain))
        exchange, history = None, request.get("configuration", {}).get("historyLength")
        if self._relay.streams(leave, from_snapshot=not sending) and not (sending and sending.content is None):
            if sending:
                exchange = self._relay.message(sending, messages.STREAM, request, _allowed(call, leave))
            else:
                exchange = exchange_for(leave, messages.SUBSCRIBE, {"id": leave.task_id}, _allowed(call, leave))
            source = self._relay.events(leave, exchange, sending)
        else:
            source = self._events_by_asking(call, leave, sending, request)
        async with aclosing(source):
            async for event in source:
                if exchange:
                    _note_extensions(call, exchange)
                yield {"task": handoff.for_client(event["task"], history)} if "task" in event else event

    async def _events_by_asking(
        self, call: Call, leave: Leave, sending: Sending | None, request: Json
    ) -> AsyncGenerator[Json]:
        """A stream from an agent that has none, for a message that was sent before, or for a subscriber to 0.3."""
        if sending:
            answer = await self._first_answer(call, sending, request)
        else:
            answer = {"task": await self._ask(call, leave, messages.GET)}
            if answer["task"].get("status", {}).get("state") in messages.TERMINAL:
                raise Fault("UNSUPPORTED_OPERATION", "The task has ended")
        yield answer
        if not (task := answer.get("task")):
            return
        shown, extensions = progress.Assembly("", ""), _allowed(call, leave)
        shown.add(answer)
        if not sending and self._relay.streams(leave):
            exchange = exchange_for(leave, messages.SUBSCRIBE, {"id": leave.task_id}, extensions)
            with suppress(Fault):  # it has no stream just now, so asking will have to do
                async with aclosing(self._relay.events(leave, exchange, None)) as events:
                    async for event in events:
                        if progress.state_of(event.get("statusUpdate", {})) not in ("working", "auth_required"):
                            break
                        if "task" not in event:
                            shown.add(event)
                            yield event
            task = await self._ask(call, leave, messages.GET)  # with whatever was made before that stream began
        task = await self._relay.settled(leave, task, extensions, 0)
        for update in progress.artifact_updates(task):
            if not shown.holds(update["artifactUpdate"]["artifact"]):
                yield update
        yield {"statusUpdate": {**progress.ids_of(task), "status": task.get("status", {})}}

    async def _admit(self, call: Call) -> tuple[Sending, Json]:
        """Returns the leave, and the request as it may be sent."""
        self._relay.watches.require_room()
        request, skills = handoff.from_client(call.params)
        message, content = request["message"], handoff.content_of(request)
        constraints, data = content.as_text()
        key = handoff.retry_key(message, content, (constraints, data), skills)

        def admit(chain: Chain) -> tuple[Sending, bool]:
            if "taskPushNotificationConfig" in request.get("configuration", ()):
                _refuse_push(chain)
            peer = remote_requests.reachable(chain, call.agent)
            _check_references(chain, peer, request)
            if "taskId" not in message:
                user = chain.task.user.id
                asked = DelegationRequest(key, call.agent, content.goal, user, constraints, data, Cap(), skills)
                sending = remote_requests.first_message(chain, peer, asked, content, message.get("contextId", ""))
            else:
                job = remote_ids.job_of(chain, call.agent, message["taskId"])
                remote_ids.require_context_of(job, message.get("contextId", ""))
                sending = remote_requests.later_message(chain, job, key, content, must_wait=False)
            if sending.content is None:  # a retry only reads what the first attempt brought
                remote_requests.read(chain, call.agent, call.method, sending.leave.task_id)
                return sending, True
            # An approver did not see the ID, which has room for a kilobyte of anything.
            return sending, not sending.was_approved and remote_ids.claim_message(chain, peer, message["messageId"])

        sending, keeps_id = await self._decide(call, admit)
        sending.leave.keeps_result = bool(call.caller.grant)
        if sending.content and sending.content != content:  # an approver's edit replaces all that the client wrote
            ids = {"contextId": message["contextId"]} if "contextId" in message else {}
            return sending, {"message": handoff.message_of(sending.content) | ids}
        if not keeps_id:
            message["messageId"] = handoff.new_message_id()
        if "extensions" in message:
            allowed = sending.leave.peer.remote.extensions
            message["extensions"] = [uri for uri in message["extensions"] if uri in allowed]
        return sending, request

    async def _first_answer(self, call: Call, sending: Sending, request: Json) -> Json:
        if sending.earlier_reply:
            reply: Json = strictjson.parse(sending.earlier_reply.encode(), messages.MAX_MESSAGE_BYTES)
            return reply
        if sending.content is None:
            return {"task": await self._ask(call, sending.leave, messages.GET)}
        exchange = self._relay.message(sending, messages.SEND, request, _allowed(call, sending.leave))
        answer = await self._relay.call(sending.leave, exchange, sending)
        _note_extensions(call, exchange)
        return answer

    async def _ask(self, call: Call, leave: Leave, method: str) -> Json:
        """Nothing that the client wrote goes with it: a cancellation's metadata would be unchecked egress."""
        params: Json = {"id": leave.task_id}
        if (history := call.params.get("configuration", call.params).get("historyLength")) is not None:
            params["historyLength"] = history
        exchange = exchange_for(leave, method, params, _allowed(call, leave))
        task: Json = (await self._relay.call(leave, exchange))["task"]
        _note_extensions(call, exchange)
        return task

    async def _list(self, call: Call) -> Json:
        query = task_lists.Query(call.params)
        leave, owned = await self._decide(call, lambda chain: task_lists.owned(chain, self._read(call, chain)))
        return await task_lists.page(self._relay, query, owned, _allowed(call, leave))

    def _read(self, call: Call, chain: Chain) -> Leave:
        task_id, cancels = call.params.get("id", ""), call.method == messages.CANCEL
        return remote_requests.read(chain, call.agent, call.method, task_id, cancels=cancels)

    def _decide[T](self, call: Call, decision: Callable[[Chain], T]) -> Awaitable[T]:
        def traced(chain: Chain) -> T:
            call.trace_id = chain.task.id
            return decision(chain)

        action = "delegate" if call.method in (messages.SEND, messages.STREAM) else "remote_read"
        return as_caller(self._service, call.caller, action, traced, target=call.agent)


async def _abandon(first: asyncio.Future[Any], events: AsyncGenerator[Json]) -> None:
    await asyncio.gather(first, return_exceptions=True)
    await events.aclose()


def _check_references(chain: Chain, peer: Approved, request: Json) -> None:
    if progress.has_foreign_link(request, peer.remote.url_hosts):
        detail = "a `url` part names a host that is not in `url_hosts`"
        raise Refusal(Reason.ARGUMENT_NOT_ALLOWED, detail, hint="That URL may not be sent to this agent.")
    references = request["message"].get("referenceTaskIds", ())
    if len(references) > MAX_REFERENCES:
        raise Refusal(Reason.TOO_LARGE, f"more than {MAX_REFERENCES} referenceTaskIds")
    for task_id in references:
        remote_ids.job_of(chain, peer.name, task_id)


def _refuse_push(chain: Chain) -> None:
    raise Refusal(Reason.FORBIDDEN, "push notifications would be a channel around the broker", cause="push")


def _skills(chain: Chain, agent: str) -> frozenset[str]:
    return chain.authority.for_child(chain.permissions(), agent, None).skills


def _allowed(call: Call, leave: Leave) -> tuple[str, ...]:
    return tuple(uri for uri in call.extensions if uri in leave.peer.remote.extensions) if call.extensions else ()


def _note_extensions(call: Call, exchange: Exchange) -> None:
    if exchange.activated:
        used = messages.extension_list(exchange.activated)
        call.activated = ",".join(uri for uri in exchange.extensions if uri in used and uri in call.extensions)
