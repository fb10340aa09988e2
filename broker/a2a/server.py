"""For your own agents that are served with a2a-sdk."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.types import (
    AgentExtension,
    Message,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a.utils.errors import ExtensionSupportRequiredError, InternalError, InvalidRequestError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict, ParseDict

from broker.core.handoffs import Content
from broker.core.reasons import Reason
from broker.core.remote_state import ENDED
from broker.gate import agents, blocking
from broker.gate.errors import Denied
from broker.gate.gates import Gate
from broker.protocol import extension, handoff, progress

EXTENSION = AgentExtension(uri=extension.URI, description="Carries the hand-off and the grant.")
"""For your card's `capabilities.extensions`."""

_KINDS = {
    Task: "task",
    Message: "message",
    TaskStatusUpdateEvent: "statusUpdate",
    TaskArtifactUpdateEvent: "artifactUpdate",
}


class GatedExecutor(AgentExecutor):
    """Runs an executor only for a live grant, inside `with gate:`, and ends the grant when the task ends.

    The first message that the executor sees is the hand-off that the broker recorded, whatever the sender wrote.
    """

    def __init__(self, agent: agents.Agent | blocking.Agent, executor: AgentExecutor) -> None:
        self._agent = agent.aio if isinstance(agent, blocking.Agent) else agent
        self._executor = executor

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        message, task = context.message, context.current_task
        grant = _grant_in(message)
        if message is None or not grant:
            raise ExtensionSupportRequiredError(f"Send a grant under the extension {extension.URI}")
        if task and grant not in map(_grant_in, task.history[:1]):
            raise TaskNotFoundError
        try:
            gate = await self._agent.accept(grant)
        except Denied as denial:
            raise InvalidRequestError(str(denial.reason), data=denial.for_model()) from None
        if task is None:
            recorded = handoff.message_of(Content(gate.handoff.goal, input=gate.handoff.input))
            del message.parts[:]
            ParseDict({"parts": recorded["parts"]}, message)
        with _errors_without_content(gate.isolated):
            try:
                with gate:
                    await self._executor.execute(context, cast(EventQueue, _Ending(event_queue, gate, task)))
            except Exception as error:
                with suppress(Denied):
                    await gate.fail(type(error).__name__)
                raise

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        gate = None
        for message in context.current_task.history[:1] if context.current_task else ():
            with suppress(Denied):
                gate = await self._agent.accept(_grant_in(message))
        isolated = gate is None or gate.isolated  # a grant that has ended no longer says
        try:
            with _errors_without_content(isolated):
                await self._executor.cancel(context, cast(EventQueue, _Screened(event_queue, isolated)))
        finally:
            if gate:
                with suppress(Denied):
                    await gate.decline("cancelled over A2A")


class _Screened:
    """An event queue that passes on nothing of what an isolated agent says."""

    def __init__(self, queue: EventQueue, isolated: bool) -> None:
        self._queue = queue
        self._isolated = isolated

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    async def enqueue_event(self, event: Any) -> None:
        if passed := _without_content(event) if self._isolated else event:
            await self._queue.enqueue_event(passed)


class _Ending(_Screened):
    """An event queue that tells the broker how the task ended before it tells the client."""

    def __init__(self, queue: EventQueue, gate: Gate, task: Task | None) -> None:
        super().__init__(queue, gate.isolated)
        self._gate = gate
        self._assembly = progress.Assembly("", "")
        if task:
            self._assembly.add({"task": MessageToDict(task)})

    async def enqueue_event(self, event: Any) -> None:
        answer = {_KINDS[type(event)]: MessageToDict(event)}
        if "message" not in answer:
            self._assembly.add(answer)
            answer = {"task": self._assembly.task} if self._assembly.state in ENDED else {}
        if answer:
            seen, gate = progress.sighting(answer, wants_data=False), self._gate
            try:
                if seen.state == "completed":
                    await gate.finish(seen.result)
                else:
                    await (gate.fail if seen.state == "failed" else gate.decline)(seen.message or seen.state)
            except Denied as denial:
                if denial.reason is not Reason.GRANT_ENDED:  # the executor may have ended it, with claims
                    raise
        await super().enqueue_event(event)


@contextmanager
def _errors_without_content(isolated: bool) -> Iterator[None]:
    """The SDK sends an exception's text to the client."""
    try:
        yield
    except Exception as error:
        if isolated:
            raise InternalError from error
        raise


def _without_content(event: Any) -> Any:
    """The parent of an isolated agent is not labelled by what it reads here, so it reads only IDs and states."""
    if isinstance(event, TaskArtifactUpdateEvent):
        return None
    if isinstance(event, Message):
        parts, role = [Part(text="Read job.result().")], Role.ROLE_AGENT
        return Message(message_id=handoff.new_message_id(), context_id=event.context_id, role=role, parts=parts)
    status = TaskStatus(state=event.status.state)
    if isinstance(event, TaskStatusUpdateEvent):
        return TaskStatusUpdateEvent(task_id=event.task_id, context_id=event.context_id, status=status)
    parents_own = [message for message in event.history if _grant_in(message)]
    return Task(id=event.id, context_id=event.context_id, status=status, history=parents_own)


def _grant_in(message: Message | None) -> str:
    grant = handoff.terms_in({"metadata": MessageToDict(message.metadata)}).get("grant") if message else None
    return grant if isinstance(grant, str) else ""
