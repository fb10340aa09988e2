"""A server's progress on its way to a client. A slow client must not hold up the connection that all share."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from mcp.shared.dispatcher import ProgressFnT

from broker.core.redaction import scrubber
from broker.text import visible

PAUSE_S = 0.1  # between reports to a client
MAX_MESSAGE_CHARS = 500

Report = ProgressFnT


@contextmanager
def paced(send: Report) -> Iterator[Report]:
    """Gives a Report that never waits. `send` gets the newest, if it has risen, and none once the block is left."""
    newest: tuple[float, float | None, str | None] = -math.inf, None, None
    sending: asyncio.Task[None] | None = None
    is_open = True

    async def catch_up() -> None:
        sent = None
        while sent is not newest:
            await send(*(sent := newest))
            await asyncio.sleep(PAUSE_S)

    async def report(progress: float, total: float | None, message: str | None) -> None:
        nonlocal newest, sending
        if is_open and progress > newest[0]:
            newest = progress, total, message
            if sending is None or sending.done():
                sending = asyncio.create_task(catch_up())

    try:
        yield report
    finally:
        is_open = False
        if sending:
            sending.cancel()


def screened(report: Report, secrets: Callable[[], Awaitable[list[str]]] | None) -> Report:
    """A message goes on as one short line without `secrets`. If those cannot be known, only the numbers do."""

    async def screen(progress: float, total: float | None, message: str | None) -> None:
        if message and secrets and len(message) <= MAX_MESSAGE_CHARS:
            await report(progress, total, visible(" ".join(scrubber(await secrets())(message).split())))
        else:
            await report(progress, total, None)

    return screen
