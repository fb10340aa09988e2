"""The file system and environment that confined code sees, as arguments for bubblewrap."""

import glob
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from broker.core.sandbox import SandboxSettings
from broker.errors import InputError
from broker.sandbox.workspace import Workspace

OUTPUT_FOLDER = "/tmp/out"
SCRATCH_FOLDERS = ("/tmp", "/dev/shm")
NOBODY = 65534

# Named one by one, because applications and their secrets also live under /usr and /etc.
_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SYSTEM = (
    *(f"{prefix}/{name}" for prefix in ("/usr", "/usr/local", "") for name in _PROGRAM_FOLDERS),
    *(f"/etc/{name}" for name in ("alternatives", "ld.so.cache", "fonts", "ssl/certs", "matplotlibrc")),
)
_NAME_SERVICE = ("/etc/resolv.conf", "/etc/hosts", "/etc/pki/tls/certs", "/etc/pki/ca-trust")


def environment(home: str, output_folder: str) -> dict[str, str]:
    return {
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
        "HOME": home,
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "OUTPUT_DIR": output_folder,
        "MPLBACKEND": "Agg",
        "PYTHONUNBUFFERED": "1",  # so that what stopped code had printed is not lost
        # Numeric libraries would otherwise start a thread for each of the host's cores.
        "OMP_NUM_THREADS": "2",
        "OPENBLAS_NUM_THREADS": "2",
    }


def _python_paths() -> list[str]:
    """The interpreter and its libraries, without whatever else shares its prefix."""
    prefixes = {sys.prefix, sys.base_prefix, str(Path(sys.executable).resolve().parents[1])}
    paths = (os.path.join(prefix, name) for prefix in prefixes for name in ("bin", "lib", "lib64", "pyvenv.cfg"))
    return sorted(path for path in paths if path not in _SYSTEM and os.path.exists(path))


def read_only_paths(settings: SandboxSettings) -> list[str]:
    """The host's paths to mount beside the system's and the workspace."""
    if missing := [path for path in settings.read if not os.path.exists(path)]:
        raise InputError(f"the sandbox is to read {missing[0]}, which does not exist")
    return [*_python_paths(), *map(os.path.abspath, settings.read)]


def keeping_out(settings: SandboxSettings, folder: Path) -> SandboxSettings:
    """With the broker's own folder hidden, which is often inside a project and holds every key."""
    folder, workspace = folder.resolve(), Path(settings.workspace).resolve() if settings.workspace else None
    shown = (*_SYSTEM, *_python_paths(), *settings.read)
    if workspace == folder or any(folder.is_relative_to(Path(path).resolve()) for path in shown):
        raise InputError(f"the sandbox would show the broker's working folder {folder}")
    if workspace and folder.is_relative_to(workspace):
        pattern = re.sub(r"^[~!]|[\\{]", "?", glob.escape(str(folder.relative_to(workspace))))  # these have no escape
        return replace(settings, hidden=(*settings.hidden, pattern))
    return settings


def mounts(
    settings: SandboxSettings,
    workspace: Workspace | None,
    sources: Mapping[str, str],
    files: Mapping[str, bytes],
    descriptor_of: Callable[[bytes], str],
) -> Iterator[tuple[str, ...]]:
    """`sources` says where bubblewrap finds the workspace and each read-only path that lies outside it."""
    for path in _SYSTEM:
        yield ("--symlink", os.readlink(path), path) if os.path.islink(path) else ("--ro-bind-try", path, path)
    yield ("--proc", "/proc", "--dev", "/dev")
    yield ("--dev-bind", "/dev/full", "/dev/zero")  # reads the same, but cannot be mapped as shared memory
    for path in SCRATCH_FOLDERS:
        yield ("--size", str(settings.disk_bytes), "--tmpfs", path)
    yield ("--dir", OUTPUT_FOLDER)
    generated = {
        "/etc/passwd": f"sandbox:x:{NOBODY}:{NOBODY}::/tmp:/bin/sh\n".encode(),
        "/etc/group": f"sandbox:x:{NOBODY}:\n".encode(),
    }
    if settings.network:
        yield from (("--ro-bind-try", path, path) for path in _NAME_SERVICE)
    else:
        generated["/etc/hosts"] = b"127.0.0.1 localhost sandbox\n"
    for path, content in {**generated, **files}.items():
        yield ("--file", descriptor_of(content), path)
    shared: dict[Path, tuple[str, ...]] = {Path(path): ("--ro-bind", source, path) for path, source in sources.items()}
    if workspace:
        shared.update(_workspace_mounts(workspace, sources[str(workspace.root)], settings.writable, descriptor_of))
    yield from (shared[path] for path in sorted(shared))
    yield ("--remount-ro", "/dev", "--remount-ro", "/")


def _workspace_mounts(
    workspace: Workspace, source: str, writable: bool, descriptor_of: Callable[[bytes], str]
) -> Iterator[tuple[Path, tuple[str, ...]]]:
    yield workspace.root, ("--bind" if writable else "--ro-bind", source, str(workspace.root))
    # A program that can write, such as `git commit`, must not take a hidden file for one that was emptied.
    closed = ("--perms", "0000") if writable else ()
    for path, guard in workspace.guards.items():
        if guard != "hidden":
            inside = os.path.join(source, path.relative_to(workspace.root))
            yield path, ("--bind" if guard == "pinned" else "--ro-bind", inside, str(path))
        elif path.is_dir():
            yield path, (*closed, "--tmpfs", str(path), "--remount-ro", str(path))
        else:
            yield path, (*closed, "--ro-bind-data", descriptor_of(b""), str(path))
