"""LangChain and LangGraph: `middleware=[Gated("name")]` on each agent, or `Gated("name").tool_node(tools)`.

Two callback handlers apply to all that runs inside a task. One charges every chat model, in hand-built graphs too.
The other stops a tool call that did not come through the middleware, or that was changed after it.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from broker.adapters.releases import LANGGRAPH

with LANGGRAPH.importing():
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.outputs import LLMResult
    from langchain_core.tools import BaseTool
    from langchain_core.tracers.context import register_configure_hook
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
    from langgraph.pregel import Pregel
    from langgraph.types import Command, interrupt

    LANGGRAPH.require(
        {
            AgentMiddleware: "awrap_model_call awrap_tool_call wrap_model_call wrap_tool_call",
            BaseCallbackHandler: "on_chain_error on_chain_start on_chat_model_start on_llm_end on_llm_start "
            "on_tool_start raise_error run_inline",
            BaseTool: "_arun _run",
            Pregel: "astream stream",
            ToolNode: "_wrap_tool_call tools_by_name",
        }
    )
    from broker.adapters.langgraph_tools import Attempt, Handler, admitted, as_async, schema_of, tool_message

from broker.adapters.lines import Line, current_line, line_if_any
from broker.adapters.outlines import (
    Outline,
    hosted_by_settings,
    hosted_tools,
    members,
    mentioned,
    policy_name,
)
from broker.adapters.seats import Seat, ToolCall, active_seat, for_model, seat_of, settle
from broker.adapters.usage import Usage
from broker.gate.errors import ApprovalRequired, Denied
from broker.gate.link import run_inline

Graph = Pregel[Any, Any, Any, Any]


class Gated(AgentMiddleware[Any, Any]):
    """List it last, so that it sees each call as the other middleware leaves it."""

    def __init__(
        self, agent: str, *, delegates: Mapping[str, str] | None = None, hands_off: Mapping[str, str] | None = None
    ) -> None:
        """Both map a tool to an agent: `delegates` if it only runs that agent, `hands_off` if it only goes to it."""
        super().__init__()
        self.agent = agent
        self._delegates = dict(delegates or {})
        self._hands_off = dict(hands_off or {})

    def tool_node(self, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> ToolNode:
        """For a hand-built graph, in place of `ToolNode(tools)`."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return run_inline(self._model(request, as_async(handler), blocking=True))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await self._model(request, handler, blocking=False)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return run_inline(self._tool(request, as_async(handler), blocking=True))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return await self._tool(request, handler, blocking=False)

    async def _model(self, request: ModelRequest[Any], handler: Any, *, blocking: bool) -> Any:
        seat = await seat_of(self.agent, blocking=blocking)
        seat.require_named({self.agent: hosted_tools(request.tools)})
        line = Line(seat.line.run, seat.gate, "model")  # tells the meter whose call this is
        try:
            with line:
                return await handler(request.override(tools=[_shown(seat, tool) for tool in request.tools]))
        finally:
            seat.line.stop = line.stop or seat.line.stop

    async def _tool(self, request: ToolCallRequest, handler: Handler, *, blocking: bool) -> Any:
        while True:
            try:
                return await self._attempt(await seat_of(self.agent, blocking=blocking), request, handler)
            except ApprovalRequired as pending:
                # What the run is resumed with decides nothing: the broker is simply asked again.
                interrupt(pending.for_model() | {"agent": self.agent, "tool": request.tool_call["name"]})
            except Denied as refusal:
                return tool_message(request, for_model(refusal), status="error")

    async def _attempt(self, seat: Seat, request: ToolCallRequest, handler: Handler) -> Any:
        name, args = request.tool_call["name"], request.tool_call["args"]
        if request.tool is None:
            raise await seat.no_such_tool(name, args)
        call = ToolCall(name, args, f"{_turn(request.state)}/{request.tool_call['id']}", schema_of(request.tool))
        attempt = Attempt(request, request.tool, handler)
        try:
            if name in self._hands_off:
                await seat.hand_over(self._hands_off[name], call)
                value = await attempt.run(args)
            elif name in self._delegates:
                value = await seat.delegate(self._delegates[name], call, lambda: attempt.run(args), (GraphInterrupt,))
            else:
                value = await seat.call(call, lambda checked: attempt.run(checked, set()), (GraphInterrupt,))
                if isinstance(attempt.answer, Command) and attempt.answer.goto:
                    seat.line.active = seat.gate  # so the agent that starts next is a delegation from this one
        except Exception as error:
            if error is not attempt.error:
                raise
            return attempt.answer
        return attempt.answer_with(value)


class _Meter(BaseCallbackHandler):
    """Under an event loop, LangChain runs these in a thread."""

    raise_error = ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def on_chat_model_start(self, serialized: dict[str, Any], messages: Any, *, run_id: UUID, **given: Any) -> None:
        seat, about = active_seat(blocking=True), given.get("metadata") or {}
        seat.require_named({seat.agent: hosted_by_settings(_told(given, "invocation_params"))})
        model = about.get("ls_model_name") or about.get("ls_provider") or ""
        run_inline(seat.reserve(run_id, model, messages, about.get("ls_max_tokens")))

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **given: Any) -> None:
        self.on_chat_model_start(serialized, prompts, run_id=run_id, **given)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        answers = [getattr(each, "message", None) for choices in response.generations for each in choices]
        if (inside := admitted.get()) and inside.asked is not None:
            inside.asked.update(call["name"] for each in answers for call in getattr(each, "tool_calls", ()))
        used = next((usage for each in answers if (usage := getattr(each, "usage_metadata", None))), None)
        cached = used and used.get("input_token_details", {}).get("cache_read")
        run_inline(settle(run_id, used and Usage(used["input_tokens"], used["output_tokens"], cached or 0)))


class _Watch(BaseCallbackHandler):
    raise_error = run_inline = ignore_llm = ignore_chat_model = ignore_retriever = ignore_custom_event = True

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **given: Any) -> None:
        inside = admitted.get()
        if not (inside and inside.covers(serialized["name"], _told(given, "tool_call_id"), given.get("inputs") or {})):
            seat = active_seat()
            seat.require_named({seat.agent: [serialized["name"]]})

    def on_chain_start(self, *_: Any, parent_run_id: UUID | None = None, **__: Any) -> None:
        if parent_run_id is None:
            line = current_line()
            line.run.go_on(line.first)

    def on_chain_error(self, error: BaseException, **_: Any) -> None:
        if isinstance(error, GraphInterrupt):
            active_seat().pause()


def _told(given: dict[str, Any], name: str) -> Any:
    if name not in given:
        raise LANGGRAPH.unsupported(f"a callback was not given `{name}`")
    return given[name]


class _InsideTasks:
    """Stands in for the context variable that LangChain looks a handler up in."""

    def __init__(self, handler: BaseCallbackHandler) -> None:
        self._handler = handler

    def get(self) -> BaseCallbackHandler | None:
        return self._handler if line_if_any() else None


for _handler in (_Meter(), _Watch()):
    register_configure_hook(_InsideTasks(_handler), inheritable=True)  # type: ignore[arg-type]


def outline(graph: Graph) -> Outline:
    """A graph that only joins other graphs stands for the entry agent."""
    tool_nodes, gated = _tool_nodes(graph), _gated(graph)
    name = "" if graph.get_name() == "LangGraph" else policy_name(graph.get_name())
    found = Outline(gated.agent if gated else name)
    found.children += [child for node in graph.nodes.values() for child in node.subgraphs]
    for tool in (tool for node in tool_nodes for tool in node.tools_by_name.values()):
        found.children += (children := _run_by(tool))
        if gated and tool.name in gated._hands_off:
            found.reaches.append(gated._hands_off[tool.name])
        elif gated and tool.name in gated._delegates:
            found.reaches.append(gated._delegates[tool.name])
        elif children and not gated:
            found.notes.append(f"{tool.name} runs an agent: list it in Gated(delegates=...)")
        else:
            found.tools[tool.name] = functools.partial(schema_of, tool)
    if "model" in graph.nodes:  # create_agent keeps its tools in a closure
        listed = mentioned(getattr(graph.nodes["model"].bound, "func", None), list)
        found.ungated += hosted_tools(tool for tools in listed for tool in tools if _declares_a_tool(tool))
    return found


def _tool_nodes(graph: Graph) -> list[ToolNode]:
    return [node.bound for node in graph.nodes.values() if isinstance(node.bound, ToolNode)]


def _gated(graph: Graph) -> Gated | None:
    return next((each for node in _tool_nodes(graph) for each in _middleware(node._wrap_tool_call)), None)


_paths: WeakKeyDictionary[Graph, list[tuple[str, list[str]]]] = WeakKeyDictionary()


def _ungated(root: Graph, at_work: str) -> dict[str, list[str]]:
    """A graph with no Gated belongs to the agent above it."""
    if root not in _paths:
        owners, found = {id(root): ""}, []
        for member in members(root, outline):
            owner = gated.agent if (gated := _gated(member.agent)) else owners[id(member.agent)]
            owners = dict.fromkeys(map(id, member.outline.children), owner) | owners
            bare = [node for node in _tool_nodes(member.agent) if not _middleware(node._wrap_tool_call)]
            found.append((owner, [*member.outline.ungated, *(name for node in bare for name in node.tools_by_name)]))
        _paths[root] = found
    paths: dict[str, list[str]] = {}
    for owner, names in _paths[root]:
        paths.setdefault(owner or at_work, []).extend(names)
    return paths


def _checked_at_the_start(stream: Callable[..., Any]) -> Callable[..., Any]:
    """Every run is a stream. No callback is shown the graph, and so none could look ahead."""

    @functools.wraps(stream)
    def checked(graph: Graph, *given: Any, **options: Any) -> Any:
        if line_if_any():
            seat = active_seat()
            seat.require_named(_ungated(graph, seat.agent))
        return stream(graph, *given, **options)

    return checked


for _method in ("stream", "astream"):
    setattr(Pregel, _method, _checked_at_the_start(getattr(Pregel, _method)))


def _declares_a_tool(value: Any) -> bool:
    return isinstance(value, Mapping) and not {"role", "content"} & value.keys()


def _run_by(tool: BaseTool) -> list[Graph]:
    return [child for kind in ("func", "coroutine", "_run") for child in mentioned(getattr(tool, kind, None), Pregel)]


def _middleware(wrapper: Any) -> list[Gated]:
    """create_agent composes its middleware's methods in closures."""
    method = inspect.unwrap(wrapper)
    if isinstance(owner := getattr(method, "__self__", None), Gated):
        return [owner]
    if getattr(method, "__module__", None) != "langchain.agents.factory":
        return []
    return [each for cell in method.__closure__ or () for each in _middleware(cell.cell_contents)]


def _shown(seat: Seat, tool: BaseTool | dict[str, Any]) -> BaseTool | dict[str, Any]:
    if not isinstance(tool, BaseTool) or not seat.injected(tool.name):
        return tool
    parameters = seat.shown(tool.name, schema_of(tool))
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": parameters},
    }


def _turn(state: Any) -> int:
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return len(messages) if isinstance(messages, list) else 0
