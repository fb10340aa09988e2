"""The Audit service. Each method is the RPC of the same name in protos/."""

from broker.audit.client import Audit
from broker.core.authority import Authority, StoredPermissions
from broker.core.ledger import Ledger
from broker.core.people import tenant_scope
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.core.records import SYSTEM
from broker.service.policies import StoredPolicy
from broker.service.runtime import Service
from broker.text import snake_case
from broker.v1 import audit_pb2 as pb


def reader(service: Service, person: Person) -> Audit:
    """For code that runs inside the broker, on a person's behalf."""
    api = AuditApi(service)
    return Audit(lambda method, request: getattr(api, snake_case(method.partition(".")[2]))(person, request))


class AuditApi:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def get_trace(self, person: Person, request: pb.TraceRequest) -> pb.Records:
        tenant = tenant_scope(self._service.policy, person, "auditor")
        entries = await self._service.store.backend.entries(request.trace_id, request.first, 1001)
        if not entries or request.trace_id == SYSTEM or tenant not in (None, entries[0].record.tenant):
            raise Refusal(Reason.NOT_FOUND, "no such task")
        records = [pb.Record(body=body, text=text) for _, body, text in entries[:1000]]
        return pb.Records(records=records, more=len(entries) > 1000)

    async def get_document(self, person: Person, request: pb.DocumentRequest) -> pb.Document:
        def document(ledger: Ledger, authority: Authority) -> pb.Document:
            tenant_scope(authority.policy, person, "auditor")
            if policy := ledger.get(StoredPolicy, request.digest):
                return pb.Document(content=policy.document.encode())
            if permissions := ledger.get(StoredPermissions, request.digest):
                return pb.Document(content=permissions.encoded.encode())
            raise Refusal(Reason.NOT_FOUND, "no policy or permissions have that digest")

        return await self._service.decide(document)
