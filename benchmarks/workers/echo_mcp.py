"""An MCP server on the official SDK, whose tools return their argument: `echo_mcp.py TOOLS [--http]`."""

import json
import socket
import sys

import uvicorn
from mcp.server import MCPServer

server = MCPServer("echo", log_level="ERROR")


@server.tool(structured_output=False)
async def echo(text: str) -> str:
    """Gives back the text that it is given, so that the caller can tell that the whole way works."""
    return text


for number in range(1, int(sys.argv[1])):
    server.add_tool(echo, f"echo_{number}", structured_output=False)

if "--http" in sys.argv:
    listener = socket.create_server(("127.0.0.1", 0))
    print(json.dumps({"listening": {"http": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}}), flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(json_response=True), log_level="error")).run([listener])
else:
    server.run()
