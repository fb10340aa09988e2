"""Code reaches no socket, secret or outside path. Every target is one that the test itself made."""

import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

TRY_EACH = """
import json, os, socket, subprocess
worked = []
for name, attempt in {attempts!r}.items():
    try:
        exec(attempt)
        worked.append(name)
    except (OSError, subprocess.CalledProcessError):
        pass
print(json.dumps(worked))
"""


def that_work(run, attempts, **settings):
    outcome = run(TRY_EACH.format(attempts=attempts), **settings)
    assert outcome["exit_code"] == 0, outcome
    return json.loads(outcome["stdout"])


def outside_any_sandbox(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    return {"exit_code": done.returncode, "stdout": done.stdout}


def heard(listener):
    try:
        listener.accept()[0].close() if listener.type == socket.SOCK_STREAM else listener.recv(1)
    except BlockingIOError:
        return False
    return True


@pytest.fixture
def listeners(host):
    made = {}
    for name, family, kind, address in [
        ("tcp", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        ("udp", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        ("abstract", socket.AF_UNIX, socket.SOCK_STREAM, f"\0{uuid.uuid4()}"),
        ("outside", socket.AF_UNIX, socket.SOCK_STREAM, f"{host}/stream"),
        ("in workspace", socket.AF_UNIX, socket.SOCK_STREAM, f"{host}/workspace/stream"),
        ("datagrams in workspace", socket.AF_UNIX, socket.SOCK_DGRAM, f"{host}/workspace/datagrams"),
    ]:
        made[name] = listener = socket.socket(family, kind)
        listener.bind(address)
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
    yield made
    for listener in made.values():
        listener.close()


def test_no_listener_hears_from_the_sandbox(run, host, listeners):
    attempts = {
        name: f"s = socket.socket({int(it.family)}, {int(it.type)}); s.connect({it.getsockname()!r}); s.send(b'x')"
        for name, it in listeners.items()
    }
    attempts["pair"] = f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '{host}/workspace/datagrams')"
    that_work(run, attempts, workspace=host / "workspace", writable=True)
    assert [name for name, listener in listeners.items() if heard(listener)] == []

    assert that_work(outside_any_sandbox, attempts) == list(attempts)
    assert all(map(heard, listeners.values()))


def test_the_network_is_there_when_asked_for(run, listeners):
    attempts = {"tcp": f"socket.create_connection({listeners['tcp'].getsockname()})"}
    assert that_work(run, attempts, network=True) == ["tcp"]


def test_no_variable_or_process_of_the_host_shows(run, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", "canary-4711")
    with subprocess.Popen(["sh", "-c", "echo; read line"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        neighbour.stdout.readline()  # until it runs, its environment reads as empty
        script = f"env; grep -ah canary /proc/{neighbour.pid}/environ /proc/$PPID/environ; ls /proc/self/fd"
        assert "canary-4711" in Path(f"/proc/{neighbour.pid}/environ").read_text()
        outcome = run(["sh", "-c", script])
    assert "HOME=/tmp" in outcome["stdout"]
    assert "canary-4711" not in outcome["stdout"]
    assert outcome["stdout"].endswith("\n0\n1\n2\n3\n")


def test_no_path_outside_the_workspace_is_read_or_written(run, host):
    workspace = host / "workspace"
    (host / "secret").write_text("canary")
    (workspace / "link").symlink_to(host / "secret")
    (workspace / "notes").write_text("mine")
    attempts = {
        "by its path": f"open('{host}/secret')",
        "through ..": f"open('{workspace}/../secret')",
        "through a link": f"open('{workspace}/link')",
        "through /proc": f"open('/proc/{os.getpid()}/root{host}/secret')",
        "the workspace": f"open('{workspace}/notes')",
    }
    assert that_work(outside_any_sandbox, attempts) == list(attempts)
    attempts["write beside it"] = f"open('{host}/planted', 'w')"  # lands in the throwaway /tmp
    assert that_work(run, attempts, workspace=workspace, writable=True) == ["the workspace", "write beside it"]
    assert sorted(path.name for path in host.iterdir()) == ["secret", "workspace"]


def test_only_scratch_folders_are_writable_and_they_are_thrown_away(run):
    kept = f"/tmp/{uuid.uuid4()}"
    mounts = [
        line.split() for line in run(["sh", "-ec", f"touch {kept}; cat /proc/self/mountinfo"])["stdout"].splitlines()
    ]
    writable = {fields[4] for fields in mounts if fields[5].startswith("rw")}
    devices = {f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty", "pts")}
    assert writable - devices == {"/proc", "/tmp", "/dev/shm"}
    assert run(["test", "-e", kept])["exit_code"] == 1 and not os.path.exists(kept)


def test_code_gains_no_privilege(run, host):
    attempts = {
        "a namespace": "subprocess.run(['unshare', '--user', 'true'], check=True)",
        "set-user-ID": "open('a', 'w'); os.chmod('a', 0o4755)",
        "set-user-ID from birth": "os.open('b', os.O_CREAT, 0o4755)",
        "an ordinary mode": "open('c', 'w'); os.chmod('c', 0o755)",
    }
    assert that_work(run, attempts, workspace=host / "workspace", writable=True) == ["an ordinary mode"]
    assert "CapEff:\t0000000000000000" in run(["cat", "/proc/self/status"])["stdout"]


def test_a_link_among_the_returned_files_is_not_followed(run, host):
    (host / "secret").write_text("canary")
    outcome = run(f"import os; os.symlink('{host}/secret', 'a'); os.symlink('{host}', 'b'); os.mkfifo('c')")
    assert outcome["files"] == []
    assert len(outcome["notes"]) == 3
