"""LangChain and LangGraph: `middleware=[Gated("name")]` on each agent, or `Gated("name").tool_node(tools)`.

Two callback handlers apply to all that runs inside a task. One charges every chat model, in hand-built graphs too.
The other stops a tool call that did not come through the middleware, or that was changed after it.
"""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakKeyDictionary

from broker.extras import needing

with needing("langgraph", "genai_prices"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import ToolMessage
    from langchain_core.outputs import LLMResult
    from langchain_core.tools import BaseTool
    from langchain_core.tracers.context import register_configure_hook
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
    from langgraph.pregel import Pregel
    from langgraph.types import Command, interrupt

from broker.adapters.lines import Line, current_line, line_if_any
from broker.adapters.outlines import (
    Outline,
    Schema,
    hosted_by_settings,
    hosted_tools,
    members,
    mentioned,
    policy_name,
)
from broker.adapters.seats import Seat, ToolCall, active_seat, for_model, seat_of, settle
from broker.adapters.usage import Usage
from broker.gate import results
from broker.gate.errors import ApprovalRequired, Denied, ToolFailed
from broker.gate.link import run_inline

Handler = Callable[[ToolCallRequest], Awaitable[Any]]

Graph = Pregel[Any, Any, Any, Any]


class _Admitted(NamedTuple):
    """The call that the broker allowed, while it runs."""

    line: Line
    call: ToolCall
    asked: set[str] | None
    """The tools that models inside it have asked for. None if it stands for an agent, and has no work of its own."""

    def covers(self, tool: str, id: str | None, inputs: Mapping[str, Any]) -> bool:
        call = self.call
        if id is None:  # a tool that another uses is part of that one's work, unless a model chose it
            return self.asked is not None and tool not in self.asked
        same = all(inputs.get(name) == call.args.get(name) for name in (call.schema or {}).get("properties", ()))
        return same and (tool, id) == (call.tool, call.id) and self.line is current_line()


_admitted: ContextVar[_Admitted | None] = ContextVar("broker_admitted", default=None)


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
        return run_inline(self._model(request, _as_async(handler), blocking=True))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await self._model(request, handler, blocking=False)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return run_inline(self._tool(request, _as_async(handler), blocking=True))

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
                return _message(request, for_model(refusal), status="error")

    async def _attempt(self, seat: Seat, request: ToolCallRequest, handler: Handler) -> Any:
        name, args = request.tool_call["name"], request.tool_call["args"]
        if request.tool is None:
            raise await seat.no_such_tool(name, args)
        call = ToolCall(name, args, f"{_turn(request.state)}/{request.tool_call['id']}", _schema(request.tool))
        attempt = _Attempt(request, request.tool, handler)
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


class _Attempt:
    """One run of a tool. The gate must see what it returned or raised, and not the text that LangGraph makes of it."""

    def __init__(self, request: ToolCallRequest, tool: BaseTool, handler: Handler) -> None:
        self._request, self._tool, self._handler = request, tool, handler
        self._started = False
        self._raised: Exception | None = None
        self._value: Any = None
        self.answer: Any = None
        self.error: Exception | None = None  # one that LangGraph has already answered

    async def run(self, args: dict[str, Any], asked: set[str] | None = None) -> Any:
        call = self._request.tool_call.copy()
        call["args"] = args
        allowed = ToolCall(call["name"], args, call["id"] or "", _schema(self._tool))
        before = _admitted.set(_Admitted(current_line(), allowed, asked))
        try:
            self.answer = await self._handler(self._request.override(tool_call=call, tool=self._watched()))
        finally:
            _admitted.reset(before)
        if self._raised or (not self._started and getattr(self.answer, "status", "") == "error"):
            self.error = self._raised or ToolFailed("the arguments do not suit the tool")
            raise self.error
        if not self._started or isinstance(self._value, ToolMessage | Command):
            self._value = _said(self.answer)
        elif self._tool.response_format == "content_and_artifact":
            self._value = self._value[0]
        return self._value

    def answer_with(self, value: Any) -> Any:
        """The gate gives another value for a repeat, and where it took something out."""
        if self.answer is not None and value is self._value:
            return self.answer
        text = value if isinstance(value, str) else results.as_json(value).decode()
        message = _message(self._request, text, artifact=getattr(self.answer, "artifact", None))
        if isinstance(self.answer, Command) and isinstance(update := self.answer.update, dict):
            others = [each for each in update.get("messages", ()) if not _answers(each, message.tool_call_id)]
            return Command(
                graph=self.answer.graph, goto=self.answer.goto, update=update | {"messages": [*others, message]}
            )
        return message

    def _watched(self) -> BaseTool:
        tool = self._tool.model_copy()
        run, arun = tool._run, tool._arun

        async def watch(work: Callable[[], Awaitable[Any]]) -> Any:
            self._started = True
            try:
                self._value = await work()
            except Exception as error:
                self._raised = error
                raise
            return self._value

        vars(tool)["_run"] = functools.wraps(run)(lambda *a, **k: run_inline(watch(lambda: _as_async(run)(*a, **k))))
        vars(tool)["_arun"] = functools.wraps(arun)(lambda *a, **k: watch(lambda: arun(*a, **k)))
        return tool


class _Meter(BaseCallbackHandler):
    """Under an event loop, LangChain runs these in a thread."""

    raise_error = ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def on_chat_model_start(self, serialized: dict[str, Any], messages: Any, *, run_id: UUID, **given: Any) -> None:
        seat, about = active_seat(blocking=True), given.get("metadata") or {}
        seat.require_named({seat.agent: hosted_by_settings(given.get("invocation_params"))})
        model = about.get("ls_model_name") or about.get("ls_provider") or ""
        run_inline(seat.reserve(run_id, model, messages, about.get("ls_max_tokens")))

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **given: Any) -> None:
        self.on_chat_model_start(serialized, prompts, run_id=run_id, **given)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        answers = [getattr(each, "message", None) for choices in response.generations for each in choices]
        if (inside := _admitted.get()) and inside.asked is not None:
            inside.asked.update(call["name"] for each in answers for call in getattr(each, "tool_calls", ()))
        used = next((usage for each in answers if (usage := getattr(each, "usage_metadata", None))), None)
        cached = used and used.get("input_token_details", {}).get("cache_read")
        run_inline(settle(run_id, used and Usage(used["input_tokens"], used["output_tokens"], cached or 0)))


class _Watch(BaseCallbackHandler):
    raise_error = run_inline = ignore_llm = ignore_chat_model = ignore_retriever = ignore_custom_event = True

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **given: Any) -> None:
        inside = _admitted.get()
        if not (inside and inside.covers(serialized["name"], given.get("tool_call_id"), given.get("inputs") or {})):
            seat = active_seat()
            seat.require_named({seat.agent: [serialized["name"]]})

    def on_chain_start(self, *_: Any, parent_run_id: UUID | None = None, **__: Any) -> None:
        if parent_run_id is None:
            line = current_line()
            line.run.go_on(line.first)

    def on_chain_error(self, error: BaseException, **_: Any) -> None:
        if isinstance(error, GraphInterrupt):
            active_seat().pause()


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
            found.tools[tool.name] = functools.partial(_schema, tool)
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
    return isinstance(value, dict) and not {"role", "content"} & value.keys()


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


def _as_async(fn: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    async def run(*args: Any, **named: Any) -> Any:
        return fn(*args, **named)

    return run


_schemas: WeakKeyDictionary[type, Schema] = WeakKeyDictionary()


def _schema(tool: BaseTool) -> Schema:
    """LangChain takes a millisecond to make one."""
    if not isinstance(tool.args_schema, type):
        return convert_to_openai_tool(tool)["function"].get("parameters", {})  # type: ignore[no-any-return]
    if tool.args_schema not in _schemas:
        _schemas[tool.args_schema] = convert_to_openai_tool(tool)["function"].get("parameters", {})
    return _schemas[tool.args_schema]


def _shown(seat: Seat, tool: BaseTool | dict[str, Any]) -> BaseTool | dict[str, Any]:
    if isinstance(tool, dict) or not seat.injected(tool.name):
        return tool
    parameters = seat.shown(tool.name, _schema(tool))
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": parameters},
    }


def _turn(state: Any) -> int:
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return len(messages) if isinstance(messages, list) else 0


def _message(request: ToolCallRequest, text: str, **fields: Any) -> ToolMessage:
    return ToolMessage(text, name=request.tool_call["name"], tool_call_id=request.tool_call["id"], **fields)


def _answers(message: Any, call_id: str) -> bool:
    return isinstance(message, ToolMessage) and message.tool_call_id == call_id


def _said(answer: Any) -> Any:
    """What the model will read of a message or a command that the tool made itself."""
    if isinstance(answer, Command):
        update = answer.update if isinstance(answer.update, dict) else {}
        answer = next((each for each in reversed(update.get("messages", ())) if isinstance(each, ToolMessage)), None)
    content = getattr(answer, "content", answer)
    try:
        return json.loads(content) if isinstance(content, str) and content.startswith(("{", "[")) else content
    except (ValueError, RecursionError):
        return content
