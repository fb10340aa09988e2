"""A release of a framework that lacks what an adapter relies on must stop the adapter, and leave no tool ungated."""

import ast
import importlib
import inspect
import re
import runpy
import sys
import tomllib
from pathlib import Path
from typing import get_origin

import pytest

from broker.adapters import releases
from broker.extras import MissingExtra
from tests.adapters.drivers import FRAMEWORKS, Part, driver
from tests.adapters.stage import note

ADAPTERS = Path(releases.__file__).parent
every_framework = pytest.mark.parametrize("name", FRAMEWORKS)


def load(name):
    """Afresh. A refusal comes before the adapter has changed anything in its framework."""
    return runpy.run_path(str(ADAPTERS / f"{name}.py"))


def required(name, monkeypatch):
    listed = {}

    def note_and_stop(names):
        listed.update({owner: text.split() for owner, text in names.items()})
        raise InterruptedError

    importlib.import_module(f"broker.adapters.{name}")
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(getattr(releases, name.upper()), "require", note_and_stop)
        load(name)
    return listed


def rename(owner, name, patch):
    for kind in getattr(get_origin(owner) or owner, "__mro__", [owner]):
        if name in vars(kind):
            patch.delattr(kind, name)
        for fields in ("__dataclass_fields__", "__pydantic_fields__"):
            patch.delitem(vars(kind).get(fields, {}), name, raising=False)
    if inspect.isfunction(init := inspect.unwrap(owner.__init__)):
        names = tuple(f"new_{each}" if each == name else each for each in init.__code__.co_names)
        patch.setattr(init, "__code__", init.__code__.replace(co_names=names))


@every_framework
def test_a_renamed_hook_or_internal_stops_the_import(name, monkeypatch):
    listed = required(name, monkeypatch)
    program = compile((ADAPTERS / f"{name}.py").read_text(), name, "exec")
    monkeypatch.setattr(releases, "_version", lambda package: "99.0")
    for owner, attributes in listed.items():
        for attribute in attributes:
            with monkeypatch.context() as patch:
                rename(owner, attribute, patch)
                with pytest.raises(MissingExtra, match=rf"^[^:]* 99\.0: it has no .*\.{attribute}\b.*pip"):
                    exec(program, {})


@every_framework
def test_every_hook_and_private_name_that_an_adapter_uses_is_checked(name, monkeypatch):
    checked = {attribute for attributes in required(name, monkeypatch).values() for attribute in attributes}
    nodes = [node for path in ADAPTERS.glob(f"{name}*.py") for node in ast.walk(ast.parse(path.read_text()))]
    used = [node for node in nodes if isinstance(node, ast.Attribute) and re.match(r"_[a-z]", node.attr)]
    own = {node.attr for node in used if getattr(node.value, "id", "") == "self"} | {"_replace"}
    assert {node.attr for node in used if getattr(node.value, "id", "") != "self"} - own <= checked
    module = sys.modules[f"broker.adapters.{name}"]
    hooks = {
        method
        for kind in vars(module).values()
        if inspect.isclass(kind) and kind.__module__ == module.__name__
        for method, value in vars(kind).items()
        if inspect.isfunction(value) and method[0] != "_" and hasattr(kind.__base__, method)
    }
    assert hooks and hooks <= checked


@pytest.mark.parametrize(
    ("name", "module"),
    [("openai", "agents.util._approvals"), ("adk", "google.adk.workflow._errors"), ("langgraph", "langgraph.pregel")],
)
def test_a_module_that_has_moved_is_told_from_an_extra_that_is_missing(name, module, monkeypatch):
    importlib.import_module(f"broker.adapters.{name}")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtra, match=f"cannot gate .*{module}"):
        load(name)
    monkeypatch.setattr(releases, "_version", lambda package: "")
    with pytest.raises(MissingExtra, match=f"needs the broker's `{name}` extra"):
        load(name)


async def test_an_sdk_that_no_longer_asks_for_our_tools_runs_none(stage, monkeypatch):
    async def own_tools(agent, context):
        return agent.tools

    monkeypatch.setattr("agents.run_internal.run_loop.get_all_tools", own_tools)
    boss = Part("boss", [[note("hi")]], stage.tools("note"))
    with pytest.raises(MissingExtra, match="get_all_tools"):
        async with stage.task():
            await driver("openai", boss).run()
    assert (boss.prompts, stage.ran) == ([], [])


def test_a_kind_of_agent_that_runs_elsewhere_is_found_under_any_name():
    from agents import Agent
    from agents.extensions.experimental.hosted_multi_agent.model import OpenAIHostedMultiAgentModel as Hosted
    from agents.testing import ScriptedModel
    from google.adk.agents import BaseAgent

    from broker.adapters import adk, openai

    for module, expected in (("google.adk.labs.cloud", ["model"]), ("shop.agents", [])):
        kind = type("CloudAgent", (BaseAgent,), {"__module__": module})
        assert adk.outline(kind(name="boss")).ungated == expected
    for name, module in ((Hosted.__name__, "agents.models"), ("SwarmModel", Hosted.__module__)):
        model = type(name, (ScriptedModel,), {"__module__": module})([])
        assert openai.outline(Agent("boss", model=model)).ungated == ["hosted_agents"]


def test_the_releases_that_the_message_names_are_those_that_the_extras_begin_with():
    extras = tomllib.loads((ADAPTERS.parents[1] / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for name in FRAMEWORKS:
        tested = getattr(releases, name.upper()).tested
        assert {f"{package}>={version}" for package, version in tested.items()} <= set(extras[name.replace("_", "-")])
