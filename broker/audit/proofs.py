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


def page_of(log: Log, found: Iterable[Found], log_size: int = 0, *, more: bool = False, cursor: int = 0) -> pb.Records:
    """Those that are among the log's first `log_size` come with their proofs."""
    tree, page = TiledTree(log_size, log.tile), pb.Records(more=more, cursor=cursor)
    add = page.records.add
    for each in found:
        if each.leaf is not None and each.leaf < log_size:
            add(body=each.body, text=each.text, leaf=each.leaf, proof=tree.inclusion(each.leaf))
        else:
            add(body=each.body, text=each.text)
    return page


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
        context=page_of(log, context, head.size).records,
    )


def _latest(log: Log, needed: Precondition, before: int) -> Found | None:
    while True:
        page, more = log.search({"kind": needed[0]}, 0, before, 100, oldest_first=False)
        for found in page:
            if (record := found.entry.record).task == SYSTEM and evidence_file.fulfils(record) == needed:
                return found
        if not more:
            return None
        before = page[-1].position
