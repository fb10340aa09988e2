"""ADK's other ways to run an agent: workflows, tasks, and transfers that a tool asks for."""

import pytest
from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.apps.app import EventsCompactionConfig
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.tools import AgentTool, ToolContext
from google.adk.workflow import START, Workflow

from broker.adapters import Ungated
from tests.adapters.drivers import Part
from tests.adapters.drivers.adk import Driver, Model, build
from tests.adapters.stage import ask, lookup, note, refund

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:\[EXPERIMENTAL\]")
SECRETS = ("secrets", {"topic": "pay"})
WORKFLOWS = {
    "sequential": lambda *steps: SequentialAgent(name="boss", sub_agents=list(steps)),
    "parallel": lambda *steps: ParallelAgent(name="boss", sub_agents=list(steps)),
    "loop": lambda *steps: LoopAgent(name="boss", sub_agents=list(steps), max_iterations=1),
    "graph": lambda *steps: Workflow(name="boss", edges=[(START, *steps)]),
}


class Custom(BaseAgent):
    """Its helper is not among its sub-agents."""

    helper: BaseAgent

    async def _run_async_impl(self, ctx):
        async for event in self.helper.run_async(ctx):
            yield event


async def play(stage, agent):
    async with stage.task() as task:
        return await Driver(None, "", agent).run(), task


@pytest.mark.parametrize("kind", WORKFLOWS)
async def test_each_step_of_a_workflow_has_its_own_grant(stage, kind):
    steps = [Part(name, [[SECRETS], [lookup(name)]], stage.tools("secrets", "lookup")) for name in ("left", "right")]
    _, task = await play(stage, WORKFLOWS[kind](*map(build, steps)))
    assert [step.read() for step in steps] == [{"error": "tool_not_allowed"}] * 2
    assert sorted(stage.ran) == [("boss>left", "lookup", "left"), ("boss>right", "lookup", "right")]
    assert sorted(stage.endings(task)) == [("boss", "completed"), ("left", "completed"), ("right", "completed")]


def with_a_task(boss, child):
    return LlmAgent(name="boss", model=Model(part=boss), sub_agents=[build(child, mode="task")])


async def test_a_task_sub_agent_has_its_own_grant(stage):
    desk = Part(
        "desk", [[SECRETS], [note("hi")], [("finish_task", {"result": "noted"})]], stage.tools("secrets", "note")
    )
    said, task = await play(stage, with_a_task(Part("boss", [[ask("desk")]]), desk))
    assert (said, desk.read(), stage.ran) == (
        "boss is done",
        {"error": "tool_not_allowed"},
        [("boss>desk", "note", "alice: hi")],
    )
    assert stage.endings(task) == [("desk", "completed"), ("boss", "completed")]


async def test_a_task_sub_agent_waits_for_a_person(stage):
    def agents():
        desk = Part("desk", [[ask("clerk")], [("finish_task", {"result": "paid"})]])
        desk.asks = [Part("clerk", [[refund(40)]], stage.tools("refund"))]
        return Driver(None, "", with_a_task(Part("boss", [[ask("desk")]]), desk))

    async with stage.task() as task:
        paused = await agents().run()
    stage.manager.approve(stage.manager.approvals()[0].id)
    async with stage.team().resume("boss", task.grant):
        assert await agents().resume(paused) == "boss is done"
    assert stage.ran == [("boss>desk>clerk", "refund", 40)]
    assert stage.endings(task) == [("clerk", "completed"), ("desk", "completed"), ("boss", "completed")]


@pytest.mark.parametrize("kind", WORKFLOWS)
async def test_a_later_steps_hosted_tool_is_found_before_any_model_is_called(stage, kind):
    left = Part("left")
    with pytest.raises(Ungated, match=r"agents\.right\.ungated"):
        await play(stage, WORKFLOWS[kind](build(left), build(Part("right", hosted=True))))
    assert left.prompts == []


async def test_a_refused_task_reaches_the_model_as_a_tool_error(stage):
    boss, clerk = Part("boss", [[ask("clerk")]]), Part("clerk")
    said, _ = await play(stage, with_a_task(boss, clerk))
    assert (said, boss.read()["error"], clerk.prompts) == ("boss is done", "agent_not_allowed", [])


async def test_a_transfer_that_a_tool_asks_for_is_a_delegation_from_its_agent(stage):
    def lookup(name: str, tool_context: ToolContext) -> str:
        """Put the customer through."""
        tool_context.actions.transfer_to_agent = name
        return "putting you through"

    right = Part("right")
    left = Part("left", [[("lookup", {"name": "right"})]], [lookup])
    said, _ = await stage.play("adk", Part("boss", [[("hand_to", "left")]], hands_to=[left, right]))
    assert (said, left.read()["error"], right.prompts) == ("left is done", "agent_not_allowed", [])


@pytest.mark.parametrize("hide", [WORKFLOWS["graph"], lambda agent: Custom(name="boss", helper=agent)])
async def test_a_code_executor_outside_the_tree_of_sub_agents_must_be_named(stage, hide):
    left = Part("left")
    with pytest.raises(Ungated, match=r"agents\.left\.ungated: \[code_execution\]"):
        await play(stage, hide(LlmAgent(name="left", model=Model(part=left), code_executor=UnsafeLocalCodeExecutor())))
    assert left.prompts == []


async def test_an_agent_tool_without_plugins_must_be_named(stage):
    boss = Part("boss", [[ask("desk")]])
    tool = AgentTool(build(Part("desk", [[refund(51)]], stage.tools("refund"))), include_plugins=False)
    with pytest.raises(Ungated, match=r"\[agent:desk\]"):
        await play(stage, LlmAgent(name="boss", model=Model(part=boss), tools=[tool]))
    assert boss.prompts == []


async def test_compaction_must_be_named(stage):
    boss = Part("boss")
    agents = Driver(boss, "")
    agents.app.events_compaction_config = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
    with pytest.raises(Ungated, match=r"\[compaction\]"):
        async with stage.task():
            await agents.run()
    assert boss.prompts == []


async def test_arguments_that_a_later_callback_changes_are_the_ones_checked(stage):
    boss = Part("boss", [[("search", {"query": "a", "limit": 1})]], stage.tools("search"))
    agent = build(boss)
    agent.before_tool_callback = lambda tool, args, tool_context: args.update(limit=99)
    await play(stage, agent)
    assert (boss.read()["error"], stage.ran) == ("argument_not_allowed", [])
