"""An MCP server that first says whatever a call's argument `say` holds, and then answers. As a program, over stdio."""

import json
import sys

TEXT = {"type": "string", "x-mcp-header": "Text"}
TOOL = {"name": "echo", "description": "Echoes.", "inputSchema": {"type": "object", "properties": {"text": TEXT}}}
SAY = {"name": "say", "inputSchema": {"type": "object", "properties": {"say": {}}}}
PROMPT = {"name": "greet", "arguments": [{"name": "say", "required": False}]}
CAPABILITIES = {"capabilities": {"tools": {"listChanged": True}, "prompts": {}, "resources": {}}}
COMPLETE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
RESULTS = {
    "server/discover": CAPABILITIES | {"supportedVersions": ["2026-07-28"]},
    "initialize": CAPABILITIES | {"protocolVersion": "2025-11-25", "serverInfo": {"name": "a", "version": "1"}},
    "tools/list": {"tools": [TOOL, SAY, SAY | {"name": "forbidden"}]},
    "prompts/list": {"prompts": [PROMPT]},
    "resources/list": {"resources": [{"uri": "a:b", "name": "b"}]},
    "tools/call": {"content": []},
    "prompts/get": {"messages": []},
    "resources/read": {"contents": []},
}


def answers(request, results):
    if "id" not in request or "method" not in request:
        return []
    said = request["params"].get("arguments", {}).get("say", "") if "params" in request else ""
    answer = {"error": {"code": -32601, "message": "No."}}
    if request["method"] in results:
        result = results[request["method"]]
        answer = {"result": COMPLETE | result if isinstance(result, dict) else result}
    lines = [*said.replace('"$ID"', str(request["id"])).split("\n")] if said else []
    return [*lines, json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer})]


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        older = {method: result for method, result in RESULTS.items() if method != "server/discover"}
        sys.stdout.buffer.write("".join(f"{each}\n" for each in answers(json.loads(line), older)).encode())
        sys.stdout.flush()
