"""Sends checkpoints out of the broker's reach. A cut tail or a rewritten history shows only against such a copy."""

import asyncio
import hashlib
import logging
from pathlib import Path

from broker.config.audit import Witness
from broker.core.remote import Credential
from broker.identity import private_files
from broker.store.log import Head
from broker.workspace import Workspace
lazy from broker.outbound.guard import OutboundError
lazy from broker.outbound.http import GuardedClient

SUFFIX = ".checkpoint"
POST_SECONDS = 5

log = logging.getLogger("broker.audit")


class Witnesses:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._told: dict[int, Head] = {}

    async def tell(self, head: Head) -> None:
        """One that cannot be reached is tried again next time, and holds up no other."""
        witnesses = enumerate(self._workspace.config.audit.witnesses)
        await asyncio.gather(*(self._tell(*each, head) for each in witnesses if self._told.get(each[0]) != head))

    async def _tell(self, number: int, witness: Witness, head: Head) -> None:
        try:
            if witness.folder:
                await asyncio.to_thread(_write, self._workspace.path(witness.folder), head)
            else:
                await self._post(witness, head)
            self._told[number] = head
        except Exception as error:
            log.error("audit.witnesses[%d] did not take the checkpoint: %s", number, error)

    async def _post(self, witness: Witness, head: Head) -> None:
        credential = witness.credential.build() if witness.credential else Credential()
        client = GuardedClient(witness.egress(), credential, folder=self._workspace.folder)
        headers = {"Content-Type": "text/plain; charset=utf-8"}
        try:
            async with client.request(
                "POST", witness.url or "", head.checkpoint.encode(), headers, timeout_s=POST_SECONDS
            ) as response:
                if response.status >= 400:
                    raise OutboundError(f"HTTP {response.status}")
        finally:
            await client.close()


def _write(folder: Path, head: Head) -> None:
    """Named by size and content, so that a second history can never replace a checkpoint of the first."""
    content = head.checkpoint.encode()
    path = folder / f"{head.size:012}-{hashlib.sha256(content).hexdigest()[:16]}{SUFFIX}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        private_files.write(path, content, mode=0o644)
