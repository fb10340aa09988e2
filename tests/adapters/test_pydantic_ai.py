"""The ways round a gate that are particular to Pydantic AI."""

import dataclasses

import pytest
from pydantic_ai import Agent, DeferredToolRequests, ExternalToolset, FunctionToolset, ToolDefinition, WebSearchTool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import RetryModelRequest
from pydantic_ai.realtime import RealtimeModel

from broker.adapters import Ungated
from broker.adapters.pydantic_ai import Gated
from broker.core.records import Kind
from tests.adapters.drivers import INPUT_TOKENS, OUTPUT_TOKENS, Part
from tests.adapters.drivers.pydantic_ai import model
from tests.adapters.stage import lookup, refund


class AsksTwice(AbstractCapability):
    async def after_model_request(self, ctx, *, request_context, response):
        if not vars(self).get("asked"):
            self.asked = True
            raise RetryModelRequest()
        return response


class AddsSearch(AbstractCapability):
    async def before_model_request(self, ctx, request_context):
        offer = dataclasses.replace(request_context.model_request_parameters, native_tools=[WebSearchTool()])
        return dataclasses.replace(request_context, model_request_parameters=offer)


def send(text: str) -> str:
    pytest.fail("an output function ran")


async def test_each_attempt_at_a_model_request_is_charged(stage):
    boss = Part("boss")
    async with stage.task() as task:
        await Agent(model(boss), capabilities=[Gated("boss"), AsksTwice()]).run("Help me")
    settled = [record.facts["amounts"]["tokens"] for record in stage.records(task, Kind.SETTLED)]
    assert (len(boss.prompts), settled) == (2, [INPUT_TOKENS + OUTPUT_TOKENS] * 2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("web_search", {"capabilities": [AddsSearch()]}),
        ("mcp_servers", {"model_settings": {"extra_body": {"mcp_servers": [{"name": "crm"}]}}}),
        (
            "pay",
            {"toolsets": [ExternalToolset([ToolDefinition(name="pay")])], "output_type": [str, DeferredToolRequests]},
        ),
    ],
)
async def test_what_a_run_adds_must_be_named(stage, name, options):
    boss = Part("boss")
    with pytest.raises(Ungated, match=rf"\[{name}\]"):
        async with stage.task():
            await Agent(model(boss), capabilities=[Gated("boss")]).run("Help me", **options)
    assert boss.prompts == []


@pytest.mark.parametrize("for_the_run", [False, True])
async def test_an_output_function_must_be_named(stage, for_the_run):
    boss, output = Part("boss", [[("final_result", {"text": "hi"})]]), {"output_type": send}
    agent = Agent(model(boss), capabilities=[Gated("boss")], **{} if for_the_run else output)
    with pytest.raises(Ungated, match=r"\[send\]"):
        async with stage.task():
            await agent.run("Help me", **output if for_the_run else {})


async def test_a_realtime_session_must_be_named(stage):
    class Voice(RealtimeModel):
        model_name = system = "voice"

        def connect(self, *_, **__):
            pytest.fail("it connected")

    with pytest.raises(Ungated, match=r"\[realtime\]"):
        async with stage.task(), Agent(capabilities=[Gated("boss")]).realtime(Voice()).session():
            pass


async def test_a_runs_own_toolset_is_gated_by_a_runs_own_capability(stage):
    boss = Part("boss", [[refund(51)], [lookup("Ann")]])
    tools = FunctionToolset(stage.tools("refund", "lookup"))
    async with stage.task():
        await Agent(model(boss)).run("Help me", toolsets=[tools], capabilities=[Gated("boss")])
    assert (boss.read()["error"], stage.ran) == ("argument_not_allowed", [("boss", "lookup", "Ann")])
