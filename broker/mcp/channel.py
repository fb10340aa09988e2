"""What the SDK's client session sends through. The SDK's own transports bound no read and check no address."""

import contextlib
import gc
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from mcp import MCPError
from mcp.shared.dispatcher import CallOptions
from mcp.types import METHOD_NOT_FOUND

from broker.core import jsontext
from broker.mcp.notices import CHANGED
from broker.mcp.progress import Report
from broker.outbound.guard import OutboundError

MAX_MESSAGE_BYTES = 16 * 1024 * 1024

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"

Json = dict[str, Any]


class _Error(msgspec.Struct):
    code: int
    message: str = ""
    data: Any = None


class _Progress(msgspec.Struct, rename="camel"):
    progress_token: int
    progress: float
    total: float | None = None
    message: str | None = None


class Envelope(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None


class Message(Envelope):
    params: msgspec.Raw = msgspec.Raw(b"{}")
    result: Json | None = None
    error: _Error | None = None


_decode = msgspec.json.Decoder(Message).decode
encode = msgspec.json.Encoder().encode  # keeps the order of members, unlike `jsontext.encode`


def parse(data: bytes) -> Message:
    try:
        message = _decode(data)
    except ValueError, RecursionError:
        raise OutboundError("the answer is not a JSON-RPC message") from None
    if too_deep(message.result, message.error and message.error.data):
        raise OutboundError(f"the answer is nested more than {jsontext.MAX_DEPTH} deep")
    return message


def too_deep(*values: object) -> bool:
    """Of parsed JSON, where a long text costs nothing. The collector lists what each level holds, at C's speed."""
    level: Sequence[object] = values
    for _ in range(jsontext.MAX_DEPTH):
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(each, dict | list) for each in level)


def cancellation(request: Json) -> Json:
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request["id"]}}


class Channel(ABC):
    """Raises MCPError for what the server answered, and OutboundError for a failure to get an answer."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.is_open = True
        self._on_change = on_change
        self._ids = itertools.count(1)
        self._reports: dict[int, Report] = {}
        self.has_listened = False

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> Json:
        number, params, opts = next(self._ids), dict(params or {}), opts or {}
        if report := opts.get("on_progress"):
            self._reports[number] = report
            params["_meta"] = {**params.get("_meta", {}), "progressToken": number}
        try:
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            answer = await self._exchange(request, opts.get("headers", {}))
        finally:
            self._reports.pop(number, None)
        if answer.error:
            raise MCPError(answer.error.code, answer.error.message, answer.error.data)
        if answer.result is None:
            raise OutboundError("the answer has neither a result nor an error")
        return answer.result

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        await self._send({"jsonrpc": "2.0", "method": method, "params": params or {}}, (opts or {}).get("headers", {}))

    async def _hear(self, message: Message, headers: Mapping[str, str]) -> None:
        """A server's own message. It may ask for nothing: no sampling, no roots, no elicitation."""
        if message.id is not None:
            refusal = {"error": {"code": METHOD_NOT_FOUND, "message": "The gateway does not serve this."}}
            reply = {"result": {}} if message.method == "ping" else refusal
            with contextlib.suppress(OutboundError):  # that this was not sent says nothing of the request under way
                await self._send({"jsonrpc": "2.0", "id": message.id, **reply}, headers)
        elif message.method in CHANGED.values():
            self._on_change()
        elif message.method == ACKNOWLEDGED:
            self._note_listening()
        elif message.method == "notifications/progress":
            with contextlib.suppress(ValueError, RecursionError):
                step = msgspec.json.decode(message.params, type=_Progress)
                if report := self._reports.get(step.progress_token):
                    await report(step.progress, step.total, step.message)

    def _note_listening(self) -> None:
        if self.has_listened:  # a notice may have been missed in between
            self._on_change()
        self.has_listened = True

    @abstractmethod
    async def _exchange(self, request: Json, headers: Mapping[str, str]) -> Message: ...

    @abstractmethod
    async def _send(self, message: Json, headers: Mapping[str, str]) -> None: ...

    @abstractmethod
    async def listen(self, version: str) -> None:
        """Hear what a server of a revision before 2026 says between requests."""

    @abstractmethod
    async def secrets(self) -> list[str]:
        """What the server was given to prove itself with, and must not hand to a model."""

    @abstractmethod
    async def close(self) -> None: ...
