"""A running broker without its edges: the store, the keys, the policy in force and the timers."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from broker.config import Webhook
from broker.core import card_checks, endings, refusals, remote_reports
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.policy import Policy, Secret
from broker.core.principals import User
from broker.core.reasons import Reason, Refusal
from broker.core.state import Timer
from broker.errors import InputError
from broker.identity.authenticator import Authenticator
from broker.identity.grants import GrantClaims, GrantTokens, actor_claim
from broker.outbound.credentials import read_secret
from broker.outbound.guard import OutboundError
from broker.policy import load_policy
from broker.service import audit_erasure
from broker.service.audit_sealer import SEAL_SECONDS, Sealer
from broker.service.leadership import Leadership
from broker.service.policies import InForce, Policies, source_of
from broker.service.upkeep import KeyRecorder
from broker.service.worker import Worker
from broker.store import Store, continuity
from broker.store.fairness import FairRoom
from broker.watch import stamp
from broker.workspace import Workspace
lazy from broker.service.remote_work import RemoteWork
lazy from broker.service.webhook import Announcer

TICK_SECONDS = 0.25
DRAIN_SECONDS = 10
TIMERS_AT_ONCE = 64
ERRANDS_AT_ONCE = 256
MAX_WAIT_MS = 30_000
ROOM_BYTES = 512 * 1024 * 1024

log = logging.getLogger("broker")


class Service:
    def __init__(self, workspace: Workspace, store: Store) -> None:
        self.workspace = workspace
        self.store = store
        self.sealer = Sealer(workspace, store)
        self.policies = Policies()
        self.authenticator = Authenticator(workspace, lambda: store.healthy)
        self.tokens = GrantTokens(workspace.keyring("grants"))
        self.room = FairRoom(ROOM_BYTES)  # for large requests
        self.draining = False
        self.leadership = Leadership(store)
        self.worker: Worker | None = None  # if it is one of several processes behind the same ports
        self.addresses: dict[str, str] = {}  # of the listeners, as bound; none when embedded
        self.closing = AsyncExitStack()  # unwound once background work has stopped, before the store closes
        self.on_answer: list[Callable[[str, str, float], None]] = []  # an RPC's name, its result and its seconds
        self._background: set[asyncio.Task[None]] = set()

    @classmethod
    @asynccontextmanager
    async def running(
        cls, workspace: Workspace, policy_path: Path | None, store: Store | None = None
    ) -> AsyncIterator[Service]:
        """With a policy file, put it in force and follow its changes. Without, leave the store's policy be."""
        loaded = stamp(policy_path)
        policy = load_policy(policy_path) if policy_path else None
        service = cls(workspace, store or await continuity.open_store(workspace))
        try:
            if policy and policy_path:
                await service.install(policy, policy_path)
                service.spawn(service._follow_policy(policy_path, loaded))
                await service._share_upkeep()
                service.every(TICK_SECONDS, service.run_errands)
                if workspace.config.webhook:
                    service._announce(workspace.config.webhook)
                keys = KeyRecorder(service)
                await keys.look()
                service.every(TICK_SECONDS, keys.look)
            else:
                await service._visit()
            continuity.note_use(workspace)
            yield service
        finally:
            await service._stop()

    @property
    def policy(self) -> Policy:
        return self.policies.last_seen.policy

    @property
    def ready(self) -> bool:
        return self.store.healthy and not self.draining

    async def install(self, policy: Policy, file: Path | None = None) -> None:
        source = source_of(file)
        await self.store.run(lambda ledger: self.policies.install(ledger, policy, source))

    async def catch_up(self) -> None:
        """Load an edit of the policy file, as a running broker would, if the policy in force came from that file.

        Not on a database server: there the same path may be another machine's stale copy.
        """
        path = self.workspace.policy_path
        source = await self.store.run(lambda ledger: ledger.need(InForce, "").source)
        if "://" not in self.workspace.store_url and source == source_of(path):
            await self.install(load_policy(path), path)

    def decide[T](self, decision: Callable[[Ledger, Authority], T], tenant: str = "") -> Awaitable[T]:
        """Each tenant waits in a line of its own. The line without a name is for people and the broker's own work."""
        return self.store.run(lambda ledger: decision(ledger, self.policies.authority(ledger)), tenant)

    def as_holder[T](
        self,
        agent: str,
        token: str,
        action: str,
        decision: Callable[[Chain], T],
        *,
        must_be_open: bool = True,
        target: str = "",
        args: str = "",
    ) -> Awaitable[T]:
        """Decide under a grant that `agent` must hold. Refusals are recorded, with `target` and `args`."""

        def under_grant(ledger: Ledger) -> T:
            authority = self.policies.authority(ledger)
            if isinstance(grant_id, Refusal):
                refusals.record_without_task(ledger, grant_id, action, agent, None)
                raise grant_id
            chain = Chain.load(ledger, authority, grant_id)
            refusals.require_holder(chain, agent, action)
            try:
                if must_be_open:
                    endings.require_open(chain)
                return decision(chain)
            except Refusal as refusal:
                refusals.record(chain, refusal, action, target, args)
                raise

        grant_id: str | Refusal
        try:
            grant_id, tenant = self.tokens.read(token, self.store.clock())
        except Refusal as refusal:
            grant_id, tenant = refusal, line_of(agent, None)
        return self.store.run(under_grant, tenant)

    def claims(self, chain: Chain) -> GrantClaims:
        """For `tokens.sign`, which is better called after the commit."""
        task, grant = chain.task, chain.grant
        return GrantClaims(
            f"spiffe://{self.workspace.config.trust_domain}/broker",
            task.user.id,
            grant.agent,
            actor_claim(chain.agents),
            grant.id,
            task.id,
            task.id,
            grant.permissions,
            grant.issued_at // 1000,
            -(-task.expires_at // 1000),
            task.user.tenant,
        )

    async def poll[T](self, look: Callable[[], Awaitable[tuple[T, Sequence[str]]]], wait_ms: int) -> T:
        """Repeat `look` while it names rows to wait on. Other processes' changes are noticed within half a second."""
        give_up_at, pause = time.monotonic() + min(wait_ms, MAX_WAIT_MS) / 1000, 0.01
        while True:
            answer, keys = await look()
            left = give_up_at - time.monotonic()
            if not keys or left <= 0 or self.draining:
                return answer
            await self.store.wait_for_change(keys, min(pause, left))
            pause = min(2 * pause, 0.5)

    def read_secret(self, source: Secret) -> str:
        try:
            return read_secret(source, self.workspace.folder)
        except OutboundError as error:
            raise Refusal(Reason.INTERNAL, str(error)) from None

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something in the background, until it ends or the service stops."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._reap)
        return task

    def every(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        async def repeat() -> None:
            # Work that fails just as it is cancelled can lose the cancellation, and stopping would wait for ever.
            while not task.cancelling():
                await asyncio.sleep(seconds)
                try:
                    await work()
                except Refusal:
                    pass  # the store is down or busy, which it has logged
                except Exception:
                    log.exception("background work failed")

        task = self.spawn(repeat())

    async def run_timers(self) -> None:
        while await self.decide(_expire_due):
            pass

    @cached_property
    def remote_work(self) -> RemoteWork:
        return RemoteWork(self)

    async def run_errands(self) -> None:
        if any(agent.remote for agent in self.policy.agents.values()):
            errands, cards = await self.decide(
                lambda ledger, authority: (
                    remote_reports.take_errands(ledger, authority, ERRANDS_AT_ONCE),
                    card_checks.take_due(ledger, authority.policy),
                )
            )
            if errands or cards:
                self.remote_work.run_errands(errands, cards)

    async def _share_upkeep(self) -> None:
        """Every process stands for leader each tick, which also shows it the policy in force and the store's health."""

        async def stand() -> None:
            await asyncio.gather(self.leadership.stand(), self.decide(lambda ledger, authority: None))

        await stand()
        self.every(TICK_SECONDS, stand)
        self.closing.push_async_callback(self.leadership.resign)
        for seconds, work in (
            (TICK_SECONDS, self.run_timers),
            (SEAL_SECONDS, self.sealer.keep_up),
            (self.workspace.config.audit.witness_every / 1000, self.sealer.tell_witnesses),
            (audit_erasure.SWEEP_SECONDS, lambda: audit_erasure.sweep(self)),
        ):
            self.every(seconds, self.leadership.only_when_leading(work))

    def _announce(self, settings: Webhook) -> None:
        announcer = Announcer(self, settings)
        self.closing.push_async_callback(announcer.client.close)
        self.every(2 * TICK_SECONDS, announcer.announce_due)

    async def _visit(self) -> None:
        try:
            await self.decide(lambda ledger, authority: None)
        except Refusal:
            if not self.store.healthy:
                raise
            path = self.workspace.policy_path
            await self.install(load_policy(path), path)  # the broker has never run here

    async def _follow_policy(self, path: Path, loaded: object) -> None:
        seen = loaded
        while True:
            await asyncio.sleep(TICK_SECONDS)
            before, seen = seen, stamp(path)
            if seen == loaded or seen != before:  # unchanged, or perhaps still being written
                continue
            try:
                await self.install(await asyncio.to_thread(load_policy, path), path)
                log.info("loaded the policy %s", self.policy.digest)
            except (InputError, OSError) as error:
                log.error("the policy in force stays: %s", error)
            except Refusal:
                continue
            loaded = seen

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work failed", exc_info=error)

    async def _stop(self) -> None:
        self.draining = True
        if "remote_work" in vars(self):
            await self.remote_work.finish()
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        if "remote_work" in vars(self):
            await self.remote_work.relay.routes.close()
        await self.closing.aclose()
        await self.authenticator.aclose()
        await self.store.drain()
        await self.sealer.close()
        await self.store.close()


def line_of(agent: str, user: object) -> str:
    """Where a request waits: with its user's tenant, or else with its agent's other requests that have no user."""
    return user.tenant if isinstance(user, User) else f"\0{agent}"


def _expire_due(ledger: Ledger, authority: Authority) -> bool:
    """True if more may be due."""
    due = [timer for timer in ledger.scan(Timer, limit=TIMERS_AT_ONCE) if timer.at <= ledger.now]
    for timer in due:
        endings.expire(Chain.load(ledger, authority, timer.task))
    return len(due) == TIMERS_AT_ONCE
