"""What the broker asks of a remote agent, whatever the binding."""

from collections.abc import AsyncGenerator
from typing import Any, Protocol

import msgspec

from broker.protocol import messages
from broker.protocol.faults import Fault
from broker.protocol.messages import METHODS
from broker.protocol.schema import Json


class Exchange(msgspec.Struct):
    """One request to a peer."""

    method: str
    params: Json
    timeout_s: float
    headers: dict[str, str] = {}
    extensions: tuple[str, ...] = ()
    activated: str = ""  # the extensions that the peer says it used


class Peer(Protocol):
    """Answers are checked 1.x messages. Both calls raise Fault for the peer's errors, and OutboundError."""

    async def call(self, exchange: Exchange) -> Json: ...

    def events(self, exchange: Exchange) -> AsyncGenerator[Json]: ...

    async def close(self) -> None: ...


def checked_answer(method: str, result: Any) -> Json:
    if method == messages.EXTENDED_CARD and isinstance(result, dict):
        return result  # rebuilding a card would break its signature
    return messages.checked(METHODS[method].response, result)


def invalid_answer(error: ValueError) -> Fault:
    return Fault("INVALID_AGENT_RESPONSE", f"The agent's answer is not valid A2A: {error}")
