"""Runaway code is stopped. Each runaway ends by itself soon after its limit, so a failure here harms no machine."""

import fcntl
import time

import pytest

from broker.sandbox import SandboxSettings, usage
from broker.sandbox.jail import Jail
from broker.sandbox.workspace import Workspace

MIB = 1024 * 1024
LINGER = "\nimport time; time.sleep(20); print('survived')"


def test_time_ends_code_that_ignores_signals_and_closes_its_streams(run):
    outcome = run(["sh", "-c", "trap '' TERM INT; echo started; exec >&- 2>&-; sleep 20"], time_ms=300)
    assert outcome["stopped"] == "time"
    assert outcome["exit_code"] != 0


def test_nothing_outlives_the_run(run, host):
    (lock := host / "workspace/lock").touch()
    script = "exec 3<lock; flock 3; setsid sleep 20 & exec 3<&-; flock -n lock true || echo held"
    outcome = run(["sh", "-c", script], workspace=lock.parent)
    assert (outcome["stopped"], outcome["stdout"]) == (None, "held\n")
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises while the sleeper lives


def test_one_process_cannot_pass_the_memory_limit(run):
    outcome = run("b'x' * (200 << 20)", memory_bytes=64 * MIB)
    assert "MemoryError" in outcome["stderr"]


def test_nor_can_several_together(run):
    outcome = run("import os; os.fork(); os.fork(); kept = b'x' * (40 << 20)" + LINGER, memory_bytes=80 * MIB)
    assert (outcome["stopped"], outcome["stdout"]) == ("memory", "")


def test_pages_that_forks_share_count_once(run):
    code = "import os, time; kept = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.2)"
    outcome = run(code, memory_bytes=80 * MIB)
    assert (outcome["stopped"], outcome["exit_code"]) == (None, 0)


def test_memory_that_no_process_would_answer_for_is_refused(run):
    code = """
import ctypes, mmap, os
zero, libc = os.open('/dev/zero', os.O_RDWR), ctypes.CDLL(None)
for make in (lambda: mmap.mmap(-1, 4096), lambda: os.fstat(libc.memfd_create(b'm', 0)), lambda: mmap.mmap(zero, 4096)):
    try:
        print(make())
    except OSError:
        print('refused')
"""
    assert run(code)["stdout"].split() == ["refused"] * 3


def test_data_queued_in_sockets_counts_as_memory(run):
    code = "import socket; pairs = [socket.socketpair() for _ in range(400)]\nfor a, _ in pairs: a.send(bytes(100_000))"
    assert run(code + LINGER, memory_bytes=32 * MIB)["stopped"] == "memory"


def test_a_workspace_is_walked_after_the_least_work_and_not_while_idle(host, isolation, monkeypatch):
    walks, looks, work_done = [], [], usage.work_done
    monkeypatch.setattr(Workspace, "bytes_changed_since", lambda *_: walks.append(1) or 0)
    monkeypatch.setattr(usage, "work_done", lambda proc: looks.append(1) or work_done(proc))
    jail = Jail(SandboxSettings(workspace=str(host / "workspace"), writable=True), ["cat"], {}, {})
    try:
        for _ in range(3):
            idle = len(looks) - len(walks)
            while len(looks) - len(walks) < idle + 3:
                assert len(walks) < 100
                time.sleep(0.02)
            walked, looked = len(walks), len(looks)
            jail.process.stdin.write(b"x")
            assert jail.process.stdout.read(1) == b"x"
            while len(walks) == walked:
                assert len(looks) < looked + 100
                time.sleep(0.02)
    finally:
        jail.close()


def test_processes_are_limited(run):
    code = """
import os, time
for made in range(40):
    try:
        if os.fork() == 0:
            time.sleep(5)
            os._exit(0)
    except BlockingIOError:
        break
print(made)
"""
    assert run(code, processes=8)["stdout"] == "7\n"


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm"])
def test_scratch_space_is_limited(run, folder):
    outcome = run(f"for n in range(16): open(f'{folder}/{{n}}', 'wb').write(bytes(1 << 20))", disk_bytes=4 * MIB)
    assert outcome["stopped"] == "disk" or "No space left" in outcome["stderr"]


def test_empty_files_count_as_disk(run):
    assert run("for n in range(3000): open(f'/tmp/{n}', 'w')" + LINGER, disk_bytes=MIB)["stopped"] == "disk"


def test_one_file_in_the_workspace_cannot_pass_the_disk_limit(run, host):
    run("open('big', 'wb').write(bytes(16 << 20))", disk_bytes=4 * MIB, workspace=host / "workspace", writable=True)
    assert (host / "workspace/big").stat().st_size == 4 * MIB


@pytest.mark.parametrize("then", ["pass", "os.unlink(f.name)"])
def test_nor_can_several_files_together(run, host, then):
    code = f"""
import os
files = [open(str(n), 'wb') for n in range(8)]
for f in files:
    {then}
    f.write(os.urandom(1 << 20))
"""
    assert run(code + LINGER, disk_bytes=4 * MIB, workspace=host / "workspace", writable=True)["stopped"] == "disk"


def test_output_is_cut(run):
    outcome = run("print('x' * 2_000_000)" + LINGER, output_bytes=1000)
    assert (outcome["stopped"], outcome["stdout"]) == ("output", "x" * 1000)


def test_returned_files_are_limited(run):
    outcome = run("open('large', 'w').write('x' * 1001); open('small', 'w').write('x')", output_bytes=1000)
    assert [file["name"] for file in outcome["files"]] == ["small"]
    assert "large was not returned" in outcome["notes"][0]
