"""Backup, restore and moving. Each verifies the whole log of its copy before that copy counts."""

import asyncio
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from broker.audit import whole_log
from broker.core import endings
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.state import Timer
from broker.errors import InputError
from broker.service.audit_sealer import public_keys
from broker.service.policies import Policies
from broker.service.runtime import TIMERS_AT_ONCE
from broker.store import Backend, Store, copying, open_backend
from broker.store.backend import StoreError
from broker.store.log import Log
from broker.workspace import Workspace

BACKUP_FILE = "broker.db"


@contextmanager
def _outage_is_a_refusal() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise Refusal(Reason.UNAVAILABLE, f"a store failed, so run this again: {error}") from None


@_outage_is_a_refusal()
def backup(workspace: Workspace, folder: Path) -> int:
    """Returns the number of records."""
    with closing(_existing(workspace.store_url)) as source:
        return _copy(workspace, source, str(folder.absolute() / BACKUP_FILE))


@_outage_is_a_refusal()
def restore(workspace: Workspace, folder: Path, operator: str) -> tuple[int, int]:
    """Returns the numbers of records, and of tasks that were ended.

    What an open task did after the backup is forgotten: its spending, its side effects, the approvals that it used.
    So none may go on. They are ended in a scratch copy, and the store is never seen with them open.
    """
    if not (folder / BACKUP_FILE).is_file():
        raise InputError(f"{folder} is not a backup: it holds no {BACKUP_FILE}")
    with TemporaryDirectory(prefix=".restore-", dir=workspace.folder) as scratch:
        url = copying.copy_files(folder / BACKUP_FILE, Path(scratch))
        ended = asyncio.run(_end_open_tasks(url, operator))
        with closing(open_backend(url)) as source:
            return _copy(workspace, source, workspace.store_url), ended


@_outage_is_a_refusal()
def move(workspace: Workspace, target: str) -> int:
    """Returns the number of records. Open tasks go on, since nothing is lost."""
    with closing(_existing(workspace.store_url)) as source:
        copying.mark_moved(source, copying.require_empty(target))  # a wrong target should cost no outage
        try:
            return _copy(workspace, source, target)
        except (Refusal, InputError):  # after any other failure the copy may exist, and only one may be used
            copying.mark_moved(source, None)
            raise


def _existing(url: str) -> Backend:
    if "://" not in url and not Path(url).exists():
        raise InputError(f"{url} does not exist: the broker has never run here")
    return open_backend(url)


def _copy(workspace: Workspace, source: Backend, target: str) -> int:
    records = 0

    def check(log: Log) -> None:
        nonlocal records
        report = whole_log.verify(log, public_keys(workspace), {}, lambda done, total: None)
        if report.verdict != "verified":
            raise Refusal(
                Reason.INVALID_REQUEST, f"the log does not verify, so nothing was copied. {report.problems[0]}"
            )
        [(records,)] = log.sql.execute("SELECT count(*) FROM records")

    copying.copy(source, target, check)
    return records


async def _end_open_tasks(url: str, operator: str) -> int:
    def end_some(ledger: Ledger) -> int:
        timers = ledger.scan(Timer, limit=TIMERS_AT_ONCE)
        for timer in timers:
            root = Chain.load(ledger, policies.authority(ledger), timer.task)
            endings.end(root, Reason.REVOKED, facts={"by": operator, "cause": "restore"})
            root.cancel_wake()
        return len(timers)

    store, policies, total = Store(open_backend(url)), Policies(), 0
    try:
        await store.run(lambda ledger: ledger.record_system(Kind.STORE_RESTORED, {"by": operator}))
        while ended := await store.run(end_some):
            total += ended
    finally:
        await store.close()
    return total
