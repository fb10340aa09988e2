"""One task, decided by the broker's own rules on a ledger in memory. No tool runs and nothing is stored."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from broker.core import approvals, calls, delegation, jsontext, outcomes, tasks
from broker.core.amounts import Cap
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger, RowCache, RowSource
from broker.core.policy import Policy
from broker.core.principals import User
from broker.core.reasons import Reason, Refusal
from broker.policy.reach import Names, cut

Outcome = Literal["allow", "ask", "deny"]


class Verdict(NamedTuple):
    outcome: Outcome
    reason: Reason | None = None  # of a refusal
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.outcome} ({self.reason})" if self.reason else self.outcome


ALLOWED = Verdict("allow")


class _Empty(RowSource):
    def read(self, key: str) -> None:
        return None

    def read_range(self, after: str, before: str, limit: int | None) -> list[tuple[str, bytes]]:
        return []


def rehearsals_under(policy: Policy) -> Callable[[frozenset[str], Names], Rehearsal]:
    """Each is for a user with certain roles who uses only certain names, and costs nothing for the policy's others."""

    @lru_cache(maxsize=256)
    def authority(roles: frozenset[str], used: Names) -> Authority:
        return Authority(cut(policy, roles, used))

    return lambda roles, used: Rehearsal(authority(roles, used))


class Rehearsal:
    """Every remote agent's card counts as approved. With `approve`, a person says yes to whatever is asked."""

    def __init__(self, authority: Authority) -> None:
        self.ledger = Ledger(_Empty(), RowCache(), 0)
        self._authority = authority

    def start(self, agent: str, user: User | None, request: tasks.TaskRequest) -> tuple[Verdict, Chain | None]:
        def start() -> Chain:
            acting = user or tasks.user_without_token(self._authority, agent)
            return tasks.start(self.ledger, self._authority, agent, acting, request)

        return self._decide(start, None)

    def delegate(
        self, parent: Chain, agent: str, handoff: dict[str, Any], *, approve: bool
    ) -> tuple[Verdict, Chain | None]:
        """`handoff` has a `goal`, and may have `input`, `constraints` and `asked_tools`."""
        request = delegation.DelegationRequest(
            id=self.ledger.random(),
            agent=agent,
            goal=handoff["goal"],
            user=parent.task.user.id,
            constraints=_json(handoff.get("constraints", [])),
            input=_json(handoff.get("input")),
            cap=Cap(),
            tools=frozenset(handoff["asked_tools"]) if "asked_tools" in handoff else None,
        )
        return self._decide(
            lambda: delegation.delegate(parent, request, lambda *_: delegation.Terms()).job, parent, approve
        )

    def call(self, chain: Chain, tool: str, args: Any, *, approve: bool) -> tuple[Verdict, dict[str, Any] | None]:
        """With the arguments that the tool would receive. Each call is a new one, succeeds, and brings news."""
        request = calls.CallRequest(tool, _json(args), id=self.ledger.random())
        verdict, leave = self._decide(lambda: calls.admit(chain, request, lambda secret: ""), chain, approve)
        if leave is None:
            return verdict, None
        outcomes.report(chain, leave.call_id, leave.run, outcomes.Report("done", _json(request.id), request.id))
        return verdict, jsontext.decode(leave.args, "arguments", Reason.INVALID_ARGUMENTS)

    def _decide[T](self, act: Callable[[], T], chain: Chain | None, approve: bool = False) -> tuple[Verdict, T | None]:
        try:
            return ALLOWED, act()
        except Refusal as refusal:
            if chain is None or refusal.reason is not Reason.APPROVAL_REQUIRED:
                return Verdict("deny", refusal.reason, refusal.detail), None
            question = self.ledger.need(approvals.Approval, refusal.approval_id)
        approvals.leave_inbox(chain, question, "approved" if approve else "withdrawn")
        return Verdict("ask", None, "; ".join(question.why)), act() if approve else None


def _json(value: Any) -> str:
    return jsontext.encode(value).decode()
