"""The OpenAI Agents SDK: `protect(agent)`, and `run_config=run_config()` on each run."""

import copy
import dataclasses
import inspect
import json
from collections.abc import Awaitable
from typing import Any, TypeVar

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    Handoff,
    ModelBehaviorError,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    Tool,
    ToolErrorFormatterArgs,
    ToolSearchTool,
    handoff,
)
from agents import agent_tool_state as nested
from agents.models import get_default_model
from agents.sandbox import SandboxAgent
from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from broker.adapters.lines import line_if_any
from broker.adapters.outlines import Outline, Ungated, members, mentioned, policy_name, ungated_in
from broker.adapters.seats import Seat, ToolCall, active_seat, for_model, parse_arguments, seat_of, settle
from broker.adapters.usage import Usage
from broker.errors import InputError
from broker.gate.errors import Denied, ToolFailed

A = TypeVar("A", bound=Agent[Any])
Context = RunContextWrapper[Any]


def protect(agent: A) -> A:
    """Put this agent behind the gate, and every agent that it calls or hands off to. Changes them in place."""
    tree = members(agent, outline)
    ungated = ungated_in(tree)
    for member in tree:
        if not isinstance(member.agent.hooks, _Guard) or member.agent.hooks.agent is not member.agent:
            member.agent.hooks = _Guard(member.agent, member.via, ungated)
        member.agent.hooks.attach()
    return agent


def run_config(config: RunConfig | None = None) -> RunConfig:
    """`config`, with a tool name that the model made up recorded and refused. By default it would end the run."""
    config = config or RunConfig()
    theirs = config.tool_error_formatter

    async def format_error(error: ToolErrorFormatterArgs[Any]) -> str | None:
        if error.kind == "tool_not_found":
            return for_model(await active_seat().no_such_tool(error.tool_name, {}))
        message: str | None = await _awaited(theirs(error)) if theirs else None
        return message

    return dataclasses.replace(
        config, tool_not_found_behavior="return_error_to_model", tool_error_formatter=format_error
    )


def outline(agent: Agent[Any]) -> Outline:
    found = Outline(policy_name(agent.name), ungated=_hosted(agent.tools))
    for tool in agent.tools:
        if isinstance(tool, FunctionTool) and tool._agent_instance:
            found.children.append(tool._agent_instance)
        elif isinstance(tool, FunctionTool):
            found.tools[tool.qualified_name] = tool.params_json_schema
            found.children += mentioned(getattr(tool, "__wrapped__", tool.on_invoke_tool), Agent)
    for each in agent.handoffs:
        if isinstance(each, Agent):
            found.children.append(each)
        elif target := each._agent_ref and each._agent_ref():
            found.children.append(target)
    if isinstance(agent, SandboxAgent):  # the SDK runs a copy of it, with tools of its own
        found.ungated.append("sandbox")
    found.notes += [f"add the tools of the MCP server {server.name}" for server in agent.mcp_servers]
    return found


def _hosted(tools: list[Tool]) -> list[str]:
    """Searching for tools only finds others, which are gated."""
    return [tool.name for tool in tools if not isinstance(tool, FunctionTool | ToolSearchTool)]


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


class _ChildPaused(Exception):
    """The SDK reports this by a side table, and not by what the tool returns."""


class _GatedHandoff(Handoff[Any, Any]):
    inner: Handoff[Any, Any]


class _Guard(AgentHooks[Any]):
    """One agent's hooks, tools and hand-offs. The hooks that it had before still run."""

    def __init__(self, agent: Agent[Any], via: tuple[str, ...], ungated: dict[str, list[str]]) -> None:
        self.agent = agent
        self._name, self._via, self._ungated = policy_name(agent.name), via, ungated
        self._theirs: AgentHooks[Any] = getattr(agent.hooks, "_theirs", agent.hooks) or AgentHooks()
        self._gated: dict[int, tuple[FunctionTool, FunctionTool]] = {}
        for hook in ("on_handoff", "on_tool_start", "on_tool_end"):
            setattr(self, hook, getattr(self._theirs, hook))

    def attach(self) -> None:
        self.agent.get_all_tools = self._get_all_tools  # type: ignore[method-assign]
        self.agent.handoffs = [self._gated_handoff(each) for each in self.agent.handoffs]

    def _seat(self) -> Awaitable[Seat]:
        return seat_of(self._name, self._via)

    async def on_start(self, context: Any, agent: Agent[Any]) -> None:
        await self._seat()
        await self._theirs.on_start(context, agent)

    async def on_llm_start(
        self, context: Context, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        if agent is not self.agent or not all(isinstance(each, _GatedHandoff) for each in agent.handoffs):
            raise InputError(f"{agent.name} was cloned or given hand-offs after protect(): call protect() on it again")
        seat = await self._seat()
        seat.require_named(self._ungated | {self._name: [*self._ungated.get(self._name, ()), *_hosted(agent.tools)]})
        seat.line.active = seat.gate
        model = agent.model or get_default_model()
        name = model if isinstance(model, str) else str(getattr(model, "model", type(model).__name__))
        await seat.reserve(id(context), name, (system_prompt, input_items), agent.model_settings.max_tokens)
        seat.pause()  # until on_end, since the SDK has no hook for an interruption
        await self._theirs.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        used = response.usage
        await settle(id(context), Usage(used.input_tokens, used.output_tokens, used.input_tokens_details.cached_tokens))
        await self._theirs.on_llm_end(context, agent, response)

    async def on_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        seat = await self._seat()
        seat.line.run.go_on(seat.gate)
        await self._theirs.on_end(context, agent, output)

    async def _get_all_tools(self, run_context: Context) -> list[Tool]:
        listed = await type(self.agent).get_all_tools(self.agent, run_context)
        tools = [self._gated_tool(tool) if isinstance(tool, FunctionTool) else tool for tool in listed]
        # Loading saved state lists the tools of every paused agent, whose turn it is not.
        if (line := line_if_any()) and (gate := await line.find(self._name, blocking=False)):
            seat = Seat(line, gate, blocking=False)
            for place, tool in enumerate(tools):
                if isinstance(tool, FunctionTool) and seat.injected(tool.qualified_name):
                    tools[place] = shown = copy.copy(tool)
                    shown.params_json_schema = seat.shown(tool.qualified_name, tool.params_json_schema)
        return tools

    def _gated_tool(self, tool: FunctionTool) -> FunctionTool:
        if id(tool) in self._gated:
            return self._gated[id(tool)][1]
        child = tool._agent_instance
        if child and not isinstance(child.hooks, _Guard):
            protect(child)
        # The SDK would turn a failure into text, which would then be stored as the call's result.
        raising = set_function_tool_failure_error_function(copy.copy(tool), None)

        def asked(args: Any, call_id: str) -> ToolCall:
            return ToolCall(tool.qualified_name, args, call_id, tool.params_json_schema)

        async def needs_approval(context: Context, args: dict[str, Any], call_id: str) -> bool:
            ours = not child and await (await self._seat()).must_wait(asked(args, call_id))
            if ours or not tool.needs_approval:
                return ours
            return (await evaluate_function_tool_approval(tool, context, json.dumps(args), call_id)).outcome != "invoke"

        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            call = asked(parse_arguments(arguments), context.tool_call_id)
            try:
                seat = await self._seat()
                if child:
                    return await _delegate(seat, call, raising, context)
                return await seat.call(call, lambda checked: _invoke(raising, context, checked))
            except Denied as refusal:
                return for_model(refusal)
            except Ungated:
                raise
            except Exception as error:
                text = await maybe_invoke_function_tool_failure_error_function(
                    function_tool=tool, context=context, error=error
                )
                if text is None:
                    raise
                return text

        gated = copy.copy(tool)
        gated.on_invoke_tool, gated.needs_approval = invoke, needs_approval
        if any(tool is own for own in self.agent.tools):  # an MCP server's are made anew for each turn
            self._gated[id(tool)] = tool, gated
        return gated

    def _gated_handoff(self, given: Agent[Any] | Handoff[Any, Any]) -> _GatedHandoff:
        theirs = handoff(given) if isinstance(given, Agent) else getattr(given, "inner", given)

        async def invoke(context: Context, arguments: str) -> Any:
            call = ToolCall(theirs.tool_name, parse_arguments(arguments), "")
            await (await self._seat()).hand_over(policy_name(theirs.agent_name), call)
            target = await theirs.on_invoke_handoff(context, arguments)
            return target if getattr(target.hooks, "agent", None) is target else protect(target)

        async def explain(context: Context, error: Exception) -> Any:
            if isinstance(error, Denied):
                return for_model(error)
            if theirs.failure_error_function is None:
                raise error
            return await _awaited(theirs.failure_error_function(context, error))

        gated = object.__new__(_GatedHandoff)
        vars(gated).update(vars(theirs), inner=theirs, on_invoke_handoff=invoke, failure_error_function=explain)
        return gated


async def _invoke(tool: FunctionTool, context: ToolContext[Any], checked: dict[str, Any]) -> Any:
    context.tool_arguments = json.dumps(checked)
    try:
        return await tool.on_invoke_tool(context, context.tool_arguments)
    except ModelBehaviorError as error:
        if error.message.startswith(f"Invalid JSON input for tool {context.tool_name}"):  # it has not started
            raise ToolFailed(error.message) from error
        raise


async def _delegate(seat: Seat, call: ToolCall, tool: FunctionTool, context: ToolContext[Any]) -> Any:
    scope, ran = nested.get_agent_tool_state_scope(context), False

    async def run() -> Any:
        nonlocal ran
        ran = True
        value = await tool.on_invoke_tool(context, context.tool_arguments)
        saved = context.tool_call and nested.peek_agent_tool_run_result(context.tool_call, scope_id=scope)
        if saved and saved.interruptions and nested.get_agent_tool_resume_state(saved) is None:
            raise _ChildPaused
        return value

    try:
        child = policy_name(tool._agent_instance.name)
        return await seat.delegate(child, call, run, (_ChildPaused,), resumable=False)
    except _ChildPaused:
        return None
    finally:
        if context.tool_call and not ran:  # replayed state still holds the questions of a job that has since ended
            nested.drop_agent_tool_run_result(context.tool_call, scope_id=scope)
