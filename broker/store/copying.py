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
from broker.store.backend import Backend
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


def require_empty(target: str) -> str:
    """Returns its name for messages, which holds no password."""
    if "://" not in target:
        _require_absent(Path(target))
        return target

    def try_out(log: Log) -> None:
        with log.sql.filling():
            pass

    with closing(open_backend(target)) as backend:
        asyncio.run(backend.log(try_out))
        return backend.name


def copy_files(path: Path, folder: Path) -> str:
    """Of an SQLite store that nothing is using. Opening the store itself could migrate it."""
    for name in (str(path), sqlite_log.index_path(str(path))):
        for each in (Path(name), Path(name + "-wal")):
            if each.exists():
                shutil.copyfile(each, folder / each.name)
    return str(folder / path.name)


def mark_moved(backend: Backend, to: str | None) -> None:
    """From now on no broker decides anything on this store. None takes that back."""

    async def write() -> None:
        await backend.begin(may_guess=False)
        await backend.commit([(Moved.kind, msgspec.json.encode(Moved(id="", to=to)) if to else None)], [], [])

    asyncio.run(write())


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
