"""Google's Agent Development Kit: `plugins=[Gated()]` on the app or the runner."""

import functools
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from broker.adapters.releases import ADK

with ADK.importing():
    from google.adk.a2a.agent._remote_a2a_agent import RemoteA2aAgent
    from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
    from google.adk.agents.callback_context import CallbackContext
    from google.adk.agents.invocation_context import InvocationContext
    from google.adk.agents.llm.task._finish_task_tool import FinishTaskTool
    from google.adk.events import Event
    from google.adk.flows.llm_flows.functions import generate_request_confirmation_event
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse
    from google.adk.plugins import BasePlugin
    from google.adk.runners import Runner
    from google.adk.tools.agent_tool import AgentTool
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.base_toolset import BaseToolset
    from google.adk.tools.example_tool import ExampleTool
    from google.adk.tools.exit_loop_tool import exit_loop
    from google.adk.tools.function_tool import FunctionTool
    from google.adk.tools.set_model_response_tool import SetModelResponseTool
    from google.adk.tools.tool_context import ToolContext
    from google.adk.tools.transfer_to_agent_tool import transfer_to_agent
    from google.adk.workflow import BaseNode, Workflow, _llm_agent_wrapper
    from google.adk.workflow._errors import NodeInterruptedError
    from google.adk.workflow._graph import Graph
    from google.adk.workflow._tool_node import _ToolNode
    from google.genai import types

    ADK.require(
        {
            BaseAgent: "_create_agent_state_event sub_agents",
            BasePlugin: "after_agent_callback after_model_callback before_agent_callback before_model_callback "
            "before_run_callback before_tool_callback on_event_callback",
            BaseTool: "_get_declaration run_async",
            FunctionTool: "func",
            Graph: "nodes",
            InvocationContext: "_enqueue_event _get_events",
            LlmAgent: "mode",
            RemoteA2aAgent: "_agent_card_source _context_builder _genai_part_converter _get_transfer_description "
            "_run_async_impl",
            Runner: "_new_invocation_context",
            Workflow: "graph",
            _ToolNode: "tool",
            _llm_agent_wrapper: "_dispatch_task_fc",
        }
    )
    from broker.adapters import adk_remote
    from broker.adapters.adk_transcript import Transcript, saved_in_session

from broker.adapters.lines import current_line, line_if_any
from broker.adapters.outlines import Outline, Schema, members, ungated_in
from broker.adapters.seats import Seat, ToolCall, active_seat, require_gated, seat_of, settle
from broker.adapters.usage import Usage
from broker.core.reasons import Reason
from broker.gate.errors import ApprovalRequired, Denied

RunTool = Callable[..., Awaitable[Any]]

# ADK's other kinds, such as ManagedAgent, run their model and its tools elsewhere. A new kind is taken to as well.
_KNOWN_KINDS = (BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent, RemoteA2aAgent)
_announced: ContextVar[ToolContext | None] = ContextVar("broker_adk_call", default=None)


class _AskedUser(Exception):
    """The tool itself asked for a confirmation or a credential, and ADK will call it again."""


class Gated(BasePlugin):
    """List it first: a plugin that answers a callback keeps the later ones from hearing of it."""

    def __init__(self) -> None:
        super().__init__("broker")

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        line, config = current_line(), invocation_context.run_config
        seat = Seat(line, line.first, blocking=False)
        if invocation_context.live_request_queue or (config and config.support_cfc):
            seat.require_named({seat.agent: ["run_live"]})
        if invocation_context.events_compaction_config:  # its summarizer calls a model with no callback
            seat.require_named({line.first.chain[0]: ["compaction"]})
        line.run.go_on(line.first)

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Event) -> None:
        if event.long_running_tool_ids:
            line = current_line()
            line.run.pause(line.first)

    async def before_agent_callback(self, *, agent: BaseAgent, callback_context: CallbackContext) -> None:
        """The steps of a workflow and task sub-agents pass no tool callback. Nor need they be in the tree."""
        if not adk_remote.is_routed(agent):
            (await _seat(agent)).require_named({agent.name: outline(agent).ungated})

    async def after_agent_callback(self, *, agent: BaseAgent, callback_context: CallbackContext) -> None:
        in_workflow = isinstance(agent.parent_agent, SequentialAgent | ParallelAgent | LoopAgent)
        if in_workflow or getattr(agent, "mode", None) in ("task", "single_turn"):
            await current_line().leave(agent.name, blocking=False)

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> LlmResponse | None:
        seat, config = await _seat_for(callback_context), llm_request.config
        if said := Transcript(seat).replay():
            return said
        hosted = []
        for tool in config.tools or ():
            given = vars(tool) if isinstance(tool, types.Tool) else {}
            hosted += [name for name, value in given.items() if value is not None]
            for declared in given.get("function_declarations") or ():
                if seat.injected(declared.name):
                    given["function_declarations"] = [_shown(seat, each) for each in given["function_declarations"]]
        seat.require_named({seat.agent: set(hosted) - {"function_declarations", "computer_use"}})
        prompt = (config.system_instruction, llm_request.contents)
        await seat.reserve(_model_call(callback_context), llm_request.model or "", prompt, config.max_output_tokens)
        return None

    async def after_model_callback(self, *, callback_context: CallbackContext, llm_response: LlmResponse) -> None:
        if llm_response.partial:
            return
        Transcript(await _seat_for(callback_context)).record(llm_response)
        if (used := llm_response.usage_metadata) is not None:
            input = (used.prompt_token_count or 0) + (used.tool_use_prompt_token_count or 0)
            output = (used.candidates_token_count or 0) + (used.thoughts_token_count or 0)
            await settle(_model_call(callback_context), Usage(input, output, used.cached_content_token_count or 0))

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        if type(tool) is BaseTool:  # ADK's stand-in for a name that it does not know
            return (await (await _seat_for(tool_context)).no_such_tool(tool.name, tool_args)).for_model()
        # The gate goes around the tool itself, since the callbacks after this one may still change the arguments.
        own = vars(tool).get("run_async")
        if not (isinstance(own, _GatedRun) and own.tool is tool):
            vars(tool)["run_async"] = _GatedRun(tool, None if isinstance(own, _GatedRun) else own)
        _announced.set(tool_context)
        return None


class _GatedRun:
    def __init__(self, tool: BaseTool, patched: RunTool | None) -> None:
        self.tool = tool
        self._run: RunTool = patched or type(tool).run_async.__get__(tool)

    async def __call__(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        if _announced.get() is not tool_context or _only_steers(self.tool):  # or another runner shares the tool
            return await self._run(args=args, tool_context=tool_context)
        call = ToolCall(self.tool.name, args, tool_context.function_call_id or "")
        memo: dict[str, Any] = {}
        try:
            seat = await _seat_for(tool_context)
            if tool_context.tool_confirmation and not tool_context.tool_confirmation.confirmed:
                raise Denied(Reason.APPROVAL_REJECTED, "the user said no", hint="A person said no. Do not try again.")
            if getattr(self.tool, "func", None) is transfer_to_agent:
                return await self._transfer(seat, call, tool_context)
            transcript = Transcript(seat)
            if call.key not in transcript.answers:
                memo = transcript.child(call.key) or saved_in_session(tool_context)
                answer = await self._answer(seat, call, tool_context, memo)
                transcript.note(call.key, answer)
                return answer
            return transcript.answers[call.key]
        except ApprovalRequired as pending:
            payload = {"approval_id": pending.approval_id} | ({"sub_agent": memo} if memo else {})
            Transcript(seat).note_child(call.key, memo)
            tool_context.request_confirmation(hint="Confirm this once a person has decided.", payload=payload)
            tool_context.actions.skip_summarization = True
            if tool_context.tool_confirmation:
                await _ask_again(call, tool_context)
            return pending.for_model()
        except Denied as refusal:
            return refusal.for_model()

    async def _answer(self, seat: Seat, call: ToolCall, context: ToolContext, memo: dict[str, Any]) -> Any:
        placeholder = None

        async def run(args: dict[str, Any]) -> Any:
            nonlocal placeholder
            value = await self._run(args=args, tool_context=context)
            if context.actions.requested_tool_confirmations or context.actions.requested_auth_configs:
                placeholder = value
                raise _AskedUser
            return value

        try:
            if not isinstance(self.tool, AgentTool):
                pauses = (_AskedUser, NodeInterruptedError)
                value = await seat.call(call._replace(schema=_schema(self.tool)), run, pauses)
                if target := context.actions.transfer_to_agent:  # any tool may ask for one
                    await _hand_over(seat, target, call._replace(args={}), context)
                return value
            if type(self.tool).run_async is AgentTool.run_async:
                memo.update({"said": {}, "answers": {}, "children": {}} | memo, heard={})
            return await seat.delegate(
                self.tool.agent.name, call, lambda: run(call.args), (NodeInterruptedError,), memo=memo
            )
        except _AskedUser:
            return placeholder
        except ApprovalRequired:
            raise
        except Denied as refusal:
            return refusal.for_model()

    async def _transfer(self, seat: Seat, call: ToolCall, context: ToolContext) -> Any:
        reason = {"goal": call.args["transfer_reason"]} if call.args.get("transfer_reason") else {}
        await _hand_over(seat, str(call.args.get("agent_name", "")), call._replace(args=reason), context)
        return await self._run(args=call.args, tool_context=context)


async def _hand_over(seat: Seat, name: str, call: ToolCall, context: ToolContext) -> None:
    """ADK makes the transfer once the tool has returned, unless it is taken back here."""
    invocation, asked = context.get_invocation_context(), context.actions.transfer_to_agent
    target = invocation.agent.root_agent.find_agent(name) if isinstance(invocation.agent, BaseAgent) else None
    context.actions.transfer_to_agent = None
    if target and adk_remote.is_routed(target):
        await adk_remote.send_ahead(seat, target, invocation, call.key)
    else:
        await seat.hand_over(name, call)
    context.actions.transfer_to_agent = asked


async def _ask_again(call: ToolCall, context: ToolContext) -> None:
    """ADK drops the request of a call that it is running again after a confirmation."""
    invocation = context.get_invocation_context()
    part = types.Part(function_call=types.FunctionCall(id=call.id, name=call.tool, args=call.args))
    asked, answered = Event(content=types.ModelContent([part])), Event(actions=context.actions)
    if event := generate_request_confirmation_event(invocation, asked, answered):
        event.node_info.path = context.node_path
        await invocation._enqueue_event(event)


def outline(agent: BaseNode) -> Outline:
    found = Outline(agent.name, children=list(getattr(agent, "sub_agents", ())))
    for node in getattr(getattr(agent, "graph", None), "nodes", ()):
        if isinstance(node, BaseAgent) or hasattr(node, "graph"):
            found.children.append(node)
        elif hasattr(node, "tool"):
            found.ungated.append(node.name)
    if any(map(_runs_elsewhere, type(agent).__mro__)):
        found.ungated.append("model")
    found.remote = adk_remote.card_of(agent)
    if not isinstance(agent, LlmAgent):
        return found
    if agent.code_executor:
        found.ungated.append("code_execution")
    for tool in agent.tools:
        if isinstance(tool, AgentTool):
            found.children.append(tool.agent)
            if not tool.include_plugins:
                found.ungated.append(f"agent:{tool.agent.name}")
        elif isinstance(tool, BaseToolset):
            found.notes.append(f"add the tools of {type(tool).__name__}")
        elif isinstance(tool, BaseTool) and type(tool).run_async is BaseTool.run_async:
            if not isinstance(tool, ExampleTool):
                found.ungated.append("retrieval" if tool.name == "vertex_ai_search" else tool.name)
        elif not _only_steers(tool):
            name = getattr(tool, "name", None) or getattr(tool, "__name__", "")
            found.tools[name] = dict if isinstance(tool, BaseNode) else functools.partial(_schema, tool)
            if isinstance(node := getattr(tool, "node", tool), BaseAgent) or hasattr(node, "graph"):
                found.children.append(node)
    return found


def _runs_elsewhere(kind: type) -> bool:
    return kind.__module__.startswith("google.adk.") and issubclass(kind, BaseAgent) and kind not in _KNOWN_KINDS


def _watch_runners() -> None:
    """A plugin hears nothing of a runner that does not list it, and is not shown a graph that is a runner's root."""
    begin = Runner._new_invocation_context

    @functools.wraps(begin)
    def watched(runner: Runner, *session: Any, **options: Any) -> InvocationContext:
        context = begin(runner, *session, **options)
        if not _is_gated(context):
            require_gated(runner.agent.name)
        elif line_if_any():
            active_seat().require_named(ungated_in(members(runner.agent, outline)))
        return context

    Runner._new_invocation_context = watched  # type: ignore[method-assign, assignment]


def _gate_task_calls() -> None:
    """A model's call of a task sub-agent passes no tool callback, so a refusal would have no way back to it."""
    dispatch = _llm_agent_wrapper._dispatch_task_fc

    async def gated(parent: LlmAgent, call: types.FunctionCall, context: ToolContext) -> Any:
        name = call.name or ""
        if _is_gated(context.get_invocation_context()) and not adk_remote.is_routed(parent.find_agent(name)):
            seat = await _seat(parent)
            try:
                await seat.hand_over(name, ToolCall(name, call.args or {}, call.id or ""))
            except Denied as refusal:
                return refusal.for_model()
        return await dispatch(parent, call, context)

    _llm_agent_wrapper._dispatch_task_fc = gated  # type: ignore[assignment]


_watch_runners()
_gate_task_calls()


def _is_gated(context: InvocationContext) -> bool:
    return any(isinstance(plugin, Gated) for plugin in context.plugin_manager.plugins)


def _only_steers(tool: Any) -> bool:
    """ADK's own tools for ending a loop, a task or a turn. They have no other effect."""
    return isinstance(tool, FinishTaskTool | SetModelResponseTool) or getattr(tool, "func", tool) is exit_loop


def _seat(agent: BaseAgent) -> Awaitable[Seat]:
    return seat_of(agent.name, adk_remote.ancestors(agent))


def _seat_for(context: CallbackContext) -> Awaitable[Seat]:
    agent = context.get_invocation_context().agent
    return _seat(agent) if isinstance(agent, BaseAgent) else seat_of(context.agent_name)


def _model_call(context: CallbackContext) -> tuple[Any, ...]:
    return current_line(), context.invocation_id, context.agent_name


def _schema(tool: Any) -> Schema:
    declared = (tool if isinstance(tool, BaseTool) else FunctionTool(tool))._get_declaration()
    return _parameters(declared) if declared else {}


def _parameters(declared: types.FunctionDeclaration) -> Schema:
    if declared.parameters:
        return declared.parameters.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    return declared.parameters_json_schema or {}


def _shown(seat: Seat, declared: types.FunctionDeclaration) -> types.FunctionDeclaration:
    if not seat.injected(declared.name or ""):
        return declared
    schema = seat.shown(declared.name or "", _parameters(declared))
    return declared.model_copy(update={"parameters": None, "parameters_json_schema": schema})
