"""One confined process tree. The kernel holds each process to the limits; a watcher outside holds their sum."""

import contextlib
import json
import os
import select
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import chain
from pathlib import Path

from broker.core.reasons import Reason, Refusal
from broker.core.sandbox import SandboxSettings
from broker.sandbox import kernel, layout, unroot, usage
from broker.sandbox.seccomp import compiled_filter
from broker.sandbox.workspace import Workspace

WATCH_INTERVAL_SECONDS = 0.02
MAX_OPEN_FILES = 1024
_CLOCK_TICK_NS = 10_000_000  # file times come from a coarser clock than ours

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session", "--die-with-parent"),
    *("--uid", str(layout.NOBODY), "--gid", str(layout.NOBODY), "--hostname", "sandbox", "--clearenv"),
)
# Says that the walls are up, and waits while we look them over and take hold of the scratch folders.
_HANDSHAKE = 'echo 1000 >/proc/self/oom_score_adj; echo; read _ && exec /usr/bin/prlimit "$@"'


class SandboxUnavailable(Refusal):
    """The code did not run, because it could not be confined."""

    def __init__(self, fault: str) -> None:
        self.fault = fault or "bubblewrap ended without saying why"
        hint = "Code cannot run here. Tell the user."
        super().__init__(Reason.UNAVAILABLE, f"no sandbox: {self.fault}", hint=hint)


class Jail:
    """Starts `command` with pipes for its three streams. Call `close` in the end."""

    def __init__(
        self, settings: SandboxSettings, command: Sequence[str], env: Mapping[str, str], files: Mapping[str, bytes]
    ) -> None:
        self.exceeded = ""  # the limit that ended it
        self._settings = settings
        self._read_only = layout.read_only_paths(settings)
        self.workspace = Workspace(settings, self._read_only) if settings.workspace else None
        self._started_ns = time.time_ns() - _CLOCK_TICK_NS
        self._stopped = threading.Event()
        with contextlib.ExitStack() as held:
            self._held = held
            # Bubblewrap dies with the thread that started it, so that thread is one of these.
            self._threads = held.enter_context(ThreadPoolExecutor(2, "sandbox"))
            try:
                self._start(command, env, files)
            except OSError as error:
                raise SandboxUnavailable(str(error)) from error
            self._held = held.pop_all()

    def _start(self, command: Sequence[str], env: Mapping[str, str], files: Mapping[str, bytes]) -> None:
        with contextlib.ExitStack() as passed:
            descriptors: list[int] = []

            def descriptor_of(content: bytes) -> str:
                file = passed.enter_context(kernel.memory_file())
                file.write(content)
                file.seek(0)
                descriptors.append(file.fileno())
                return str(file.fileno())

            info = descriptor_of(b"")
            argv = [*self._launcher(env, files, descriptor_of), "--info-fd", info, "--", *self._limited(command)]
            pipe = subprocess.PIPE
            self.process: subprocess.Popen[bytes] = self._threads.submit(
                lambda: subprocess.Popen(argv, 0, None, pipe, pipe, pipe, cwd="/", env={}, pass_fds=descriptors)
            ).result()
            self._held.enter_context(self.process)
            self._held.callback(self.process.kill)
            assert self.process.stdin and self.process.stdout and self.process.stderr
            if self.process.stdout.read(1) != b"\n":
                raise SandboxUnavailable(self.process.stderr.read().decode(errors="replace").strip())
            self._take_hold(json.loads(os.pread(int(info), 4096, 0))["child-pid"])
        self.process.stdin.write(b"\n")

    def _launcher(
        self, env: Mapping[str, str], files: Mapping[str, bytes], descriptor_of: Callable[[bytes], str]
    ) -> list[str]:
        if not (bubblewrap := shutil.which("bwrap")):
            raise SandboxUnavailable("bubblewrap is not installed")
        root = self.workspace.root if self.workspace else None
        paths = [path for path in self._read_only if not (root and Path(path).is_relative_to(root))]
        paths += [str(root)] if root else []
        launcher, sources = [bubblewrap], dict(zip(paths, paths, strict=True))
        if os.geteuid() == 0:
            owner = os.stat(root or "/")
            user = (owner.st_uid, owner.st_gid or layout.NOBODY) if owner.st_uid else (layout.NOBODY, layout.NOBODY)
            launcher = [sys.executable, "-I", "-S", unroot.__file__, *map(str, user), *paths, "--", bubblewrap]
            sources = {path: f"{unroot.STAGE}/{index}" for index, path in enumerate(paths)}
        variables = {**layout.environment("/tmp", layout.OUTPUT_FOLDER), **env, **self._settings.env}
        options = chain(
            _ISOLATION,
            ["--share-net"] if self._settings.network else [],
            ["--seccomp", descriptor_of(compiled_filter()), "--chdir", str(root or layout.OUTPUT_FOLDER)],
            *layout.mounts(self._settings, self.workspace, sources, files, descriptor_of),
            *(("--setenv", name, value) for name, value in variables.items()),
        )
        encoded = list(map(os.fsencode, options))
        if any(b"\0" in option for option in encoded):
            raise SandboxUnavailable("a path or variable holds a NUL character")
        # Through a descriptor, so that a server's secrets are not on a command line.
        return [*launcher, "--args", descriptor_of(b"\0".join(encoded) + b"\0")]

    def _limited(self, command: Sequence[str]) -> list[str]:
        limits = {
            "nproc": self._settings.processes + 1,  # bubblewrap's own process 1
            "data": self._settings.memory_bytes,
            "fsize": self._settings.disk_bytes,
            "nofile": MAX_OPEN_FILES,
            "core": 0,
        }
        return [
            "/bin/sh",
            "-c",
            _HANDSHAKE,
            "sh",
            *(f"--{name}={most}" for name, most in limits.items()),
            "--",
            *command,
        ]

    def _take_hold(self, pid: int) -> None:
        def hold(descriptor: int) -> int:
            self._held.callback(os.close, descriptor)
            return descriptor

        self._init = hold(kernel.open_process(pid))
        if self.workspace and not self.workspace.is_guarded_in(Path(f"/proc/{pid}")):
            raise SandboxUnavailable("the workspace changed while it was being mounted")
        proc, self.output_folder, *scratch = (
            hold(os.open(f"/proc/{pid}/root{path}", os.O_RDONLY | os.O_DIRECTORY))
            for path in ("/proc", layout.OUTPUT_FOLDER, *layout.SCRATCH_FOLDERS)
        )
        memory, disk, workspace = self._settings.memory_bytes, self._settings.disk_bytes, self.workspace

        def memory_or_scratch() -> str:
            room = memory if self._settings.network else memory - usage.socket_buffers(proc)
            return "memory" if usage.memory_exceeds(proc, room) else "disk" if usage.scratch(scratch) > disk else ""

        self._watchers = [self._threads.submit(self._watch, memory_or_scratch, "memory", 1)]
        if workspace and self._settings.writable:
            measured_after = usage.work_done(proc)

            def written() -> str:
                nonlocal measured_after
                if measured_after == (measured_after := usage.work_done(proc)):
                    return ""  # an idle server must not cost a walk of its whole workspace, over and over
                changed = workspace.bytes_changed_since(self._started_ns) + usage.deleted_but_open(proc)
                return "disk" if changed > disk else ""

            self._watchers.append(self._threads.submit(self._watch, written, "disk", 4))
        self._held.callback(self.stop)

    def _watch(self, exceeded: Callable[[], str], if_unmeasurable: str, rest_per_work: int) -> None:
        rest = WATCH_INTERVAL_SECONDS
        while not self._stopped.wait(rest):
            began, limit = time.monotonic(), if_unmeasurable
            try:
                limit = exceeded()
            finally:
                if limit:
                    self.kill(limit)
            rest = max(WATCH_INTERVAL_SECONDS, (time.monotonic() - began) * rest_per_work)

    def kill(self, limit: str = "") -> None:
        if not self._stopped.is_set():
            self.exceeded = limit
            self._stopped.set()
        with contextlib.suppress(ProcessLookupError):
            kernel.kill_process(self._init)

    def stop(self) -> None:
        """Returns once every process is gone: the kernel ends a namespace's process 1 last."""
        self.kill()
        ended = select.poll()
        ended.register(self._init, select.POLLIN)
        ended.poll()
        self.process.wait()
        wait(self._watchers)

    def close(self) -> None:
        self._held.close()
