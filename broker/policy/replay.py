"""Which recorded calls another policy would decide differently.

Each task is rehearsed from its records under both policies, so whatever a rehearsal cannot know (a peer's health, model
spending, other tasks' use of a rate) is missing from both sides, and makes no difference. A task that uses
nothing that was edited would go the same way twice, and is only counted.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from broker.core import endings, labels
from broker.core.approvals import HANDOFF_PREFIX
from broker.core.chain import Chain
from broker.core.policy import Tool
from broker.core.principals import User
from broker.core.reasons import Reason
from broker.core.records import Entry, Kind, Record
from broker.core.redaction import MASK
from broker.core.tasks import TaskRequest
from broker.policy.reach import Edit, Names
from broker.policy.rehearsal import Rehearsal, Verdict, rehearsals_under

# Refusals that had nothing to do with the policy.
_BESIDE_THE_POINT = (
    Reason.WRONG_HOLDER,
    Reason.GRANT_ENDED,
    Reason.DEADLINE_EXCEEDED,
    Reason.ID_REUSED,
    Reason.OUTCOME_UNKNOWN,
)
_ABOUT_VALUES = (Reason.INVALID_ARGUMENTS, Reason.ARGUMENT_NOT_ALLOWED, Reason.RULE_VIOLATED, Reason.INVALID_HANDOFF)


class ChangedCall(msgspec.Struct):
    trace_id: str
    seq: int
    user: str
    agent: str
    action: str  # a tool, or `agent:NAME` for starting or delegating to one
    before: str
    after: str


class Replay(msgspec.Struct):
    tasks: int = 0
    decisions: int = 0
    not_replayable: int = 0  # their text was erased, redacted or never kept
    changed: list[ChangedCall] = []


class _Request(NamedTuple):
    record: Record
    action: str
    text: dict[str, Any]
    asked: Any  # the hand-off or the arguments; None if the record does not hold them
    redacted: bool


class Replayer:
    def __init__(self, edit: Edit) -> None:
        self.report = Replay()
        self._edit = edit
        self._rehearsals = rehearsals_under(edit.old), rehearsals_under(edit.new)

    def add_task(self, entries: Sequence[Entry]) -> None:
        self.report.tasks += 1
        requests = {request.record.seq: request for request in _requests(entries, self._edit.old.tools)}
        roles, used = _used_by(requests.values())
        is_whole = all(request.asked is not None and not request.redacted for request in requests.values())
        if is_whole and not self._edit.touches(roles, used):
            self.report.decisions += len(requests)
            return
        runs = [_Run(rehearsal(roles, used)) for rehearsal in self._rehearsals]
        for record, *_ in entries:
            if record.kind == Kind.GRANT_ENDED:
                for run in runs:
                    run.end(record)
            elif request := requests.get(record.seq):
                self._compare(request, *(run.decide(request) for run in runs))

    def _compare(self, request: _Request, before: Verdict | None, after: Verdict | None) -> None:
        record, action, *_, redacted = request
        if before is None or after is None or (redacted and {before.reason, after.reason} & {*_ABOUT_VALUES}):
            self.report.not_replayable += 1
            return
        self.report.decisions += 1
        if str(before) != str(after):
            change = ChangedCall(record.task, record.seq, record.user, record.agent, action, str(before), str(after))
            self.report.changed.append(change)


def _requests(entries: Sequence[Entry], tools: Mapping[str, Tool]) -> Iterator[_Request]:
    """`tools` are as they were when it was recorded."""
    used_approvals = {
        record.facts.get("approval") for record, *_ in entries if record.kind in (Kind.CALL_AUTHORIZED, Kind.DELEGATED)
    }
    for record, _, stored in entries:
        text = msgspec.json.decode(stored) if stored else {}
        if action := _action(record, text, used_approvals):
            asked = _asked(record, text, tools.get(action)) if text else None
            yield _Request(record, action, text, asked, MASK.encode() in (stored or b""))


def _used_by(requests: Collection[_Request]) -> tuple[frozenset[str], Names]:
    roles = [role for each in requests if each.record.kind == Kind.TASK_STARTED for role in each.record.facts["roles"]]
    actions = frozenset(each.action for each in requests)  # a tool's name may begin like a hand-off's
    agents = frozenset(action.removeprefix(HANDOFF_PREFIX) for action in actions if action.startswith(HANDOFF_PREFIX))
    return frozenset(roles), Names(actions, agents)


def _asked(record: Record, text: dict[str, Any], tool: Tool | None) -> Any:
    if record.kind in (Kind.TASK_STARTED, Kind.DELEGATED):
        return text
    args = text.get("args")
    if args is None or tool is None or record.kind == Kind.REFUSED:
        return args
    if args and tool.sql and "as_written" not in text:  # `args` holds the rewritten query
        return None
    return {name: value for name, value in (args | text.get("as_written", {})).items() if name not in tool.inject}


def _action(record: Record, text: dict[str, Any], used_approvals: set[Any]) -> str | None:
    """What a record shows an agent to have asked for."""
    facts = record.facts
    if record.kind in (Kind.TASK_STARTED, Kind.DELEGATED):
        return HANDOFF_PREFIX + record.agent
    if record.kind == Kind.CALL_AUTHORIZED:
        return str(facts["tool"])
    if record.kind == Kind.APPROVAL_REQUESTED and facts["approval"] not in used_approvals:
        return str(facts["action"])
    if record.kind != Kind.REFUSED or facts["action"] != "call":
        return None
    by_policy = facts["reason"] not in _BESIDE_THE_POINT and facts.get("cause") != "gate"
    return facts.get("tool") or text.get("name") if by_policy else None


class _Run:
    """One task under one policy."""

    def __init__(self, stage: Rehearsal) -> None:
        self._stage = stage
        self._grants: dict[str, Chain | Verdict] = {}  # by recorded ID; a Verdict for one that would not exist

    def end(self, record: Record) -> None:
        if isinstance(chain := self._grants.get(record.grant), Chain):
            endings.end(chain, None)

    def decide(self, request: _Request) -> Verdict | None:
        """None if the record does not hold enough."""
        record, action, text, asked, _ = request
        self._stage.ledger.now = record.at
        if record.kind == Kind.TASK_STARTED:
            return self._start(record, text) if text else None
        issued = record.kind == Kind.DELEGATED
        holder = self._grants.get(record.grant.rpartition(".")[0] if issued else record.grant)
        if not isinstance(holder, Chain):
            if issued and holder:
                self._grants[record.grant] = holder
            return holder
        if asked is None:
            labels.add(holder, record.facts.get("adds_labels", ()))
            return None
        if issued:
            return self._keep(record, *self._stage.delegate(holder, record.agent, asked, approve=True))
        if record.kind == Kind.APPROVAL_REQUESTED and action.startswith(HANDOFF_PREFIX):
            return self._stage.delegate(holder, action.removeprefix(HANDOFF_PREFIX), asked, approve=False)[0]
        return self._stage.call(holder, action, asked, approve=record.kind == Kind.CALL_AUTHORIZED)[0]

    def _start(self, record: Record, text: dict[str, Any]) -> Verdict:
        facts = record.facts
        user = User(record.user, tuple(facts["roles"]), record.tenant)
        request = TaskRequest(
            "replay", text["request"], text["conversation"], facts["declared_labels"], text["channel"]
        )
        verdict, chain = self._stage.start(record.agent, user, request)
        if chain:
            labels.add(chain, facts["labels"])  # those that the conversation brought
        return self._keep(record, verdict, chain)

    def _keep(self, record: Record, verdict: Verdict, chain: Chain | None) -> Verdict:
        self._grants[record.grant] = chain or verdict
        return verdict
