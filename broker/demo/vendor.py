"""The travel vendor: an agent on the unmodified a2a-sdk, which uses nothing of the broker.

It serves the card in its folder, wants the bearer token there, and stops when its standard input ends.
"""

import hmac
import json
import os
import socket
import sys
import threading
from pathlib import Path

FLIGHTS = [
    {"number": "EX101", "to": "Lisbon", "usd": 420, "hours": 2.5},
    {"number": "EX205", "to": "Lisbon", "usd": 260, "hours": 3},
    {"number": "EX318", "to": "Lisbon", "usd": 140, "hours": 7},
    {"number": "EX440", "to": "Oslo", "usd": 180, "hours": 2},
]


def serve(listener: socket.socket, folder: Path) -> None:
    import uvicorn
    from a2a.server.agent_execution import AgentExecutor, RequestContext
    from a2a.server.events import EventQueue
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore
    from a2a.types import AgentCard, Message, UnsupportedOperationError
    from google.protobuf.json_format import MessageToDict, ParseDict
    from starlette.responses import Response
    from starlette.routing import Route, Router
    from starlette.types import Receive, Scope, Send

    class Travel(AgentExecutor):
        async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
            parts = MessageToDict(context.message or Message()).get("parts", [])
            cities = [part["data"].get("to") for part in parts if "data" in part]
            found = {"flights": [flight for flight in FLIGHTS if flight["to"] in cities]}
            reply = {"messageId": os.urandom(8).hex(), "role": "ROLE_AGENT", "parts": [{"data": found}]}
            await event_queue.enqueue_event(ParseDict(reply, Message()))

        async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
            raise UnsupportedOperationError

    sys.stdin.readline()  # the card, which names this port, has been written
    card, bearer = folder / "card.json", b"Bearer " + (folder / "token").read_bytes()
    handler = DefaultRequestHandler(
        Travel(), InMemoryTaskStore(), ParseDict(json.loads(card.read_bytes()), AgentCard())
    )
    routes = [
        Route("/.well-known/agent-card.json", lambda _: Response(card.read_bytes(), media_type="application/json"))
    ]
    router = Router([*routes, *create_jsonrpc_routes(handler, "/a2a")])

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        allowed = scope["path"] != "/a2a" or hmac.compare_digest(headers.get(b"authorization", b""), bearer)
        print(scope["method"], scope["path"], headers.get(b"traceparent", b"").decode(), file=sys.stderr, flush=True)
        await (router if allowed else Response(status_code=401))(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    print(json.dumps({"ready": True}), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    # The port comes first, so that the broker can start while the SDK loads.
    bound = socket.create_server(("127.0.0.1", 0))
    print(json.dumps({"port": bound.getsockname()[1]}), flush=True)
    serve(bound, Path(sys.argv[1]))
