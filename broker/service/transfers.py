"""Backup, restore and moving. Each verifies the whole log of its copy before that copy counts."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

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
from broker.service.sessions import Session
from broker.store import Backend, Store, continuity, copying, open_backend
from broker.store.backend import StoreError
from broker.store.batching import Moved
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
    with closing(_existing(workspace)) as source:
        if (mark := copying.moved(source)) and mark.done:
            raise InputError(f"{source.name} is out of use, since {mark.advice}")
        return _copy(workspace, source, str(folder.absolute() / BACKUP_FILE))


@_outage_is_a_refusal()
def restore(workspace: Workspace, folder: Path, operator: str) -> tuple[int, int]:
    """Returns the numbers of records, and of tasks that were ended.

    What an open task did after the backup is forgotten: its spending, its side effects, the approvals that it used.
    So none may go on. Nor may a console session, which may have been signed out. They are ended in a scratch copy,
    and the store is never seen with them open.
    """
    with TemporaryDirectory(prefix=".restore-", dir=workspace.folder) as scratch:
        url = copying.copy_backup(folder / BACKUP_FILE, Path(scratch))
        ended = asyncio.run(_end_what_was_open(url, operator))
        with closing(open_backend(url)) as source:
            return _copy(workspace, source, workspace.store_url), ended


@_outage_is_a_refusal()
def move(workspace: Workspace, target: str) -> int:
    """Returns the number of records. Open tasks go on, since nothing is lost."""
    with closing(_existing(workspace)) as source:
        earlier, begun = copying.moved(source), Moved(id="", to=copying.name_of(target), tells_port=True)
        if earlier and not _is_resumed_by(earlier, begun):  # a second copy would let each budget be spent twice
            raise InputError(f"{source.name} is out of use, since {earlier.advice}")
        try:
            copying.require_empty(target)  # first, so that a wrong target costs no outage
        except InputError:
            if earlier:
                raise InputError(f"an earlier move has filled {begun.to}: set `store` in broker.yaml to it") from None
            raise
        copying.mark_moved(source, earlier, begun)
        try:
            records = _copy(workspace, source, target)
        except Refusal:  # the log does not verify. After any other failure the copy may exist, so the mark stays.
            copying.mark_moved(source, begun, None)
            raise
        copying.mark_moved(source, begun, replace(begun, done=True))
        return records


def _is_resumed_by(earlier: Moved, begun: Moved) -> bool:
    without_port = re.sub(r"^(postgresql://.*):[0-9,]+/", r"\1/", begun.to)
    return earlier in (begun, Moved(id="", to=begun.to), Moved(id="", to=without_port))


def _existing(workspace: Workspace) -> Backend:
    if not continuity.exists(workspace):
        raise InputError(f"{workspace.store_url} does not exist: the broker has never run here")
    return open_backend(workspace.store_url)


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


async def _end_what_was_open(url: str, operator: str) -> int:
    def end_some(ledger: Ledger) -> int:
        timers = ledger.scan(Timer, limit=TIMERS_AT_ONCE)
        for timer in timers:
            root = Chain.load(ledger, policies.authority(ledger), timer.task)
            endings.end(root, Reason.REVOKED, facts={"by": operator, "cause": "restore"})
            root.cancel_wake()
        return len(timers)

    def sign_out(ledger: Ledger) -> None:
        for session in ledger.scan(Session):
            ledger.delete(Session, session.id)

    store, policies, total = Store(open_backend(url)), Policies(), 0
    try:
        await store.run(lambda ledger: ledger.record_system(Kind.STORE_RESTORED, {"by": operator}))
        await store.run(sign_out)
        while ended := await store.run(end_some):
            total += ended
    finally:
        await store.close()
    return total
