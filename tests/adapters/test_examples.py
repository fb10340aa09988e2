"""The programs in examples/, run as their README says."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tests.adapters.drivers  # noqa: F401  (switches the frameworks' tracing off)
from broker.core.records import Kind
from tests.docs.test_manual import blocks, save_files
from tests.support.fleet import Embedded, Served, cli

EXAMPLES = Path(__file__).parents[2] / "examples"
PROGRAMS = sorted(path.name for path in EXAMPLES.glob("with_*.py"))
STORY = ["looked up A-17 for alice", "refunded 40 dollars on A-17", "You get 40 dollars back."]


def added_lines(program):
    """Each line that names the broker's objects must be marked, so the count cannot be short."""
    marked = re.findall(r"^.*  # \+.*$", program, re.MULTILINE)
    assert set(re.findall(r"^.*\b(?:Broker|Team|Gated|protect|hub|team)\b.*$", program, re.MULTILINE)) <= set(marked)
    return len(marked)


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_example_adds_at_most_ten_lines_and_tells_its_story(program, tmp_path, monkeypatch, capsys):
    assert len(PROGRAMS) == 4 and added_lines((EXAMPLES / program).read_text()) <= 10
    monkeypatch.delenv("EXAMPLE_MODEL", raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.delitem(sys.modules, "shop", raising=False)
    runpy.run_path(str(EXAMPLES / program), run_name="__main__")  # in this process, which has the framework loaded
    *story, command = capsys.readouterr().out.splitlines()
    assert story == STORY
    with Embedded(tmp_path, (EXAMPLES / "policy.yaml").read_text()) as hub:
        records = hub.records(command.split()[-1])
    assert [(each.agent, each.facts["reason"]) for each in records if each.kind == Kind.REFUSED] == [
        ("billing", "argument_not_allowed")
    ]
    assert records[-1].facts["used"]["steps"] == 6


def test_the_manuals_program(tmp_path, monkeypatch, capsys):
    (program,) = blocks("docs/frameworks.md", "python")
    save_files("docs/frameworks.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(program, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)
    assert added_lines(program) <= 10


@pytest.mark.timeout(600)
def test_the_node_client_against_a_server(tmp_path):
    if not (shutil.which("npm") or os.environ.get("CI")):
        pytest.skip("Node.js is not installed")
    subprocess.run(["npm", "install", "--silent", "--prefix", EXAMPLES / "node"], check=True)
    assert not (EXAMPLES / "node/package-lock.json").exists()
    with Served(tmp_path, (EXAMPLES / "policy.yaml").read_text()) as broker:
        folder, _ = (broker.workspace.enroll(name) for name in ("assistant", "billing"))
        (tmp_path / "alice.token").write_text(broker.user("alice", ["customer"]) + "\n")
        address = broker.addresses["mtls"].replace("127.0.0.1", "localhost")
        command = ["node", EXAMPLES / "node/client.js", address, Path(folder).parent, tmp_path / "alice.token"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    *story, show = done.stdout.splitlines()
    assert story == [STORY[0], "refused: argument_not_allowed", STORY[1]]
    assert "billing" in cli(*show.split()[1:], "--dir", broker.folder).stdout


def test_importing_the_gate_loads_no_framework_and_no_server():
    """The time itself is in the benchmark."""
    program = "import sys; from broker import Agent, gated; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    heavy = {"agents", "langchain", "pydantic_ai", "google.adk", "pydantic", "grpc", "sqlglot", "broker.service"}
    assert "broker.gate.decorator" in loaded and not loaded & heavy
