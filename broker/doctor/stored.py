"""The store, and what only it can tell: the state of the registry, and whether the clock has gone back."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from broker.core import pins
from broker.core.breaker import Breaker
from broker.core.ledger import Journal, Ledger
from broker.core.policy import Policy
from broker.core.reasons import Refusal
from broker.core.records import SYSTEM
from broker.doctor.certificates import SET_THE_CLOCK
from broker.doctor.findings import Finding, fail, ok, warn
from broker.errors import InputError
from broker.identity.tokens import CLOCK_SKEW_SECONDS
from broker.store import Store, continuity
from broker.store.backend import StoreError
from broker.store.sqlite import Sqlite
from broker.workspace import Workspace

MIN_FREE_BYTES = 256 * 1024 * 1024
_FIX = "Check `store` in broker.yaml and the broker's right to write there. Restore a damaged store from a backup."


async def examine(workspace: Workspace, policy: Policy | None) -> list[Finding]:
    url = workspace.store_url
    findings = [] if "://" in url else list(_disk(Path(url)))
    try:
        if not continuity.exists(workspace):
            return [*(findings or [ok("store", "none yet; the broker creates it")]), *_registry(policy, {})]
        store = await continuity.open_store(workspace)
        try:
            return findings + await _contents(store, policy)
        finally:
            await store.close()
    except continuity.StoreLost as lost:
        return [*findings, fail("store", lost.cause, lost.fix)]
    except (InputError, OSError, StoreError, Refusal) as error:
        return [*findings, fail("store", str(error), _FIX)]


def _disk(path: Path) -> Iterator[Finding]:
    if not os.access(path.parent, os.W_OK):
        yield fail("store", f"{path.parent} is missing, or cannot be written to", _FIX)
    elif (free := shutil.disk_usage(path.parent).free) < MIN_FREE_BYTES:
        yield warn("store", f"only {free >> 20} MiB are free", "Free some space: on a full disk everything is refused.")


async def _contents(store: Store, policy: Policy | None) -> list[Finding]:
    def read(ledger: Ledger) -> tuple[Journal | None, list[pins.Pin], list[Breaker]]:
        return ledger.get(Journal, SYSTEM), pins.listing(ledger, "card"), ledger.scan(Breaker)

    backend = store.backend
    if isinstance(backend, Sqlite):
        (verdict,) = await backend.query(lambda db: db.execute("PRAGMA quick_check(1)").fetchone())
        if verdict != "ok":
            raise StoreError(f"the database is damaged: {verdict}")
    journal, cards, breakers = await store.run(read)
    findings = [ok("store", "opens, and has this release's format")]
    for entry in await backend.entries(SYSTEM, journal.records - 1, 1) if journal else ():
        if (ahead := entry.record.at / 1000 - time.time()) > CLOCK_SKEW_SECONDS:
            findings.append(fail("clock", f"the store has a record from {ahead:.0f} s in the future", SET_THE_CLOCK))
        else:
            findings.append(ok("clock", "not behind the store's last system record"))
    findings += _registry(policy, {pin.name: pin for pin in cards})
    for row in breakers:
        if row.state != "closed":
            fix = "Mend the peer. The breaker tries it again by itself; `broker breaker reset` does so at once."
            findings.append(warn("breakers", f"{row.peer} is {row.state} for tenant {row.tenant}", fix))
    return findings


def _registry(policy: Policy | None, cards: dict[str, pins.Pin]) -> Iterator[Finding]:
    for name in [name for name, agent in policy.agents.items() if agent.remote] if policy else ():
        pin, review = cards.get(name), f"broker card show {name}, and if it is right, broker card approve"
        if pin is None:
            yield fail("registry", f"{name} has no card in the registry", f"broker card add {name}")
        elif pin.status == "approved":
            yield ok("registry", f"{name}: approved by {pin.approved_by}")
        elif pin.status == "revoked":
            yield warn("registry", f"{name} is revoked", f"Remove it from the policy; or {review}")
        elif pin.status == "invalid":
            yield fail("registry", f"{name} serves an invalid card: {pin.fault}", "Ask the vendor, and check `keys`.")
        else:
            yield fail("registry", f"{name} is out of use: its card is {pin.status}", review)
