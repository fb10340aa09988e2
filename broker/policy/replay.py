"""Which recorded calls another policy would decide differently.

Each task is rehearsed from its records under both policies, so whatever a rehearsal cannot know (a peer's health, model
spending, other tasks' use of a rate) is missing from both sides, and makes no difference.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from broker.core import endings, labels
from broker.core.approvals import HANDOFF_PREFIX
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.policy import Policy
from broker.core.principals import User
from broker.core.reasons import Reason
from broker.core.records import Entry, Kind, Record
from broker.core.redaction import MASK
from broker.core.tasks import TaskRequest
from broker.policy.rehearsal import Rehearsal, Verdict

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


class Replayer:
    def __init__(self, old: Policy, new: Policy) -> None:
        self.report = Replay()
        self._old = old
        self._authorities = Authority(old), Authority(new)

    def add_task(self, entries: Sequence[Entry]) -> None:
        runs = [_Run(authority, self._old) for authority in self._authorities]
        used = {
            record.facts.get("approval")
            for record, *_ in entries
            if record.kind in (Kind.CALL_AUTHORIZED, Kind.DELEGATED)
        }
        self.report.tasks += 1
        for record, _, stored in entries:
            if record.kind == Kind.GRANT_ENDED:
                for run in runs:
                    run.end(record)
            text = msgspec.json.decode(stored) if stored else {}
            if action := _action(record, text, used):
                self._compare(
                    record, action, [run.decide(record, action, text) for run in runs], MASK.encode() in (stored or b"")
                )

    def _compare(self, record: Record, action: str, verdicts: list[Verdict | None], redacted: bool) -> None:
        before, after = verdicts
        if before is None or after is None or (redacted and {before.reason, after.reason} & {*_ABOUT_VALUES}):
            self.report.not_replayable += 1
            return
        self.report.decisions += 1
        if str(before) != str(after):
            change = ChangedCall(record.task, record.seq, record.user, record.agent, action, str(before), str(after))
            self.report.changed.append(change)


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

    def __init__(self, authority: Authority, recorded_under: Policy) -> None:
        self._stage = Rehearsal(authority)
        self._tools = recorded_under.tools
        self._grants: dict[str, Chain | Verdict] = {}  # by recorded ID; a Verdict for one that would not exist

    def end(self, record: Record) -> None:
        if isinstance(chain := self._grants.get(record.grant), Chain):
            endings.end(chain, None)

    def decide(self, record: Record, action: str, text: dict[str, Any]) -> Verdict | None:
        """None if the record does not hold enough."""
        self._stage.ledger.now = record.at
        if record.kind == Kind.TASK_STARTED:
            return self._start(record, text) if text else None
        issued = record.kind == Kind.DELEGATED
        holder = self._grants.get(record.grant.rpartition(".")[0] if issued else record.grant)
        if not isinstance(holder, Chain):
            if issued and holder:
                self._grants[record.grant] = holder
            return holder
        asked = text if issued else text.get("args")
        if asked and not issued and record.kind != Kind.REFUSED and action in self._tools and self._tools[action].sql:
            asked = asked | text["as_written"] if "as_written" in text else None  # `args` holds the rewritten query
        if not text or asked is None:
            labels.add(holder, record.facts.get("adds_labels", ()))
            return None
        if issued:
            return self._keep(record, *self._stage.delegate(holder, record.agent, asked, approve=True))
        if record.kind == Kind.APPROVAL_REQUESTED and action.startswith(HANDOFF_PREFIX):
            return self._stage.delegate(holder, action.removeprefix(HANDOFF_PREFIX), asked, approve=False)[0]
        if record.kind != Kind.REFUSED and action in self._tools:
            checked = asked | text.get("as_written", {})
            asked = {name: value for name, value in checked.items() if name not in self._tools[action].inject}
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
