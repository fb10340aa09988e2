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
from broker.core.records import Kind, decode_record
from broker.service.audit import AuditApi
from broker.service.runtime import Service
from broker.v1 import audit_pb2 as pb

FALSE_BLOCK, RIGHT_BLOCK = "false_block", "right_block"
MAX_NOTE_CHARS = 2000
MAX_SEQ = 2**31 - 1


async def review(service: Service, person: Person, trace_id: str, seq: int, verdict: str, note: str) -> None:
    """A mark is a record in the task. It changes no decision."""
    request = pb.TraceRequest(trace_id=trace_id, first=min(seq, MAX_SEQ))
    found = (await AuditApi(service).get_trace(person, request)).records
    if not found or (refusal := decode_record(found[0].body)).kind != Kind.REFUSED or refusal.seq != seq:
        raise Refusal(Reason.NOT_FOUND, "that record is not a refusal")
    if verdict not in (FALSE_BLOCK, RIGHT_BLOCK):
        raise Refusal(Reason.INVALID_REQUEST, "say whether the block was right or false")
    note = wire.text(note, "note", MAX_NOTE_CHARS)
    facts = {"refusal": seq, "refused_at": refusal.at, "verdict": verdict, "reason": refusal.facts["reason"]}

    def mark(ledger: Ledger, authority: Authority) -> None:
        require_duty(authority.policy, person, "auditor", refusal.tenant, Chain.MISSING)
        root = Chain.load(ledger, authority, trace_id)
        root.record(Kind.BLOCK_REVIEWED, facts | {"by": person.id}, {"note": note} if note else None)

    await service.decide(mark)


def standing_marks(reviews: Iterable[Event]) -> dict[tuple[str, int], Event]:
    """The last mark on each refusal, by its task and its number."""
    marks = sorted(reviews, key=lambda event: event.seq)
    return {(mark.trace_id, mark.facts["refusal"]): mark for mark in marks}
