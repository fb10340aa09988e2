"""What a running broker does about keys: it records their changes, and renews enrolled credentials in time."""

import asyncio
import logging
import math
import time
from functools import partial

from broker.core.ledger import Ledger, Row
from broker.core.records import Kind
from broker.errors import InputError
from broker.watch import Stamp, stamp
from broker.workspace import KEYRINGS, Workspace
lazy from broker.identity import enrolment, pem
lazy from broker.service.runtime import Service

RETRY_SECONDS = 60

log = logging.getLogger("broker.keys")


class KnownKeys(Row, kw_only=True):
    kind = "keys:"
    ids: list[str]


class KeyRecorder:
    """Writes a record when a key comes or goes, by whatever means its file was changed."""

    def __init__(self, service: Service) -> None:
        workspace = service.workspace
        self._service = service
        self._paths = {name: workspace.keyring_path(name) for name in KEYRINGS}
        if workspace.config.tls.enabled:
            self._paths |= {"server": workspace.server_chain_path, "ca": workspace.client_ca_path}
        self._seen: dict[str, Stamp] = {}

    async def look(self) -> None:
        for name, path in self._paths.items():
            latest = stamp(path)
            if latest != self._seen.get(name) and all(latest):
                try:
                    await self._service.store.run(partial(_note_keys, name=name, ids=self._ids(name)))
                except (InputError, OSError) as error:
                    log.error("%s", error)
                self._seen[name] = latest

    def _ids(self, name: str) -> list[str]:
        if name in KEYRINGS:
            return list(self._service.workspace.keyring(name).public_keys())
        path = self._paths[name]
        certificates = pem.certificates(path.read_bytes(), path)
        return list(map(pem.fingerprint, certificates[:1] if name == "server" else certificates))


def _note_keys(ledger: Ledger, name: str, ids: list[str]) -> None:
    known = ledger.get(KnownKeys, name)
    if known and set(known.ids) == set(ids):
        return
    if known:
        added, removed = sorted(set(ids) - set(known.ids)), sorted(set(known.ids) - set(ids))
        ledger.record_system(Kind.KEYS_CHANGED, {"name": name, "added": added, "removed": removed})
    ledger.put(KnownKeys(id=name, ids=ids))


class Renewer:
    """Renews the credentials in agents/, for the agents that the policy still has."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._seen: Stamp = ()
        self._next_look = 0.0

    async def look(self) -> None:
        workspace = self._service.workspace
        latest = stamp(workspace.register_path)
        if all(latest) and (latest != self._seen or time.time() >= self._next_look):
            self._seen, self._next_look = latest, time.time() + RETRY_SECONDS
            try:
                due_at = await asyncio.to_thread(_renew_due, workspace, set(self._service.policy.agents))
                self._next_look = min(self._next_look, due_at)
            except (InputError, OSError) as error:
                log.error("cannot renew the agents' credentials: %s", error)


def _renew_due(workspace: Workspace, agents: set[str]) -> float:
    """Returns when the next is due."""
    now = time.time()
    for agent in enrolment.renew(workspace, lambda agent, terms: agent in agents and terms.due_at <= now):
        log.info("renewed the credentials of %s", agent)
    return min(
        (terms.due_at for terms in enrolment.enrolled(workspace).values() if terms.due_at > now), default=math.inf
    )
