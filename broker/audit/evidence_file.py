"""The evidence file's format. Whatever is hashed or signed is a JSON string, so that its exact bytes survive."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

import msgspec

from broker.audit.notes import Checkpoint, Unproven, to_base64
from broker.core import strictjson
from broker.core.records import Kind, Record
from broker.errors import InputError
from broker.v1 import audit_pb2 as pb

MAX_BYTES = 1024**3
Precondition = tuple[str, ...]


class Proven(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    body: str
    text: str | None
    leaf: int
    proof: list[str]


class Evidence(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal["a2a-trust-broker/evidence/1"]
    trace_id: str
    checkpoint: str
    statement: str
    records: list[Proven]
    context: list[Proven]
    documents: dict[str, str]


def statement(trace_id: str, count: int, erased: int, head: str, checkpoint: Checkpoint) -> str:
    """Proofs show what is in the log. This adds the broker's signed word that nothing else of the task was."""
    about = f"task {trace_id}\nrecords {count}\nerased {erased}\nhead {head}\n"
    return f"a2a-trust-broker/evidence/1\n{about}{checkpoint.text}"


def preconditions(record: Record) -> list[Precondition]:
    """What must have been recorded, outside its task, before this record."""
    facts = record.facts
    needed: list[Precondition] = [(Kind.POLICY_LOADED, facts["policy"])] if "policy" in facts else []
    if "card" in facts:
        needed.append(("card_approved", facts.get("peer", record.agent), facts["card"]))
    return needed


def fulfils(record: Record) -> Precondition:
    names = ("policy",) if record.kind == Kind.POLICY_LOADED else ("name", "hash")
    return (record.kind, *(str(record.facts.get(name)) for name in names))


def write(trace_id: str, records: Iterable[pb.Record], attested: pb.Attestation, documents: dict[str, bytes]) -> bytes:
    evidence = Evidence(
        "a2a-trust-broker/evidence/1",
        trace_id,
        attested.checkpoint,
        attested.statement,
        [_proven(record) for record in records],
        [_proven(record) for record in attested.context],
        {digest: content.decode() for digest, content in documents.items()},
    )
    return _encoded(evidence)


def read(content: bytes) -> Evidence:
    """Raises InputError for what is not JSON at all, and Unproven for JSON of another shape."""
    with suppress(msgspec.MsgspecError, UnicodeError):
        evidence = msgspec.json.decode(content, type=Evidence)
        if _encoded(evidence) == content:  # just as it was exported, so no member is repeated
            return evidence
    try:
        parsed: Any = strictjson.parse(content, MAX_BYTES)
    except strictjson.BadJson as error:
        raise InputError(f"not an evidence file: {error}") from None
    try:
        return msgspec.convert(parsed, Evidence)
    except msgspec.ValidationError as error:
        raise Unproven(f"not in the form of an evidence file: {error}") from None


def _encoded(evidence: Evidence) -> bytes:
    return msgspec.json.format(msgspec.json.encode(evidence), indent=1) + b"\n"


def _proven(record: pb.Record) -> Proven:
    text = record.text.decode() if record.HasField("text") else None
    return Proven(record.body.decode(), text, record.leaf, list(map(to_base64, record.proof)))
