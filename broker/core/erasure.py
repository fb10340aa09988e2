"""Erasing text, and dropping the working rows of closed tasks. No record's body changes, so every proof stays valid.

Text may be missing from a record only if a later `text_erased` record of the same chain covers it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from broker.core import remote_ids
from broker.core.chain import Chain
from broker.core.ledger import Ledger, Row
from broker.core.records import SYSTEM, Kind, Record
from broker.core.state import Call, Grant, Handoff, Outcome
from broker.core.tasks import Started


def covers(facts: dict[str, Any], tenant: str, record: Record) -> bool:
    """Whether an erasure with these facts, in that tenant, takes the text of an earlier record."""
    if "before" in facts:
        return isinstance(facts["before"], int) and record.at < facts["before"]
    person = facts.get("person")
    return bool(person) and record.tenant == tenant and person in (record.user, record.facts.get("by"))


def erase_in_task(root: Chain, numbers: Sequence[int], facts: dict[str, Any]) -> None:
    """The task must be closed."""
    root.ledger.erased += [(root.task.id, number) for number in numbers]
    if facts.get("person") in (None, root.task.user.id):
        _forget_text(root)
    root.record(Kind.TEXT_ERASED, facts)


def erase_in_system(ledger: Ledger, numbers: Sequence[int], facts: dict[str, Any], tenant: str = "") -> None:
    ledger.erased += [(SYSTEM, number) for number in numbers]
    ledger.record_system(Kind.TEXT_ERASED, facts, tenant=tenant)


def prune(root: Chain) -> None:
    """Leaves the task's own row and its root grant: its trace ID stays taken, and its chain can go on."""
    ledger = root.ledger
    for row in _forget_text(root):
        if not isinstance(row, Grant):
            ledger.delete(type(row), row.id)
        elif row.remote_job:
            remote_ids.release(ledger, row)
    for grant in ledger.scan(Grant, root.task.id + "."):
        ledger.delete(Grant, grant.id)
    started = ledger.get(Started, root.task.start_id)
    if started and started.task == root.task.id:
        ledger.delete(Started, started.id)


def _forget_text(root: Chain) -> list[Row]:
    """Returns the rows that stay, since a late report or a cancellation may yet need them. Any other kind goes."""
    ledger, task = root.ledger, root.task
    # Digests go too, and the salt behind IDs: with them, a guess at the text could be confirmed.
    task.conversation, task.channel, task.salt, root.grant.fingerprint = "", "", ledger.random(), ""
    ledger.put(task)
    ledger.put(root.grant)
    ledger.delete(Handoff, task.id)
    ledger.delete(Outcome, task.id)
    kept: list[Row] = []
    for row in [row for row_type in _row_types(Row) for row in ledger.scan(row_type, task.id)]:
        match row:
            case Grant():
                row.fingerprint = ""
            case Call(state="running" | "unknown", same_as=""):
                row.fingerprint, row.ran_as, row.loop_signature, row.argument_digests = "", "", "", []
            case _:
                if row.id[len(task.id)] in "-.":
                    ledger.delete(type(row), row.id)
                continue
        ledger.put(row)
        kept.append(row)
    return kept


def _row_types(base: type[Row]) -> Iterator[type[Row]]:
    for row_type in base.__subclasses__():
        yield row_type
        yield from _row_types(row_type)
