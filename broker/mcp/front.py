"""The MCP server that clients meet. It is the SDK's, so each revision gets its own handshake and result shapes."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from broker import wire
from broker.core.reasons import Reason, Refusal
from broker.gate.errors import denied
from broker.mcp import listings, results
from broker.mcp.channel import Json
from broker.mcp.gateway import CALL_ID_KEY, Gateway
from broker.mcp.upstream import GATEWAY
from broker.service.standing import Caller

Context = ServerRequestContext[Any, Any]
Answer = Callable[[Context, Json], Awaitable[Json]]

_METHODS: dict[str, type[types.RequestParams]] = {
    "tools/list": types.PaginatedRequestParams,
    "tools/call": types.CallToolRequestParams,
    "prompts/list": types.PaginatedRequestParams,
    "prompts/get": types.GetPromptRequestParams,
    "resources/list": types.PaginatedRequestParams,
    "resources/templates/list": types.PaginatedRequestParams,
    "resources/read": types.ReadResourceRequestParams,
}
# Every list depends on who asks, and on approvals that may end at any time.
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}


def server(answer: Answer) -> Server[Any]:
    """`answer` is given a request's parameters once the SDK has validated them, and may raise Refusal."""

    async def handle(context: Context, _: object) -> Any:
        try:
            result = await answer(context, dict(context.params or {}))
        except Refusal as refusal:
            if context.method != "tools/call":
                payload = denied(refusal).for_model()
                raise MCPError(types.INVALID_PARAMS, json.dumps(payload), payload) from None
            result = results.refused(refusal)
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            result = _before_2026(result)
        return {**result, **_NOT_CACHED, "resultType": "complete"}  # the SDK drops what a method or revision lacks

    built: Server[Any] = Server(GATEWAY.name, version=GATEWAY.version, get_tool_input_schema=lambda _: None)
    built.middleware.clear()  # the audit log is the one source of spans
    for method, parameters in _METHODS.items():
        built.add_request_handler(method, parameters, handle)
    return built


def _before_2026(result: Json) -> Json:
    """Structured content could only be an object then. The SDK would fail a whole list, or a call that has run."""
    if "tools" in result:
        return {
            "tools": [tool if _gives_an_object(tool) else _without(tool, "outputSchema") for tool in result["tools"]]
        }
    if isinstance(data := result.get("structuredContent", {}), dict):
        return result
    return _without(result, "structuredContent") | {
        "content": result["content"] or [results.text_block(json.dumps(data))]
    }


def _gives_an_object(tool: Json) -> bool:
    return "outputSchema" not in tool or tool["outputSchema"].get("type") == "object"


def _without(members: Json, name: str) -> Json:
    return {key: value for key, value in members.items() if key != name}


async def answer_from(gateway: Gateway, caller: Caller, method: str, params: Json) -> Json:
    meta = params.get("_meta") or {}
    if isinstance(traceparent := meta.get("traceparent"), str):
        caller = replace(caller, traceparent=traceparent[: wire.MAX_NAME_CHARS])
    if not isinstance(call_id := meta.get(CALL_ID_KEY, ""), str):
        raise Refusal(Reason.INVALID_REQUEST, f"{CALL_ID_KEY} is not text")
    call_id, args = wire.name(call_id, CALL_ID_KEY, required=False), params.get("arguments") or {}
    match method:
        case "tools/call":
            return await gateway.call(caller, "tool", params["name"], args, call_id)
        case "tools/list":
            return {"tools": await listings.definitions(gateway, caller, "tool")}
        case "prompts/list":
            return {"prompts": await listings.definitions(gateway, caller, "prompt")}
        case "resources/list":
            return {"resources": await listings.resources(gateway, caller)}
        case "resources/templates/list":
            return {"resourceTemplates": []}
        case "prompts/get":
            result = await gateway.call(caller, "prompt", params["name"], args)
        case _:
            reader = await listings.reader_of(gateway, caller, params["uri"])
            result = await gateway.call(caller, "resources", reader, {"uri": params["uri"]})
    if result.get("isError"):
        raise MCPError(types.INVALID_PARAMS, result["content"][0]["text"])
    return result
