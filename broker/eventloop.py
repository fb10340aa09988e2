"""The fastest event loop that the platform has."""

import asyncio
import sys

lazy import uvloop


def new_event_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
