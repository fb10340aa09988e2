"""Verifies an evidence file with nothing but a public key. Every value in the file is bound to a signature."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from broker.audit import evidence_file, merkle
from broker.audit.evidence_file import Evidence, Precondition, Proven
from broker.audit.links import MALFORMED, changed_document
from broker.audit.notes import Checkpoint, PublicKey, Unproven, from_base64, keys_of, open_checkpoint, open_note
from broker.audit.replay import Finding, Replay, replay
from broker.audit.report import Report, counted
from broker.audit.trace import Trace, named_documents
from broker.core.records import SYSTEM, Entry, Kind, decode_record, record_hash
from broker.text import moment

NEVER_PROVED = [
    "Who the agents, the user and the approvers really were, and the times. These are the broker's word.",
    "That the tools did what the agents reported, or nothing besides. Tokens and costs are self-reported.",
    "Loop detection, and whatever spans tasks: rates, breakers, and labels from earlier in the conversation.",
    "That the policy is the one you expect: compare its digest. That it, and any vendor's card, was still in force: "
    "verifying the whole log shows that.",
    "That the broker showed everybody the same log. `broker audit checkpoint --since` ties this file, and a witness's "
    "checkpoint, to the log of today.",
]
APPROVABLE = (Kind.CALL_AUTHORIZED, Kind.DELEGATED, Kind.REMOTE_MESSAGE)
SHOWN_NUMBERS = 20


def verify(content: bytes, keys: Sequence[PublicKey]) -> Report:
    """Raises InputError if the content is not JSON."""
    return examine(content, keys)[0]


def examine(content: bytes, keys: Sequence[PublicKey]) -> tuple[Report, Trace | None]:
    """The report, and the task unless it failed."""
    try:
        trace, checkpoint = authenticate(evidence_file.read(content), keys)
    except Unproven as error:
        return Report("failed", [str(error)]), None
    first, result = trace.entries[0].record, replay(trace)
    proved = [
        f"These are all {counted(len(trace.entries), 'record')} that task {trace.id} had when the log held "
        f"{checkpoint.size:,}. Each is in the log {checkpoint.origin}, signed with the given key."
    ]
    if result.violations:
        problems = [f"Record {each.seq} ({each.kind}): {each.problem}" for each in result.violations]
        return Report("failed", problems, proved), None
    policies = dict.fromkeys(entry.record.facts["policy"] for entry in trace.entries if "policy" in entry.record.facts)
    proved += [
        f"{first.agent} started it for {first.user} (tenant {first.tenant}) at {moment(first.at)}, under the policy "
        f"{', and then '.join(policies)}, whose loading is in the log.",
        *_replayed(trace, result),
    ]
    not_proved = [*_grouped(result.not_replayable, "Not replayed: "), *_erasures(trace), *NEVER_PROVED]
    warnings = _grouped(result.warnings)
    if result.closed:
        return Report("verified", [], proved, not_proved, len(trace.entries), warnings), trace
    problem = "The task has no closing record, so it may have done more. Export it again once it has ended."
    return Report("incomplete", [problem], proved, not_proved, len(trace.entries), warnings), trace


def authenticate(evidence: Evidence, keys: Sequence[PublicKey]) -> tuple[Trace, Checkpoint]:
    # 1. The key signed the checkpoint, and the log under it holds each record.
    checkpoint = open_checkpoint(evidence.checkpoint, keys)
    root = merkle.Root(checkpoint.root, checkpoint.size)
    entries = [_included(each, root, f"Record {number}") for number, each in enumerate(evidence.records)]
    # 2. The key signed for this many records and texts, and this last record. The replay checks the links.
    head = record_hash(entries[-1].body) if entries else ""
    erased = sum(bool(entry.record.text) and entry.text is None for entry in entries)
    due = evidence_file.statement(evidence.trace_id, len(entries), erased, head, checkpoint)
    if open_note(evidence.statement, keys_of(checkpoint.origin, keys), "the statement") != due or not entries:
        raise Unproven("The records and their texts are not the ones that the broker's statement counts")
    leaves = [each.leaf for each in evidence.records]
    if leaves != sorted(set(leaves)):
        raise Unproven("The records are not in the order of the log")
    # 3. The documents are those that the records name, and no others.
    documents = {digest: content.encode() for digest, content in evidence.documents.items()}
    try:
        if documents.keys() != named_documents(entry.record for entry in entries):
            raise Unproven("The documents are not those that the records name")
        _check_context(evidence, entries, root)
    except TypeError:
        raise Unproven("A record is malformed") from None
    if digest := changed_document(documents):
        raise Unproven(f"The document {digest} was changed")
    return Trace(evidence.trace_id, entries, documents), checkpoint


def _check_context(evidence: Evidence, entries: list[Entry], root: merkle.Root) -> None:
    """Each policy was loaded, and each card approved, before its first use."""
    first_use: dict[Precondition, int] = {}
    for each, entry in zip(evidence.records, entries, strict=True):
        for needed in evidence_file.preconditions(entry.record):
            first_use.setdefault(needed, each.leaf)
    given = iter(evidence.context)
    for needed, leaf in first_use.items():
        proven = next(given, None)
        record = proven and _included(proven, root, "A context record").record
        if not (proven and record and proven.leaf < leaf and proven.text is None) or (
            (record.task, evidence_file.fulfils(record)) != (SYSTEM, needed)
        ):
            raise Unproven(f"The task relies on a step that is not shown to have come first: {' '.join(needed)}")
    if next(given, None):
        raise Unproven("The context has a record that the task does not rely on")


def _included(proven: Proven, root: merkle.Root, name: str) -> Entry:
    body, text = proven.body.encode(), None if proven.text is None else proven.text.encode()
    if not root.includes(proven.leaf, merkle.leaf_hash(body), list(map(from_base64, proven.proof))):
        raise Unproven(f"{name} is not in the signed log: it, or its proof, was changed")
    try:
        record = decode_record(body)
        _require_unambiguous(body, record)
        if text:
            _require_unambiguous(text, msgspec.json.decode(text))
    except MALFORMED as error:
        raise Unproven(f"{name} is malformed: {error!s:.200}") from None
    return Entry(record, body, text)


def _require_unambiguous(written: bytes, value: Any) -> None:
    """If the value gives the same bytes again, reading it has dropped nothing."""
    if msgspec.json.encode(value) != written:
        json.loads(written, object_pairs_hook=_members, parse_int=str)


def _members(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a member is repeated, so that two readers could see different things")


def _replayed(trace: Trace, result: Replay) -> list[str]:
    count = defaultdict(int, result.counts)
    records = [entry.record for entry in trace.entries]
    approved = sum("approval" in record.facts and record.kind in APPROVABLE for record in records)
    deciders = sorted({record.facts["by"] for record in records if record.kind == Kind.APPROVAL_DECIDED})
    apart = ", apart from what is listed as not replayed" if result.not_replayable else ""
    return [
        f"Each hop only narrowed its parent's authority, within the limits of depth and fan-out "
        f"({counted(count[Kind.DELEGATED], 'delegation')}).",
        f"Each call was within its grant, its argument limits and the rules of flow{apart} "
        f"({counted(count[Kind.CALL_AUTHORIZED], 'call')}, {counted(count[Kind.REFUSED], 'refusal')} recorded).",
        "Nothing was admitted past a budget or a deadline, or under a grant that had ended.",
        f"Each action that needed an approval had one, from a person with that duty, for its own payload, once and in "
        f"time ({counted(approved, 'approved action')}{'; decided by ' if deciders else ''}{', '.join(deciders)}).",
    ]


def _erasures(trace: Trace) -> list[str]:
    return [
        f"What the erased text said. Record {record.seq} erased it at {moment(record.at)}, "
        + (f"at the request of {record.facts['by']}." if "by" in record.facts else "when its retention period ended.")
        for record, _, _ in trace.entries
        if record.kind == Kind.TEXT_ERASED
    ]


def _grouped(findings: list[Finding], heading: str = "") -> list[str]:
    numbers = defaultdict(list)
    for finding in findings:
        numbers[finding.problem].append(str(finding.seq))
    return [
        f"{heading}{problem} ({'record' if len(each) == 1 else 'records'} "
        f"{', '.join(each[:SHOWN_NUMBERS])}{', …' * (len(each) > SHOWN_NUMBERS)})."
        for problem, each in numbers.items()
    ]
