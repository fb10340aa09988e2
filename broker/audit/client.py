"""An auditor's way in. It works over any transport, and puts pages and parts together."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import Message

from broker.audit import evidence_file
from broker.audit.events import Event, Filter, event_of
from broker.audit.trace import Trace, named_documents
from broker.audit.tree import Tree, build_tree
from broker.core import collector, jsontext
from broker.core.reasons import Reason, Refusal
from broker.core.records import Entry, Kind, Record, decode_record
from broker.v1 import audit_pb2 as pb

END = 2**62
"""As a cursor, the log's end just now."""


class Page(NamedTuple):
    entries: list[Entry]
    cursor: int
    more: bool

    @property
    def events(self) -> list[Event]:
        return [event_of(entry) for entry in self.entries]


class Audit:
    def __init__(self, rpc: Callable[[str, Message], Awaitable[Any]]) -> None:
        self._rpc = rpc
        self._last_documents: dict[str, bytes] = {}

    async def trace(self, trace_id: str) -> Trace:
        entries = [entry async for page in self._pages(trace_id, 0) for entry in _entries(page)]
        return Trace(trace_id, entries, await self._documents(named_documents(entry.record for entry in entries)))

    async def tree(self, trace_id: str) -> Tree:
        return build_tree(await self.trace(trace_id))

    async def search(
        self, wanted: Filter, *, cursor: int = 0, limit: int = 100, oldest_first: bool = False, wait_ms: int = 0
    ) -> Page:
        """To follow the log, ask oldest first, with `wait_ms` and the last page's cursor."""
        request = pb.SearchRequest(
            filter=_filter(wanted), cursor=cursor, limit=limit, oldest_first=oldest_first, wait_ms=wait_ms
        )
        page = await self._rpc("Audit.Search", request)
        return Page(_entries(page.records), page.cursor, page.more)

    async def count(self, wanted: Filter, topic: str) -> dict[str, int]:
        """The commonest first."""
        answer = await self._rpc("Audit.Count", pb.CountRequest(filter=_filter(wanted), topic=topic))
        return dict(sorted(answer.counts.items(), key=lambda item: (-item[1], item[0])))

    async def checkpoint(self, earlier_size: int = 0, later_size: int = 0) -> pb.Checkpoint:
        request = pb.CheckpointRequest(earlier_size=earlier_size, later_size=later_size)
        latest: pb.Checkpoint = await self._rpc("Audit.GetCheckpoint", request)
        return latest

    async def public_key(self) -> str:
        """The text of a key file: a line for each key that has signed."""
        return "".join(f"{key}\n" for key in (await self.checkpoint()).public_keys)

    async def evidence(self, trace_id: str) -> bytes:
        """One self-contained file."""
        attested = await self._rpc("Audit.Attest", pb.AttestRequest(trace_id=trace_id))
        records = [record async for page in self._pages(trace_id, attested.log_size) for record in page]
        proven = [record for record in records if record.HasField("leaf")]
        if any(_decoded(record.body).kind == Kind.TEXT_ERASED for record in records[len(proven) :]):
            return await self.evidence(trace_id)  # or text would be missing, with no record to say why
        documents = await self._documents(named_documents(_decoded(record.body) for record in proven))
        return evidence_file.write(trace_id, proven, attested, documents)

    async def erase(self, person: str, *, tenant: str = "", rewrite: bool = False) -> pb.Erasure:
        """For operators. It is safe to repeat."""
        done: pb.Erasure = await self._rpc(
            "Audit.Erase", pb.EraseRequest(person=person, tenant=tenant, rewrite=rewrite)
        )
        return done

    async def _pages(self, trace_id: str, log_size: int) -> AsyncIterator[Sequence[pb.Record]]:
        first, more = 0, True
        while more:
            page = await self._rpc("Audit.GetTrace", pb.TraceRequest(trace_id=trace_id, first=first, log_size=log_size))
            first, more = first + len(page.records), page.more
            yield page.records

    async def _documents(self, digests: set[str]) -> dict[str, bytes]:
        """Most tasks name the same ones as the task before. One that was changed is asked for again."""
        found = {}
        for digest in sorted(digests):
            content = self._last_documents.get(digest)
            if content is None or jsontext.digest(content) != digest:
                content = (await self._rpc("Audit.GetDocument", pb.DocumentRequest(digest=digest))).content
            found[digest] = content
        self._last_documents = found
        return dict(found)


def _filter(wanted: Filter) -> pb.Filter:
    return pb.Filter(**msgspec.structs.asdict(wanted))


@collector.paused()
def _entries(records: Iterable[pb.Record]) -> list[Entry]:
    return [
        Entry(_decoded(body := record.body), body, record.text or (b"" if record.HasField("text") else None))
        for record in records
    ]


def _decoded(body: bytes) -> Record:
    try:
        return decode_record(body)
    except msgspec.MsgspecError, UnicodeError, RecursionError:
        raise Refusal(Reason.INTERNAL, "a stored record is damaged; `broker audit verify` names it") from None
