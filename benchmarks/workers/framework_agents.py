"""One agent in each framework, bare or gated, around a model that costs next to nothing."""

import itertools
import os

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "PYDANTIC_AI_NO_BANNER": "1"}

MODEL = "scripted"
_numbers = itertools.count()


class Script:
    def __init__(self, tools: int) -> None:
        self.tools = [self._tool(f"tool_{number}") for number in range(tools)]

    def _tool(self, name: str):
        async def tool(text: str) -> str:
            """Write something."""
            self.ran += 1
            return "done"

        tool.__name__ = name
        return tool

    def start(self, turns: int, calls: int) -> None:
        self.ran, self._turns = 0, [calls] * turns

    def calls(self) -> list[tuple[str, dict]]:
        """The next turn's IDs and arguments for tool_0; none once the script is over."""
        numbers = itertools.islice(_numbers, self._turns.pop() if self._turns else 0)
        return [(f"call-{number}", {"text": str(number)}) for number in numbers]


def openai(script: Script, gated: bool):
    from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool
    from agents.testing import assistant_message, function_call

    from broker.adapters.openai import protect

    class Scripted(Model):
        model, stream_response = MODEL, None

        async def get_response(self, *_, **__):
            calls = [function_call("tool_0", args, call_id=id) for id, args in script.calls()]
            return ModelResponse(calls or [assistant_message("Done")], Usage(input_tokens=70, output_tokens=30), None)

    agent = Agent("assistant", model=Scripted(), tools=list(map(function_tool, script.tools)))
    if gated:
        protect(agent)
    return lambda prompt: Runner.run(agent, prompt, max_turns=99)


def langgraph(script: Script, gated: bool):
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from broker.adapters.langgraph import Gated

    class Scripted(GenericFakeChatModel):
        model_name: str = MODEL

        def bind_tools(self, tools, **_):
            return self

    def answer():
        calls = [{"id": id, "name": "tool_0", "args": args} for id, args in script.calls()]
        return AIMessage(
            "", tool_calls=calls, usage_metadata={"input_tokens": 70, "output_tokens": 30, "total_tokens": 100}
        )

    agent = create_agent(Scripted(messages=iter(answer, None)), script.tools, middleware=[Gated("assistant")] * gated)
    return lambda prompt: agent.ainvoke({"messages": [prompt]})


def pydantic_ai(script: Script, gated: bool):
    from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from broker.adapters.pydantic_ai import Gated

    async def answer(*_):
        calls = [ToolCallPart("tool_0", args, id) for id, args in script.calls()]
        return ModelResponse(calls or [TextPart("Done")], usage=RequestUsage(input_tokens=70, output_tokens=30))

    model = FunctionModel(answer, model_name=MODEL)
    return Agent(model, name="assistant", tools=script.tools, capabilities=[Gated("assistant")] * gated).run


def adk(script: Script, gated: bool):
    from google.adk.agents import LlmAgent
    from google.adk.apps import App
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    from broker.adapters.adk import Gated

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            calls = [types.Part.from_function_call(name="tool_0", args=args) for _, args in script.calls()]
            used = types.GenerateContentResponseUsageMetadata(prompt_token_count=70, candidates_token_count=30)
            yield LlmResponse(content=types.ModelContent(calls or "Done"), usage_metadata=used)

    agent = LlmAgent(name="assistant", model=Scripted(model=MODEL), tools=script.tools)
    runner = InMemoryRunner(app=App(name="app", root_agent=agent, plugins=[Gated()] * gated))
    return lambda prompt: runner.run_debug(prompt, session_id=str(next(_numbers)), quiet=True)


BUILDERS = {build.__name__: build for build in (openai, langgraph, pydantic_ai, adk)}
