"""An MCP server on the official SDK, with one tool that returns its argument: `echo_mcp.py [--http]`."""

import json
import socket
import sys

import uvicorn
from mcp.server import MCPServer

server = MCPServer("echo", log_level="ERROR")


@server.tool(structured_output=False)
async def echo(text: str) -> str:
    return text


if "--http" in sys.argv:
    listener = socket.create_server(("127.0.0.1", 0))
    print(json.dumps({"listening": {"http": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}}), flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    server.run()
