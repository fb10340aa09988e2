"""ADK's `RemoteA2aAgent`, routed through the broker.

Inside a task it opens no connection and fetches no card. Its turn is a delegation to the remote agent of the same name
in the policy, which the gateway sends to the approved endpoint with the registry's credential.
"""

import functools
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from google.adk.a2a.agent._remote_a2a_agent import RemoteA2aAgent, _create_finish_task_event
from google.adk.agents import BaseAgent
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event, RequestInput
from google.adk.workflow.utils._workflow_hitl_utils import create_request_input_event
from google.genai import types

from broker.adapters.lines import current_line, line_if_any, quietly
from broker.adapters.seats import Seat, ToolCall, active_seat, for_model, handoff_of, seat_of
from broker.errors import InputError
from broker.gate.errors import ApprovalRequired, Denied
from broker.gate.holding import new_id
from broker.gate.jobs import Job

DIRECT = "direct_a2a"
"""In a local agent's `ungated`: ADK reaches it by its own connection."""


def is_routed(agent: Any) -> bool:
    line = line_if_any()
    return isinstance(agent, RemoteA2aAgent) and line is not None and DIRECT not in line.first.ungated(agent.name)


def card_of(agent: Any) -> str | None:
    return agent._agent_card_source or "" if isinstance(agent, RemoteA2aAgent) else None


def ancestors(agent: BaseAgent) -> list[str]:
    """From the root down to its parent."""
    return [*ancestors(agent.parent_agent), agent.parent_agent.name] if agent.parent_agent else []


async def send_ahead(seat: Seat, agent: Any, context: InvocationContext, id: str) -> None:
    """While a transfer is still a tool call, which can be refused or wait for a person."""
    seat.line.sent[agent.name] = seat, await _send(seat, agent, _message(seat, agent, context)._replace(id=id))


async def _send(seat: Seat, agent: RemoteA2aAgent, message: ToolCall) -> Job:
    job = None if seat.agent == agent.name else await seat.send(agent.name, *handoff_of(message), message.key)
    if job and not job.grant:
        return job
    if job:
        await quietly(job.cancel())
    raise seat.stop_for({agent.name: [DIRECT]})  # the policy has it as one of ours


def _message(seat: Seat, agent: RemoteA2aAgent, context: InvocationContext) -> ToolCall:
    """A task's arguments, or else what was said in words. Tool calls and their results stay here."""
    scope = context.isolation_scope or ""
    if agent._context_builder:
        parts, _ = agent._context_builder(context, agent.name, agent._genai_part_converter)
        return ToolCall(agent.name, {"goal": "\n".join(part.text for part in parts if part.text)}, scope)
    has_asked = (seat.gate.id, agent.name) in seat.line.run.questions
    said: list[tuple[str, str]] = []
    for event in context.session.events if agent.mode == "task" else context._get_events(current_branch=True):
        if agent.mode == "task" and (calls := [call for call in event.get_function_calls() if call.id == scope]):
            return ToolCall(agent.name, calls[0].args or {}, scope)
        words = [part.text for part in (event.content and event.content.parts) or () if part.text and not part.thought]
        if words and has_asked and event.author == agent.name:
            said.clear()  # it knows all up to its own question
        elif words and (event.isolation_scope or "") == scope:
            said.append((event.author, "".join(words)))
    goal = said[0][1] if len(said) == 1 else "\n".join(f"{author}: {text}" for author, text in said)
    return ToolCall(agent.name, {"goal": goal}, f"{scope}/{context.invocation_id}")


async def _turn(agent: RemoteA2aAgent, context: InvocationContext) -> AsyncGenerator[Event]:
    line, refusal = current_line(), None
    here: dict[str, Any] = {"invocation_id": context.invocation_id, "author": agent.name, "branch": context.branch}
    try:
        if sent := line.sent.pop(agent.name, None):
            seat, job = sent
        else:
            above = ancestors(agent)
            seat = await seat_of(above[-1], above[:-1]) if above else active_seat()
            job = await _send(seat, agent, _message(seat, agent, context))
        answer = await seat.answer_of(job)
        text = answer if isinstance(answer, str) else json.dumps(answer)
    except ApprovalRequired as pending:
        if not (agent.parent_agent or agent.rerun_on_resume):  # the graph would take the response for its answer
            raise InputError(f"{agent.name} must wait for a person, so give it rerun_on_resume=True") from pending
        message, payload = "Answer this once a person has decided.", {"approval_id": pending.approval_id}
        request = RequestInput(interrupt_id=new_id(), message=message, payload=payload, response_schema=None)
        yield create_request_input_event(request).model_copy(update=here)
        return
    except Denied as denied:
        text = refusal = for_model(denied)
    yield Event(**here, content=types.ModelContent(text), error_message=refusal)
    if agent.mode == "task":
        output = None if refusal else {"result": answer}
        yield _create_finish_task_event(context, agent.name, output=output, error_message=refusal, is_error=not output)
    if context.is_resumable or agent.mode == "task":
        context.set_agent_state(agent.name, end_of_agent=True)
        yield agent._create_agent_state_event(context)


def _route() -> None:
    """On the class, since ADK runs copies of its agents."""
    run, describe = RemoteA2aAgent._run_async_impl, RemoteA2aAgent._get_transfer_description

    @functools.wraps(run)
    async def routed(agent: RemoteA2aAgent, context: InvocationContext) -> AsyncGenerator[Event]:
        async with aclosing((_turn if is_routed(agent) else run)(agent, context)) as events:
            async for event in events:
                yield event

    @functools.wraps(describe)
    async def described(agent: RemoteA2aAgent, context: InvocationContext) -> str:
        """ADK would put the text of a card that nobody has approved into the parent's prompt."""
        return agent.description if is_routed(agent) else await describe(agent, context)

    RemoteA2aAgent._run_async_impl = routed  # type: ignore[method-assign, assignment]
    RemoteA2aAgent._get_transfer_description = described  # type: ignore[method-assign, assignment]


_route()
