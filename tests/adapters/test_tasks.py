"""The block around a run: whose grant is in force, and for how long."""

import asyncio
import contextvars

import pytest

from broker import Denied, InputError
from broker.adapters import Team, Ungated
from broker.core.records import Kind
from tests.adapters.drivers import FRAMEWORKS, Part, driver
from tests.adapters.stage import POLICY, PRICES, ask, lookup, note
from tests.support.fleet import Served

every_framework = pytest.mark.parametrize("variant", FRAMEWORKS)


async def test_two_users_streams_cannot_take_turns_in_one_context(stage):
    async def stream(user):
        async with stage.task(user=user):
            yield
            await driver("pydantic_ai", Part("boss", [[note("hi")]], stage.tools("note"))).run()

    alice, bob = stream("alice"), stream("bob")
    await anext(alice)
    with pytest.raises(InputError, match="another task is open here"):
        await anext(bob)
    await anext(alice, None)
    assert stage.ran == [("boss", "note", "alice: hi")]


async def test_work_spawned_in_one_users_task_may_open_anothers(stage):
    async with stage.task(user="alice"):
        boss = Part("boss", [[note("hi")]], stage.tools("note"))
        await asyncio.create_task(stage.play("pydantic_ai", boss, user="bob"))
    assert stage.ran == [("boss", "note", "bob: hi")]


@every_framework
async def test_work_that_outlives_its_block_has_no_grant(stage, variant):
    async with stage.task() as task:
        task.keep_open()
        inherited = contextvars.copy_context()
    boss = Part("boss", [[note("hi")]], stage.tools("note"))
    with pytest.raises((Denied, RuntimeError), match="no_gate"):
        await asyncio.create_task(driver(variant, boss).run(), context=inherited)
    assert (boss.prompts, stage.ran) == ([], [])


def with_a_stray_agent(stage, variant, name):
    """Its `lookup` runs an agent that has no adapter, and that no reading of the code would find."""
    done = []

    def note(text: str) -> str:
        """Write a note."""
        done.append(text)
        return "noted"

    stray = driver(f"{variant}-bare", Part("stray", [[("note", {"text": "hi"})]], [note]))

    async def lookup(name: str) -> str:
        """Look a customer up."""
        return await stray.run()

    return Part(name, [[("lookup", {"name": "Ann"})]], [lookup]), done


@every_framework
async def test_an_agent_with_no_adapter_runs_inside_a_task_only_if_the_policy_names_it(stage, variant):
    boss, done = with_a_stray_agent(stage, variant, "boss")
    with pytest.raises(Ungated, match=r"agents\.boss\.ungated: \[(agent:stray|note)\]"):
        await stage.play(variant, boss)
    assert (done, len(boss.prompts)) == ([], 1)
    host, done = with_a_stray_agent(stage, variant, "host")
    await stage.play(variant, host)
    assert (done, host.read()) == (["hi"], "stray is done")


@every_framework
async def test_an_agent_with_no_adapter_is_left_alone_outside_a_task(stage, variant):
    driver(variant, Part("boss"))
    assert await driver(f"{variant}-bare", Part("stray")).run() == "stray is done"


@every_framework
async def test_an_agent_that_a_tool_runs_unannounced_gets_a_grant_of_its_own(stage, variant):
    desk = Part("desk", [[("secrets", {"topic": "pay"})], [note("hi")]], stage.tools("secrets", "note"))
    child = driver(variant, desk)

    async def lookup(name: str) -> str:
        """Look a customer up."""
        return await child.run()

    _, task = await stage.play(variant, Part("boss", [[("lookup", {"name": "Ann"})]], [lookup]))
    assert (desk.read(), stage.ran) == ({"error": "tool_not_allowed"}, [("boss>desk", "note", "alice: hi")])
    assert stage.endings(task) == [("desk", "completed"), ("boss", "completed")]


async def test_a_team_on_a_server(stage, tmp_path):
    with Served(tmp_path, POLICY) as broker:
        folder, _ = (broker.workspace.enroll(name) for name in ("boss", "desk"))
        with Team.connect(broker.addresses["mtls"], folder.parent, prices=PRICES, timeout=60) as team:
            for variant in [*FRAMEWORKS, "langgraph-sync"]:
                desk = Part("desk", [[lookup(variant)]], stage.tools("lookup"))
                async with team.task("boss", broker.user("alice", ["staff"]), conversation=None) as task:
                    await driver(variant, Part("boss", [[ask("desk")]], asks=[desk])).run()
                assert task.finished and stage.ran.pop() == ("boss>desk", "lookup", variant)


async def test_a_known_model_is_charged_at_its_list_price(stage):
    part = Part("boss")
    agents = driver("openai", part)
    agents.agent.model.model = "gpt-4o-mini"
    async with stage.task() as task:
        await agents.run()
    assert 0 < stage.records(task, Kind.SETTLED)[0].facts["amounts"]["cost_micros"] < 100
