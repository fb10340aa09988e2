"""Copies a whole store, of either kind, into an empty one. The source may be in use meanwhile."""

import asyncio
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import mkdtemp

import msgspec

from broker.errors import InputError
from broker.identity import private_files
from broker.store import open_backend, sqlite_log
from broker.store.backend import Backend, StoreError
from broker.store.batching import Moved
from broker.store.log import Log

# In SQLite the first five are in another file. They are read first, so that they are never ahead of the records.
TABLES = ("head", "tiles", "periods", "sealed", "shapes", "records", "state")


def copy(source: Backend, target: str, check: Callable[[Log], None]) -> None:
    """All or nothing: the target stays empty unless `check` passes on the copy."""

    def fill(old: Log, new: Log) -> None:
        with new.sql.filling():
            with old.sql.transaction():
                for table in TABLES:
                    with closing(old.sql.unload(table)) as rows:
                        new.sql.load(table, (row for row in rows if row[0] != Moved.kind))
            check(new)

    with _drafted(target) as url, closing(open_backend(url)) as empty:
        asyncio.run(empty.log(lambda new: asyncio.run(source.log(lambda old: fill(old, new)))))


def name_of(target: str) -> str:
    """For messages: it holds no password."""
    if "://" not in target:
        return target
    with closing(open_backend(target)) as backend:
        return backend.name


def require_empty(target: str) -> None:
    if "://" not in target:
        with private_files.locked(Path(target).parent):  # which also shows that it can be written
            _require_absent(Path(target))
        return

    def try_out(log: Log) -> None:
        with log.sql.filling():
            pass

    with closing(open_backend(target)) as backend:
        asyncio.run(backend.log(try_out))


def copy_backup(path: Path, folder: Path) -> str:
    """Opening the backup itself could migrate it. An empty file would open as a new store, or as one never sealed."""
    for name in (str(path), sqlite_log.index_path(str(path))):
        if not os.path.isfile(name) or not os.path.getsize(name):
            raise InputError(f"{path.parent} is not a whole backup: {Path(name).name} is missing or empty")
        for each in (Path(name), Path(name + "-wal")):
            if private_files.exists(each):
                shutil.copyfile(each, folder / each.name)
    return str(folder / path.name)


def moved(backend: Backend) -> Moved | None:
    return _decoded(asyncio.run(backend.log(lambda log: log.row(Moved.kind))))


def mark_moved(backend: Backend, before: Moved | None, after: Moved | None) -> None:
    """While there is a mark, no broker decides anything on this store."""

    async def write() -> None:
        await backend.begin(may_guess=False)
        if _decoded(await backend.reading(lambda: backend.read(Moved.kind))) != before:
            await backend.rollback()
            raise InputError("another command is moving this store")
        await backend.commit([(Moved.kind, msgspec.json.encode(after) if after else None)], [], [])

    asyncio.run(write())


def _decoded(row: bytes | None) -> Moved | None:
    return msgspec.json.decode(row, type=Moved) if row else None


@contextmanager
def _drafted(target: str) -> Iterator[str]:
    """SQLite cannot commit to two files at once, so they are made aside and then put in place."""
    if "://" in target:
        yield target
        return
    path = Path(target)
    private_files.make_folder(path.parent)
    _require_absent(path)
    folder = mkdtemp(prefix=".draft-", dir=path.parent)
    try:
        draft = os.path.join(folder, path.name)
        yield draft
        # Closing folds each write-ahead log into its file. If it cannot, SQLite says nothing and keeps the log.
        if any(os.path.exists(f"{name}-wal") for name in (draft, sqlite_log.index_path(draft))):
            raise StoreError(f"{target} could not be written whole: is its disk full?")
        with private_files.locked(path.parent):
            _require_absent(path)
            sqlite_log.remove_index(target)
            os.replace(sqlite_log.index_path(draft), sqlite_log.index_path(target))
            os.replace(draft, target)
            private_files.sync_folder(path.parent)
    finally:
        shutil.rmtree(folder)


def _require_absent(path: Path) -> None:
    for taken in (path, Path(f"{path}-wal")):
        if os.path.lexists(taken):
            raise InputError(f"{taken} exists, and nothing is overwritten: move it aside first")
