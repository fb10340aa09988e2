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
from broker.adapters.seats import Seat, ToolCall, for_model, seat_of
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
    seat.line.sent[agent.name] = seat, await _send(seat, agent, _conversation(agent, context), id)


async def _send(seat: Seat, agent: RemoteA2aAgent, goal: str, id: str) -> Job:
    job = await seat.send(agent.name, goal or f"Carry on from {seat.agent}", None, id)
    if job.grant:  # the policy has it as one of ours
        await quietly(job.cancel())
        seat.require_named({agent.name: [DIRECT]})
    return job


def _conversation(agent: RemoteA2aAgent, context: InvocationContext) -> str:
    """What was said in words. Tool calls and their results stay here, and so a pause changes nothing of it."""
    if agent._context_builder:
        parts, _ = agent._context_builder(context, agent.name, agent._genai_part_converter)
        return "\n".join(part.text for part in parts if part.text)
    said: list[tuple[str, str]] = []
    for event in context._get_events(current_branch=True):
        words = [part.text for part in (event.content and event.content.parts) or () if part.text and not part.thought]
        if agent.mode == "task":  # all that it is meant to see are its call's arguments
            words = [json.dumps(call.args) for call in event.get_function_calls() if call.id == context.isolation_scope]
        if event.author == agent.name and words and any(agent.name == name for _, name in current_line().run.questions):
            said.clear()  # it knows all up to its own question
        elif words:
            said.append((event.author, "".join(words)))
    return said[0][1] if len(said) == 1 else "\n".join(f"{author}: {text}" for author, text in said)


async def _turn(agent: RemoteA2aAgent, context: InvocationContext) -> AsyncGenerator[Event, None]:
    line = current_line()
    here: dict[str, Any] = {"invocation_id": context.invocation_id, "author": agent.name, "branch": context.branch}
    refusal = None
    try:
        if sent := line.sent.pop(agent.name, None):
            seat, job = sent
        else:
            above = ancestors(agent)
            seat = await seat_of(above[-1], above[:-1]) if above else Seat(line, line.active, blocking=False)
            goal = _conversation(agent, context)

            job = await _send(seat, agent, goal, ToolCall(agent.name, goal, context.isolation_scope or "").key)
        answer = await seat.answer_of(job)
        text = answer if isinstance(answer, str) else json.dumps(answer)
    except ApprovalRequired as pending:
        payload = {"approval_id": pending.approval_id}
        message = "Answer this once a person has decided."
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
    async def routed(agent: RemoteA2aAgent, context: InvocationContext) -> AsyncGenerator[Event, None]:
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
