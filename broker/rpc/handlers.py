"""The one door: every RPC is authenticated here before its use case runs."""

import logging
import time
from collections import defaultdict
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass

from broker import statuses
from broker.a2a.grpc import GrpcGateway
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.protocol import protobuf
from broker.service.api import Handler, handlers
from broker.service.runtime import Service
from broker.v1 import broker_pb2

Context = grpc.aio.ServicerContext[Any, Any]

log = logging.getLogger("broker.rpc")


def method_handlers(service: Service, *, by_certificate: bool) -> dict[str, dict[str, Any]]:
    """By service and method, for the port that requires client certificates or for the one that takes tokens."""
    table: dict[str, dict[str, Any]] = defaultdict(dict)
    for handler in handlers(service).values():
        method = handler.method
        table[method.containing_service.full_name][method.name] = grpc.unary_unary_rpc_method_handler(
            _behaviour(service, handler, by_certificate),
            GetMessageClass(method.input_type).FromString,
            GetMessageClass(method.output_type).SerializeToString,
        )
    table[protobuf.SERVICE] = GrpcGateway(
        service, lambda context: _workload(service, by_certificate, context)
    ).handlers()
    return table


def _behaviour(service: Service, handler: Handler, by_certificate: bool) -> Any:
    takes_traceparent = handler.method.input_type is broker_pb2.StartTaskRequest.DESCRIPTOR
    name = f"{handler.method.containing_service.name}.{handler.method.name}"

    async def serve(request: Any, context: Context) -> Any:
        started, result = time.perf_counter(), "cancelled_by_caller"
        try:
            caller: str | Person
            if handler.for_workloads:
                caller = await _workload(service, by_certificate, context)
            elif by_certificate:
                raise Refusal(Reason.UNAUTHENTICATED, "this is for people, who sign in on the token port")
            else:
                caller = await service.authenticator.person(_bearer(context))
            if takes_traceparent and not request.traceparent:
                request.traceparent = _only(context, "traceparent")
            with service.room.holding(caller if isinstance(caller, str) else caller.id, request.ByteSize()):
                answer, result = await handler.call(caller, request), "ok"
            return answer
        except Refusal as refusal:
            status, result = statuses.to_status(refusal), refusal.reason
        except Exception:
            log.exception("%s failed", handler.method.name)
            status = statuses.to_status(Refusal(Reason.INTERNAL, "the broker failed; its log says why"))
            result = Reason.INTERNAL
        finally:
            for observer in service.on_answer:
                observer(name, result, time.perf_counter() - started)
        return await context.abort(*status)

    return serve


async def _workload(service: Service, by_certificate: bool, context: Context) -> str:
    if not by_certificate:
        return await service.authenticator.workload_from_token(service.policy, _bearer(context))
    certificate = next(iter(context.auth_context().get("x509_pem_cert", ())), None)
    if certificate is None:
        raise Refusal(Reason.UNAUTHENTICATED, "this port needs a client certificate")
    return service.authenticator.workload_from_certificate(service.policy, certificate)


def _bearer(context: Context) -> str:
    scheme, _, token = _only(context, "authorization").partition(" ")
    if scheme.lower() != "bearer":
        raise Refusal(
            Reason.UNAUTHENTICATED, "send `authorization: Bearer <token>`, or use a certificate on the mTLS port"
        )
    return token.strip()


def _only(context: Context, key: str) -> str:
    """A header that is given twice is ambiguous, and counts as absent."""
    values = [value for name, value in context.invocation_metadata() or () if name == key]
    return values[0] if len(values) == 1 and isinstance(values[0], str) else ""
