"""Files that hold keys: private from their first byte, whole or absent, and on disk before they are used."""

import os
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

lazy from filelock import FileLock


def exists(path: Path) -> bool:
    """Raises OSError if that cannot be told. `Path.exists` says no, as if a file that is out of reach were gone."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def write(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Create or replace `path` in one step."""
    make_folder(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.chmod(draft, mode)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Makes a new name in it durable."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def locked(folder: Path) -> AbstractContextManager[object]:
    """Keeps other threads and processes from changing `folder`. Not re-entrant."""
    make_folder(folder)
    return FileLock(folder / ".lock", mode=0o600)


def read_or_create(path: Path, make: Callable[[], bytes]) -> bytes:
    """Everyone who races here gets the same content. A file that exists needs no write access."""
    if not exists(path):
        with locked(path.parent):
            if not exists(path):
                write(path, make())
    return path.read_bytes()
