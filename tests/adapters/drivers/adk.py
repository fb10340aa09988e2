import copy
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App, ResumabilityConfig
from google.adk.events import Event
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, google_search
from google.genai import types

from broker.adapters.adk import Gated
from tests.adapters.drivers import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Paused

ANSWERS = {"adk_request_confirmation": {"confirmed": True}, "adk_request_input": {"result": "Go on"}}
USAGE = types.GenerateContentResponseUsageMetadata(
    prompt_token_count=INPUT_TOKENS, candidates_token_count=OUTPUT_TOKENS
)


def spell(tool, args):
    spelt = {"ask": (args, {"request": "Do it"}), "hand_to": ("transfer_to_agent", {"agent_name": args})}
    return spelt.get(tool, (tool, args))


class Model(BaseLlm):
    model: str = MODEL
    part: Any

    async def generate_content_async(self, llm_request, stream=False):
        responses = [each.function_response for content in llm_request.contents for each in content.parts]
        answers = {each.id: each.response.get("result", each.response) for each in responses if each}
        declared = [each for tool in llm_request.config.tools or () for each in tool.function_declarations or ()]
        schemas = {each.name: each.parameters_json_schema for each in declared}
        calls = self.part.next_calls(answers, str(llm_request.contents), schemas, spell)
        parts = [types.Part(function_call=types.FunctionCall(id=id, name=tool, args=args)) for id, tool, args in calls]
        if stream:
            yield LlmResponse(content=types.ModelContent("..."), partial=True)
        yield LlmResponse(content=types.ModelContent(parts or self.part.last_words), usage_metadata=USAGE)


def build(part, style="", above=(), mode=None):
    called = [build(child, style, mode=None if style == "agent_tool" else "single_turn") for child in part.asks]
    targets = [build(each, style, (*above, part.name)) for each in part.hands_to if each.name not in above]
    return LlmAgent(
        name=part.name,
        model=Model(part=part, model="gemini-2.5-flash" if part.hosted else MODEL),
        mode=mode,
        tools=[*part.tools, *map(AgentTool, called if style == "agent_tool" else ()), *[google_search] * part.hosted],
        sub_agents=targets if style == "agent_tool" else targets + called,
    )


class Driver:
    def __init__(self, part, style, agent=None):
        self.agent = agent or build(part, style)
        resumable = ResumabilityConfig(is_resumable=True)
        plugins = [] if style == "bare" else [Gated()]
        self.app = App(name="app", root_agent=self.agent, plugins=plugins, resumability_config=resumable)
        self.runner = InMemoryRunner(app=self.app)
        self.config = RunConfig(streaming_mode=StreamingMode.SSE if style == "stream" else StreamingMode.NONE)
        self.session = None

    async def run(self, message="Help me"):
        sessions = self.runner.session_service
        self.session = self.session or await sessions.create_session(app_name="app", user_id="u")
        run = self.runner.run_async(
            user_id="u", session_id=self.session.id, new_message=types.UserContent(message), run_config=self.config
        )
        events = [event async for event in run]
        calls = [call for event in events for call in event.get_function_calls()]
        if asked := [(call.id, call.name) for call in calls if call.name in ANSWERS]:
            session = await sessions.get_session(app_name="app", user_id="u", session_id=self.session.id)
            return Paused(([event.model_dump_json() for event in session.events], asked))
        return next(event.content.parts[0].text for event in reversed(events) if event.content)

    async def resume(self, paused):
        events, asked = paused.saved
        self.session = await self.runner.session_service.create_session(app_name="app", user_id="u")
        for event in events:
            await self.runner.session_service.append_event(self.session, Event.model_validate_json(event))
        answers = [types.FunctionResponse(id=id, name=name, response=ANSWERS[name]) for id, name in asked]
        return await self.run([types.Part(function_response=answer) for answer in answers])

    def in_new_conversation(self):
        other = copy.copy(self)
        other.session = None
        return other
