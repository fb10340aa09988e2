"""Circuit breakers, one for each peer and tenant: pybreaker's state machine, fed with outcomes after the fact.

No work runs inside pybreaker. Around it we add what it lacks: a single trial permit that expires, a generation number
so that an outcome from before the last change of state is ignored, and a trigger on the rate of failures.
"""

from contextlib import suppress
from datetime import datetime

import pybreaker

from broker.core.chain import Chain
from broker.core.ledger import Ledger, Row
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind


class Breaker(Row, kw_only=True):
    kind = "breaker:"
    tenant: str
    peer: str
    state: str = pybreaker.STATE_CLOSED
    failures: int = 0  # in a row
    recent: int = 0  # one bit for each recent outcome; 1 is a failure
    generation: int = 0
    opened_at: int = 0
    trial_until: int = 0


class _RowStorage(pybreaker.CircuitMemoryStorage):
    """Shows a row to pybreaker, with the ledger's time in place of the wall clock."""

    def __init__(self, row: Breaker, now: int) -> None:
        super().__init__(row.state)
        self._row, self._now = row, now

    @property
    def state(self) -> str:
        return self._row.state

    @state.setter
    def state(self, state: str) -> None:
        row = self._row
        row.state, row.generation, row.recent, row.trial_until = state, row.generation + 1, 0, 0

    @property
    def counter(self) -> int:
        return self._row.failures

    def increment_counter(self) -> None:
        self._row.failures += 1

    def reset_counter(self) -> None:
        self._row.failures = 0

    @property
    def opened_at(self) -> datetime | None:
        return None  # `check` decides when the wait is over

    @opened_at.setter
    def opened_at(self, _: datetime) -> None:
        self._row.opened_at = self._now


class _PeerFailed(Exception):
    pass


def _replay_outcome(failed: bool) -> None:
    if failed:
        raise _PeerFailed


def breaker_id(tenant: str, peer: str) -> str:
    return f"{len(tenant)}:{tenant}:{peer}"


def check(chain: Chain, peer: str) -> None:
    row = chain.ledger.get(Breaker, breaker_id(chain.task.user.tenant, peer))
    if row is None or row.state == pybreaker.STATE_CLOSED:
        return
    if chain.ledger.now < max(row.trial_until, row.opened_at + chain.authority.policy.breaker.reset_after_ms):
        raise Refusal(Reason.BREAKER_OPEN, f"{peer} has been failing", hint="Do not retry this peer now.")


def enter(chain: Chain, peer: str, time_ms: int) -> int:
    """After `check`: take the trial permit if this is a trial. Returns the generation to report the outcome under."""
    row = chain.ledger.get(Breaker, breaker_id(chain.task.user.tenant, peer))
    if row is None:
        return 0
    if row.state != pybreaker.STATE_CLOSED:
        pybreaker.CircuitBreaker(state_storage=_RowStorage(row, chain.ledger.now)).half_open()
        row.trial_until = chain.ledger.now + time_ms
        chain.ledger.put(row)
        chain.record(Kind.BREAKER_CHANGED, {"peer": peer, "state": row.state})
    return row.generation


def report(chain: Chain, peer: str, generation: int, failed: bool | None) -> None:
    """`failed` is None for an ending that says nothing about the peer's health."""
    tenant, settings = chain.task.user.tenant, chain.authority.policy.breaker
    key = breaker_id(tenant, peer)
    row = chain.ledger.get(Breaker, key) or Breaker(id=key, tenant=tenant, peer=peer)
    before = row.state
    if generation != row.generation or (before == pybreaker.STATE_CLOSED and not failed and not row.recent):
        return
    if failed is None:
        row.trial_until = 0
    else:
        machine = pybreaker.CircuitBreaker(fail_max=settings.failures, state_storage=_RowStorage(row, chain.ledger.now))
        row.recent = (row.recent << 1 | failed) % (1 << settings.window)
        with suppress(_PeerFailed, pybreaker.CircuitBreakerError):
            machine.call(_replay_outcome, failed)
        if row.recent.bit_count() >= settings.failures_in_window:
            machine.open()
    chain.ledger.put(row)
    if row.state != before:
        chain.record(Kind.BREAKER_CHANGED, {"peer": peer, "state": row.state})


def reset(ledger: Ledger, tenant: str, peer: str, operator: str) -> Breaker:
    row = ledger.get(Breaker, breaker_id(tenant, peer))
    if row is None:
        raise Refusal(Reason.NOT_FOUND, "this peer has never failed in that tenant, so it has no breaker")
    pybreaker.CircuitBreaker(state_storage=_RowStorage(row, ledger.now)).close()
    ledger.put(row)
    ledger.record_system(Kind.BREAKER_CHANGED, {"peer": peer, "state": row.state, "by": operator}, tenant=tenant)
    return row
