"""Tells a client on stdio that its lists have changed: such clients list once, and then run for days."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp import types
from mcp.server.lowlevel import NotificationOptions
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from broker.core.reasons import Refusal
from broker.mcp import front
from broker.mcp.channel import Json

LOOK_EVERY_S = 1  # an approval comes from another process, so nothing here hears of it


async def serve_with_notices(
    answer: front.Answer, edition: Callable[[], Awaitable[object]], reading: Any, writing: Any
) -> None:
    bus, told = InMemorySubscriptionBus(), await edition()
    older: ServerSession | None = None  # before 2026, a client does not subscribe

    async def noting_the_client(context: front.Context, params: Json) -> Json:
        nonlocal older
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            older = context.session
        return await answer(context, params)

    async def keep_telling() -> None:
        nonlocal told
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            with suppress(Refusal):
                if told != (told := await edition()):
                    await bus.publish(ToolsListChanged())
                    await bus.publish(PromptsListChanged())
                    if older:
                        await older.send_tool_list_changed()
                        await older.send_prompt_list_changed()

    server = front.server(noting_the_client)
    server.add_request_handler("subscriptions/listen", types.SubscriptionsListenRequestParams, ListenHandler(bus))
    options = server.create_initialization_options(NotificationOptions(tools_changed=True, prompts_changed=True))
    telling = asyncio.create_task(keep_telling())
    try:
        await server.run(reading, writing, options)
    finally:
        telling.cancel()
