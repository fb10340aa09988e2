"""A vendor's agent, built from an unmodified a2a-sdk and served on every binding. What it does depends on the text."""

import asyncio
import json
import socket
import threading

import grpc
import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part, Task, TaskState, a2a_pb2_grpc
from a2a.utils.errors import InvalidParamsError
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

INTERFACES = [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("GRPC", "1.0"), ("JSONRPC", "0.3")]
CARD_PATH = "/.well-known/agent-card.json"


class Executor(AgentExecutor):
    def __init__(self):
        self.messages = []
        self.cancelled = []
        self.released = threading.Event()

    async def execute(self, context, event_queue):
        self.messages.append(MessageToDict(context.message))
        text = context.message.parts[0].text
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if text == "chat":
            return await event_queue.enqueue_event(task.new_agent_message([Part(text="hello")]))
        if text.startswith("refuse "):
            raise InvalidParamsError(text)
        if not context.current_task:
            first = Task(id=context.task_id, context_id=context.context_id, history=[context.message])
            first.status.state = TaskState.TASK_STATE_SUBMITTED
            await event_queue.enqueue_event(first)
        stop = {"ask": task.requires_input, "sign in": task.requires_auth, "fail": task.failed, "no": task.reject}
        if text in stop:
            return await stop[text](task.new_agent_message([Part(text=f"about {text}")]))
        await task.start_work()
        released = self.released
        while text == "wait" and not released.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        if text.startswith("{"):
            order = json.loads(text)
            parts = [ParseDict(part, Part()) for part in order["parts"]]
            await task.add_artifact(parts)
            state = TaskState.Value(order.get("state", "TASK_STATE_COMPLETED"))
            return await task.update_status(state, metadata=order.get("metadata"))
        if text == "chunks":
            await task.add_artifact([Part(text="one ")], artifact_id="a")
            await task.add_artifact([Part(text="two")], artifact_id="a", append=True, last_chunk=True)
        else:
            await task.add_artifact([Part(text=f"did {text}")])
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Vendor:
    """`card` is what it serves; set `card_status` to take the card down, and `status` the agent."""

    def __init__(self, executor=None, interfaces=INTERFACES):
        self.executor = executor or Executor()
        self.requests = []  # the path and headers of each HTTP request
        self._earlier_traces = set()  # a shared broker may still be asking after an earlier test's tasks
        self.card_status = self.status = 200
        self._interfaces = interfaces
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.card_url = self.url + CARD_PATH
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        assert self._ready.wait(60)
        return self

    def __exit__(self, *_):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join(30)

    def reset(self):
        self.card_status = self.status = 200
        self.card = json.loads(self._first_card)
        self._earlier_traces |= {_trace_of(headers) for _, headers in self.requests} - {""}
        self.requests.clear()
        self.executor.__init__()

    async def _serve(self):
        rpc = grpc.aio.server()
        port = rpc.add_insecure_port("127.0.0.1:0")
        self.urls = {"JSONRPC": f"{self.url}/rpc", "HTTP+JSON": f"{self.url}/rest", "GRPC": f"127.0.0.1:{port}"}
        self.card = {
            "name": "Travel",
            "description": "Finds flights.",
            "version": "1.0.0",
            "supportedInterfaces": [
                {"url": self.urls[binding], "protocolBinding": binding, "protocolVersion": version}
                for binding, version in self._interfaces
            ],
            "capabilities": {"streaming": True, "pushNotifications": True, "extendedAgentCard": True},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [skill("search_flights"), skill("book_flights")],
        }
        self._first_card = json.dumps(self.card)
        card = ParseDict(self.card, AgentCard())
        extended = ParseDict({**self.card, "description": "Finds flights, for members."}, AgentCard())
        handler = DefaultRequestHandler(self.executor, InMemoryTaskStore(), card, extended_agent_card=extended)
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), rpc)
        routes = [
            Route(CARD_PATH, lambda _: Response(json.dumps(self.card), self.card_status)),
            *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True),
            *create_rest_routes(handler, path_prefix="/rest"),
        ]
        self._app = Starlette(routes=routes)
        config = uvicorn.Config(self._observed, log_level="critical", lifespan="off", interface="asgi3")
        self._server = uvicorn.Server(config)
        await rpc.start()
        self._ready.set()
        await self._server.serve([self._socket])
        await rpc.stop(0)

    async def _observed(self, scope, receive, send):
        is_card = scope["path"] == CARD_PATH
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        if not is_card and _trace_of(headers) not in self._earlier_traces:
            self.requests.append((scope["path"], headers))
        await (self._app if is_card or self.status == 200 else Response("", self.status))(scope, receive, send)


def _trace_of(headers):
    return headers.get("traceparent", "")[3:35]


def skill(name):
    return {"id": name, "name": name, "description": name, "tags": ["travel"]}
