"""A task's delegation tree, built from its records alone. The command line, the console and the exports all draw it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import msgspec

from broker.audit.events import Event, event_of, text_of
from broker.audit.links import MALFORMED, changed_document, first_break
from broker.audit.trace import Trace
from broker.core import collector
from broker.core.amounts import Amounts
from broker.core.permissions import Permissions, user_permissions
from broker.core.reasons import Reason, Refusal
from broker.core.records import Entry, Kind, Record
from broker.policy.explain import ToolAtHop, describe_hop

_NEW_HOPS = (Kind.TASK_STARTED, Kind.DELEGATED)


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


class Call(msgspec.Struct, gc=False):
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
    children: list[Hop] = []


class Tree(msgspec.Struct, dict=True):
    trace_id: str
    tenant: str
    user: str
    roles: list[str]
    request: str
    labels: list[str]
    closed: bool
    erased: bool  # some of its text
    root: Hop
    entries: list[Entry]

    @cached_property
    def events(self) -> list[Event]:
        with refusing_malformed():
            return [event_of(entry) for entry in self.entries]

    def as_data(self) -> dict[str, Any]:
        members = msgspec.structs.asdict(self)
        del members["entries"]
        return members | {"events": self.events}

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
@collector.paused()
def build_tree(trace: Trace) -> Tree:
    """Raises Refusal rather than draw records that do not hold together."""
    number, problem = first_break(trace.entries)
    if digest := changed_document(trace.documents):
        number, problem = 0, f"the document {digest} is not the one that it names"
    if problem:
        raise Refusal(Reason.INTERNAL, f"the log was changed at record {number}: {problem}. Run `broker audit verify`")
    builder, first = _Builder(trace), trace.entries[0].record
    for entry in trace.entries:
        builder.add(entry)
    root = builder.add_up()
    return Tree(
        trace.id,
        first.tenant,
        first.user,
        first.facts["roles"],
        root.goal,
        sorted(builder.labels),
        closed=trace.entries[-1].record.kind == Kind.TASK_CLOSED,
        erased=any(text is None and record.text for record, _, text in trace.entries),
        root=root,
        entries=trace.entries,
    )


class _Builder:
    def __init__(self, trace: Trace) -> None:
        self.labels: set[str] = set()
        self._hops: dict[str, Hop] = {}
        self._trace = trace
        self._held: dict[str, Permissions] = {}
        self._calls: dict[str, Call] = {}
        self._approvals: dict[str, Approval] = {}

    def add(self, entry: Entry) -> None:
        record, text = entry.record, text_of(entry) or {}
        facts = record.facts
        if record.kind in _NEW_HOPS:
            self._add_hop(record, text)
        hop = self._hops[record.grant]
        match record.kind:
            case Kind.CALL_AUTHORIZED:
                hop.calls.append(self._call(record, text))
            case Kind.CALL_REPORTED:
                call = self._calls[facts["call"]]
                call.outcome, call.ended_at, call.result = facts["outcome"], record.at, text.get("result")
            case Kind.GRANT_ENDED:
                hop.state, hop.ended_at = facts["state"], record.at
            case Kind.RESERVED:
                hop.used += Amounts(**facts["amounts"])
            case Kind.SETTLED | Kind.REMOTE_COST:
                hop.used += Amounts(**facts["change"])
            case Kind.REFUSED:
                hop.refusals.append(_refused(record, text))
            case Kind.CLAIMED if "checked_by" in facts:
                hop.claims[facts["claim"]].verdict = facts["verdict"]
            case Kind.CLAIMED:
                hop.claims.append(Claim(record.seq, text.get("text", ""), text.get("tool", ""), facts["verdict"]))
            case Kind.APPROVAL_REQUESTED:
                about = facts["action"], text.get("args"), facts["why"], facts["risks"]
                asked = Approval(facts["approval"], record.seq, record.at, *about)
                hop.approvals.append(self._approvals.setdefault(asked.id, asked))
            case Kind.APPROVAL_DECIDED:
                approval = self._approvals[facts["approval"]]
                approval.args = text.get("args", approval.args)
                approval.decisions.append(
                    Decision(facts["by"], facts["by_roles"], facts["verdict"], record.at, text.get("note", ""))
                )
        if facts.get("approval") in self._approvals:
            is_about_it = record.kind.startswith("approval_")
            self._approvals[facts["approval"]].state = facts.get("state", "pending") if is_about_it else "used"
        if "price" in facts:
            hop.used += Amounts(**facts["price"])
        self.labels.update(facts.get("labels", ()), facts.get("adds_labels", ()))

    def add_up(self) -> Hop:
        """Makes each hop's spending that of its subtree, and gives the root."""
        for hop in reversed(self._hops.values()):  # children before their parents
            hop.used = sum((child.used for child in hop.children), hop.used + Amounts(tool_calls=len(hop.calls)))
        return self._hops[self._trace.entries[0].record.grant]

    def _add_hop(self, record: Record, text: dict[str, Any]) -> None:
        facts = record.facts
        policy, parent = self._trace.policy(facts["policy"]), self._hops.get(record.grant.rpartition(".")[0])
        above = self._held[parent.grant] if parent else user_permissions(policy, facts["roles"])
        held = self._held[record.grant] = self._trace.permissions(facts["permissions"])
        described = describe_hop(policy, record.agent, above, held, sorted(above.holds))
        asked, lost = text.get("asked_tools", facts.get("asked")), described.removed
        if asked is not None:
            lost |= dict.fromkeys(lost.keys() - asked, "it was not asked for")
            beyond = sorted(set(asked) - above.holds.keys() - held.skills)
            lost |= dict.fromkeys(beyond, "it was asked for, but is not the parent's to give")
        hop = self._hops[record.grant] = Hop(
            grant=record.grant,
            seq=record.seq,
            agent=record.agent,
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
            started_at=record.at,
        )
        if parent:
            parent.children.append(hop)

    def _call(self, record: Record, text: dict[str, Any]) -> Call:
        facts = record.facts
        call = self._calls[facts["call"]] = Call(
            id=facts["call"],
            run=facts["run"],
            seq=record.seq,
            at=record.at,
            tool=facts["tool"],
            tier=facts["tier"],
            args=text.get("args"),
            labels=facts["labels"],
            adds_labels=facts["adds_labels"],
            approval=facts.get("approval", ""),
            as_written=text.get("as_written"),
        )
        return call


def _refused(record: Record, text: dict[str, Any]) -> Refused:
    return Refused(
        seq=record.seq,
        at=record.at,
        agent=record.agent,
        action=record.facts["action"],
        target=record.facts.get("tool") or record.facts.get("peer") or text.get("name", ""),
        reason=record.facts["reason"],
        cause=record.facts.get("cause", ""),
        detail=text.get("detail", ""),
        args=text.get("args"),
    )
