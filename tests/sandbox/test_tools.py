import base64
import json

import pytest

from broker.core.reasons import Refusal
from broker.policy import policy_from_document
from broker.sandbox import Sandbox, SandboxSettings, SandboxUnavailable, isolation_fault, selfcheck
from broker.sandbox.run import run_unconfined
from tests.docs import test_manual as manual


def test_output_exit_code_and_files_come_back(run):
    outcome = run("""
import os, sys
os.mkdir('charts')
open('charts/sales.png', 'wb').write(b'\\x89PNG\\xff')
print('größe')
sys.exit('done')
""")
    assert outcome == {
        "exit_code": 1,
        "stdout": "größe\n",
        "stderr": "done\n",
        "stopped": None,
        "files": [
            {"name": "charts/sales.png", "media_type": "image/png", "base64": base64.b64encode(b"\x89PNG\xff").decode()}
        ],
        "notes": [],
    }


def test_ordinary_programs_work(run):
    outcome = run("""
import asyncio, getpass, multiprocessing, socket, sqlite3, tempfile
asyncio.run(asyncio.sleep(0))
sqlite3.connect(tempfile.mktemp()).execute('create table t (a)')
with socket.create_server(('localhost', 0)) as server:
    socket.create_connection(server.getsockname())
with multiprocessing.get_context('fork').Pool(2) as pool:
    print(getpass.getuser(), pool.map(abs, [-1, -2]))
""")
    assert outcome["stdout"] == "sandbox [1, 2]\n", outcome


def test_variables_are_those_that_the_settings_give(run):
    assert run(["printenv", "MODE", "HOME"], env={"MODE": "a b"})["stdout"] == "a b\n/tmp\n"


def test_arguments_stay_text(run):
    assert run(["echo", "$(id); `id`", "--", "*"])["stdout"] == "$(id); `id` -- *\n"
    assert run(["--help"])["exit_code"] == 127


@pytest.mark.parametrize("command", ["ls -l", [], [1], ["a\0b"], ["\ud800"], ["echo", "x" * 200_000]])
def test_a_command_that_is_not_a_list_of_text_is_refused(command, isolation):
    with pytest.raises(Refusal) as refusal:
        Sandbox().run_command(command)
    assert refusal.value.hint


def test_the_self_check_sees_code_that_is_not_confined():
    assert set(selfcheck.breaches(run_unconfined)) >= {
        "reach a TCP listener",
        "reach a Unix socket",
        "read a file outside",
        "write to a read-only workspace",
        "pass the limit on processes",
    }


@pytest.fixture
def without_bubblewrap(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    isolation_fault.cache_clear()
    yield
    isolation_fault.cache_clear()


def test_without_isolation_nothing_runs(without_bubblewrap):
    with pytest.raises(SandboxUnavailable, match="bubblewrap is not installed"):
        Sandbox()


@pytest.mark.parametrize("script", ["exit 1", "echo 'no user namespaces' >&2"])
def test_nor_with_a_bubblewrap_that_fails(without_bubblewrap, tmp_path, monkeypatch, script):
    monkeypatch.setattr("os.geteuid", lambda: 1)  # so that it is started as it is
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(SandboxUnavailable, match=r"without saying why|no user namespaces"):
        Sandbox()


def test_nor_if_the_self_check_does_not_finish(without_bubblewrap, monkeypatch):
    monkeypatch.setattr(selfcheck, "run_confined", lambda settings, _: run_unconfined(settings, ["false"]))
    with pytest.raises(SandboxUnavailable, match="did not finish"):
        Sandbox()


def test_a_policy_that_lets_code_run_unconfined_makes_the_tool_destructive():
    tool = {"sandbox": {"runs": "python", "unsafe_unconfined": True}, "tier": "read", "returns": []}
    assert (
        policy_from_document(json.dumps({"version": 1, "tools": {"a": tool}}).encode()).tools["a"].tier == "destructive"
    )


def test_unconfined_code_says_so_and_still_inherits_nothing(without_bubblewrap, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", "canary")
    outcome = Sandbox(SandboxSettings(unsafe_unconfined=True)).run_python("import os; print(os.getenv('CLOUD_KEY'))")
    assert (outcome["stdout"], outcome["notes"]) == ("None\n", ["This ran without a sandbox."])
    assert (
        Sandbox(SandboxSettings(unsafe_unconfined=True, time_ms=100)).run_command(["sleep", "20"])["stopped"] == "time"
    )


def test_the_manuals_example_runs(isolation, tmp_path):
    manual.save_files("docs/sandbox.md", tmp_path)
    manual.run(*manual.blocks("docs/sandbox.md", "python"), tmp_path)
