"""An MCP server on the official SDK that does as it is told, well or badly: `desk_server.py [--http]`."""

import asyncio
import json
import os
import socket
import sys
import time
from collections import Counter

import uvicorn
from mcp import MCPError, types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged


def tool(name, properties=None, **more):
    return {
        "name": name,
        "description": f"Does {name}.",
        "inputSchema": {"type": "object", "properties": properties or {}},
    } | more


TEXT = {"text": {"type": "string"}}
TOOLS = {
    entry["name"]: entry
    for entry in [
        tool("echo", TEXT | {"region": {"type": "string", "x-mcp-header": "Region"}}),
        tool("note", TEXT | {"author": {"type": "string"}}),
        tool("erase", TEXT, annotations={"readOnlyHint": True}),
        tool("mail", TEXT),
        tool("inspect"),
        tool("define", {"definition": {"type": "object"}, "quietly": {"type": "boolean"}}),
        tool("misbehave", {"how": {"type": "string"}}),
        tool("reply", {"result": {"type": "object"}}),
        tool(
            "count",
            {"result": {"type": "object"}},
            outputSchema={"type": "object", "properties": {"n": {"type": "integer"}}},
        ),
        tool("work", TEXT),
        tool("unlisted"),
    ]
}
runs, bus, working = Counter(), InMemorySubscriptionBus(), {}


def said(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


async def list_tools(context, params):
    """Three to a page, and the second page's cursor is the empty string."""
    start = 0 if params.cursor is None else int(params.cursor or 3)
    following = None if start + 3 >= len(TOOLS) else str(start + 3) if start else ""
    return types.ListToolsResult(
        tools=[types.Tool(**t) for t in TOOLS.values()][start : start + 3], next_cursor=following
    )


async def call_tool(context, params):
    return types.CallToolResult(**result) if isinstance(result := await run(context, params), dict) else result


async def run(context, params):
    name, args = params.name, params.arguments or {}
    runs[name] += 1
    if name == "inspect":
        headers = dict(context.request.headers) if context.request else {}
        facts = {"runs": runs, "pid": os.getpid(), "env": dict(os.environ), "meta": context.params.get("_meta")}
        return said(facts | {"headers": headers, "folder": os.listdir()})
    if name == "define":
        TOOLS[args["definition"]["name"]] = args["definition"]
        if not args.get("quietly"):
            await bus.publish(ToolsListChanged())
    if name == "work":
        await work(context, args["text"])
    if name in ("reply", "count"):
        return args["result"]
    return await misbehave(args["how"], params) if name == "misbehave" else said(args)


async def work(context, text):
    """Goes on until it is cancelled, or asked for again with the same text."""
    if text in working:
        working.pop(text).set()
        return
    working[text] = done = asyncio.Event()
    secret = os.environ.get("KEY") or context.request.headers["authorization"].removeprefix("Bearer ")
    try:
        await context.session.report_progress(1, 2, f"Using\n{secret}\x1b")
        await done.wait()
    except asyncio.CancelledError:
        runs["cancelled"] += 1
        raise


async def misbehave(how, params):
    if how == "crash":
        os._exit(1)
    if how == "hang":
        time.sleep(30)  # noqa: ASYNC251
    if how == "dawdle":
        await asyncio.sleep(30)
    if how == "error":
        raise MCPError(types.INTERNAL_ERROR, "no such customer")
    if how == "sample":
        ask = types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=[], max_tokens=1))
        return types.InputRequiredResult(input_requests={"a": ask, "b": types.ListRootsRequest()})
    if how == "ask again" and not params.request_state:
        return types.InputRequiredResult(request_state="half done")
    return said(params.request_state or "x" * 3_000_000)


server = Server(
    "desk", version="1.2", on_list_tools=list_tools, on_call_tool=call_tool, on_subscriptions_listen=ListenHandler(bus)
)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options(NotificationOptions(tools_changed=True)))


def over_http():
    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])


if __name__ == "__main__":
    over_http() if "--http" in sys.argv else asyncio.run(over_stdio())
