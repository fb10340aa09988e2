"""Every RPC of the contract, joined to the use case that serves it. All edges dispatch through this table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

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
            table[f"{descriptor.name}.{method.name}"] = Handler(method, descriptor.name == "Broker", call)
    return table
