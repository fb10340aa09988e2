"""A working folder remembers each store that it has used, so that a lost one is never replaced by an empty one.

An empty store would forget who is disabled, what was revoked and spent, and the whole audit log.
"""

import hashlib
import os
import shlex
from contextlib import suppress
from pathlib import Path

from broker.core.ledger import Journal
from broker.core.records import SYSTEM
from broker.errors import InputError
from broker.identity import private_files
from broker.store import Store, open_backend, sqlite_log
from broker.workspace import Workspace


class StoreLost(InputError):
    def __init__(self, workspace: Workspace, what: str) -> None:
        where = f"--dir {shlex.quote(str(workspace.folder))}"
        self.cause = f"{what}, though this folder has used it."
        self.fix = (
            f"Put it back, or run `broker store restore BACKUP {where}`. To start afresh without its budgets, "
            f"revocations, disabled agents and users, and audit log, run `broker store forget {where}`."
        )
        super().__init__(f"{self.cause}\n{self.fix}")


async def open_store(workspace: Workspace) -> Store:
    """The folder's store, which is made if the folder has never used it. Raises StoreLost."""
    was_used = private_files.exists(_note_path(workspace))  # first: another process may be making the store
    exists(workspace)  # raises before an empty file is made, which would stand in the way of a restore
    store = Store(open_backend(workspace.store_url))
    try:
        if was_used and await store.run(lambda ledger: ledger.get(Journal, SYSTEM)) is None:
            raise StoreLost(workspace, f"the store {store.backend.name} is empty")
    except BaseException:
        await store.close()
        raise
    return store


def exists(workspace: Workspace) -> bool:
    """False if opening the store would create its file. Raises StoreLost."""
    url = workspace.store_url
    if "://" in url:
        return True
    # The index also tells of a store in a folder that has no note, and opening a new store would remove it.
    was_used = private_files.exists(_note_path(workspace)) or os.path.exists(sqlite_log.index_path(url))
    found = os.path.exists(url) and os.path.getsize(url) > 0
    if was_used and not found:
        raise StoreLost(workspace, f"the store {url} is {'empty' if os.path.exists(url) else 'missing'}")
    return found


def note_use(workspace: Workspace) -> None:
    """Once the store holds a record."""
    with suppress(OSError):  # a read-only folder cannot remember
        private_files.read_or_create(_note_path(workspace), bytes)


async def forget(workspace: Workspace) -> None:
    """Let the next broker start empty. It refuses unless the store is lost."""
    with suppress(StoreLost):
        if exists(workspace):
            await (await open_store(workspace)).close()
        raise InputError("the store is not lost, so nothing was changed")
    if "://" not in workspace.store_url:
        sqlite_log.remove_index(workspace.store_url)
    _note_path(workspace).unlink(missing_ok=True)


def _note_path(workspace: Workspace) -> Path:
    """With the keys, since they travel to wherever the broker does. A store's URL may hold a password."""
    return workspace.folder / "keys" / "stores" / hashlib.sha256(workspace.config.store.encode()).hexdigest()[:16]
