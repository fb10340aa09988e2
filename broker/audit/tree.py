"""A task's delegation tree, built from its records alone. The command line, the console and the exports all draw it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from broker.audit.events import Event, event_of
from broker.audit.links import MALFORMED, changed_document, first_break
from broker.audit.trace import Trace
from broker.core.amounts import Amounts
from broker.core.permissions import Permissions, user_permissions
from broker.core.proposals import ONE_CALL
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.policy.explain import ToolAtHop, describe_hop


class Decision(msgspec.Struct):
    by: str
    roles: list[str]
    verdict: str
    at: int
    note: str


class Approval(msgspec.Struct):
    id: str
    seq: int
    at: int
    action: str
    args: Any  # as last shown to a person
    why: list[str]
    risks: list[str]
    state: str = "pending"
    decisions: list[Decision] = []


class Call(msgspec.Struct):
    id: str
    run: int
    seq: int
    at: int
    tool: str
    tier: str
    args: Any
    labels: list[str]  # that the task had
    adds_labels: list[str]
    approval: str
    outcome: str = "authorized"  # until the gate reports
    ended_at: int = 0
    result: Any = None
    as_written: Any = None  # a query, before the guard rewrote it


class Refused(msgspec.Struct):
    seq: int
    at: int
    agent: str  # not the hop's own, if another workload showed its grant
    action: str
    target: str
    reason: str
    cause: str
    detail: str
    args: Any


class Claim(msgspec.Struct):
    seq: int
    text: str
    tool: str
    verdict: str


class Hop(msgspec.Struct):
    grant: str
    seq: int
    agent: str
    depth: int
    remote: bool
    isolated: bool
    goal: str
    input: Any
    constraints: Any
    asked: list[str] | None  # None asks for all that there is
    tools: dict[str, ToolAtHop]
    lost: dict[str, str]  # each tool that was held above or asked for, and why it is not here
    skills: list[str]
    delegates_to: list[str]
    policy: str
    cap: Amounts
    adds_labels: list[str]
    approval: str
    started_at: int
    ended_at: int = 0
    state: str = "open"
    used: Amounts = Amounts()  # by the whole subtree
    calls: list[Call] = []
    approvals: list[Approval] = []
    refusals: list[Refused] = []
    claims: list[Claim] = []
    children: list["Hop"] = []


class Tree(msgspec.Struct):
    trace_id: str
    tenant: str
    user: str
    roles: list[str]
    request: str
    labels: list[str]
    closed: bool
    erased: bool  # some of its text
    root: Hop
    events: list[Event]

    def hops(self) -> Iterator[Hop]:
        """Each hop before its children."""
        waiting = [self.root]
        while waiting:
            hop = waiting.pop()
            yield hop
            waiting += reversed(hop.children)

    def path_to(self, hop: Hop) -> list[Hop]:
        return [above for above in self.hops() if hop.grant.startswith(above.grant)]


@contextmanager
def refusing_malformed() -> Iterator[None]:
    """Whoever can sign a chain can put a value of any type in it."""
    try:
        yield
    except MALFORMED as error:
        raise Refusal(Reason.INTERNAL, f"a record is malformed, so it cannot be drawn ({error!r:.200})") from None


@refusing_malformed()
def build_tree(trace: Trace) -> Tree:
    """Raises Refusal rather than draw records that do not hold together."""
    number, problem = first_break(trace.entries)
    if digest := changed_document(trace.documents):
        number, problem = 0, f"the document {digest} is not the one that it names"
    if problem:
        raise Refusal(Reason.INTERNAL, f"the log was changed at record {number}: {problem}. Run `broker audit verify`")
    events = [event_of(entry) for entry in trace.entries]
    builder, first = _Builder(trace), events[0]
    for event in events:
        builder.add(event)
    root = builder.hops[first.grant]
    labels = {label for event in events for name in ("labels", "adds_labels") for label in event.facts.get(name, ())}
    return Tree(
        trace.id,
        first.tenant,
        first.user,
        first.facts["roles"],
        root.goal,
        sorted(labels),
        closed=events[-1].kind == Kind.TASK_CLOSED,
        erased=any(event.erased for event in events),
        root=root,
        events=events,
    )


class _Builder:
    def __init__(self, trace: Trace) -> None:
        self.hops: dict[str, Hop] = {}
        self._trace = trace
        self._held: dict[str, Permissions] = {}
        self._calls: dict[str, Call] = {}
        self._approvals: dict[str, Approval] = {}

    def add(self, event: Event) -> None:
        facts, text = event.facts, event.text or {}
        if event.kind in (Kind.TASK_STARTED, Kind.DELEGATED):
            self._add_hop(event, text)
        hop = self.hops[event.grant]
        match event.kind:
            case Kind.GRANT_ENDED:
                hop.state, hop.ended_at = event.outcome, event.at
            case Kind.CALL_AUTHORIZED:
                hop.calls.append(self._call(event, text))
                self._charge(hop, ONE_CALL)
            case Kind.CALL_REPORTED:
                call = self._calls[facts["call"]]
                call.outcome, call.ended_at, call.result = event.outcome, event.at, text.get("result")
            case Kind.RESERVED:
                self._charge(hop, Amounts(**facts["amounts"]))
            case Kind.SETTLED | Kind.REMOTE_COST:
                self._charge(hop, Amounts(**facts["change"]))
            case Kind.REFUSED:
                hop.refusals.append(_refused(event, text))
            case Kind.CLAIMED if "checked_by" in facts:
                hop.claims[facts["claim"]].verdict = event.outcome
            case Kind.CLAIMED:
                hop.claims.append(Claim(event.seq, text.get("text", ""), text.get("tool", ""), event.outcome))
            case Kind.APPROVAL_REQUESTED:
                asked = Approval(
                    facts["approval"], event.seq, event.at, event.tool, text.get("args"), facts["why"], facts["risks"]
                )
                hop.approvals.append(self._approvals.setdefault(asked.id, asked))
            case Kind.APPROVAL_DECIDED:
                approval = self._approvals[facts["approval"]]
                approval.args = text.get("args", approval.args)
                approval.decisions.append(
                    Decision(facts["by"], facts["by_roles"], facts["verdict"], event.at, text.get("note", ""))
                )
        if facts.get("approval") in self._approvals:
            self._approvals[facts["approval"]].state = event.outcome if event.kind.startswith("approval_") else "used"
        if "price" in facts:
            self._charge(hop, Amounts(**facts["price"]))

    def _add_hop(self, event: Event, text: dict[str, Any]) -> None:
        facts = event.facts
        policy, parent = self._trace.policy(facts["policy"]), self.hops.get(event.grant.rpartition(".")[0])
        above = self._held[parent.grant] if parent else user_permissions(policy, facts["roles"])
        held = self._held[event.grant] = self._trace.permissions(facts["permissions"])
        described = describe_hop(policy, event.agent, above, held, sorted(above.holds))
        asked, lost = text.get("asked_tools", facts.get("asked")), described.removed
        if asked is not None:
            lost |= dict.fromkeys(lost.keys() - asked, "it was not asked for")
            beyond = sorted(set(asked) - above.holds.keys() - held.skills)
            lost |= dict.fromkeys(beyond, "it was asked for, but is not the parent's to give")
        hop = self.hops[event.grant] = Hop(
            grant=event.grant,
            seq=event.seq,
            agent=event.agent,
            depth=parent.depth + 1 if parent else 0,
            remote=facts.get("remote", False),
            isolated=facts.get("isolated", False),
            goal=text.get("goal" if parent else "request", ""),
            input=text.get("input"),
            constraints=text.get("constraints", []),
            asked=asked,
            tools=described.tools,
            lost=lost,
            skills=described.skills,
            delegates_to=described.delegates_to,
            policy=facts["policy"],
            cap=Amounts(**facts["cap"]),
            adds_labels=facts["adds_labels" if parent else "labels"],
            approval=facts.get("approval", ""),
            started_at=event.at,
        )
        if parent:
            parent.children.append(hop)

    def _call(self, event: Event, text: dict[str, Any]) -> Call:
        facts = event.facts
        call = self._calls[facts["call"]] = Call(
            id=facts["call"],
            run=facts["run"],
            seq=event.seq,
            at=event.at,
            tool=event.tool,
            tier=facts["tier"],
            args=text.get("args"),
            labels=facts["labels"],
            adds_labels=facts["adds_labels"],
            approval=facts.get("approval", ""),
            as_written=text.get("as_written"),
        )
        return call

    def _charge(self, hop: Hop, amounts: Amounts) -> None:
        grant = hop.grant
        while grant:
            self.hops[grant].used += amounts
            grant = grant.rpartition(".")[0]


def _refused(event: Event, text: dict[str, Any]) -> Refused:
    return Refused(
        seq=event.seq,
        at=event.at,
        agent=event.agent,
        action=event.facts["action"],
        target=event.tool or event.facts.get("peer") or text.get("name", ""),
        reason=event.reason,
        cause=event.facts.get("cause", ""),
        detail=text.get("detail", ""),
        args=text.get("args"),
    )
