"""An auditor's way in. It works over any transport, and puts pages and parts together."""

from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf.message import Message

from broker.audit.trace import Trace, named_documents
from broker.audit.tree import Tree, build_tree
from broker.core.records import Entry, decode_record
from broker.v1 import audit_pb2 as pb


class Audit:
    def __init__(self, rpc: Callable[[str, Message], Awaitable[Any]]) -> None:
        self._rpc = rpc

    async def trace(self, trace_id: str) -> Trace:
        entries: list[Entry] = []
        while True:
            page = await self._rpc("Audit.GetTrace", pb.TraceRequest(trace_id=trace_id, first=len(entries)))
            entries += map(_entry, page.records)
            if not page.more:
                return Trace(trace_id, entries, await self._documents(entries))

    async def tree(self, trace_id: str) -> Tree:
        return build_tree(await self.trace(trace_id))

    async def _documents(self, entries: list[Entry]) -> dict[str, bytes]:
        return {
            digest: (await self._rpc("Audit.GetDocument", pb.DocumentRequest(digest=digest))).content
            for digest in sorted(named_documents(entry.record for entry in entries))
        }


def _entry(record: pb.Record) -> Entry:
    return Entry(decode_record(record.body), record.body, record.text if record.HasField("text") else None)
