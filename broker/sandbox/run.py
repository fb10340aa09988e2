"""Runs one command to its end, and gathers what it printed and the files that it left."""

import base64
import contextlib
import mimetypes
import os
import selectors
import signal
import stat
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypedDict

from broker.core.sandbox import SandboxSettings
from broker.sandbox import layout
from broker.sandbox.jail import Jail

MAX_FILES = 50
_MAX_ENTRIES = 1000
_SCRIPT = "/sandbox/__main__.py"
_WRITERS: dict[str, threading.Lock] = {}  # by workspace


class File(TypedDict):
    name: str
    media_type: str
    base64: str


class Outcome(TypedDict):
    exit_code: int
    stdout: str
    stderr: str
    stopped: str | None  # the limit that ended it: time, memory, disk or output
    files: list[File]
    notes: list[str]


def run_confined(settings: SandboxSettings, command: Sequence[str], script: bytes | None = None) -> Outcome:
    """`script` is saved in a file, whose path is added to `command`."""
    # A run that began while another had planted a protected path would take it for the user's, and let it stay.
    guarded = settings.writable and (settings.protected or settings.hidden)
    turn = _WRITERS.setdefault(os.path.realpath(settings.workspace), threading.Lock()) if guarded else None
    with turn or contextlib.nullcontext():
        return _run_in_jail(settings, command, script)


def _run_in_jail(settings: SandboxSettings, command: Sequence[str], script: bytes | None) -> Outcome:
    if script is None:
        jail = Jail(settings, command, {}, {})
    else:
        jail = Jail(settings, [*command, _SCRIPT], {"PYTHONPATH": "."}, {_SCRIPT: script})
    try:
        outcome = _gather(jail.process, settings, jail.stop, jail.output_folder)
    finally:
        jail.close()
        refused = jail.workspace.set_aside_new_protected_paths() if jail.workspace and settings.writable else []
    outcome["stopped"] = jail.exceeded or outcome["stopped"]
    outcome["notes"] += [f"{_text(os.fsencode(path))} is protected, and was set aside." for path in refused[:MAX_FILES]]
    return outcome


def run_unconfined(settings: SandboxSettings, command: Sequence[str], script: bytes | None = None) -> Outcome:
    """With a clean environment and the limits on time and output, and otherwise all the power of this process."""
    with tempfile.TemporaryDirectory(prefix="unconfined-") as home, contextlib.ExitStack() as held:
        output = Path(home, "out")
        output.mkdir()
        folder = os.open(output, os.O_RDONLY)
        held.callback(os.close, folder)
        env, pipe = layout.environment(home, str(output)), subprocess.PIPE
        if script is not None:
            Path(home, "__main__.py").write_bytes(script)
            command, env["PYTHONPATH"] = [*command, f"{home}/__main__.py"], "."
        cwd, env = settings.workspace or output, env | settings.env
        process = held.enter_context(
            subprocess.Popen(["env", "--", *command], 0, None, pipe, pipe, pipe, cwd=cwd, env=env, process_group=0)
        )

        def stop() -> None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

        held.callback(stop)
        outcome = _gather(process, settings, stop, folder)
    outcome["notes"].append("This ran without a sandbox.")
    return outcome


def _gather(
    process: subprocess.Popen[bytes], settings: SandboxSettings, stop: Callable[[], None], output_folder: int
) -> Outcome:
    assert process.stdin and process.stdout and process.stderr
    process.stdin.close()
    deadline = time.monotonic() + settings.time_ms / 1000
    stdout, stderr, room, stopped = bytearray(), bytearray(), settings.output_bytes, None
    with selectors.DefaultSelector() as streams:
        streams.register(process.stdout, selectors.EVENT_READ, stdout)
        streams.register(process.stderr, selectors.EVENT_READ, stderr)
        while streams.get_map() and room >= 0 and (left := deadline - time.monotonic()) > 0:
            for key, _ in streams.select(left):
                if not (chunk := os.read(key.fd, 65536)):
                    streams.unregister(key.fileobj)
                key.data.extend(chunk[: max(room, 0)])
                room -= len(chunk)
    if room < 0:
        stopped = "output"
    else:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            stopped = "time"
    stop()
    files, notes = _files(output_folder, settings.output_bytes)
    return Outcome(
        exit_code=process.wait(), stdout=_text(stdout), stderr=_text(stderr), stopped=stopped, files=files, notes=notes
    )


def _text(data: bytes | bytearray) -> str:
    return data.decode(errors="replace")


def _files(root: int, room: int) -> tuple[list[File], list[str]]:
    """Regular files only: a link would be followed with our rights, in our file system."""
    files: list[File] = []
    left_out: list[str] = []
    paths, seen = [Path()], 0
    while paths and (seen := seen + 1) <= _MAX_ENTRIES:
        path = paths.pop()
        name = _text(os.fsencode(path))
        with contextlib.ExitStack() as held:
            try:
                entry = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=root)
            except OSError:
                left_out.append(name)
                continue
            held.callback(os.close, entry)
            status = os.fstat(entry)
            if stat.S_ISDIR(status.st_mode):
                paths += [path / child for child in sorted(os.listdir(entry), reverse=True)]
            elif stat.S_ISREG(status.st_mode) and status.st_size <= room and len(files) < MAX_FILES:
                room -= status.st_size
                media_type = mimetypes.types_map.get(path.suffix.lower(), "application/octet-stream")
                content = base64.b64encode(os.read(entry, status.st_size)).decode()
                files.append(File(name=name, media_type=media_type, base64=content))
            else:
                left_out.append(name)
    notes = [f"{name} was not returned: too large, too many, or not a regular file." for name in left_out[:10]]
    if more := len(left_out[10:]) + len(paths):
        notes.append(f"At least {more} more files were not returned.")
    return files, notes
