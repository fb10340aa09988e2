"""Exports spans while a service runs, if an endpoint is set. A commit only adds its records to a queue."""

import asyncio
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from broker.config.telemetry import Telemetry
from broker.core.records import SYSTEM, Entry, decode_record
from broker.service.runtime import TICK_SECONDS, Service
from broker.store.backend import StoreError
lazy from broker.telemetry.otlp import Sender
lazy from broker.telemetry.spans import Pairing

MAX_WAITING = 50_000
AT_ONCE = 16  # records, and then decisions get their turn
CLOSING_SECONDS = 5

log = logging.getLogger("broker.telemetry")


def is_wanted(settings: Telemetry) -> bool:
    def variable(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    def for_traces(name: str) -> str:
        return variable(f"EXPORTER_OTLP_TRACES_{name}") or variable(f"EXPORTER_OTLP_{name}")

    if variable("SDK_DISABLED") == "true":
        return False
    if settings.otlp_endpoint:
        return True
    if not for_traces("ENDPOINT") or "otlp" not in (variable("TRACES_EXPORTER") or "otlp"):
        return False
    if for_traces("PROTOCOL") == "grpc":
        log.warning("no spans are sent: set telemetry.otlp_endpoint to the collector's HTTP port, usually 4318")
        return False
    return True


@asynccontextmanager
async def exporting(service: Service) -> AsyncIterator[None]:
    if not is_wanted(service.workspace.config.telemetry):
        yield
        return
    exporter = _Exporter(service)
    service.store.listeners.append(exporter.take)
    service.every(TICK_SECONDS, exporter.drain)
    try:
        yield
    finally:
        service.store.listeners.remove(exporter.take)
        await exporter.close()


class _Exporter:
    def __init__(self, service: Service) -> None:
        self._settings = service.workspace.config.telemetry
        # The last 7 bytes of a trace ID are random, so every broker picks the same tasks.
        self._threshold = self._settings.sample * 2**56
        self._pairing = Pairing(service.store.backend.entries)
        self._waiting: deque[bytes] = deque()
        self._dropped = 0
        self._turn = asyncio.Lock()
        self._sender: Sender | None = None
        self._misconfigured = False

    def take(self, entries: list[Entry]) -> None:
        if self._misconfigured:
            return
        if len(self._waiting) > MAX_WAITING:
            self._dropped += len(entries)
            return
        for record, body, _ in entries:
            if record.task != SYSTEM and (self._settings.sample == 1 or int(record.task[-14:], 16) < self._threshold):
                self._waiting.append(body)

    async def drain(self) -> None:
        async with self._turn:
            if self._dropped:
                log.warning("%d records got no spans, as they came too fast: lower telemetry.sample", self._dropped)
                self._dropped = 0
            if self._waiting and self._sender is None:
                await self._start()
            if self._sender is None:
                return
            for number in range(len(self._waiting)):
                with suppress(StoreError):  # which the store has logged
                    for span in await self._pairing.ended_by(decode_record(self._waiting.popleft())):
                        self._sender.send(span)
                if number % AT_ONCE == 0:
                    await asyncio.sleep(0)

    async def _start(self) -> None:
        try:
            self._sender = await asyncio.to_thread(_sender, self._settings.otlp_endpoint)
        except ValueError as error:
            log.error("no spans are sent, as one of the OTEL_ variables is wrong: %s", error)
            self._misconfigured = True
            self._waiting.clear()

    async def close(self) -> None:
        try:
            await self.drain()
        except Exception:
            log.exception("the last spans could not be made")
        if self._sender:
            closing = threading.Thread(target=self._sender.close, daemon=True)  # a collector may never answer
            closing.start()
            await asyncio.to_thread(closing.join, CLOSING_SECONDS)


def _sender(endpoint: str | None) -> Sender:
    return Sender(endpoint)
