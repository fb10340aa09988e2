import json

from pydantic import TypeAdapter
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RequestUsage,
    RetryPromptPart,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturnPart,
    WebSearchTool,
)
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from broker.adapters.pydantic_ai import Gated
from tests.adapters.drivers import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Paused

REQUESTS = TypeAdapter(DeferredToolRequests)


def spell(tool, args):
    return (f"ask_{args}", {"request": "Do it"}) if tool == "ask" else (tool, args)


def model(part):
    def calls(messages, info):
        parts = [each for message in messages for each in message.parts]
        answers = {
            each.tool_call_id: each.content for each in parts if isinstance(each, ToolReturnPart | RetryPromptPart)
        }
        schemas = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
        return part.next_calls(answers, str(messages), schemas, spell)

    async def respond(messages, info):
        parts = [ToolCallPart(tool, args, id) for id, tool, args in calls(messages, info)]
        usage = RequestUsage(input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
        return ModelResponse(parts or [TextPart(part.last_words)], usage=usage)

    async def stream(messages, info):
        asked = enumerate(calls(messages, info))
        deltas = {at: DeltaToolCall(tool, json.dumps(args), tool_call_id=id) for at, (id, tool, args) in asked}
        yield deltas or part.last_words

    return FunctionModel(respond, stream_function=stream, model_name=MODEL)


def asking(name, child):
    async def ask(request: str) -> str:
        return (await child.run(request)).output

    return Tool(ask, name=f"ask_{name}")


def build(part, output=str):
    children = {child.name: build(child) for child in part.asks}
    gated = Gated(part.name, delegates={f"ask_{name}": child for name, child in children.items()})
    return Agent(
        model(part),
        name=part.name,
        tools=[*part.tools, *(asking(*each) for each in children.items())],
        capabilities=[gated, *([NativeTool(WebSearchTool())] if part.hosted else [])],
        output_type=output,
    )


class Driver:
    def __init__(self, part, style):
        self.style = style
        if style == "bare":
            self.agent = Agent(model(part), name=part.name, tools=part.tools)
        else:
            self.agent = build(part, [str, DeferredToolRequests])

    async def run(self, prompt="Help me", **options):
        if self.style == "stream":
            async with self.agent.run_stream(prompt, **options) as result:
                output = await result.get_output()
        else:
            result = await self.agent.run(prompt, **options)
            output = result.output
        if isinstance(output, DeferredToolRequests):
            return Paused((result.all_messages_json(), REQUESTS.dump_json(output)))
        return output

    async def resume(self, paused):
        history, requests = (
            ModelMessagesTypeAdapter.validate_json(paused.saved[0]),
            REQUESTS.validate_json(paused.saved[1]),
        )
        results = requests.build_results(approve_all=True, metadata=requests.metadata)
        return await self.run(None, message_history=history, deferred_tool_results=results)

    def in_new_conversation(self):
        return self
