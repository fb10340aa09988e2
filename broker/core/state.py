"""The rows of a task. Every ID begins with the task's trace ID, so that its rows lie together in the store."""

from typing import Literal

import msgspec

from broker.core.amounts import Amounts
from broker.core.ledger import Journal, Ledger, Row
from broker.core.policy import TaskLimits
from broker.core.principals import User
from broker.core.reasons import Reason
from broker.core.remote_state import RemoteJob

TRACE_ID_LENGTH = 32


class Task(Journal, kw_only=True):
    kind = "task:"
    user: User
    salt: str  # never recorded, so that IDs derived from arguments reveal nothing about them
    limits: TaskLimits
    started_at: int
    start_id: str
    policy: str = ""  # the last one that its records named
    channel: str = ""
    conversation: str = ""
    follows: str = ""  # the standing task before this one
    delegations: int = 0
    intrusions: int = 0  # attempts to use this task's grants by workloads that do not hold them
    sensitive: bool = False
    inherited_taint: bool = False  # from another task of its conversation
    names_destinations: bool = True
    waiting: dict[str, int] = {}  # pending approval to its expiry
    waiting_since: int = 0
    has_asked: bool = False
    paused_ms: int = 0
    wake_at: int = 0
    closed: bool = False

    @property
    def expires_at(self) -> int:
        return self.started_at + self.limits.max_lifetime_ms

    def pause_so_far(self, now: int) -> int:
        return max(0, min(now, max(self.waiting.values())) - self.waiting_since) if self.waiting else 0

    def elapsed_ms(self, now: int) -> int:
        """The task's own clock, which stands still while a person is being waited for."""
        elapsed = now - self.started_at - self.paused_ms - (self.pause_so_far(now) if self.waiting else 0)
        return elapsed if elapsed > 0 else 0


class Grant(Row, kw_only=True):
    """The root's ID is the trace ID. A child's is its parent's, a dot and a digest, so a subtree is a key range."""

    kind = "grant:"
    agent: str
    policy: str
    permissions: str
    cap: Amounts
    used: Amounts = Amounts()  # by the whole subtree, holds included
    deadline_ms: int  # on the task's clock
    issued_at: int
    fingerprint: str = ""  # of the request that made it
    job_id: str = ""  # what its parent calls it
    remote: bool = False
    open: bool = True
    ending: Reason | None = None  # None while open, and after success
    open_children: list[str] = []  # the last level of each one's ID
    refusals: int = 0
    isolated: bool = False
    taints: int = 0  # untrusted things admitted in this scope; only the root and isolated grants are scopes
    taints_parent: bool = False
    breaker_generation: int = 0
    timeout_is_its_own: bool = False  # nobody above shortened its deadline
    remote_job: RemoteJob | None = None

    @property
    def state(self) -> str:
        return "open" if self.open else self.ending or "completed"

    @property
    def known_remote_job(self) -> RemoteJob:
        """For a grant that a row about a remote task refers to."""
        if self.remote_job is None:
            raise LookupError(f"{self.id} has no remote job")
        return self.remote_job


class Handoff(Row, kw_only=True):
    """Apart from the grant, which is rewritten on every call, since it may be large. JSON is kept as text."""

    kind = "handoff:"
    goal: str
    constraints: str = "[]"
    input: str = ""


class Claim(msgspec.Struct, omit_defaults=True):
    text: str = ""
    tool: str = ""
    args: str = ""
    result: str = ""
    verdict: Literal["verified", "contradicted", "unverified"] = "unverified"


class Outcome(Row, kw_only=True):
    """What a child has said to its parent. On an open grant, it is a question from a remote agent."""

    kind = "outcome:"
    result: str = ""
    message: str = ""
    claims: list[Claim] = []
    at: int = 0
    fingerprint: str = ""
    waits_for: Reason | None = None


CallState = Literal["running", "unknown", "done", "failed"]


QUIET_AFTER_MS = 60_000


class Call(Row, kw_only=True):
    kind = "call:"
    grant: str
    agent: str
    tool: str
    fingerprint: str  # of the tool and the checked arguments that were asked for
    ran_as: str = ""  # the same for the arguments that ran, if an approver edited them
    same_as: str = ""  # the call that stands for this one, if an edit gave it another ID
    argument_digests: list[str] = []
    loop_signature: str = ""
    totals: dict[str, int] = {}
    state: CallState = "running"
    run: int = 1
    attempt: str = ""
    earlier_attempts: list[str] = []  # of the latest runs that failed
    approval: str = ""
    admitted_at: int = 0
    quiet_at: int | None = None  # until then the tool may still be at work; None if nothing bounds its time
    result: str = ""
    result_withheld: bool = False
    replayed_to: list[str] = []

    def has_stopped(self, ledger: Ledger) -> bool:
        """A leap of the clock is no time for a tool to finish in, so the wait begins again."""
        return self.quiet_at is not None and ledger.now >= self.quiet_at + max(0, ledger.leapt_at - self.admitted_at)


class Timer(Row, kw_only=True):
    """Its ID begins with the time, so that the ones that are due come first."""

    kind = "timer:"
    at: int
    task: str
