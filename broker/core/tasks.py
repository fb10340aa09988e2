"""Starting a task. The root grant is what the user and the entry agent have in common."""

import re

import msgspec

from broker.core import budget, disabled, jsontext, labels, rates
from broker.core.amounts import Cap
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger, Row
from broker.core.principals import User, own_user_id
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.state import Grant, Handoff, Task

# A later version may add fields; version 00 may not, and ff is forbidden.
_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?")


class TaskRequest(msgspec.Struct):
    id: str
    request: str
    conversation: str = ""
    labels: list[str] = []
    channel: str = ""
    traceparent: str = ""
    cap: Cap = Cap()


class Started(Row, kw_only=True):
    """Makes starting a task safe to repeat."""

    kind = "started:"
    task: str


def user_without_token(authority: Authority, agent: str) -> User:
    definition = authority.policy.agents.get(agent)
    if definition is None or not definition.entry:
        raise Refusal(Reason.NOT_ENTRY_AGENT, f"{agent} is not an entry agent")
    if definition.acts_as is None:
        raise Refusal(Reason.INVALID_USER, "a user's token is required", hint="Send a user's token, or a grant.")
    return User(own_user_id(agent), tuple(sorted(definition.acts_as.roles)), definition.acts_as.tenant)


def start(ledger: Ledger, authority: Authority, agent: str, user: User, request: TaskRequest) -> Chain:
    permissions = authority.for_root(user.roles, agent)
    disabled.require_may_start(ledger, user, agent)
    if not set(request.labels) <= {labels.UNTRUSTED, labels.SENSITIVE}:
        raise Refusal(Reason.INVALID_REQUEST, "the labels are `untrusted` and `sensitive`")
    pinned = authority.policy.agents[agent].channel
    if pinned and request.channel not in ("", pinned):
        raise Refusal(Reason.CHANNEL_NOT_ALLOWED, f"{agent} serves the channel {pinned} only")

    start_id = jsontext.fingerprint((agent, user.tenant, user.id, request.id))
    fingerprint = jsontext.fingerprint(msgspec.structs.replace(request, traceparent=""))
    if started := ledger.get(Started, start_id):
        chain = Chain.load(ledger, authority, started.task)
        if chain.grant.fingerprint != fingerprint:
            raise Refusal(Reason.ID_REUSED, "this ID started another task")
        return chain

    limits = authority.limits(agent)
    rate_key = f"start:{jsontext.fingerprint((user.tenant, user.id))}"
    if not rates.has_room(ledger, rate_key, limits.task_rate):
        raise Refusal(Reason.RATE_LIMITED, "this user has started too many tasks", cause="task_rate")
    rates.count(ledger, rate_key, limits.task_rate)

    trace_id, trace_facts = _trace(ledger, request.traceparent)
    task = Task(
        id=trace_id,
        user=user,
        salt=ledger.random(),
        limits=limits,
        started_at=ledger.now,
        channel=pinned or request.channel,
        conversation=request.conversation,
        names_destinations=labels.UNTRUSTED not in request.labels,
        start_id=start_id,
    )
    own_cap = authority.policy.agents[agent].budget
    root = Grant(
        id=trace_id,
        agent=agent,
        policy=authority.policy.digest,
        permissions=permissions.digest,
        cap=budget.capped(budget.capped(limits.budget, own_cap), request.cap),
        deadline_ms=request.cap.within(own_cap.within(limits.time_ms)),
        issued_at=ledger.now,
        fingerprint=fingerprint,
    )
    authority.save(ledger, permissions)
    for row in (task, root, Handoff(id=trace_id, goal=request.request), Started(id=start_id, task=trace_id)):
        ledger.put(row)
    chain = Chain(ledger, authority, task, [root])
    chain.wake_by(ledger.now + chain.time_left_ms())
    ungated = sorted(authority.policy.agents[agent].ungated)  # nobody sees what these bring in
    labels.add(chain, [*request.labels, labels.UNTRUSTED] if ungated else request.labels)
    facts = {
        "roles": user.roles,
        "policy": root.policy,
        "permissions": root.permissions,
        "cap": root.cap,
        "deadline_ms": root.deadline_ms,
        "declared_labels": sorted(set(request.labels)),
        "labels": labels.current(chain),
        **trace_facts,
    }
    if ungated:
        facts["ungated"] = ungated
    text = {"request": request.request, "conversation": request.conversation, "channel": task.channel}
    chain.record(Kind.TASK_STARTED, facts, text)
    return chain


def _trace(ledger: Ledger, traceparent: str) -> tuple[str, dict[str, str]]:
    """A caller's trace ID is kept unless a task has it already: then the new task links to it, and shares nothing."""
    # The time comes first so that new tasks lie together in the store. W3C asks only the last 7 bytes to be random.
    minted = f"{ledger.now:012x}{ledger.random()[:20]}"
    match = _TRACEPARENT.fullmatch(traceparent.strip())
    if match is None or (match[1] == "00" and match[4]):
        return minted, {}
    if ledger.get(Task, match[2]) is None:
        return match[2], {"parent_span": match[3]}
    return minted, {"linked_trace": match[2], "linked_span": match[3]}
