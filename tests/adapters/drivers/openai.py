from agents import Agent, Runner, RunState, Usage, WebSearchTool, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from broker.adapters.openai import protect
from tests.adapters.drivers import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Paused


def spell(tool, args):
    return {"ask": (f"ask_{args}", {"input": "Do it"}), "hand_to": (f"transfer_to_{args}", {})}.get(tool, (tool, args))


def model(part):
    def respond(call):
        answers = {item["call_id"]: item["output"] for item in call.input if item.get("type") == "function_call_output"}
        schemas = {tool.name: getattr(tool, "params_json_schema", {}) for tool in call.tools}
        calls = part.next_calls(answers, str((call.system_instructions, call.input)), schemas, spell)
        output = [function_call(tool, args, call_id=id) for id, tool, args in calls]
        usage = Usage(requests=1, input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
        return ModelStep(output=output or [assistant_message(part.last_words)], usage=usage)

    scripted = ScriptedModel([ModelStep.respond(respond)] * (4 * len(part.turns) + 4))
    scripted.model = MODEL
    return scripted


def build(part, built):
    if part.name not in built:
        agent = built[part.name] = Agent(name=part.name, model=model(part))
        agent.tools = [
            *map(function_tool, part.tools),
            *(build(child, built).as_tool(f"ask_{child.name}", "Ask") for child in part.asks),
            *([WebSearchTool()] if part.hosted else []),
        ]
        agent.handoffs = [build(target, built) for target in part.hands_to]
    return built[part.name]


class Driver:
    def __init__(self, part, style):
        self.agent, self.style = build(part, {}), style
        if style != "bare":
            protect(self.agent)

    async def run(self, given="Help me"):
        if self.style == "stream":
            result = Runner.run_streamed(self.agent, given)
            assert [event async for event in result.stream_events()]
        else:
            result = await Runner.run(self.agent, given)
        return Paused(result.to_state().to_string()) if result.interruptions else result.final_output

    async def resume(self, paused):
        state = await RunState.from_string(self.agent, paused.saved)
        for interruption in state.get_interruptions():
            state.approve(interruption)
        return await self.run(state)

    def in_new_conversation(self):
        return self
