"""The Mcp service. Each method is the RPC of the same name in protos/."""

import json
from collections.abc import Callable

from broker import wire
from broker.core import pins
from broker.core.authority import Authority
from broker.core.ledger import Ledger
from broker.core.mcp import Served
from broker.core.mcp_definitions import definition_of
from broker.core.mcp_findings import Findings, hidden_text, policy_name_findings
from broker.core.mcp_pins import Offered
from broker.core.people import require_all_tenants, tenant_scope
from broker.core.policy import Policy
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.service.cards import pin_changes
from broker.service.runtime import Service
from broker.v1 import mcp_pb2 as pb

Definition = pb.McpServer.Definition


class McpApi:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def list_servers(self, person: Person, request: pb.ListServersRequest) -> pb.McpServers:
        def servers(ledger: Ledger, authority: Authority) -> pb.McpServers:
            policy = authority.policy
            tenant_scope(policy, person, "operator")
            findings = _name_findings(ledger, policy)
            names = [request.server] if request.server else policy.servers
            return pb.McpServers(
                servers=[_view(ledger, policy, name, findings, bool(request.server)) for name in names]
            )

        return await self._service.decide(servers)

    async def approve_definitions(self, person: Person, request: pb.DefinitionsRequest) -> pb.McpServer:
        def check(ledger: Ledger, served: Served, reviewed: str) -> None:
            pins.approvable(ledger, served.kind, served.pin, reviewed)

        def approve(ledger: Ledger, served: Served, reviewed: str) -> None:
            pins.approve(ledger, served.kind, served.pin, reviewed, person.id)

        return await self._on_each(person, request, check, approve)

    async def revoke_definitions(self, person: Person, request: pb.DefinitionsRequest) -> pb.McpServer:
        def revoke(ledger: Ledger, served: Served, _: str) -> None:
            if pins.find(ledger, served.kind, served.pin):
                pins.revoke(ledger, served.kind, served.pin, person.id, wire.text(request.note, "note"))

        return await self._on_each(person, request, revoke)

    async def _on_each(
        self, person: Person, request: pb.DefinitionsRequest, *steps: Callable[[Ledger, Served, str], None]
    ) -> pb.McpServer:
        def decide(ledger: Ledger, authority: Authority) -> pb.McpServer:
            policy = authority.policy
            require_all_tenants(policy, person, "a definition")
            pinned = _pinned(policy, request.server)
            for tool in request.tools.keys() - pinned.keys():
                raise Refusal(Reason.NOT_FOUND, f"the policy has no tool {tool[:80]!r} on that server")
            for step in steps:
                for tool, reviewed in sorted(request.tools.items()):
                    step(ledger, pinned[tool], reviewed)
            return _view(ledger, policy, request.server, _name_findings(ledger, policy), False)

        return await self._service.decide(decide)


def _pinned(policy: Policy, server: str) -> dict[str, Served]:
    if server not in policy.servers:
        raise Refusal(Reason.NOT_FOUND, f"the policy in force has no {server[:80]!r} under `mcp_servers`")
    return {tool: each for tool, each in policy.served.items() if each.server == server and each.kind != "resources"}


def _name_findings(ledger: Ledger, policy: Policy) -> Findings:
    rows = (ledger.get(Offered, name) for name in policy.servers)
    return policy_name_findings(policy, {row.id: row.tools for row in rows if row})


def _view(ledger: Ledger, policy: Policy, name: str, findings: Findings, with_changes: bool) -> pb.McpServer:
    pinned, server, offered = _pinned(policy, name), policy.servers[name], ledger.get(Offered, name)
    view = pb.McpServer(
        name=name, owner=server.owner, source=server.source, version=server.version, scopes=server.scopes
    )
    if offered:
        view.reported_version, view.protocol_revision = offered.version, offered.revision
    listed = dict.fromkeys(offered.tools if offered else ())
    for tool, served in pinned.items():
        entry = view.definitions.add(tool=tool, kind=served.kind, name=served.name, status="unseen")
        if pin := pins.find(ledger, served.kind, served.pin):
            entry.status, entry.hash = pin.status, pin.seen_hash
            entry.approved_hash, entry.approved_by = pin.approved_hash, pin.approved_by
            entry.findings.extend([pin.fault] if pin.fault else hidden_text(json.loads(pin.seen)))
            if pin.seen:
                entry.findings.extend(definition_of(pin.seen).faults(policy.tools[tool]))
            if pin.seen and with_changes:
                entry.changes.extend(pin_changes(pin))
        if offered and served.kind == "tool" and served.name not in listed:
            entry.status = "missing"
    named = {served.name for served in pinned.values() if served.kind == "tool"}
    view.definitions.extend(
        Definition(kind="tool", name=each, status="unclassified") for each in listed if each not in named
    )
    for entry in view.definitions:
        entry.findings.extend(findings.get((name, entry.name), ()))
    return view
