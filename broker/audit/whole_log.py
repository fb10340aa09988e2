"""Verifies every record in a store, in one pass and in flat memory. It changes nothing.

The records and the checkpoints decide the verdict. The stored tree and index, which a forger may also have rewritten,
serve to name what was changed, and must agree with the records, or a search could be made to miss one.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from broker.audit import merkle
from broker.audit.links import MALFORMED, link_problem, text_problem
from broker.audit.notes import Checkpoint, PublicKey, Unproven, open_checkpoint
from broker.audit.proofs import stored_document
from broker.audit.report import Report, counted
from broker.audit.sealing import sealed_row
from broker.audit.trace import DOCUMENTS
from broker.core import jsontext
from broker.core.pins import UNKNOWN_KEY
from broker.core.records import SYSTEM, Entry, Kind, Record, decode_record, record_hash
from broker.store.log import PERIOD, Log, as_bytes

PAGE = 4096
REMEMBERED_CHAINS = 20_000  # the end of any other is looked up
MAX_PROBLEMS = 20


def verify(
    log: Log, keys: Sequence[PublicKey], earlier: Mapping[str, Checkpoint], progress: Callable[[int, int], object]
) -> Report:
    """`earlier` has checkpoints that were kept elsewhere, by name. `progress` hears the position, and the last one."""
    # The head is read first: the records that it covers are then sure to be there, even under a running broker.
    head, check = log.head(), _Check(log)
    checkpoints = dict(earlier)
    if head.checkpoint or head.size:
        try:
            own = checkpoints["the store's own checkpoint"] = open_checkpoint(head.checkpoint, keys, "its checkpoint")
            if own.size != head.size or merkle.TiledTree(own.size, log.tile).root() != own.root:
                raise Unproven("its stored tree does not have the checkpoint's root")
        except Unproven as error:
            check.problem(f"The store: {error}")
    due = deque(sorted(checkpoints.items(), key=lambda item: item[1].size))
    last = log.last_position()
    for position, row, sealed in _paired(log, head.position, last):
        check.checkpoints(due)
        check.record(position, row, sealed, is_sealed=position <= head.position)
        if not position % PAGE:
            progress(position, last)
    progress(last, last)
    check.checkpoints(due)
    if check.sealed != head.size and not check.has_problems:
        check.problem(f"The search index reaches {check.sealed:,} records, and {head.size:,} were sealed")
    if due:
        name, longest = due[-1]
        check.problem(
            f"The log has {check.tree.size:,} records, and {name} covers {longest.size:,}: some were dropped, or its "
            f"tail was cut. It now ends with {check.latest}"
        )
    return check.report(earlier, max((each.size for each in checkpoints.values()), default=0))


def _paired(log: Log, sealed_to: int, last: int) -> Iterator[tuple[int, Any, Any]]:
    """Each position, with its record and its row of the index. Either may be None."""
    records, index = _rows(log.records, last), _rows(log.sealed, sealed_to)
    row, sealed = next(records, None), next(index, None)
    while row or sealed:
        position = min(row[0], sealed[0]) if row and sealed else (row or sealed)[0]  # type: ignore[index]
        has_row, has_sealed = bool(row and row[0] == position), bool(sealed and sealed[0] == position)
        yield position, row if has_row else None, sealed if has_sealed else None
        if has_row:
            row = next(records, None)
        if has_sealed:
            sealed = next(index, None)


def _rows(read: Callable[[int, int], Any], last: int) -> Iterator[tuple[Any, ...]]:
    """A page at a time, so that no read stays open for long under a running broker."""
    position, more = -(2**63), True
    while more:
        more = False
        for row in read(position, PAGE):
            position, more = row[0], True
            if position > last:
                return
            yield row


class _InForce:
    """The policy, and each vendor's approved card, as the system chain has left them so far."""

    def __init__(self) -> None:
        self._policy = ""
        self._cards: dict[str, str] = {}
        self._awaiting_key: dict[str, str] = {}

    def problem(self, record: Record) -> str:
        facts = record.facts
        if record.task == SYSTEM:
            if record.kind == Kind.POLICY_LOADED:
                self._policy = facts.get("policy", "")
            elif record.kind in ("card_approved", "card_refused", "card_revoked", "card_seen"):
                self._follow_card(record.kind, facts)
        if facts.get("policy", self._policy) != self._policy:
            return "it names a policy that was not the one in force"
        if "card" in facts and facts["card"] != self._cards.get(facts.get("peer", record.agent)):
            return "it reaches a remote agent whose card was not approved just then"
        return ""

    def _follow_card(self, kind: str, facts: dict[str, Any]) -> None:
        name = facts["name"]
        approved = self._cards.pop(name, None) or self._awaiting_key.pop(name, None)
        if kind == "card_approved" or (
            kind == "card_seen" and facts["status"] == "approved" and facts["hash"] == approved
        ):
            self._cards[name] = facts["hash"]
        elif approved and kind == "card_refused" and facts.get("cause") == UNKNOWN_KEY:
            self._awaiting_key[name] = approved


class _Check:
    def __init__(self, log: Log) -> None:
        self.tree = merkle.Frontier()
        self.latest = "no record"
        self._log = log
        self._problems: list[str] = []
        self._unlisted = self._tasks = self._erased = 0
        self._ends: OrderedDict[str, tuple[int, str]] = OrderedDict()
        self._tile = lru_cache(maxsize=2)(partial(log.tile, 0))
        self._erasures = lru_cache(maxsize=256)(self._read_erasures)
        self._period = lru_cache(maxsize=2)(log.period)
        self._shape = lru_cache(maxsize=4096)(log.shape)
        self._is_intact = lru_cache(maxsize=4096)(self._read_document)
        self._in_force = _InForce()
        self.sealed = 0
        self._agreed = (0, "the first record")  # how far the checkpoints have borne the log out, and what follows
        self._diverged = False

    @property
    def has_problems(self) -> bool:
        return bool(self._problems)

    def problem(self, problem: str) -> None:
        if len(self._problems) < MAX_PROBLEMS:
            self._problems.append(problem)
        else:
            self._unlisted += 1

    def checkpoints(self, due: deque[tuple[str, Checkpoint]]) -> None:
        while due and due[0][1].size == self.tree.size:
            name, checkpoint = due.popleft()
            if checkpoint.root == self.tree.root():
                if not self._diverged:
                    self._agreed = (checkpoint.size, f"the one after {self.latest}")
            elif not self._diverged:
                self._diverged = True
                self.problem(
                    f"The first {checkpoint.size:,} records are not those that {name} covers: history was rewritten, "
                    f"somewhere from {self._agreed[1]} to {self.latest}"
                )

    def record(self, position: int, row: Any, sealed: Any, *, is_sealed: bool) -> None:
        if row is None:
            self.problem(f"Record {sealed[-1]} of {_chain_name(sealed[-2])} was sealed, and is missing")
            return
        _, task, seq, body, text = row
        body, text = as_bytes(body), None if text is None else as_bytes(text)
        leaf, number = merkle.leaf_hash(body), self.tree.size
        self.tree.append(leaf)
        self.sealed += is_sealed
        self.latest = f"record {seq} of {_chain_name(task)}"
        try:
            entry = Entry(decode_record(body), body, text)
            problem = self._against_seal(position, entry.record, leaf, sealed) if is_sealed else ""
            problem = problem or self._in_chain(position, entry, task, seq)
        except MALFORMED:
            problem = "it is damaged"
        if not problem and sealed and sealed[-3] != number and not self._problems:
            problem = "it is not in the place where it was sealed"
        if problem:
            self.problem(f"Record {seq} of {_chain_name(task)}: {problem}")
        self._ends[task] = (seq + 1 if isinstance(seq, int) else 0, leaf.hex())
        self._ends.move_to_end(task)
        if len(self._ends) > REMEMBERED_CHAINS:
            self._ends.popitem(last=False)

    def report(self, earlier: Mapping[str, Checkpoint], covered: int) -> Report:
        if self._problems:
            return Report("failed", self._problems + [f"And {self._unlisted:,} more"] * bool(self._unlisted))
        proved = [
            f"Every chain is unbroken: {counted(self.tree.size, 'record')} of {counted(self._tasks, 'task')}.",
            f"A signed checkpoint covers the first {covered:,}, and none of those was edited, dropped or reordered.",
            f"Every text is unchanged, or was erased on record ({self._erased:,}). The search index hides nothing.",
            "Each step names the policy, and any vendor's card, that was in force at the time.",
        ]
        not_proved = ["That what the records say was allowed. Verifying a task's evidence file replays its rules."]
        if earlier:
            longest = max(each.size for each in earlier.values())
            proved.append(f"The log extends {counted(len(earlier), 'earlier checkpoint')}, up to record {longest:,}.")
        else:
            not_proved.append(
                "That whoever holds the key did not cut or rewrite the log. Give --checkpoint a copy kept elsewhere."
            )
        if covered < self.tree.size:
            not_proved.append(f"No checkpoint covers the last {counted(self.tree.size - covered, 'record')} yet.")
        return Report("verified", [], proved, not_proved, self.tree.size)

    def _against_seal(self, position: int, record: Record, leaf: bytes, sealed: Any) -> str:
        if sealed is None:
            return "it was slipped in after sealing, or taken out of the search index"
        number, place = divmod(sealed[-3], merkle.TILE_WIDTH)
        if self._tile(number)[place * merkle.HASH_BYTES : (place + 1) * merkle.HASH_BYTES] != leaf:
            return "it was edited after it was sealed"
        earliest, latest = self._period(position // PERIOD) or (1, 0)
        described = (*sealed[:2], self._shape(sealed[2]), *sealed[3:])
        if described != sealed_row(position, sealed[-3], record) or not earliest <= record.at <= latest:
            return "the search index misdescribes it"
        return ""

    def _in_chain(self, position: int, entry: Entry, task: str, seq: int) -> str:
        record = entry.record
        if (record.task, record.seq) != (task, seq):
            return "it is filed under another task or number"
        self._tasks += record.kind == Kind.TASK_STARTED
        self._erased += bool(record.text) and entry.text is None
        stale = self._in_force.problem(record)
        problem = link_problem(record, *(self._ends.get(task) or self._end_before(position, task))) or stale
        if not problem and not all(self._is_intact(record.facts[name]) for name in DOCUMENTS if name in record.facts):
            return "the stored copy of its policy or permissions was changed or removed"
        if not problem and text_problem(entry, partial(self._erasures, task)):
            self._erasures.cache_clear()  # an erasure may have come since
            return text_problem(entry, partial(self._erasures, task))
        return problem

    def _end_before(self, position: int, task: str) -> tuple[int, str]:
        """Even a first record is looked up, or a second chain could hide under a trace ID that was forgotten."""
        found = self._log.last_before(task, position)
        return (found[0] + 1, record_hash(found[1])) if found else (0, "")

    def _read_document(self, digest: str) -> bool:
        return jsontext.digest(stored_document(self._log, digest) or b"") == digest

    def _read_erasures(self, task: str) -> list[Record]:
        marker = f'"kind":"{Kind.TEXT_ERASED}"'.encode()
        records = (decode_record(body) for _, body, _ in self._log.bodies_of(task) if marker in body)
        return [record for record in records if record.kind == Kind.TEXT_ERASED]


def _chain_name(task: str) -> str:
    return "the system chain" if task == SYSTEM else f"task {task}"
