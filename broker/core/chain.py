"""A grant with its ancestors and its task: all the state that a decision starts from."""

from typing import Any

from broker.core.authority import Authority
from broker.core.jsontext import digest
from broker.core.ledger import Ledger
from broker.core.permissions import Permissions
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind, Record
from broker.core.state import TRACE_ID_LENGTH, Grant, Task, Timer

ID_DIGEST_LENGTH = 24


class Chain:
    __slots__ = ("authority", "grant", "grants", "ledger", "limits", "task")
    MISSING = "no such task or grant"

    def __init__(self, ledger: Ledger, authority: Authority, task: Task, grants: list[Grant]) -> None:
        self.ledger = ledger
        self.authority = authority
        self.task = task
        self.grants = grants  # the root first
        self.grant = grants[-1]
        self.limits = authority.limits_in_force(task, grants[0])

    @classmethod
    def load(cls, ledger: Ledger, authority: Authority, grant_id: str) -> Chain:
        grant = ledger.get(Grant, grant_id)
        if grant is None:
            raise Refusal(Reason.NOT_FOUND, cls.MISSING)
        grants = [grant]
        while len(grant_id) > TRACE_ID_LENGTH:
            grant_id = grant_id.rpartition(".")[0]
            grants.insert(0, ledger.need(Grant, grant_id))
        return cls(ledger, authority, ledger.need(Task, grant_id), grants)

    def at(self, grant_id: str) -> Chain:
        return Chain.load(self.ledger, self.authority, grant_id)

    def below(self, child: Grant) -> Chain:
        return Chain(self.ledger, self.authority, self.task, [*self.grants, child])

    def parent(self) -> Chain:
        return Chain(self.ledger, self.authority, self.task, self.grants[:-1])

    def job(self, job_id: str) -> Chain:
        child = self.ledger.get(Grant, self.child_id(job_id))
        if child is None:
            raise Refusal(Reason.NOT_FOUND, "this grant has no job with that ID")
        return self.below(child)

    def child_id(self, job_id: str) -> str:
        return f"{self.grant.id}.{self.private_digest(self.grant.id, job_id)}"

    def row_id(self, *parts: str) -> str:
        return f"{self.task.id}-{self.private_digest(*parts)}"

    def private_digest(self, *parts: str) -> str:
        """Only the last part may be a caller's own text, or two different lists could read the same."""
        return digest("\n".join((self.task.salt, *parts)).encode())[:ID_DIGEST_LENGTH]

    def covers(self, grant_id: str) -> bool:
        """Whether that grant is this one, or below it. Each level of an ID has a fixed width."""
        return grant_id.startswith(self.grant.id)

    @property
    def agents(self) -> list[str]:
        return [grant.agent for grant in self.grants]

    def permissions(self) -> Permissions:
        return self.authority.in_force(self.ledger, self.task, self.grants)

    def facts(self) -> dict[str, str]:
        task = self.task
        return {
            "user.id": task.user.id,
            "user.tenant": task.user.tenant,
            "task.id": task.id,
            "agent.name": self.grant.agent,
            "conversation": task.conversation,
        }

    def time_left_ms(self) -> int:
        task, limits, now = self.task, self.limits, self.ledger.now
        elapsed, lived = task.elapsed_ms(now), now - task.started_at
        return min(self.grant.deadline_ms - elapsed, limits.time_ms - elapsed, limits.max_lifetime_ms - lived)

    def record(self, kind: str, facts: dict[str, Any], text: dict[str, Any] | None = None, *, agent: str = "") -> None:
        task, grant, ledger = self.task, self.grant, self.ledger
        user = task.user
        if task.policy != self.authority.policy.digest:  # so that a replay knows the policy behind every record
            task.policy = self.authority.policy.digest
            facts = facts | {"policy": task.policy}
        record = Record(
            task.id,
            task.records,
            task.head,
            ledger.now,
            kind,
            user.tenant,
            user.id,
            agent or grant.agent,
            grant.id,
            facts,
        )
        ledger.append(task, record, text)
        # Reports and refusals can arrive after the end. The last record is always a closing one.
        if task.closed and kind != Kind.TASK_CLOSED:
            self.record_closing()

    def record_closing(self) -> None:
        facts = {"records": self.task.records, "head": self.task.head, "used": self.grants[0].used}
        self.at(self.task.id).record(Kind.TASK_CLOSED, facts)

    def wake_by(self, when: int) -> None:
        """Have the task's deadlines looked at no later than `when`."""
        task = self.task
        if not task.wake_at or when < task.wake_at:
            self.cancel_wake()
            task.wake_at = when
            self.ledger.put(task)
            self.ledger.put(Timer(id=self._timer_id(), at=when, task=task.id))

    def cancel_wake(self) -> None:
        if self.task.wake_at:
            self.ledger.delete(Timer, self._timer_id())
            self.task.wake_at = 0
            self.ledger.put(self.task)

    def _timer_id(self) -> str:
        return f"{self.task.wake_at:016}-{self.task.id}"
