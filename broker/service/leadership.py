"""Which of the processes that share a store runs the timers, seals the log and sweeps.

Leading is a lease in the store, so it passes on whether the leader has died, hangs or is cut off. No guarantee rests on
it: each of those jobs is a transaction that any process could run, and the lease only spares them from competing.
"""

import logging
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from broker.core.ledger import Ledger, Row
from broker.core.reasons import Refusal
from broker.store import Store

LEASE_MS = 5000
RENEW_AFTER_MS = 2000

log = logging.getLogger("broker")


class Lease(Row, kw_only=True):
    kind = "leader:"
    holder: str
    until: int


class Leadership:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._name = f"{socket.gethostname()} {os.getpid()} {secrets.token_hex(4)}"
        self._until = 0.0  # by this process's steady clock, and never later than by the store's

    @property
    def leads(self) -> bool:
        return time.monotonic() < self._until

    def only_when_leading(self, work: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[None]]:
        async def if_leading() -> None:
            if self.leads:
                await work()

        return if_leading

    async def stand(self) -> None:
        """Take the lease if it is free, or renew our own."""
        asked_at, led = time.monotonic(), self.leads
        self._until = asked_at + await self._store.run(self._take) / 1000
        if self.leads != led:
            log.debug("this process %s", "now leads" if self.leads else "no longer leads")

    async def resign(self) -> None:
        """So that the next need not wait for the lease to run out."""
        self._until = 0.0
        with suppress(Refusal):
            await self._store.run(self._give_up)

    def _take(self, ledger: Ledger) -> int:
        """Returns for how long it is ours."""
        lease = ledger.get(Lease, "")
        if lease and lease.holder != self._name and ledger.now < lease.until:
            return 0
        if lease is None or lease.holder != self._name or lease.until - ledger.now <= LEASE_MS - RENEW_AFTER_MS:
            lease = Lease(id="", holder=self._name, until=ledger.now + LEASE_MS)
            ledger.put(lease)
        return lease.until - ledger.now

    def _give_up(self, ledger: Ledger) -> None:
        if (lease := ledger.get(Lease, "")) and lease.holder == self._name:
            ledger.delete(Lease, "")
