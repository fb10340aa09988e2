import asyncio
import copy
import json
import uuid
from typing import Any

from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from broker.adapters.langgraph import Gated
from tests.adapters.drivers import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Paused

USAGE = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}


def spell(tool, args):
    return {"ask": (f"ask_{args}", {"request": "Do it"}), "hand_to": (f"go_to_{args}", {})}.get(tool, (tool, args))


class Model(GenericFakeChatModel):
    messages: Any = None
    part: Any
    model_name: str = MODEL

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **_):
        answers = {each.tool_call_id: each.content for each in messages if isinstance(each, ToolMessage)}
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools if "function" in tool}
        asked = self.part.next_calls(answers, str(messages), schemas, spell)
        calls = [{"id": id, "name": tool, "args": args} for id, tool, args in asked]
        message = AIMessage("" if calls else self.part.last_words, tool_calls=calls, usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        whole = self._generate(messages, **options).generations[0].message
        calls = [call | {"args": json.dumps(call["args"]), "index": at} for at, call in enumerate(whole.tool_calls)]
        yield ChatGenerationChunk(message=AIMessageChunk(whole.content, tool_call_chunks=calls))
        yield ChatGenerationChunk(message=AIMessageChunk("", usage_metadata=USAGE))


def asking(name, child):
    def ask(request: str) -> str:
        return child.invoke({"messages": [request]})["messages"][-1].content

    async def ask_async(request: str) -> str:
        return (await child.ainvoke({"messages": [request]}))["messages"][-1].content

    return StructuredTool.from_function(ask, ask_async, name=f"ask_{name}", description="Ask")


def going(name):
    def go(runtime: ToolRuntime) -> Command:
        messages = [*runtime.state["messages"], ToolMessage("Gone", tool_call_id=runtime.tool_call_id)]
        return Command(goto=name, graph=Command.PARENT, update={"messages": messages})

    return StructuredTool.from_function(go, name=f"go_to_{name}", description="Go")


def build(part, checkpointer=None):
    tools = [
        *part.tools,
        *(asking(child.name, build(child)) for child in part.asks),
        *(going(target.name) for target in part.hands_to),
        *([{"type": "web_search"}] if part.hosted else []),
    ]
    gated = Gated(
        part.name,
        delegates={f"ask_{child.name}": child.name for child in part.asks},
        hands_off={f"go_to_{target.name}": target.name for target in part.hands_to},
    )
    return create_agent(Model(part=part), tools, middleware=[gated], name=part.name, checkpointer=checkpointer)


def swarm(first, checkpointer):
    graph, parts = StateGraph(MessagesState), [first]
    for part in parts:
        if part.name not in graph.nodes:
            graph.add_node(part.name, build(part))
            parts += part.hands_to
    return graph.add_edge(START, first.name).compile(checkpointer, name=first.name)


class Driver:
    def __init__(self, part, style):
        self.saver, self.style = InMemorySaver(), style
        self.thread = {"configurable": {"thread_id": "first"}}
        if style == "bare":
            self.agent = create_agent(Model(part=part), part.tools, checkpointer=self.saver)
        else:
            self.agent = (swarm if part.hands_to else build)(part, self.saver)

    async def run(self, given=None):
        given = given or {"messages": ["Help me"]}
        if self.style == "stream":
            assert [each async for each in self.agent.astream(given, self.thread, stream_mode=["messages", "updates"])]
        elif self.style == "sync":
            await asyncio.to_thread(self.agent.invoke, given, self.thread)
        else:
            await self.agent.ainvoke(given, self.thread)
        state = self.agent.get_state(self.thread)
        if state.interrupts:
            return Paused(copy.deepcopy({name: getattr(self.saver, name) for name in ("storage", "writes", "blobs")}))
        return state.values["messages"][-1].content

    async def resume(self, paused):
        vars(self.saver).update(copy.deepcopy(paused.saved))
        return await self.run(Command(resume={each.id: True for each in self.agent.get_state(self.thread).interrupts}))

    def in_new_conversation(self):
        other = copy.copy(self)
        other.thread = {"configurable": {"thread_id": str(uuid.uuid4())}}
        return other
