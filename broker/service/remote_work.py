"""Talk with remote agents that no request waits for: a gate's hand-offs, errands, and fetching cards again."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from broker.core import remote_reports
from broker.core.handoffs import Content
from broker.core.reasons import Refusal
from broker.core.remote import Remote
from broker.core.remote_requests import Leave, Sending
from broker.outbound.guard import OutboundError
from broker.outbound.peers import Exchange
from broker.protocol import handoff, messages, progress
from broker.protocol.faults import Fault
from broker.service import registry
from broker.service.relay import NO_HISTORY, Relay, exchange_for
from broker.service.runtime import Service

FINISH_SECONDS = 3


class RemoteWork:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.relay = Relay(service)
        self._running: set[asyncio.Task[None]] = set()

    def deliver(self, sending: Sending) -> None:
        """Send a gate's hand-off or reply, and follow the task. `job.result` finds the outcome in the ledger."""
        if sending.content:
            self._start(self._deliver(sending, sending.content))

    def run_errands(self, errands: list[tuple[Leave, bool]], cards: list[tuple[str, Remote]]) -> None:
        attended = self.relay.busy | self.relay.watches.by_job.keys()
        for leave, cancels in errands:
            asked, extensions = {"id": leave.task_id}, tuple(leave.peer.remote.extensions)
            if cancels:
                self._start(self._cancel(leave, exchange_for(leave, messages.CANCEL, asked, extensions)))
            elif leave.job not in attended:
                self._start(self.relay.call(leave, exchange_for(leave, messages.GET, asked | NO_HISTORY, extensions)))
        for name, remote in cards:
            self._start(registry.refresh(self._service, name, remote))

    async def finish(self) -> None:
        """A moment for messages to get their task IDs and for cancellations to leave. The rest waits in the store."""
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(FINISH_SECONDS):
                await self.relay.watches.check()
                for _ in range(2):  # a message's answer may call for a cancellation
                    await self._service.run_errands()
                    if self._running:
                        await asyncio.wait(self._running)

    def _start(self, work: Coroutine[Any, Any, object]) -> None:
        async def run() -> None:
            with suppress(Refusal, Fault):  # the ledger has it, or the errand comes round again
                await work

        task = self._service.spawn(run())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: work.close())

    async def _deliver(self, sending: Sending, content: Content) -> None:
        relay, leave, message = self.relay, sending.leave, handoff.message_of(content)
        if not sending.receipt:
            message = handoff.with_terms(message, {"constraints": content.constraints})
        request = {"message": message, "configuration": NO_HISTORY}
        exchange = relay.message(sending, messages.SEND, request, tuple(leave.peer.remote.extensions))
        if task := (await relay.call(leave, exchange, sending)).get("task"):
            await relay.settled(leave, task, exchange.extensions, 0)

    async def _cancel(self, leave: Leave, exchange: Exchange) -> None:
        outcome: str
        try:
            outcome = progress.state_of(await self.relay.peer(leave).call(exchange))
        except (OutboundError, Fault) as error:
            if not (isinstance(error, Fault) and error.blames_caller):
                return
            outcome = error.reason.lower()
        await self.relay.on_job(leave, lambda job: remote_reports.note_cancelled(job, outcome))
