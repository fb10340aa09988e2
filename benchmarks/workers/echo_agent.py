"""An A2A agent that answers every message with a completed task holding the same parts.

A stream that says "hold" stays open until a message says "release".
"""

import asyncio
import json
import os
import socket

import msgspec
import uvicorn

listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
URL = f"http://127.0.0.1:{listener.getsockname()[1]}"
CARD = {
    "name": "Echo",
    "description": "Says it back.",
    "version": "1",
    "supportedInterfaces": [{"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
    "capabilities": {"streaming": True},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "echo", "name": "Echo", "description": "Says it back.", "tags": ["echo"]}],
}
DONE, WORKING = {"state": "TASK_STATE_COMPLETED"}, {"state": "TASK_STATE_WORKING"}
CHUNKS = 10
released = asyncio.Event()


async def app(scope, receive, send) -> None:
    async def start(content_type: bytes, *more: tuple[bytes, bytes]) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", content_type), *more]})

    async def answer(document: dict) -> None:
        body = msgspec.json.encode(document)
        await start(b"application/json", (b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.body", "body": body})

    async def event(result: dict, *, last: bool = False) -> None:
        data = msgspec.json.encode({"jsonrpc": "2.0", "id": request["id"], "result": result})
        await send({"type": "http.response.body", "body": b"data: " + data + b"\n\n", "more_body": not last})

    if scope["method"] == "GET":
        return await answer(CARD)
    chunks = [await receive()]
    while chunks[-1].get("more_body"):
        chunks.append(await receive())
    request = msgspec.json.decode(b"".join(chunk["body"] for chunk in chunks))
    artifact = {"artifactId": "echo", "parts": request["params"]["message"]["parts"]}
    task = {"id": os.urandom(16).hex(), "contextId": os.urandom(16).hex()}
    if artifact["parts"][0].get("text") == "release":
        released.set()
    if request["method"] == "SendMessage":
        result = {"task": {**task, "status": DONE, "artifacts": [artifact]}}
        return await answer({"jsonrpc": "2.0", "id": request["id"], "result": result})
    ids = {"taskId": task["id"], "contextId": task["contextId"]}
    await start(b"text/event-stream")
    await event({"task": {**task, "status": WORKING}})
    if artifact["parts"][0]["text"] == "hold":
        await released.wait()
    for index in range(CHUNKS):
        await event({"artifactUpdate": {**ids, "artifact": artifact, "append": index > 0}})
    return await event({"statusUpdate": {**ids, "status": DONE}}, last=True)


print(json.dumps({"listening": {"http": URL}}), flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False, lifespan="off")).run([listener])
