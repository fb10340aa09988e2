"""A loaded policy, as frozen values. `broker.policy` builds these from YAML; durations are in milliseconds."""

from enum import StrEnum
from typing import Any, Literal

import msgspec

from broker.core.amounts import MICROS, Amounts, Cap
from broker.core.limits import ArgumentLimits
from broker.core.mcp import Sandboxed, Served, Server
from broker.core.remote import Remote
from broker.core.remote import Secret as Secret
from broker.core.sql import SqlSettings

MINUTE_MS = 60_000

JsonSchema = dict[str, Any]
Label = Literal["untrusted", "sensitive"]
Duty = Literal["approver", "auditor", "operator"]
ToolAccess = dict[str, tuple[ArgumentLimits, ...]]
"""Tool name to alternatives: a call must satisfy one of them in full."""


class Frozen(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Tier(StrEnum):
    READ = "read"
    WRITE = "write"
    EXTERNAL = "external"
    DESTRUCTIVE = "destructive"


class Rate(Frozen, frozen=True):
    count: int
    per_ms: int


class TaskLimits(Frozen, frozen=True):
    max_depth: int = 2
    max_fan_out: int = 5
    max_delegations: int = 20
    budget: Amounts = Amounts(steps=20, tool_calls=30, tokens=200_000, cost_micros=2 * MICROS)
    time_ms: int = 30 * MINUTE_MS
    max_lifetime_ms: int = 24 * 60 * MINUTE_MS
    max_refusals: int = 100  # per grant
    max_pending_approvals: int = 20  # per task
    task_rate: Rate = Rate(600, MINUTE_MS)  # starts per user
    max_repeats: int = 6  # calls in a row that bring nothing new
    max_idle_steps: int = 12  # model steps in a row without a call or a delegation


class BreakerSettings(Frozen, frozen=True):
    failures: int = 5  # in a row
    window: int = 20  # outcomes
    failures_in_window: int = 10
    reset_after_ms: int = 30_000


class ApprovalRule(Frozen, frozen=True):
    """When a tool asks a person on its own account, and who may answer whenever it asks."""

    required: bool = False
    # A required approval is waived when there is an `unless`, and all of it holds.
    unless_args: ArgumentLimits | None = None
    unless_total_micros: dict[str, int] = {}  # argument to its sum over the task, this call included
    not_requester: bool = False
    reviewers: int = 1
    expires_ms: int = 15 * MINUTE_MS


class Tool(Frozen, frozen=True):
    name: str
    tier: Tier
    returns: frozenset[Label]
    args: ArgumentLimits
    schema: JsonSchema | None = None
    inject: dict[str, str] = {}  # argument to a fact of the grant, such as "user.id"
    destinations: dict[str, Literal["email", "url", "name"]] = {}  # keys may be dotted
    shared: bool = True
    repeatable: bool = False  # like a read, it runs each time that it is called
    approval: ApprovalRule = ApprovalRule()
    max_calls: int | None = None
    max_total_micros: dict[str, int] = {}
    rate: Rate | None = None  # per user
    timeout_ms: int | None = None
    channels: frozenset[str] | None = None
    secret: Secret | None = None
    redact: tuple[str, ...] = ()  # dotted names, masked in arguments' audit text and in results
    result: JsonSchema | None = None
    max_result_bytes: int = 2 * 1024 * 1024
    sql: SqlSettings | None = None


class Rule(Frozen, frozen=True):
    """An extra restriction that can be tried before it bites. Without `args`, every call in scope breaks it."""

    name: str
    tools: frozenset[str]
    args: ArgumentLimits | None = None
    agents: frozenset[str] | None = None
    roles: frozenset[str] | None = None
    then: Literal["deny", "ask"] = "deny"
    mode: Literal["shadow", "flag", "block"] = "block"


class Role(Frozen, frozen=True):
    tools: ToolAccess = {}
    agents: frozenset[str] = frozenset()


class ActsAs(Frozen, frozen=True):
    roles: tuple[str, ...]
    tenant: str


class AgentPolicy(Frozen, frozen=True):
    name: str
    spiffe_id: str = ""  # empty, with no issuer either: spiffe://<trust domain>/agent/<name>
    issuer: str = ""
    subject: str = ""
    entry: bool = False
    limits: TaskLimits | None = None  # an entry agent's own, already merged over the policy's
    acts_as: ActsAs | None = None
    channel: str = ""  # pins the channel of the tasks that it starts
    tools: ToolAccess = {}
    passes: ToolAccess = {}
    delegates_to: frozenset[str] = frozenset()
    ungated: frozenset[str] = frozenset()  # what an adapter cannot gate, and may run all the same
    input: JsonSchema | None = None
    result: JsonSchema | None = None
    returns: frozenset[Label] = frozenset({"untrusted"})
    isolated: bool = False  # true only together with a closed `result` schema
    budget: Cap = Cap()
    timeout_ms: int = 10 * MINUTE_MS
    approval: ApprovalRule = ApprovalRule()  # for hand-offs to a remote agent
    remote: Remote | None = None
    skills: frozenset[str] = frozenset()


class People(Frozen, frozen=True):
    roles: frozenset[str] = frozenset()
    all_tenants: bool = False


class TrustedDestinations(Frozen, frozen=True):
    email_domains: tuple[str, ...] = ()
    url_hosts: tuple[str, ...] = ()
    names: frozenset[str] = frozenset()


class Policy(Frozen, frozen=True):
    digest: str  # of `document`
    document: bytes  # canonical JSON, from which `broker.policy.policy_from_document` builds an equal policy
    limits: TaskLimits = TaskLimits()
    breaker: BreakerSettings = BreakerSettings()
    trifecta: Literal["ask", "deny"] = "ask"
    people: dict[Duty, People] = {}
    trusted: TrustedDestinations = TrustedDestinations()
    tools: dict[str, Tool] = {}
    servers: dict[str, Server] = {}
    served: dict[str, Served] = {}  # by tool, as is `sandboxed`; apart from Tool, which agents are sent
    sandboxed: dict[str, Sandboxed] = {}
    rules: tuple[Rule, ...] = ()
    roles: dict[str, Role] = {}
    agents: dict[str, AgentPolicy] = {}
    ungated: dict[str, list[str]] = {}  # of the agents that have any, since every grant is sent this
