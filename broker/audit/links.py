"""What holds a chain together. The verifiers of one task and of the whole log both check it here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

import msgspec

from broker.core import erasure, jsontext
from broker.core.records import Entry, Kind, Record, record_hash, text_digest

MALFORMED = (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError, msgspec.MsgspecError)
"""What reading a record can raise, if somebody other than the broker wrote it."""
LAST_MOMENT_MS = 253_402_300_799_000  # the end of the year 9999


def first_break(entries: Sequence[Entry]) -> tuple[int, str]:
    """How many records of a chain hold together, and what is wrong with the next one, if there is one."""
    erasures = cache(lambda: [entry.record for entry in entries if entry.record.kind == Kind.TEXT_ERASED])
    head, time = "", 0
    for count, entry in enumerate(entries):
        record = entry.record
        if not time <= record.at <= LAST_MOMENT_MS:
            return count, "its time is impossible: the broker's clock never goes back"
        if problem := link_problem(record, count, head) or text_problem(entry, erasures):
            return count, problem
        head, time = record_hash(entry.body), record.at
    return len(entries), ""


def changed_document(documents: Mapping[str, bytes]) -> str:
    """The first digest whose document is not the one that it names, if any."""
    return next((digest for digest, content in documents.items() if jsontext.digest(content) != digest), "")


def link_problem(record: Record, count: int, head: str) -> str:
    """`count` records came before this one, and `head` is the last one's hash."""
    if record.seq != count:
        return f"record {count} should stand here: some are missing, repeated or out of order"
    if record.prev != head:
        return f"it does not follow from record {count - 1}: one of the two was changed"
    if record.kind == Kind.TASK_CLOSED and (record.facts.get("records"), record.facts.get("head")) != (count, head):
        return "it closes a different chain of records"
    return ""


def text_problem(entry: Entry, erasures: Callable[[], Iterable[Record]]) -> str:
    """`erasures` gives the chain's `text_erased` records."""
    record = entry.record
    if entry.text is not None:
        return "" if text_digest(entry.text) == record.text else "its text was changed"
    if not record.text or any(
        each.seq > record.seq and erasure.covers(each.facts, each.tenant, record) for each in erasures()
    ):
        return ""
    return "its text is missing, and no erasure accounts for that"
