"""The MCP server that clients meet. It is the SDK's, so each revision gets its own handshake and result shapes."""

import json
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from copy import replace
from functools import partial
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from broker import wire
from broker.core.reasons import Reason, Refusal
from broker.gate.errors import denied
from broker.mcp import listings, progress, results
from broker.mcp.channel import ACKNOWLEDGED, Json
from broker.mcp.gateway import CALL_ID_KEY, Gateway
from broker.mcp.notices import CHANGED, Notices
from broker.mcp.upstream import GATEWAY, plain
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


class _Server(Server[Any]):
    def get_capabilities(self, *_: Any, **__: Any) -> types.ServerCapabilities:
        return types.ServerCapabilities(
            tools=types.ToolsCapability(list_changed=True),
            prompts=types.PromptsCapability(list_changed=True),
            resources=types.ResourcesCapability(),
        )


def server(answer: Answer, notices: Notices) -> Server[Any]:
    """`answer` is given a request's parameters once the SDK has validated them, and may raise Refusal."""

    async def handle(context: Context, _: object) -> Any:
        try:
            result = await answer(context, dict(context.params or {}))
        except Refusal as refusal:
            if context.method != "tools/call":
                raise _as_error(refusal) from None
            result = results.refused(refusal)
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            result = before_2026(result)
        return {**result, **_NOT_CACHED, "resultType": "complete"}  # the SDK drops what a method or revision lacks

    built = _Server(GATEWAY.name, version=GATEWAY.version)
    built.middleware.clear()  # the audit log is the one source of spans
    for method, parameters in _METHODS.items():
        built.add_request_handler(method, parameters, handle)
    built.add_request_handler("subscriptions/listen", types.SubscriptionsListenRequestParams, partial(_listen, notices))
    return built


def _as_error(refusal: Refusal) -> MCPError:
    payload = denied(refusal).for_model()
    return MCPError(types.INVALID_PARAMS, json.dumps(payload), payload)


async def _listen(notices: Notices, context: Context, params: types.SubscriptionsListenRequestParams) -> Json:
    wanted = {name: True for name, is_wanted in plain(params.notifications).items() if is_wanted and name in CHANGED}
    stamp = {"_meta": {SUBSCRIPTION_ID_META_KEY: context.request_id}}

    async def send(method: str, **more: object) -> None:
        notice = types.server_notification_adapter.validate_python({"method": method, "params": stamp | more})
        await context.session.send_notification(notice, related_request_id=context.request_id)

    async def tell() -> None:
        for name in wanted:
            await send(CHANGED[name])

    agent = context.request.agent if context.request else ""
    try:
        await notices.follow(agent, partial(send, ACKNOWLEDGED, notifications=wanted), tell)
    except Refusal as refusal:
        raise _as_error(refusal) from None
    return {**stamp, "resultType": "complete"}


def progress_to(context: Context) -> AbstractContextManager[progress.Report | None]:
    is_wanted = progress_token_from_params(context.params) is not None
    return progress.paced(context.session.report_progress) if is_wanted else nullcontext()


def before_2026(result: Json) -> Json:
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


async def answer_from(gateway: Gateway, caller: Caller, context: Context, params: Json) -> Json:
    meta = params.get("_meta") or {}
    if isinstance(traceparent := meta.get("traceparent"), str):
        caller = replace(caller, traceparent=traceparent[: wire.MAX_NAME_CHARS])
    if not isinstance(call_id := meta.get(CALL_ID_KEY, ""), str):
        raise Refusal(Reason.INVALID_REQUEST, f"{CALL_ID_KEY} is not text")
    call_id, args = wire.name(call_id, CALL_ID_KEY, required=False), params.get("arguments") or {}
    match context.method:
        case "tools/list":
            return {"tools": await listings.definitions(gateway, caller, "tool")}
        case "prompts/list":
            return {"prompts": await listings.definitions(gateway, caller, "prompt")}
        case "resources/list":
            return {"resources": await listings.resources(gateway, caller)}
        case "resources/templates/list":
            return {"resourceTemplates": []}
        case "tools/call":
            kind, name = "tool", params["name"]
        case "prompts/get":
            kind, name, call_id = "prompt", params["name"], ""
        case _:
            kind, name = "resources", await listings.reader_of(gateway, caller, params["uri"])
            args, call_id = {"uri": params["uri"]}, ""
    with progress_to(context) as report:
        result = await gateway.call(caller, kind, name, args, call_id, report)
    if kind != "tool" and result.get("isError"):
        raise MCPError(types.INVALID_PARAMS, result["content"][0]["text"])
    return result
