"""Reviewers' marks on refusals. The rules cannot tell which of their blocks were mistakes; only a person can."""

from collections.abc import Iterable

from broker import wire
from broker.audit.events import Event
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.people import require_duty
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.service.audit import reader
from broker.service.runtime import Service

FALSE_BLOCK, RIGHT_BLOCK = "false_block", "right_block"
MAX_NOTE_CHARS = 2000


async def review(service: Service, person: Person, trace_id: str, seq: int, verdict: str, note: str) -> None:
    """A mark is a record in the task. It changes no decision."""
    entries = (await reader(service, person).trace(trace_id)).entries
    if not 0 <= seq < len(entries) or entries[seq].record.kind != Kind.REFUSED:
        raise Refusal(Reason.NOT_FOUND, "that record is not a refusal")
    if verdict not in (FALSE_BLOCK, RIGHT_BLOCK):
        raise Refusal(Reason.INVALID_REQUEST, "say whether the block was right or false")
    refusal, note = entries[seq].record, wire.text(note, "note", MAX_NOTE_CHARS)
    facts = {"refusal": seq, "refused_at": refusal.at, "verdict": verdict, "reason": refusal.facts["reason"]}

    def mark(ledger: Ledger, authority: Authority) -> None:
        require_duty(authority.policy, person, "auditor", refusal.tenant, Chain.MISSING)
        root = Chain.load(ledger, authority, trace_id)
        root.record(Kind.BLOCK_REVIEWED, facts | {"by": person.id}, {"note": note} if note else None)

    await service.decide(mark)


def standing_marks(events: Iterable[Event]) -> dict[tuple[str, int], Event]:
    """The last mark on each refusal, by its task and its number."""
    marks = sorted((event for event in events if event.kind == Kind.BLOCK_REVIEWED), key=lambda event: event.seq)
    return {(mark.trace_id, mark.facts["refusal"]): mark for mark in marks}
