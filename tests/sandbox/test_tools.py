import base64

import pytest

from broker.core.reasons import Refusal
from broker.sandbox import Sandbox, SandboxSettings, SandboxUnavailable, isolation_fault, selfcheck
from broker.sandbox.run import run_unconfined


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


def test_arguments_stay_text(run):
    assert run(["echo", "$(id); `id`", "--", "*"])["stdout"] == "$(id); `id` -- *\n"
    assert run(["--help"])["exit_code"] == 127


@pytest.mark.parametrize("command", ["ls -l", [], [1], ["a\0b"], ["\ud800"], ["echo", "x" * 200_000]])
def test_a_command_that_is_not_a_list_of_text_is_refused(command):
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


def test_unconfined_code_says_so_and_still_inherits_nothing(without_bubblewrap, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", "canary")
    outcome = Sandbox(SandboxSettings(unsafe_unconfined=True)).run_python("import os; print(os.getenv('CLOUD_KEY'))")
    assert (outcome["stdout"], outcome["notes"]) == ("None\n", ["This ran without a sandbox."])
    assert (
        Sandbox(SandboxSettings(unsafe_unconfined=True, time_ms=100)).run_command(["sleep", "20"])["stopped"] == "time"
    )
