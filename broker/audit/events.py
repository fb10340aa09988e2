"""A record as people read it and search for it."""

from typing import Any, NamedTuple

import msgspec

from broker.core.amounts import MICROS
from broker.core.records import Entry, Kind, Record


class Filter(msgspec.Struct, omit_defaults=True):
    """All the parts that are given must match. The broker refuses a word that no record could have."""

    tenant: str = ""
    user: str = ""
    agent: str = ""
    tool: str = ""
    kind: str = ""
    outcome: str = ""
    reason: str = ""
    cause: str = ""
    by: str = ""  # the person who decided
    trace_id: str = ""
    since: int = 0
    until: int = 0  # not included


class Topics(NamedTuple):
    """What a record is found by, apart from its own fields."""

    tool: str
    outcome: str
    reason: str
    cause: str
    by: str


class Event(msgspec.Struct):
    trace_id: str
    seq: int
    at: int
    kind: str
    tenant: str
    user: str
    agent: str
    grant: str
    tool: str
    outcome: str
    reason: str
    summary: str
    facts: dict[str, Any]
    text: dict[str, Any] | None
    erased: bool


_OUTCOMES: dict[str, str] = {
    Kind.REFUSED: "refused",
    Kind.CALL_AUTHORIZED: "authorized",
    Kind.CALL_REPLAYED: "replayed",
    Kind.APPROVAL_REQUESTED: "pending",
}


def topics(record: Record) -> Topics:
    fact, kind = record.facts.get, record.kind
    outcome = _OUTCOMES.get(kind) or fact("outcome") or fact("state") or fact("verdict") or ""
    ended_badly = kind == Kind.GRANT_ENDED and outcome != "completed"
    tool = fact("tool") or (fact("action") if kind != Kind.REFUSED else "") or ""
    return Topics(tool, outcome, outcome if ended_badly else fact("reason", ""), fact("cause", ""), fact("by", ""))


def text_of(entry: Entry) -> dict[str, Any] | None:
    if entry.text is None:
        return None
    text: dict[str, Any] = msgspec.json.decode(entry.text)
    text.pop("salt", None)
    return text


def event_of(entry: Entry) -> Event:
    record, about = entry.record, topics(entry.record)
    return Event(
        record.task,
        record.seq,
        record.at,
        record.kind,
        record.tenant,
        record.user,
        record.agent,
        record.grant,
        about.tool,
        about.outcome,
        about.reason,
        _summary(record, about),
        record.facts,
        text_of(entry),
        erased=bool(record.text) and entry.text is None,
    )


def _summary(record: Record, about: Topics) -> str:
    fact, agent, tool, outcome = record.facts.get, record.agent, about.tool, about.outcome
    match record.kind:
        case Kind.TASK_STARTED:
            return f"{agent} started a task for {record.user}"
        case Kind.DELEGATED:
            return f"{agent} was given a job"
        case Kind.GRANT_ENDED:
            return f"the grant of {agent} ended: {outcome}" + (f", by {about.by}" if about.by else "")
        case Kind.TASK_CLOSED:
            return f"the task closed after {fact('records')} records"
        case Kind.REFUSED:
            return f"{agent} was refused {fact('action')} {tool or fact('peer', '')}".rstrip() + f": {about.reason}"
        case Kind.CALL_AUTHORIZED:
            return f"{agent} was allowed to call {tool}"
        case Kind.CALL_REPORTED:
            return f"{about.by or agent} reported {tool} as {outcome}"
        case Kind.CALL_REPLAYED:
            return f"{agent} repeated {tool}, and got the stored result"
        case Kind.RESOURCES_LISTED:
            return f"{agent} was shown the resources of {tool}"
        case Kind.CLAIMED:
            return f"a claim by {agent} is {outcome}"
        case Kind.RESERVED | Kind.SETTLED:
            amounts = fact("amounts", {})
            return (
                f"{agent} {record.kind} {amounts.get('tokens', 0)} tokens, ${amounts.get('cost_micros', 0) / MICROS:g}"
            )
        case Kind.APPROVAL_REQUESTED:
            return f"{agent} asked a person about {tool}"
        case Kind.APPROVAL_DECIDED:
            return f"{about.by} chose to {fact('verdict')} {tool}: {outcome}"
        case Kind.APPROVAL_LAPSED:
            return f"an approval for {agent} is {outcome}"
        case Kind.BLOCK_REVIEWED:
            return f"{about.by} marked record {fact('refusal')} as a {outcome.replace('_', ' ')}"
        case Kind.DISABLED | Kind.ENABLED:
            return f"{about.by} {record.kind} " + (f"the agent {agent}" if agent else f"the user {record.user}")
        case Kind.BREAKER_CHANGED:
            return f"the breaker of {fact('peer')} is {outcome}"
    subject = agent or fact("name") or fact("policy")
    parts = (record.kind.replace("_", " "), subject, outcome, about.by and f"by {about.by}")
    return ", ".join(str(part) for part in parts if part)
