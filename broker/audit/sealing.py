"""Puts committed records into the Merkle log and the search index. Any number of processes may try at once."""

from typing import Any

from broker.audit.events import topics
from broker.audit.merkle import TiledTree, leaf_hash
from broker.audit.notes import Checkpoint, Signer, Unproven
from broker.core.records import Record, decode_record
from broker.store.log import Head, Log

BATCH = 2048  # each batch holds up a request or two, so smaller ones would show in the 99th percentile


def seal_some(log: Log, signer: Signer) -> tuple[Head, bool]:
    """The new head, and whether more records are waiting."""
    with log.sql.transaction():
        head = log.lock_head()
        tree = TiledTree(head.size, log.tile)
        bodies = log.sql.bodies(head.position - 1, BATCH)
        if head.size:
            _require_same_history(head, tree, bodies[:1])
        fresh = bodies[bool(head.size) :]
        sealed = [sealed_row(at, leaf, decode_record(body)) for leaf, (at, body) in enumerate(fresh, head.size)]
        tree.append(*[leaf_hash(body) for _, body in fresh])
        new = Head(
            tree.size,
            fresh[-1][0] if fresh else head.position,
            signer.sign(Checkpoint(signer.name, tree.size, tree.root()).text),
        )
        if new != head:  # with no new records, the key may be new
            log.extend(new, sealed, tree.changed)
    return new, len(bodies) == BATCH


def sealed_row(position: int, leaf: int, record: Record) -> tuple[Any, ...]:
    tool, outcome, reason, cause, by = topics(record)
    shape = (record.kind, outcome, record.agent, tool, reason, cause)
    return (position, record.at, shape, record.tenant, record.user, by, leaf, record.task, record.seq)


def _require_same_history(head: Head, tree: TiledTree, last: list[tuple[int, bytes]]) -> None:
    """Signing on would put the key's name to a second history."""
    same_end = [(at, leaf_hash(body)) for at, body in last] == [(head.position, tree.hash((head.size - 1, head.size)))]
    if not same_end or not head.checkpoint.startswith(
        Checkpoint(head.checkpoint.partition("\n")[0], head.size, tree.root()).text
    ):
        raise Unproven(
            "sealing has stopped, since the store no longer ends as it did at the last checkpoint. "
            "Run `broker audit verify`, and see `Restoring a backup` in docs/audit.md"
        )
