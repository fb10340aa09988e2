"""`broker policy draft`, on agents that know nothing of the broker and on those that do."""

import json
import sys
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

from broker import InputError
from broker.adapters import Team, drafts
from broker.cli.main import run
from broker.policy import load_policy
from tests.adapters.drivers import FRAMEWORKS, Part, driver
from tests.adapters.stage import PRICES
from tests.support.fleet import Embedded, echo, refused, write_policy

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def broker_policy(tmp_path, monkeypatch, capsys):
    """Runs the command here, where the frameworks are loaded already."""

    def command(*arguments):
        try:
            code = run("policy", list(map(str, arguments)))
        except SystemExit as end:
            code = end.code
        return code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "argv", ["broker"])
    yield command
    for name in [name for name in sys.modules if name.startswith(("with_", "their_app"))]:
        del sys.modules[name]


def classified(text, tier="write"):
    return text.replace(f"tier: {drafts.UNCLASSIFIED}", f"tier: {tier}").replace(f"[{drafts.UNCLASSIFIED}]", "[]")


def drafted(agent):
    return drafts.as_yaml(drafts.draft(agent, {}))


@pytest.mark.parametrize("example", ["openai_agents", "langgraph", "pydantic_ai", "adk"])
@pytest.mark.parametrize("adopted", [False, True])
def test_every_framework_gives_the_same_draft(broker_policy, tmp_path, example, adopted):
    program = (EXAMPLES / f"with_{example}.py").read_text().partition("async def main")[0]
    kept = [line for line in program.splitlines() if adopted or "# +" not in line]
    (tmp_path / "their_app.py").write_text("\n".join([*kept, "print('starting up')"]))
    sys.path.append(str(EXAMPLES))
    code, text, errors = broker_policy("draft", "their_app:app" if example == "adk" else "their_app.py:assistant")
    assert (code, errors) == (0, "starting up\n")
    policy = yaml.safe_load(text)
    assert policy["agents"] == {
        "assistant": {"entry": True, "tools": ["find_order"], "passes": ["refund"], "delegates_to": ["billing"]},
        "billing": {"tools": ["refund"]},
    }
    assert policy["tools"]["refund"]["args"] == {"order": {}, "usd": {}}
    with pytest.raises(InputError, match=r"tools\.find_order\.tier"):
        load_policy(write_policy(tmp_path / "policy.yaml", text))
    assert broker_policy("check", write_policy(tmp_path / "policy.yaml", classified(text)))[0] == 0


@pytest.mark.parametrize("variant", FRAMEWORKS)
async def test_a_classified_draft_lets_the_same_agents_run(stage, variant, tmp_path):
    part = Part("four", [[("lookup", {"name": "Ann"})]], stage.tools("lookup"))
    for name in ("three", "two", "one"):
        part = Part(name, [[("ask", part.name)]], asks=[part])
    agents = driver(variant, part)
    with Embedded(tmp_path, classified(drafted(agents.agent))) as hub:
        async with Team(hub.agent, prices=PRICES).task("one", hub.user("alice", ["user"]), conversation=None):
            await agents.run()
    assert stage.ran == [("one>two>three>four", "lookup", "Ann")]


@pytest.mark.parametrize("variant", FRAMEWORKS)
def test_what_cannot_be_gated_is_listed_but_not_allowed(variant):
    text = drafted(driver(variant, Part("boss", asks=[Part("desk", hosted=True)])).agent)
    assert "_search]" in text.partition("# ungated: [")[2]
    assert "ungated" not in yaml.safe_load(text)["agents"]["desk"]


@pytest.mark.parametrize("variant", ["openai", "langgraph", "adk"])
def test_handing_back_is_no_delegation(variant):
    desk = Part("desk")
    boss = Part("boss", hands_to=[desk])
    desk.hands_to = [boss]
    agents = yaml.safe_load(drafted(driver(variant, boss).agent))["agents"]
    assert {name: agent.get("delegates_to") for name, agent in agents.items()} == {"boss": ["desk"], "desk": None}


class Line(BaseModel):
    sku: str
    parts: list[Line] = []


class Order(BaseModel):
    to: str
    lines: list[Line]
    note: str | None = None


@pytest.mark.parametrize("variant", FRAMEWORKS)
def test_nested_arguments_are_named_as_an_external_tool_needs(variant, tmp_path):
    def no(order: Order, urgent: bool) -> str:
        """A name that YAML would take for a boolean."""

    text = classified(drafted(driver(variant, Part("boss", tools=[no])).agent), "external")
    with Embedded(tmp_path, text) as hub:
        gate = hub.start(["user"], agent="boss")
        args = {"order": {"to": "Oslo", "lines": [{"sku": "a"}], "note": None}, "urgent": True}
        assert gate.call("no", args, echo) == args
        with refused("argument_not_allowed"):
            gate.call("no", args | {"order": args["order"] | {"bcc": "x"}}, echo)


def test_it_writes_a_new_file_and_replaces_none(broker_policy, tmp_path):
    command = ("draft", f"{EXAMPLES}/with_pydantic_ai.py:assistant", "--out", "policy.yaml", "--json")
    code, printed, _ = broker_policy(*command)
    assert (code, json.loads(printed)["policy"]) == (0, (tmp_path / "policy.yaml").read_text())
    (tmp_path / "policy.yaml").write_text("mine")
    assert (broker_policy(*command)[0], (tmp_path / "policy.yaml").read_text()) == (2, "mine")


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("", "their_app", "MODULE:AGENT"),
        ("", "their_app_2:agent", "No module named 'their_app_2'"),
        ("", "their_app:agent", "their_app has no agent"),
        ("def agent(): ...", "their_app:agent", "that is a function"),
        ("import os; os.environ['NO_SUCH_KEY']", "their_app:agent", "KeyError: 'NO_SUCH_KEY'"),
        ("raise SystemExit(0)", "their_app:agent", "could not be imported"),
    ],
)
def test_a_bad_target_gets_a_clear_error(broker_policy, tmp_path, source, target, message):
    (tmp_path / "their_app.py").write_text(source)
    code, printed, errors = broker_policy("draft", target)
    assert (code, printed) == (2, "") and message in errors
