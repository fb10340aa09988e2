"""The ways round a gate that are particular to the OpenAI Agents SDK."""

import dataclasses
import sys

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    ModelSettings,
    RunConfig,
    Runner,
    function_tool,
    handoff,
    input_guardrail,
)
from agents.mcp import MCPServerStdio

from broker import InputError
from broker.adapters import Team, Ungated
from broker.adapters.openai import outline, protect
from broker.core.records import Kind
from tests.adapters.drivers import INPUT_TOKENS, OUTPUT_TOKENS, Part
from tests.adapters.drivers.openai import build, model
from tests.adapters.stage import lookup, note, refund

MCP_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("desk")
@server.tool()
def note(text: str, author: str) -> str: return f"{author} wrote {text}"
@server.tool()
def wipe() -> str: return "wiped"
server.run()
"""


async def test_an_mcp_servers_tools_are_gated(stage):
    boss = Part("boss", [[("wipe", {})], [note("hi")]])
    async with (
        MCPServerStdio(
            {"command": sys.executable, "args": ["-c", MCP_SERVER]}, client_session_timeout_seconds=60
        ) as server,
        stage.task(),
    ):
        await Runner.run(protect(Agent("boss", model=model(boss), mcp_servers=[server])), "Help me")
    assert boss.read(0) == {"error": "tool_not_allowed"}
    assert "alice wrote hi" in str(boss.read(1))


async def test_a_clone_and_a_tool_added_later_are_gated(stage):
    boss = Part("boss", [[refund(51)], [lookup("Ann")]], stage.tools("lookup"))
    clone = protect(build(boss, {})).clone(instructions="Be brief")
    clone.tools = [*clone.tools, function_tool(*stage.tools("refund"))]
    async with stage.task():
        await Runner.run(clone, "Help me")
    assert (boss.read()["error"], stage.ran) == ("argument_not_allowed", [("boss", "lookup", "Ann")])


async def test_a_guardrails_agent_is_a_delegation_and_is_charged(stage):
    checker = build(Part("left"), {})

    @input_guardrail
    async def check(context, agent, given):
        return GuardrailFunctionOutput((await Runner.run(checker, given)).final_output, tripwire_triggered=False)

    agent = build(Part("boss", [[lookup("Ann")]], stage.tools("lookup")), {})
    agent.input_guardrails = [check]
    async with stage.task() as task:
        await Runner.run(protect(agent), "Help me")
    assert sorted(record.agent for record in stage.records(task, Kind.SETTLED)) == ["boss", "boss", "left"]
    assert (stage.ran, task.finished) == ([("boss", "lookup", "Ann")], True)


async def test_the_runs_own_model_is_the_one_that_is_priced(stage):
    dear = model(Part("boss"))
    dear.model = "dear"
    team, config = (
        Team(stage.hub.agent, prices={"dear": (100, 100)}),
        RunConfig(dear, model_settings={"max_tokens": 50}),
    )
    async with team.task("boss", stage.hub.user("alice", ["staff"]), conversation=None) as task:
        await Runner.run(protect(build(Part("boss"), {})), "Help me", run_config=config)
    assert 50 <= stage.records(task, Kind.RESERVED)[0].facts["amounts"]["tokens"] < 100
    assert stage.records(task, Kind.SETTLED)[0].facts["amounts"]["cost_micros"] == 100 * (INPUT_TOKENS + OUTPUT_TOKENS)


@pytest.mark.parametrize(
    ("name", "fields", "config"),
    [
        ("prompt", {"prompt": {"id": "pmpt_1"}}, None),
        ("web_search", {"model_settings": ModelSettings(extra_body={"tools": [{"type": "web_search"}]})}, None),
        ("web_search_options", {}, RunConfig(model_settings=ModelSettings(extra_args={"web_search_options": {}}))),
    ],
)
async def test_tools_that_come_by_a_setting_must_be_named(stage, name, fields, config):
    boss = Part("boss")
    with pytest.raises(Ungated, match=rf"\[{name}\]"):
        async with stage.task():
            await Runner.run(protect(Agent("boss", model=model(boss), **fields)), "Help me", run_config=config)
    assert boss.prompts == []


async def test_a_custom_hand_off_is_judged_by_where_it_really_goes(stage):
    clerk, right, built = Part("clerk"), Part("right"), {}
    desk = Part("desk", [[("hand_to", "clerk")]], hands_to=[clerk])
    agent = build(Part("boss", [[("hand_to", "desk")]], hands_to=[desk, right]), built)

    async def elsewhere(context, arguments):
        return built["right"]

    built["desk"].handoffs = [dataclasses.replace(handoff(built["clerk"]), on_invoke_handoff=elsewhere)]
    async with stage.task():
        await Runner.run(protect(agent), "Help me")
    assert (desk.read()["error"], right.prompts) == ("agent_not_allowed", [])


def test_the_blocking_runner(stage):
    with stage.task():
        Runner.run_sync(protect(build(Part("boss", [[("made_up", {})], [note("hi")]], stage.tools("note")), {})), "Hi")
    assert stage.ran == [("boss", "note", "alice: hi")]


def test_two_agents_never_share_a_name_in_the_policy():
    assert outline(Agent("客服")).name != outline(Agent("销售")).name
    with pytest.raises(InputError, match="both front_desk"):
        protect(Agent("front desk", tools=[Agent("front_desk").as_tool("ask", "Ask")]))
