"""The Audit service. Each method is the RPC of the same name in protos/."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from broker import wire
from broker.audit import proofs, terms
from broker.audit.client import Audit
from broker.audit.events import Filter
from broker.audit.merkle import TiledTree
from broker.audit.trace import trace_id_in
from broker.core.people import require_duty, tenant_scope
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.core.records import SYSTEM, decode_record
from broker.service.audit_erasure import erase_person
from broker.service.audit_sealer import SEAL_SECONDS, public_keys
from broker.service.runtime import MAX_WAIT_MS, Service
from broker.store.log import LAST_POSITION, TOPICS, Log
from broker.text import snake_case
from broker.v1 import audit_pb2 as pb

USUAL_PAGE, LONGEST_PAGE = 100, 1000


def reader(service: Service, person: Person) -> Audit:
    """For code that runs inside the broker, on a person's behalf."""
    api = AuditApi(service)
    return Audit(lambda method, request: getattr(api, snake_case(method.partition(".")[2]))(person, request))


class AuditApi:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._sealer = service.sealer

    async def get_trace(self, person: Person, request: pb.TraceRequest) -> pb.Records:
        tenant = self._scope(person)

        def page(log: Log) -> pb.Records:
            _require_task(log, request.trace_id, tenant)
            if request.log_size > log.head().size:
                raise Refusal(Reason.INVALID_REQUEST, "the log has not reached that size")
            found, more = log.chain(request.trace_id, request.first, LONGEST_PAGE)
            return proofs.page_of(log, found, request.log_size, more=more)

        return await self._sealer.read(page)

    async def get_document(self, person: Person, request: pb.DocumentRequest) -> pb.Document:
        self._scope(person)
        digest = wire.name(request.digest, "digest", required=False)
        content = await self._sealer.read(lambda log: proofs.stored_document(log, digest))
        if content is None:
            raise Refusal(Reason.NOT_FOUND, "no policy or permissions have that digest")
        return pb.Document(content=content)

    async def search(self, person: Person, request: pb.SearchRequest) -> pb.Records:
        wanted, limit = await self._wanted(person, request.filter), min(request.limit or USUAL_PAGE, LONGEST_PAGE)
        cursor, forwards = min(request.cursor, LAST_POSITION), request.oldest_first

        def page(log: Log) -> pb.Records:
            end = log.head().position
            after, before = (cursor, end + 1) if forwards else (0, cursor or end + 1)
            found, more = log.search(wanted, after, before, limit, oldest_first=forwards)
            reached = found[-1].position if more else end if forwards else 1
            return proofs.page_of(log, found, more=more, cursor=reached)

        give_up_at = time.monotonic() + forwards * min(request.wait_ms, MAX_WAIT_MS) / 1000
        while True:
            answer = await self._sealer.read(page)
            if answer.records or time.monotonic() >= give_up_at or self._service.draining:
                return answer
            cursor = answer.cursor
            await asyncio.sleep(SEAL_SECONDS / 2)
            self._scope(person)

    async def count(self, person: Person, request: pb.CountRequest) -> pb.Counts:
        wanted, topic = await self._wanted(person, request.filter), request.topic.strip().lower()
        if topic not in TOPICS:
            raise Refusal(Reason.INVALID_REQUEST, f"the topic must be one of: {', '.join(TOPICS)}")
        return pb.Counts(counts=await self._sealer.read(lambda log: log.count(wanted, topic, LONGEST_PAGE)))

    async def get_checkpoint(self, person: Person, request: pb.CheckpointRequest) -> pb.Checkpoint:
        self._scope(person)
        head = await self._sealer.seal()
        size = min(request.later_size or head.size, head.size)
        proof = await self._sealer.read(lambda log: TiledTree(size, log.tile).consistency(request.earlier_size))
        keys = map(str, public_keys(self._service.workspace))
        return pb.Checkpoint(note=head.checkpoint, proof=proof, public_keys=keys)

    async def attest(self, person: Person, request: pb.AttestRequest) -> pb.Attestation:
        tenant = self._scope(person)
        await self._sealer.read(lambda log: _require_task(log, request.trace_id, tenant))
        head, signer = await self._sealer.seal(), self._sealer.signer
        return await self._sealer.read(lambda log: proofs.attest(log, head, signer, request.trace_id))

    async def erase(self, person: Person, request: pb.EraseRequest) -> pb.Erasure:
        tenant = wire.name(request.tenant or person.tenant, "tenant")
        require_duty(self._service.policy, person, "operator", tenant, "no such tenant")
        if tenant_scope(self._service.policy, person, "operator") is None:
            await self._sealer.seal()
            tenant = await self._sealer.read(lambda log: terms.id_as_recorded(log, ["tenant"], tenant, None))
        elif request.rewrite:
            raise Refusal(Reason.FORBIDDEN, "a rewrite holds up every tenant, so it needs an operator of all tenants")
        subject = wire.name(request.person, "person")
        return await erase_person(self._service, tenant, subject, person.id, request.rewrite)

    async def read_matching[T](self, person: Person, wanted: Filter, work: Callable[[Log, dict[str, Any]], T]) -> T:
        """No RPC. For a search of several steps: `work` gets the filter's terms, held to the person's tenant."""
        resolved = await self._wanted(person, pb.Filter(**msgspec.structs.asdict(wanted)))
        return await self._sealer.read(lambda log: work(log, resolved))

    def _scope(self, person: Person) -> str | None:
        return tenant_scope(self._service.policies.last_seen, person, "auditor")

    async def _wanted(self, person: Person, asked: pb.Filter) -> dict[str, Any]:
        tenant, authority = self._scope(person), self._service.policies.last_seen
        typed: dict[str, Any] = {
            field.name: wire.text(value, field.name, 1024) if isinstance(value, str) else min(value, LAST_POSITION)
            for field, value in asked.ListFields()
            if str(value).strip()
        }
        if tenant is not None and typed.pop("tenant", tenant).strip() != tenant.strip():
            raise Refusal(Reason.NOT_FOUND, "no such tenant")

        def resolve(log: Log) -> dict[str, Any]:
            if "trace_id" in typed:
                typed["trace_id"] = trace_id_in(typed["trace_id"])
                if typed["trace_id"] != SYSTEM:
                    _require_task(log, typed["trace_id"], tenant)
            return terms.resolved(log, authority, typed, tenant)

        # So that a search finds what has just happened. If sealing has stopped, what is sealed can still be read.
        with suppress(Refusal):
            await self._sealer.seal()
        return await self._sealer.read(resolve)


def _require_task(log: Log, trace_id: str, tenant: str | None) -> None:
    first = log.body(trace_id, 0) if trace_id != SYSTEM else None
    if first is None or tenant not in (None, decode_record(first[1]).tenant):
        raise Refusal(Reason.NOT_FOUND, "no such task")
