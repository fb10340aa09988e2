"""Pydantic AI: `capabilities=[Gated("name")]` on each agent."""

import dataclasses
import functools
import inspect
import json
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from typing import Any, cast

from broker.adapters.releases import PYDANTIC_AI

with PYDANTIC_AI.importing():
    import pydantic_ai
    from pydantic import TypeAdapter, ValidationError
    from pydantic_ai import (
        Agent,
        AgentRunResult,
        DeferredToolRequests,
        DeferredToolResults,
        FunctionToolset,
        ModelMessagesTypeAdapter,
        ModelResponse,
        RunContext,
        ToolCallPart,
        ToolDefinition,
        UserPromptNode,
    )
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.native_tools import AbstractNativeTool
    from pydantic_ai.output import OutputContext
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

    PYDANTIC_AI.require(
        {
            AbstractCapability: "after_model_request after_run before_node_run before_output_process before_run "
            "before_tool_validate for_run get_ordering get_wrapper_toolset handle_deferred_tool_calls "
            "prepare_model_request",
            AbstractNativeTool: "kind",
            Agent: "iter root_capability toolsets",
            WrapperToolset: "call_tool get_tools",
        }
    )

from broker.adapters.outlines import Outline, hosted_by_settings, members, mentioned, policy_name, ungated_in
from broker.adapters.seats import Seat, ToolCall, for_model, parse_arguments, require_gated, seat_of, settle
from broker.adapters.usage import Usage
from broker.core.reasons import Reason
from broker.errors import InputError
from broker.gate.errors import ApprovalRequired, Denied, ToolFailed
from broker.gate.signatures import dumps

Context = RunContext[Any]
AnyAgent = Agent[Any, Any]

_PAUSES = (pydantic_ai.ApprovalRequired, pydantic_ai.CallDeferred)
_REQUESTS = TypeAdapter(DeferredToolRequests)
_SAVED = "sub_agent"  # in a deferred call's metadata


class _ChildPaused(Exception):
    """A sub-agent's run cannot end in deferred calls: the tool that awaits it would take them for its answer."""


class Gated(AbstractCapability[Any]):
    def __init__(self, agent: str, *, delegates: Mapping[str, AnyAgent] | None = None) -> None:
        """`delegates` maps each tool that only runs another agent to that agent, which has a Gated of its own."""
        self.agent = agent
        self.delegates = dict(delegates or {})
        for tool, child in self.delegates.items():
            if _gated(child) is None:
                raise InputError(f"the agent that {tool} runs needs capabilities=[Gated(name)] too")
        self._offered: set[str] = set()
        self._place = ""
        self._model_call = object()

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: Context) -> Gated:
        return Gated(self.agent, delegates=self.delegates)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """Here, and not in a hook, since other capabilities' hooks may still change the arguments."""
        return _GatedTools(toolset, self, self._offered)

    async def before_run(self, ctx: Context) -> None:
        seat = await seat_of(self.agent)
        if ctx.realtime:  # such a session calls no hook around its model
            seat.require_named({self.agent: ["realtime"]})
        if ctx.agent:
            seat.require_named(
                ungated_in(members(ctx.agent, lambda each: outline(each, self if each is ctx.agent else None)))
            )
        if "runs" in seat.line.memo:  # it is a sub-agent, and its tool may run it more than once
            self._place = str(seat.line.memo["runs"])
            seat.line.memo["runs"] += 1

    async def before_node_run(self, ctx: Context, *, node: Any) -> Any:
        """A sub-agent that had paused goes on from there, though its tool starts it with the same prompt again."""
        if not isinstance(node, UserPromptNode) or not (
            saved := (await seat_of(self.agent)).line.memo.pop(self._place, None)
        ):
            return node
        ctx.messages[:] = history = ModelMessagesTypeAdapter.validate_json(saved["messages"])
        last = next(message for message in reversed(history) if isinstance(message, ModelResponse))
        answered = {
            getattr(part, "tool_call_id", None) for each in history[history.index(last) + 1 :] for part in each.parts
        }
        again: dict[str, Any] = {
            call.tool_call_id: True for call in last.tool_calls if call.tool_call_id not in answered
        }
        results = DeferredToolResults(approvals=again, metadata=saved["requests"]["metadata"])
        return dataclasses.replace(node, user_prompt=None, deferred_tool_results=results)

    async def handle_deferred_tool_calls(self, ctx: Context, *, requests: DeferredToolRequests) -> None:
        if self._place and not requests.calls:
            seat = await seat_of(self.agent)
            messages = ModelMessagesTypeAdapter.dump_json(ctx.messages).decode()
            seat.line.memo[self._place] = {
                "messages": messages,
                "requests": _REQUESTS.dump_python(requests, mode="json"),
            }
            seat.pause()
            raise _ChildPaused

    async def after_run(self, ctx: Context, *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        if isinstance(result.output, DeferredToolRequests):
            (await seat_of(self.agent)).pause()
        return result

    async def prepare_model_request(self, ctx: Context, request_context: ModelRequestContext) -> ModelRequestContext:
        """For each attempt, once other capabilities have chosen its model and its tools."""
        seat, model = await seat_of(self.agent), request_context.model
        offer = request_context.model_request_parameters
        settings = {**(model.settings or {}), **(request_context.model_settings or {})}
        outside = [tool.name for tool in offer.function_tools if self._escapes(tool)]
        seat.require_named({self.agent: [*outside, *_native(offer.native_tools), *hosted_by_settings(settings)]})
        max_output = cast(int | None, settings.get("max_tokens"))
        await seat.reserve(self._model_call, model.model_name, request_context.messages, max_output)
        return request_context

    async def after_model_request(
        self, ctx: Context, *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        used = response.usage
        await settle(self._model_call, Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens))
        for call in response.tool_calls:
            if call.tool_name not in request_context.model_request_parameters.tool_defs:  # Pydantic AI tells the model
                await (await seat_of(self.agent)).no_such_tool(call.tool_name, {})
        return response

    async def before_tool_validate(
        self, ctx: Context, *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        """The function requires the injected arguments, which the model is not shown."""
        given = parse_arguments(args) if isinstance(args, str) else args
        injected = (await seat_of(self.agent)).injected(tool_def.name)
        return json.dumps(injected | given) if injected and isinstance(given, dict) else args

    async def before_output_process(self, ctx: Context, *, output_context: OutputContext, output: Any) -> Any:
        if output_context.has_function:
            (await seat_of(self.agent)).require_named({self.agent: [output_context.function_name or "output"]})
        return output

    def _escapes(self, tool: ToolDefinition) -> bool:
        """It runs outside this process, or was added outside our toolset by other than Pydantic AI's own search."""
        return tool.kind == "external" or (tool.name not in self._offered and tool.tool_kind != "tool-search")


@dataclasses.dataclass
class _GatedTools(WrapperToolset[Any]):
    gated: Gated
    offered: set[str]

    async def get_tools(self, ctx: Context) -> dict[str, ToolsetTool[Any]]:
        seat, tools = await seat_of(self.gated.agent), dict(await self.wrapped.get_tools(ctx))
        self.offered.update(tools)
        for name, tool in tools.items():
            if seat.injected(name):
                schema = seat.shown(name, tool.tool_def.parameters_json_schema)
                tools[name] = dataclasses.replace(
                    tool, tool_def=dataclasses.replace(tool.tool_def, parameters_json_schema=schema)
                )
        return tools

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Context, tool: ToolsetTool[Any]) -> Any:
        saved = (ctx.tool_call_metadata or {}).get(_SAVED, {})
        memo = saved | {"runs": 0}

        def run(args: dict[str, Any]) -> Awaitable[Any]:
            return self.wrapped.call_tool(name, args, ctx, tool)

        try:
            seat = await seat_of(self.gated.agent)
            turn = next((each.timestamp for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)
            call = ToolCall(name, _plain(seat, tool, tool_args), f"{turn and turn.timestamp()}/{ctx.tool_call_id}")
            if (child := self.gated.delegates.get(name)) and (its := _gated(child)):
                return await seat.delegate(its.agent, call, lambda: run(tool_args), (*_PAUSES, _ChildPaused), memo=memo)
            return await _call(seat, call, tool, tool_args, run)
        except (ApprovalRequired, _ChildPaused) as pause:
            waits_for = getattr(pause, "approval_id", "") or seat.line.run.pause_below(seat.gate)
            saved = {place: each for place, each in memo.items() if place != "runs"}
            metadata = {"approval_id": waits_for} | ({_SAVED: saved} if saved else {})
            raise pydantic_ai.ApprovalRequired(metadata) from None
        except Denied as refusal:
            raise pydantic_ai.ToolFailed(for_model(refusal)) from None
        except ToolFailed as failure:
            raise pydantic_ai.ToolFailed(str(failure)) from failure


async def _call(seat: Seat, call: ToolCall, tool: ToolsetTool[Any], typed: dict[str, Any], run: Any) -> Any:
    """A ToolReturn's value and content both reach the model, so both pass the gate."""
    returned: pydantic_ai.ToolReturn[Any] | None = None

    async def unwrapped(checked: dict[str, Any]) -> Any:
        nonlocal returned
        value = await run(typed if checked == call.args else _typed(tool, typed, checked))
        if not isinstance(value, pydantic_ai.ToolReturn) or value.content:
            return value
        returned = value
        return value.return_value

    value = await seat.call(call, unwrapped, _PAUSES)
    return dataclasses.replace(returned, return_value=value) if returned else value


def _plain(seat: Seat, tool: ToolsetTool[Any], typed: dict[str, Any]) -> dict[str, Any]:
    """The validated arguments, defaults included, in the shape that the model writes them in."""
    try:
        args: dict[str, Any] = json.loads(dumps(typed))
    except (TypeError, ValueError) as error:
        raise Denied(Reason.INVALID_ARGUMENTS, str(error), hint="Use plain JSON values and finite numbers.") from None
    properties = tool.tool_def.parameters_json_schema.get("properties", {})
    if (
        len(args) == 1
        and properties
        and args.keys().isdisjoint(properties)
        and isinstance(only := next(iter(args.values())), dict)
    ):
        args = only  # the fields of a function's one model are its arguments
    left_out: dict[str, Any] = {name: None for name, each in properties.items() if each.get("default", 0) is None}
    left_out |= seat.injected(tool.tool_def.name)
    return {name: value for name, value in args.items() if name not in left_out or value != left_out[name]}


def _typed(tool: ToolsetTool[Any], typed: dict[str, Any], checked: dict[str, Any]) -> dict[str, Any]:
    """What the broker left as it was is not validated twice, which might change it."""
    try:
        again = tool.args_validator.validate_json(json.dumps(checked))
    except ValidationError as error:
        raise ToolFailed("The checked arguments do not suit the tool.") from error
    before = json.loads(dumps(typed))
    return {
        name: typed[name] if name in typed and before[name] == checked.get(name) else value
        for name, value in again.items()
    }


def outline(agent: AnyAgent, gated: Gated | None = None) -> Outline:
    gated = gated or _gated(agent)
    found = Outline(gated.agent if gated else policy_name(agent.name or ""))
    found.children += gated.delegates.values() if gated else ()
    found.ungated += [*_native(agent.root_capability.get_native_tools()), *_functions(agent.output_type)]
    for toolset in agent.toolsets:
        if not isinstance(toolset, FunctionToolset):
            found.notes.append(f"add the tools of {toolset.label}")
            continue
        for name, tool in toolset.tools.items():
            children = [child for child in mentioned(tool.function, Agent) if child is not agent]
            if children and not gated:
                found.notes.append(f"{name} runs an agent: list it in Gated(delegates=...)")
            elif not (gated and name in gated.delegates):
                found.tools[name] = tool.function_schema.json_schema.copy
            for child in children:
                if gated and not _gated(child):
                    found.ungated.append(f"agent:{policy_name(child.name or 'agent')}")
                else:
                    found.children.append(child)
    return found


def _gated(agent: AnyAgent, for_the_run: Iterable[Any] = ()) -> Gated | None:
    found: list[AbstractCapability[Any]] = []
    for capability in (agent.root_capability, *for_the_run):
        if isinstance(capability, AbstractCapability):
            capability.apply(found.append)
    return next((each for each in found if isinstance(each, Gated)), None)


def _watch_for_ungated_agents() -> None:
    """Every run goes through `Agent.iter`. Pydantic AI has no hook for an agent that was not given one."""
    iterate = Agent.iter

    @functools.wraps(iterate)
    def watched(agent: AnyAgent, *prompt: Any, **options: Any) -> Any:
        if not _gated(agent, options.get("capabilities") or ()):
            require_gated(agent.name or "agent")
        return iterate(agent, *prompt, **options)

    Agent.iter = watched  # type: ignore[method-assign, assignment]


_watch_for_ungated_agents()


def _native(tools: Any) -> list[str]:
    return [tool.kind for tool in tools if hasattr(tool, "kind") and tool.kind != "tool_search"]


def _functions(output: Any) -> Iterator[str]:
    """An output function is called with the model's arguments, and passes no tool hook."""
    if isinstance(output, list | tuple):
        for each in output:
            yield from _functions(each)
    elif inspect.isroutine(output):
        yield output.__name__
    elif not isinstance(output, type):
        for holder in ("output", "outputs", "output_function"):
            if hasattr(output, holder):
                yield from _functions(getattr(output, holder))
