"""Keeps the log sealed and its witnesses told, in a thread and away from every decision."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from broker.audit import sealing
from broker.audit.notes import PublicKey, Signer, Unproven
from broker.audit.witnesses import Witnesses
from broker.core.reasons import Reason, Refusal
from broker.store import Store
from broker.store.backend import StoreError
from broker.store.log import Head, Log
from broker.workspace import Workspace

SEAL_SECONDS = 2.0  # each seal holds up a request or two; whoever reads the log has it sealed first
LOOK_SECONDS = 5.0  # with no new records, the key may be new
CLOSING_SECONDS = 10.0

log = logging.getLogger("broker.audit")


def log_name(workspace: Workspace) -> str:
    """Differs between any two folders, and lasts through changes of key and of trust domain."""
    return f"a2a-trust-broker/audit/{workspace.secret('audit log name').hex()[:16]}"


def public_keys(workspace: Workspace) -> list[PublicKey]:
    return [PublicKey(log_name(workspace), key.public) for key in workspace.keyring("audit").stored()]


class Sealer:
    def __init__(self, workspace: Workspace, store: Store) -> None:
        self._workspace, self._store = workspace, store
        self._witnesses = Witnesses(workspace)
        self._turn = asyncio.Lock()
        self._head: Head | None = None
        self._sealed_at = -LOOK_SECONDS
        self._behind = self._wrote = False
        self._foreign_turns = 0
        self._fault = ""
        store.listeners.append(self._note_records)

    @property
    def signer(self) -> Signer:
        return Signer(log_name(self._workspace), self._workspace.keyring("audit").current[1])

    async def read[T](self, work: Callable[[Log], T]) -> T:
        try:
            return await self._store.backend.log(work)
        except StoreError as error:
            raise Refusal(Reason.UNAVAILABLE, f"the log cannot be used just now: {error}") from None
        except msgspec.MsgspecError:
            raise Refusal(Reason.INTERNAL, "a stored record is damaged; `broker audit verify` names it") from None

    async def seal(self) -> Head:
        """Returns once everything that was committed before the call is sealed."""
        more = True
        async with self._turn:
            self._behind, self._sealed_at = False, time.monotonic()
            try:
                while more:
                    head, more = await self.read(partial(sealing.seal_some, signer=self.signer))
            except Unproven as error:
                raise Refusal(Reason.UNAVAILABLE, str(error)) from None
            finally:
                self._behind |= more
        self._head = head
        return head

    async def keep_up(self) -> None:
        self._behind |= self._foreign_turns != self._store.foreign_turns
        self._foreign_turns = self._store.foreign_turns
        if not self._behind and time.monotonic() - self._sealed_at < LOOK_SECONDS:
            return
        try:
            await self.seal()
            self._fault = ""
        except Refusal as refusal:
            if refusal.detail != self._fault:
                log.error("%s", refusal.detail)
            self._fault = refusal.detail

    async def tell_witnesses(self) -> None:
        if self._head:
            await self._witnesses.tell(self._head)

    async def close(self) -> None:
        with suppress(TimeoutError):  # the next process to run takes it up
            async with asyncio.timeout(CLOSING_SECONDS):
                if self._wrote:
                    await self.keep_up()
                    await self.tell_witnesses()

    def _note_records(self, _: object) -> None:
        self._behind = self._wrote = True
