"""The way to the broker, in either style. The gate's coroutines never suspend in the blocking style."""

import asyncio
import contextvars
import inspect
import math
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, Protocol

from google.protobuf.message import Message

from broker.core.reasons import Reason, Refusal
from broker.gate.errors import denied
from broker.v1.broker_pb2 import Empty

ANSWER_SECONDS = 5.0
RETRY_PAUSES = (0.0, 0.05, 0.15, 0.4)
# Of the time-out. By default that outlasts the 3 s for which a hung broker can hold up the healthy ones.
SHARE_OF_ONE_BROKER = 0.7
LONG_POLL_MS = 10_000
PING = "/grpc.health.v1.Health/Check"
NEEDS_ASYNC_GATE = "an async function needs the async gate: use broker.aio, or gate.aio"
_WORTH_RETRYING = (Reason.UNAVAILABLE, Reason.OVERLOADED)


class Transport(Protocol):
    """Sends one request, such as "Broker.Admit", as one caller. Both methods raise Refusal for any failure."""

    spares: int  # how many other brokers it can move on to

    def call(self, method: str, request: Message, seconds: float) -> Any: ...

    async def call_async(self, method: str, request: Message, seconds: float) -> Any: ...

    def close(self) -> None: ...


class ToolTimeout(Exception):
    pass


class Link:
    def __init__(self, transport: Transport, *, blocking: bool, timeout: float = ANSWER_SECONDS) -> None:
        self.transport = transport
        self.blocking = blocking
        self.timeout = timeout

    def styled(self, *, blocking: bool) -> Link:
        return Link(self.transport, blocking=blocking, timeout=self.timeout)

    async def ask(self, method: str, request: Any, wait_ms: int = 0, *, retry: bool = True) -> Any:
        """Raises Denied. Requests carry IDs, so one that got no answer is sent again, within the same time-out."""
        spares = self.transport.spares
        if spares and not retry:  # this one cannot be sent twice, so first find a broker that answers
            await self.ask(PING, Empty())
        give_up_at = time.monotonic() + self.timeout + wait_ms / 1000
        pauses = iter((0.0,) * spares + RETRY_PAUSES if retry else ())
        # A broker that hangs, or whose machine is gone, says nothing. It must leave time to ask another.
        patience = self.timeout * SHARE_OF_ONE_BROKER + wait_ms / 1000 if spares and retry else math.inf
        while True:
            seconds = min(patience, give_up_at - time.monotonic())
            try:
                if self.blocking:
                    return self.transport.call(method, request, seconds)
                return await self.transport.call_async(method, request, seconds)
            except Refusal as refusal:
                pause = next(pauses, None) if refusal.reason in _WORTH_RETRYING else None
                if pause is None or time.monotonic() + pause >= give_up_at:
                    raise denied(refusal) from None
            if wait_ms:  # there may be no time left to wait, and a broker that waited would seem to hang
                request.wait_ms = 0
            await self.sleep(pause)

    async def poll(self, method: str, request: Any, seconds: float | None, done: Callable[[Any], bool]) -> Any:
        """Long-poll until `done` or out of time, and return the last answer. A wait outlasts a broker's restart."""
        give_up_at = time.monotonic() + (math.inf if seconds is None else seconds)
        answered_at = None
        while True:
            request.wait_ms = 0 if answered_at is None else _wait_ms(give_up_at)
            try:
                answer = await self.ask(method, request, request.wait_ms)
            except Refusal as refusal:
                outage_is_short = answered_at is not None and time.monotonic() < min(give_up_at, answered_at + 60)
                if refusal.reason not in _WORTH_RETRYING or not outage_is_short:
                    raise
                continue
            answered_at = time.monotonic()
            if done(answer) or answered_at >= give_up_at:
                return answer

    async def sleep(self, seconds: float) -> None:
        if self.blocking:
            time.sleep(seconds)  # noqa: ASYNC251
        else:
            await asyncio.sleep(seconds)

    async def run(self, work: Callable[[], Any], seconds: float | None = None) -> Any:
        """Call a developer's function, plain or async. Past `seconds`, raise ToolTimeout."""
        if self.blocking:
            result = work() if seconds is None else _finished_within(_in_thread(work), seconds)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError(NEEDS_ASYNC_GATE)
            return result
        try:
            async with asyncio.timeout(seconds) as limit:
                result = work() if seconds is None else await asyncio.wrap_future(_in_thread(work))
                return await result if inspect.isawaitable(result) else result
        except TimeoutError:
            if limit.expired():
                raise ToolTimeout from None
            raise


def run_inline[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run one of the gate's coroutines over a blocking link."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("a blocking gate cannot wait on an event loop")


def _wait_ms(give_up_at: float) -> int:
    return int(max(0, min(LONG_POLL_MS, 1000 * (give_up_at - time.monotonic()) + 1)))


def _in_thread[T](work: Callable[[], T]) -> Future[T]:
    """A daemon thread, since Python cannot stop one that hangs."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


def _finished_within[T](future: Future[T], seconds: float) -> T:
    if not wait([future], seconds).done:
        raise ToolTimeout
    return future.result()
