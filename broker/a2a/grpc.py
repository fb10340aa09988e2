"""The gateway's gRPC binding, on the broker's own gRPC ports. A request's `tenant` names the agent."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any, NoReturn

import grpc

from broker.core.reasons import Reason, Refusal
from broker.protocol import extension, messages, protobuf
from broker.protocol.faults import Fault, as_fault
from broker.protocol.messages import MAX_MESSAGE_BYTES, METHODS, PUSH_METHODS, Malformed
from broker.protocol.schema import Json
from broker.service.gateway import Call, Gateway
from broker.service.runtime import Service
from broker.service.standing import Caller

Context = grpc.aio.ServicerContext[Any, Any]

PATIENCE_SECONDS = 60  # for a client to make room for an event


class GrpcGateway:
    def __init__(self, service: Service, workload: Callable[[Context], Awaitable[str]]) -> None:
        self._gateway = Gateway(service)
        self._room = service.room
        self._workload = workload

    def handlers(self) -> dict[str, Any]:
        return {
            method: grpc.unary_stream_rpc_method_handler(self._streaming(method))
            if method in METHODS and METHODS[method].streams
            else grpc.unary_unary_rpc_method_handler(self._unary(method))
            for method in (*METHODS, *PUSH_METHODS)
        }

    def _unary(self, method: str) -> Any:
        async def answer(call: Call, size: int) -> Json | Exception:
            try:
                with self._room.holding(call.caller.agent, size):
                    return await self._gateway.call(call)
            except Exception as error:
                return error

        async def serve(request: bytes, context: Context) -> bytes:
            try:
                call = await self._read(method, request, context)
                # gRPC cancels a handler whose client has gone.
                result = await asyncio.shield(answer(call, len(request)))
                await _send_headers(call, context)
                if isinstance(result, Exception):
                    raise result
                return _write(method, result)
            except Exception as error:
                await _abort(context, as_fault(error))

        return serve

    def _streaming(self, method: str) -> Any:
        async def serve(request: bytes, context: Context) -> None:
            try:
                call, started = await self._read(method, request, context), False
                with self._room.holding(call.caller.agent, len(request)):
                    async with aclosing(self._gateway.events(call)) as events:
                        async for event in events:
                            if not started:
                                await _send_headers(call, context)
                                started = True
                            await asyncio.wait_for(context.write(_write(method, event)), PATIENCE_SECONDS)
            except TimeoutError:
                await _abort(context, as_fault(Refusal(Reason.DEADLINE_EXCEEDED, hint="The stream was not read.")))
            except Exception as error:
                await _abort(context, as_fault(error))

        return serve

    async def _read(self, method: str, request: bytes, context: Context) -> Call:
        workload = await self._workload(context)
        headers: dict[str, str] = {}
        for name, value in context.invocation_metadata() or ():
            if isinstance(value, str):  # as over HTTP, a repeated credential becomes a list, and so fails
                headers[name] = f"{headers[name]},{value}" if name in headers else value
        messages.require_version(headers.get("a2a-version") or "1.0", "1.0")  # the service's name says 1.x
        if len(request) > MAX_MESSAGE_BYTES:
            raise Refusal(Reason.TOO_LARGE, hint=f"The request is more than {MAX_MESSAGE_BYTES} bytes.")
        params: Json = {}
        if method in METHODS:
            try:
                params = messages.checked_request(method, protobuf.from_bytes(METHODS[method].request, request))
            except Malformed as error:
                raise Fault("INVALID_PARAMS", str(error)) from None
            if "tenant" not in params:
                raise Fault("INVALID_PARAMS", "Set `tenant` to the agent's name, as its card's gRPC interface says")
        grant, user = headers.get(extension.GRANT_HEADER.lower(), ""), headers.get(extension.USER_HEADER.lower(), "")
        caller = Caller(workload, grant, user, headers.get("traceparent", "")[:256])
        extensions = messages.extension_list(headers.get("a2a-extensions", ""))
        return Call(caller, params.get("tenant", ""), method, params, extensions)


def _write(method: str, result: Json) -> bytes:
    try:
        return protobuf.to_bytes(METHODS[method].response, result)
    except Malformed as error:
        raise Fault("INVALID_AGENT_RESPONSE", str(error)) from None


async def _send_headers(call: Call, context: Context) -> None:
    headers = {extension.TRACE_HEADER.lower(): call.trace_id, "a2a-extensions": call.activated}
    await context.send_initial_metadata([(name, value) for name, value in headers.items() if value])


async def _abort(context: Context, fault: Fault) -> NoReturn:
    await context.abort(grpc.StatusCode[fault.form.grpc], fault.message, (protobuf.status_trailer(fault),))
