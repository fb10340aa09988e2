"""The broker's side of evidence: proofs and statements, read from the sealed log."""

from collections.abc import Iterable

import msgspec

from broker.audit import evidence_file
from broker.audit.evidence_file import Precondition
from broker.audit.merkle import TiledTree
from broker.audit.notes import Checkpoint, Signer
from broker.core.authority import StoredPermissions, StoredPolicy
from broker.core.records import SYSTEM, decode_record, record_hash
from broker.store.log import Found, Head, Log
from broker.v1 import audit_pb2 as pb


def messages(log: Log, found: Iterable[Found], log_size: int = 0) -> list[pb.Record]:
    """Those that are among the log's first `log_size` come with their proofs."""
    tree, records = TiledTree(log_size, log.tile), []
    for _, leaf, entry in found:
        records.append(record := pb.Record(body=entry.body, text=entry.text))
        if leaf is not None and leaf < log_size:
            record.leaf = leaf
            record.proof.extend(tree.inclusion(leaf))
    return records


def stored_document(log: Log, digest: str) -> bytes | None:
    """A policy or a set of permissions, from the ledger's rows."""
    if row := log.row(StoredPolicy.kind + digest):
        return msgspec.json.decode(row, type=StoredPolicy).document.encode()
    if row := log.row(StoredPermissions.kind + digest):
        return msgspec.json.decode(row, type=StoredPermissions).encoded.encode()
    return None


def attest(log: Log, head: Head, signer: Signer, trace_id: str) -> pb.Attestation:
    first_needed: dict[Precondition, int] = {}
    count, erased, last = 0, 0, b""
    for position, body, has_text in log.bodies_of(trace_id):
        if position <= head.position:
            record = decode_record(body)
            count, erased, last = count + 1, erased + bool(record.text and not has_text), body
            for needed in evidence_file.preconditions(record):
                first_needed.setdefault(needed, position)
    context = [found for needed, before in first_needed.items() if (found := _latest(log, needed, before))]
    checkpoint = Checkpoint(signer.name, head.size, TiledTree(head.size, log.tile).root())
    return pb.Attestation(
        checkpoint=head.checkpoint,
        log_size=head.size,
        statement=signer.sign(evidence_file.statement(trace_id, count, erased, record_hash(last), checkpoint)),
        context=messages(log, context, head.size),
    )


def _latest(log: Log, needed: Precondition, before: int) -> Found | None:
    while True:
        page, more = log.search({"kind": needed[0]}, 0, before, 100, oldest_first=False)
        for found in page:
            if found.entry.record.task == SYSTEM and evidence_file.fulfils(found.entry.record) == needed:
                return found
        if not more:
            return None
        before = page[-1].position
