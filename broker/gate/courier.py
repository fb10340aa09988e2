"""Awaits a call on a blocking gRPC channel, from any event loop."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

Outcome = Callable[[], Any]
"""Returns the answer, or raises."""


class _Courier:
    """A thread that stays, since gRPC starts a new one for each call that finds no other under way."""

    def __init__(self) -> None:
        self._busy = threading.Lock()
        self._thread = threading.Thread()
        self._errands: SimpleQueue[tuple[Outcome, asyncio.Future[Any]]] = SimpleQueue()

    def take(self, send: Outcome, answer: asyncio.Future[Any]) -> bool:
        """False if it is out with another call."""
        if not self._busy.acquire(blocking=False):
            return False
        if not self._thread.is_alive():  # on first use, and after a fork
            self._errands = SimpleQueue()
            self._thread = threading.Thread(target=self._run, name="broker-gate", daemon=True)
            self._thread.start()
        self._errands.put((send, answer))
        return True

    def _run(self) -> None:
        while True:
            self._carry(*self._errands.get())

    def _carry(self, send: Outcome, answer: asyncio.Future[Any]) -> None:
        result, error = _outcome_of(send)
        self._busy.release()
        _deliver(answer, result, error)


_courier = _Courier()


async def awaited(stub: Any, *arguments: Any, waits: bool) -> Any:
    """Cancelling this ends a call that `waits` for something. Any other may run on, until its deadline at most."""
    answer = asyncio.get_running_loop().create_future()
    if not waits and _courier.take(partial(stub, *arguments), answer):
        return await answer
    call = stub.future(*arguments)
    call.add_done_callback(lambda done: _deliver(answer, *_outcome_of(done.result)))
    try:
        return await answer
    except asyncio.CancelledError:
        call.cancel()
        raise


def _outcome_of(outcome: Outcome) -> tuple[Any, Exception | None]:
    try:
        return outcome(), None
    except Exception as error:
        return None, error


def _deliver(answer: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    def settle() -> None:
        if answer.cancelled():
            return
        if error is None:
            answer.set_result(result)
        else:
            answer.set_exception(error)

    with suppress(RuntimeError):  # the loop has closed
        answer.get_loop().call_soon_threadsafe(settle)
