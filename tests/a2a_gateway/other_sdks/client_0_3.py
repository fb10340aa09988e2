"""The official Python SDK 0.3 through the gateway. Prints what it saw, as JSON."""

import asyncio
import json
import ssl
import sys

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory, create_text_message_object
from a2a.client.errors import A2AClientJSONRPCError
from a2a.types import TaskIdParams, TaskQueryParams
from a2a.utils.signing import create_signature_verifier
from jwt import PyJWKSet


async def main(url, headers, ca, agent):
    async with httpx.AsyncClient(verify=ssl.create_default_context(cafile=ca), headers=headers, timeout=60) as http:
        keys = PyJWKSet.from_dict((await http.get(f"{url}/agents/.well-known/jwks.json")).json())
        verifier = create_signature_verifier(lambda kid, _: keys[kid], ["EdDSA"])
        card = await A2ACardResolver(http, f"{url}/agents/{agent}").get_agent_card(signature_verifier=verifier)
        plain, streaming = (
            ClientFactory(ClientConfig(httpx_client=http, streaming=streams)).create(card) for streams in (False, True)
        )

        async def send(client, text, task_id=None):
            message = create_text_message_object(content=text).model_copy(update={"task_id": task_id})
            return [event async for event in client.send_message(message)]

        [(asked, _)] = await send(plain, "ask")
        await send(plain, "Oslo", asked.id)
        done = await plain.get_task(TaskQueryParams(id=asked.id))
        events = [update.kind if update else "task" for _, update in await send(streaming, "chunks")]
        other, last = (await send(streaming, "ask"))[-1]
        try:
            missing = await plain.get_task(TaskQueryParams(id="none"))
        except A2AClientJSONRPCError as error:
            missing = error.error.code
        return {
            "asked": asked.status.state,
            "result": done.artifacts[0].parts[0].root.text,
            "events": events,
            "final": last.final,
            "cancelled": (await plain.cancel_task(TaskIdParams(id=other.id))).status.state,
            "extended": (await plain.get_card(signature_verifier=verifier)).description,
            "missing": missing,
        }


print(json.dumps(asyncio.run(main(**json.loads(sys.argv[1])))))
