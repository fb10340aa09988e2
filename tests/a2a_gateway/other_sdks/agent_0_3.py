"""A vendor on the official Python SDK 0.3, with a card that this SDK signed. Prints its URL."""

import asyncio
import socket

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part, TextPart
from a2a.utils import new_task
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from starlette.responses import JSONResponse


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await asyncio.sleep(0.02)
        if context.get_user_input() == "ask":
            return await task.requires_input(final=True)
        await task.add_artifact([Part(TextPart(text=f"did {context.get_user_input()}"))])
        return await task.complete()

    async def cancel(self, context, event_queue):
        pass


listener, key = socket.create_server(("127.0.0.1", 0)), ec.generate_private_key(ec.SECP256R1())
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
card = AgentCard(
    name="Old",
    description="Says what it did.",
    version="1",
    url=url,
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[],
)
card = create_agent_card_signer(key, {"alg": "ES256", "kid": "old", "typ": "JOSE"})(card)
app = A2AStarletteApplication(card, DefaultRequestHandler(Executor(), InMemoryTaskStore())).build()
jwk = ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "old"}
app.add_route("/keys", lambda _: JSONResponse({"keys": [jwk]}))
print(url, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
