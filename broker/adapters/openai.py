"""The OpenAI Agents SDK: `protect(agent)`."""

import copy
import dataclasses
import inspect
import json
import re
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from broker.adapters.releases import OPENAI

with OPENAI.importing():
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
    from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
    from agents.sandbox import SandboxAgent
    from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
    from agents.tool_context import ToolContext
    from agents.util._approvals import evaluate_function_tool_approval

    OPENAI.require(
        {
            Agent: "get_all_tools handoffs hooks mcp_servers model model_settings prompt tools",
            AgentHooks: "on_end on_handoff on_llm_end on_llm_start on_start on_tool_end on_tool_start",
            AgentRunner: "run run_streamed run_sync",
            FunctionTool: "_agent_instance needs_approval on_invoke_tool params_json_schema qualified_name",
            Handoff: "_agent_ref failure_error_function on_invoke_handoff",
            RunConfig: "model model_settings tool_error_formatter tool_not_found_behavior",
            ToolContext: "tool_arguments",
            nested: "drop_agent_tool_run_result get_agent_tool_resume_state get_agent_tool_state_scope "
            "peek_agent_tool_run_result",
        }
    )

from broker.adapters.lines import line_if_any
from broker.adapters.outlines import (
    Member,
    Outline,
    Ungated,
    hosted_by_settings,
    members,
    mentioned,
    policy_name,
    ungated_in,
)
from broker.adapters.seats import (
    Seat,
    ToolCall,
    active_seat,
    for_model,
    parse_arguments,
    require_gated,
    seat_of,
    settle,
)
from broker.adapters.usage import Usage
from broker.errors import InputError
from broker.gate.errors import Denied, ToolFailed

Context = RunContextWrapper[Any]

_MULTI_AGENT = re.compile(r"hosted_?multi_?agent", re.IGNORECASE)  # experimental, so by its module's name or its own
_overrides: ContextVar[dict[str, Any]] = ContextVar("broker_openai_run_config")


def protect[A: Agent[Any]](agent: A) -> A:
    """Put this agent behind the gate, and every agent that it calls or hands off to. Changes them in place."""
    tree = members(agent, outline)
    _require_distinct(tree)
    ungated = ungated_in(tree)
    for member in tree:
        if not _protected(member.agent):
            member.agent.hooks = _Guard(member.agent, member.via, ungated)
        member.agent.hooks.attach()
    if not isinstance(runner := get_default_agent_runner(), _Runner):
        set_default_agent_runner(_Runner(runner))
    return agent


def outline(agent: Agent[Any]) -> Outline:
    found = Outline(policy_name(agent.name), ungated=_hosted(agent))
    for tool in agent.tools:
        if isinstance(tool, FunctionTool) and tool._agent_instance:
            found.children.append(tool._agent_instance)
        elif isinstance(tool, FunctionTool):
            found.tools[tool.qualified_name] = tool.params_json_schema.copy
            found.children += mentioned(getattr(tool, "__wrapped__", tool.on_invoke_tool), Agent)
    for each in agent.handoffs:
        if isinstance(each, Agent):
            found.children.append(each)
        elif target := each._agent_ref and each._agent_ref():
            found.children.append(target)
    for guardrails in (agent.input_guardrails, agent.output_guardrails):
        found.children += [child for each in guardrails for child in mentioned(each.guardrail_function, Agent)]
    found.notes += [f"add the tools of the MCP server {server.name}" for server in agent.mcp_servers]
    return found


def _hosted(agent: Agent[Any]) -> list[str]:
    """Searching for tools only finds others, which are gated."""
    names = [tool.name for tool in agent.tools if not isinstance(tool, FunctionTool | ToolSearchTool)]
    if agent.prompt:  # one that is stored at OpenAI brings its own tools
        names.append("prompt")
    if isinstance(agent, SandboxAgent):  # the SDK runs a copy of it, with tools of its own
        names.append("sandbox")
    return names + _hosted_by(agent.model, agent.model_settings)


def _hosted_by(model: Any, settings: Any) -> list[str]:
    spawns_agents = any(_MULTI_AGENT.search(f"{kind.__module__}.{kind.__name__}") for kind in type(model).__mro__)
    return hosted_by_settings(getattr(settings, "__dict__", settings)) + ["hosted_agents"] * spawns_agents


def _protected(agent: Agent[Any]) -> bool:
    return isinstance(agent.hooks, _Guard) and agent.hooks.agent is agent


def _require_distinct(tree: list[Member]) -> None:
    """A grant is looked up by name."""
    spellings: dict[str, str] = {}
    for member in tree:
        if (other := spellings.setdefault(member.outline.name, member.agent.name)) != member.agent.name:
            raise InputError(f"{other!r} and {member.agent.name!r} are both {member.outline.name} in a policy")


class _Runner(AgentRunner):
    """Sees every run in the process. Outside a task it changes nothing."""

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        with _prepared(starting_agent, options):
            return await self._inner.run(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        with _prepared(starting_agent, options):
            return self._inner.run_sync(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        with _prepared(starting_agent, options):
            return self._inner.run_streamed(starting_agent, input, **options)


@contextmanager
def _prepared(agent: Agent[Any], options: dict[str, Any]) -> Iterator[None]:
    """Has a made-up tool name recorded and refused, where by default it would end the run."""
    config = options.get("run_config") or {}
    given = config if isinstance(config, dict) else vars(config)

    async def format_error(error: ToolErrorFormatterArgs[Any]) -> str | None:
        if error.kind == "tool_not_found":
            return for_model(await active_seat().no_such_tool(error.tool_name, {}))
        theirs = given.get("tool_error_formatter")
        message: str | None = await _awaited(theirs(error)) if theirs else None
        return message

    if not isinstance(agent.hooks, _Guard):
        require_gated(agent.name)
    elif line_if_any():
        if not _protected(agent):  # a clone, which shares the hooks of its original
            protect(agent)
        ours: dict[str, Any] = {
            "tool_not_found_behavior": "return_error_to_model",
            "tool_error_formatter": format_error,
        }
        # A dict stays one, since the SDK closes the model provider only if it made it.
        options["run_config"] = config | ours if isinstance(config, dict) else dataclasses.replace(config, **ours)
    before = _overrides.set(given)
    try:
        yield
    finally:
        _overrides.reset(before)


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
        self._has_listed_tools = False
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
        # The SDK has listed them by now, so it is too late to wrap them.
        if agent is not self.agent or not all(isinstance(each, _GatedHandoff) for each in agent.handoffs):
            raise InputError(f"{agent.name} was cloned or given hand-offs after protect(): call protect() on it again")
        if not (self._has_listed_tools or isinstance(agent, SandboxAgent)):
            raise OPENAI.unsupported("it did not take its tools from Agent.get_all_tools")
        seat, given = await self._seat(), _overrides.get({})
        hosted = [*_hosted(agent), *_hosted_by(given.get("model"), given.get("model_settings"))]
        seat.require_named(self._ungated | {self._name: hosted})
        seat.line.active = seat.gate
        model = given.get("model") or agent.model or get_default_model()
        name = model if isinstance(model, str) else str(getattr(model, "model", type(model).__name__))
        max_output = agent.model_settings.resolve(given.get("model_settings")).max_tokens
        await seat.reserve(id(context), name, (system_prompt, input_items), max_output)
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
        self._has_listed_tools = True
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
        if child and not _protected(child):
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
            seat = await self._seat()
            await seat.hand_over(policy_name(theirs.agent_name), call)
            target = await theirs.on_invoke_handoff(context, arguments)
            if target.name != theirs.agent_name:  # a custom hand-off may choose by the model's arguments
                await seat.hand_over(policy_name(target.name), call)
            return target if _protected(target) else protect(target)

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
