"""An unmodified RemoteA2aAgent reaches an unmodified a2a-sdk vendor, and only through the broker."""

import json

import pytest
import yaml
from google.adk.agents import LlmAgent, SequentialAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.tools import AgentTool
from google.adk.workflow import START, Workflow

from broker.adapters import Ungated, drafts
from broker.core.records import Kind
from tests.adapters.drivers import Part, Paused
from tests.adapters.drivers.adk import Driver, Model
from tests.adapters.stage import POLICY, Stage, ask, lookup
from tests.support.fleet import Embedded, merged
from tests.support.remote import approve
from tests.support.vendor import Vendor

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:\[EXPERIMENTAL\]")
VENDORS = {"travel": {}, "careful": {"approval": "always"}, "unreviewed": {}}
every_way = pytest.mark.parametrize("way", ["tool", "transfer", "task", "step", "node"])


@pytest.fixture(scope="module")
def vendor():
    with Vendor() as running:
        yield running


@pytest.fixture(scope="module")
def hub(tmp_path_factory, vendor):
    remote = {"remote": {"owner": "Travel Inc", "card": vendor.card_url, "allow_loopback": True}}
    agents = {name: remote | more for name, more in VENDORS.items()} | {"boss": {"delegates_to": [*VENDORS, "desk"]}}
    changes = {"agents": agents, "roles": {"staff": {"agents": ["boss", "desk", *VENDORS]}}}
    with Embedded(tmp_path_factory.mktemp("hub"), merged(yaml.safe_load(POLICY), changes)) as hub:
        approve(hub, "travel"), approve(hub, "careful")
        yield hub


@pytest.fixture
def stage(hub, vendor, request):
    vendor.reset()
    return Stage(hub, request.node.name[-40:])


def reaching(name, way, vendor, boss=None):
    """The address in the code is a path that the vendor logs, and does not serve."""
    options = {"task": {"mode": "task"}, "node": {"rerun_on_resume": True}}
    remote = RemoteA2aAgent(name, f"{vendor.url}/direct", **options.get(way, {}))
    boss = boss or Part("boss", [[("hand_to", name) if way == "transfer" else ask(name)]])
    if way == "step":
        agent = SequentialAgent(name="boss", sub_agents=[remote])
    elif way == "node":
        agent = Workflow(name="boss", edges=[(START, remote)])
    else:
        how = {"tools": [AgentTool(remote)]} if way == "tool" else {"sub_agents": [remote], "tools": boss.tools}
        agent = LlmAgent(name="boss", model=Model(part=boss), **how)
    return Driver(None, "", agent), boss


def sent(vendor):
    assert {path for path, _ in vendor.requests} <= {"/rpc"}
    return [message["parts"][0]["text"] for message in vendor.executor.messages]


@every_way
async def test_its_turn_is_a_delegation(stage, vendor, way):
    agents, boss = reaching("travel", way, vendor)
    async with stage.task() as task:
        said = await agents.run()
    goal = "Do it" if way in ("tool", "task") else "Help me"
    assert sent(vendor) == [goal]
    assert (boss.read() if way in ("tool", "task") else said) == f"did {goal}"
    assert stage.endings(task) == [("travel", "completed"), ("boss", "completed")]
    assert vendor.requests[0][1]["traceparent"].split("-")[1] == task.trace_id
    everything = json.dumps([vendor.requests, vendor.executor.messages])
    assert "alice" not in everything and task.grant.partition(".")[0] not in everything


@every_way
async def test_one_whose_card_is_not_approved_is_sent_nothing(stage, vendor, way):
    agents, boss = reaching("unreviewed", way, vendor)
    async with stage.task():
        said = await agents.run()
    assert "card_not_approved" in (said if way in ("step", "node") else str(boss.read()))
    assert sent(vendor) == []


@every_way
async def test_a_hand_off_waits_for_a_person(stage, vendor, way):
    async with stage.task() as task:
        paused = await reaching("careful", way, vendor)[0].run()
    assert isinstance(paused, Paused) and not task.finished and sent(vendor) == []
    (pending,) = stage.manager.approvals()
    stage.manager.approve(pending.id)
    async with stage.team().resume("boss", task.grant) as resumed:
        said = await reaching("careful", way, vendor)[0].resume(paused)
    assert said in ("boss is done", "did Help me") and len(sent(vendor)) == 1 and resumed.finished


async def test_tool_results_stay_here(stage, vendor):
    boss = Part("boss", [[lookup("Ann")], [("hand_to", "travel")]], stage.tools("lookup"))
    async with stage.task():
        await reaching("travel", "transfer", vendor, boss)[0].run()
    assert sent(vendor) == ["Help me"] and "Ann" not in json.dumps(vendor.executor.messages)


async def test_the_next_message_answers_its_question(stage, vendor):
    boss = Part("boss", [[("travel", {"request": "ask"})], [("travel", {"request": "Oslo"})]])
    async with stage.task() as task:
        await reaching("travel", "tool", vendor, boss)[0].run()
    assert (boss.read(0), boss.read(1), len(stage.records(task, Kind.DELEGATED))) == ("about ask", "did Oslo", 1)


async def test_each_turn_of_a_conversation_is_sent(stage, vendor):
    agents, _ = reaching("travel", "step", vendor)
    async with stage.task():
        assert [await agents.run(text) for text in ("ask", "Oslo")] == ["about ask", "did Oslo"]
        await agents.run("Oslo")
    assert sent(vendor)[2] == "user: ask\ntravel: about ask\nuser: Oslo\ntravel: did Oslo\nuser: Oslo"


@every_way
async def test_one_of_our_own_is_not_reached_directly_unless_the_policy_says_so(stage, vendor, way):
    with pytest.raises(Ungated, match=r"agents\.desk\.ungated: \[direct_a2a\]"):
        async with stage.task():
            await reaching("desk", way, vendor)[0].run()
    assert vendor.requests == []


def test_a_draft_has_it_as_a_remote_agent(stage, vendor):
    text = drafts.as_yaml(drafts.draft(reaching("travel", "transfer", vendor)[0].app, {}))
    assert yaml.safe_load(text)["agents"]["travel"] == {"remote": {"owner": None, "card": f"{vendor.url}/direct"}}
    assert vendor.requests == []
