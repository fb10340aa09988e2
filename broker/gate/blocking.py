"""The blocking API. It holds no logic: each method runs its async namesake over a link that never suspends."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Self

from broker.gate import admin, agents, gates, jobs, spending
from broker.gate.clients import AgentClient, PersonClient
from broker.gate.link import run_inline
lazy from broker.gate.blocking_audit import Audit


def _blocking[**P, R](
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    return _wrapping(method, lambda result: result)


def _wrapping[**P, R, W](
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]], wrap: Callable[[R], W]
) -> Callable[Concatenate[Any, P], W]:
    @functools.wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> W:
        return wrap(run_inline(method(self._twin, *args, **kwargs)))

    return run


def _twin_of[R](blocking: object, async_class: type[R]) -> R:
    """An object of the async class that shares this one's state, its blocking link included."""
    twin = object.__new__(async_class)
    twin.__dict__ = blocking.__dict__
    return twin


class Reservation:
    """Reserved already. Leaving its `with` block without `settle` spends all that was reserved."""

    def __init__(self, twin: spending.Reservation) -> None:
        self._twin = run_inline(twin.__aenter__())

    settle = _blocking(spending.Reservation.settle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        run_inline(self._twin.__aexit__(error_type))


class Job(jobs.JobView):
    _twin = property(lambda self: _twin_of(self, jobs.Job))

    result = _blocking(jobs.Job.result)
    reply = _blocking(jobs.Job.reply)
    cancel = _blocking(jobs.Job.cancel)
    check_claim = _blocking(jobs.Job.check_claim)


class Gate(gates.GateView):
    _twin = property(lambda self: _twin_of(self, gates.Gate))

    call = _blocking(gates.Gate.call)
    ask_ahead = _blocking(gates.Gate.ask_ahead)
    delegate = _wrapping(gates.Gate.delegate, lambda job: _twin_of(job, Job))
    job = _wrapping(gates.Gate.job, lambda job: _twin_of(job, Job))
    status = _blocking(gates.Gate.status)
    finish = _blocking(gates.Gate.finish)
    fail = _blocking(gates.Gate.fail)
    decline = _blocking(gates.Gate.decline)

    def spend(self, tokens: int = 0, cost_usd: float = 0, *, id: str | None = None) -> Reservation:
        """Reserve the most that one model call may use, and count a step. Then `settle` to what it did use."""
        return Reservation(self._twin.spend(tokens, cost_usd, id=id))


class Agent(AgentClient):
    BLOCKING = True
    _twin = property(lambda self: _twin_of(self, agents.Agent))

    start_task = _wrapping(agents.Agent.start_task, lambda gate: _twin_of(gate, Gate))
    accept = _wrapping(agents.Agent.accept, lambda gate: _twin_of(gate, Gate))

    @property
    def aio(self) -> agents.Agent:
        """The same workload and connection, in the async style."""
        return agents.Agent(self._link.transport, self._link.timeout)


class Admin(PersonClient):
    BLOCKING = True
    _twin = property(lambda self: _twin_of(self, admin.Admin))

    @property
    def audit(self) -> Audit:
        """The log, for auditors."""
        return Audit(self._twin.audit)

    rpc = _blocking(admin.Admin.rpc)
    approvals = _blocking(admin.Admin.approvals)
    approval = _blocking(admin.Admin.approval)
    approve = _blocking(admin.Admin.approve)
    edit = _blocking(admin.Admin.edit)
    reject = _blocking(admin.Admin.reject)
    task = _blocking(admin.Admin.task)
    revoke = _blocking(admin.Admin.revoke)
    settle = _blocking(admin.Admin.settle)
    clear_labels = _blocking(admin.Admin.clear_labels)
    disable = _blocking(admin.Admin.disable)
    enable = _blocking(admin.Admin.enable)
    disabled = _blocking(admin.Admin.disabled)
    breakers = _blocking(admin.Admin.breakers)
    reset_breaker = _blocking(admin.Admin.reset_breaker)
    fetch_card = _blocking(admin.Admin.fetch_card)
    approve_card = _blocking(admin.Admin.approve_card)
    revoke_card = _blocking(admin.Admin.revoke_card)
