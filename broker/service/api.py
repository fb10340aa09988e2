"""Every RPC of the contract, joined to the use case that serves it. All edges dispatch through this table."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from broker.core import disabled
from broker.core.principals import Person
from broker.service.admin import AdminApi
from broker.service.agents import AgentApi
from broker.service.audit import AuditApi
from broker.service.cards import RegistryApi
from broker.service.mcp import McpApi
from broker.service.runtime import Service
from broker.service.switches import SwitchesApi
from broker.text import snake_case
from broker.v1 import admin_pb2, audit_pb2, broker_pb2, mcp_pb2, registry_pb2, switches_pb2

SERVICES: list[tuple[ServiceDescriptor, Callable[[Service], object]]] = [
    (broker_pb2.DESCRIPTOR.services_by_name["Broker"], AgentApi),
    (admin_pb2.DESCRIPTOR.services_by_name["Admin"], AdminApi),
    (switches_pb2.DESCRIPTOR.services_by_name["Switches"], SwitchesApi),
    (audit_pb2.DESCRIPTOR.services_by_name["Audit"], AuditApi),
    (registry_pb2.DESCRIPTOR.services_by_name["Registry"], RegistryApi),
    (mcp_pb2.DESCRIPTOR.services_by_name["Mcp"], McpApi),
]


class Handler(NamedTuple):
    method: MethodDescriptor
    for_workloads: bool  # `call` takes an agent's name; otherwise, a Person
    call: Callable[[Any, Any], Any]


def handlers(service: Service) -> dict[str, Handler]:
    """By short name, such as "Broker.Admit"."""
    table = {}
    for descriptor, build in SERVICES:
        api = build(service)
        for method in descriptor.methods:
            call = getattr(api, snake_case(method.name))
            for_workloads = descriptor.name == "Broker"
            call = call if for_workloads else partial(_unless_disabled, service, call)
            table[f"{descriptor.name}.{method.name}"] = Handler(method, for_workloads, call)
    return table


async def _unless_disabled(service: Service, call: Callable[[Any, Any], Any], person: Person, request: Any) -> Any:
    """A person's token outlasts their disabling. Workloads need no such step, since each decision looks."""
    if not person.owns_folder:
        await service.store.run(lambda ledger: disabled.require_person(ledger, person))
    return await call(person, request)
