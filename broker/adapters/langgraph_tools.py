"""One run of a LangChain tool, once the broker has allowed it."""

import functools
import json
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from broker.adapters.lines import Line, current_line
from broker.adapters.outlines import Schema
from broker.adapters.seats import ToolCall
from broker.gate import results
from broker.gate.errors import ToolFailed
from broker.gate.link import run_inline

Handler = Callable[[ToolCallRequest], Awaitable[Any]]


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


admitted: ContextVar[_Admitted | None] = ContextVar("broker_admitted", default=None)


class Attempt:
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
        allowed = ToolCall(call["name"], args, call["id"] or "", schema_of(self._tool))
        before = admitted.set(_Admitted(current_line(), allowed, asked))
        try:
            self.answer = await self._handler(self._request.override(tool_call=call, tool=self._watched()))
        finally:
            admitted.reset(before)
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
        message = tool_message(self._request, text, artifact=getattr(self.answer, "artifact", None))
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

        vars(tool)["_run"] = functools.wraps(run)(lambda *a, **k: run_inline(watch(lambda: as_async(run)(*a, **k))))
        vars(tool)["_arun"] = functools.wraps(arun)(lambda *a, **k: watch(lambda: arun(*a, **k)))
        return tool


def as_async(fn: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    async def run(*args: Any, **named: Any) -> Any:
        return fn(*args, **named)

    return run


_schemas: WeakKeyDictionary[type, Schema] = WeakKeyDictionary()


def schema_of(tool: BaseTool) -> Schema:
    """LangChain takes a millisecond to make one."""
    if not isinstance(tool.args_schema, type):
        return convert_to_openai_tool(tool)["function"].get("parameters", {})  # type: ignore[no-any-return]
    if tool.args_schema not in _schemas:
        _schemas[tool.args_schema] = convert_to_openai_tool(tool)["function"].get("parameters", {})
    return _schemas[tool.args_schema]


def tool_message(request: ToolCallRequest, text: str, **fields: Any) -> ToolMessage:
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
    except ValueError, RecursionError:
        return content
