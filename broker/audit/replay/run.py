"""The state of one replay, and the record that it has reached."""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from broker.audit.events import text_of
from broker.audit.trace import Trace, parsed_policy
from broker.core import jsontext, labels
from broker.core.amounts import Amounts
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger, RowCache, RowSource
from broker.core.records import Entry, Kind
from broker.core.redaction import MASK, masked
from broker.core.state import Grant

_PART_OF_AN_ENDING = (Kind.APPROVAL_LAPSED, Kind.GRANT_ENDED, Kind.BREAKER_CHANGED)


class Violation(Exception):
    pass


class Finding(msgspec.Struct):
    seq: int
    kind: str
    problem: str


class Shown(NamedTuple):
    """What a person was asked about."""

    id: str  # of the approval in the replay's own ledger
    payload: str
    args: Any  # None if erased
    redacted: tuple[str, ...]


class _NoRows(RowSource):
    def read(self, key: str) -> None:
        return None

    def read_range(self, after: str, before: str, limit: int | None) -> list[tuple[str, bytes]]:
        return []


@lru_cache(maxsize=16)
def _authority(document: bytes) -> Authority:
    """Without the agents' input schemas, which apply only where a hand-off's text is still there."""
    policy = parsed_policy(document)
    agents = {name: msgspec.structs.replace(agent, input=None) for name, agent in policy.agents.items()}
    return Authority(msgspec.structs.replace(policy, agents=agents))


class Run:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.ledger = Ledger(_NoRows(), RowCache(), 0)
        self.not_replayable: list[Finding] = []
        self.warnings: list[Finding] = []  # harm that a release is known to have allowed
        self.shown: dict[str, Shown] = {}
        self.claimants: set[str] = set()
        self.knows_request = False
        self.refused_too_often: Grant | None = None

    def begin(self, entry: Entry) -> None:
        record = self.record = entry.record
        self.facts, self.text = record.facts, text_of(entry)
        self.ledger.now = record.at
        self.ledger.entries.clear()
        if "policy" in record.facts:  # and otherwise the same one as before
            self.policy = self.trace.policy(record.facts["policy"])
            self.authority = _authority(self.policy.document)
        first = self.trace.entries[0].record
        require((record.kind == Kind.TASK_STARTED) == (record.seq == 0), "a task starts once, with its first record")
        same_task = (record.task, record.tenant, record.user) == (self.trace.id, first.tenant, first.user)
        require(same_task, "it is of another task or user")
        if self.refused_too_often and self.refused_too_often.open:
            require(record.kind in _PART_OF_AN_ENDING, "a grant had reached `max_refusals`, and was not ended")
        if record.kind not in (Kind.TASK_STARTED, Kind.DELEGATED):
            self.chain = self.at(record.grant)
            # An intruder is refused under its own name.
            require(
                record.agent == self.chain.grant.agent or record.kind == Kind.REFUSED, "the grant is not this agent's"
            )

    def at(self, grant_id: str) -> Chain:
        return Chain.load(self.ledger, self.authority, grant_id)

    def agree(self, *names: str) -> None:
        """The core has just recorded this same step. These facts must be the same in both."""
        ours = [entry.record.facts for entry in self.ledger.entries if entry.record.kind == self.record.kind]
        require(len(ours) == 1, "the rules give no such step here")
        for name in names:
            logged, due = self.facts.get(name), ours[0].get(name)
            if logged != due and logged != msgspec.json.decode(jsontext.encode(due)):
                raise Violation(f"the log has {name} {_quoted(logged)}, and the rules give {_quoted(due)}")

    def labels(self, chain: Chain) -> list[str]:
        """A task may have more than its own records give, from others of its conversation. It never has fewer."""
        recorded, own = set(self.facts["labels"]), set(labels.current(chain))
        if own == recorded:
            return sorted(own)
        require(own <= recorded, f"it leaves out the label {', '.join(sorted(own - recorded))}")
        chain.task.sensitive |= labels.SENSITIVE in recorded - own
        chain.task.inherited_taint |= labels.UNTRUSTED in recorded - own
        return labels.current(chain)

    def amounts(self, name: str) -> Amounts:
        amounts = msgspec.convert(self.facts[name], Amounts)
        require(min(msgspec.structs.astuple(amounts)) >= 0, f"its {name} is negative")
        return amounts

    def readable(self, what: str, redacted: tuple[str, ...]) -> bool:
        """Whether the record's text is whole. If not, notes that `what` cannot be checked."""
        if self.text is None:
            require(bool(self.record.text), "it has no text, where the broker always keeps one")
            self.cannot(f"{what}: erased")
        elif redacted and _was_redacted(self.text, redacted):
            members = self.text.get("args", self.text)
            hidden = ", ".join(name[:40] for name, value in members.items() if is_masked([name, value]))
            self.cannot(f"{what}: redacted in part ({hidden[:200]})")
        else:
            return True
        return False

    def cannot(self, what: str) -> None:
        self.not_replayable.append(Finding(self.record.seq, self.record.kind, what))


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise Violation(problem)


def is_masked(value: Any) -> bool:
    return MASK.encode() in jsontext.encode(value)


def unmasked_members(args: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in args.items() if not is_masked([name, value])}


def has_masked_name(value: Any) -> bool:
    """A redacted value is masked wherever else it appears, even in the name of a member."""
    if isinstance(value, dict):
        return any(MASK in name or has_masked_name(member) for name, member in value.items())
    return isinstance(value, list) and any(map(has_masked_name, value))


def _was_redacted(text: Any, names: tuple[str, ...]) -> bool:
    """Anybody can type the mask. It counts only beside a member that the policy redacts."""
    if not is_masked(text):
        return False
    unmasked = msgspec.json.decode(jsontext.encode(text).replace(MASK.encode(), b""))
    return has_masked_name(text) or masked(unmasked, names) != unmasked


def _quoted(value: Any) -> str:
    return jsontext.encode(value).decode()[:200]
