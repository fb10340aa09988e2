"""Reads a filter as people type it. A search that finds nothing must mean that nothing happened.

So a word that no record could have is refused. Whatever is in the log can always be searched for, even if today's
policy, or this release, no longer knows it.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args

from broker.core import outcomes, remote_state
from broker.core.amounts import Amounts
from broker.core.approvals import HANDOFF_PREFIX
from broker.core.authority import Authority
from broker.core.policy import Policy
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.files import unknown
from broker.store.log import LAST_POSITION, SHAPE, Log

_OF_PINS = [
    f"{pinned}_{step}" for pinned in ("card", "tool", "prompt") for step in ("seen", "refused", "approved", "revoked")
]
_OUTCOMES = {
    "attempts": "authorized refused replayed",
    "calls": " ".join(get_args(outcomes.How)),
    "approvals": "pending approved rejected expired withdrawn",
    "grants": "completed cancelled revoked deadline_exceeded peer_failed peer_declined too_many_refusals",
    "remote tasks": " ".join(get_args(remote_state.State)),
    "claims": "verified contradicted unverified",
    "breakers": "open half-open closed",
    "marks": "false_block right_block",
}
_CAUSES = {
    "budgets": " ".join((*Amounts.__struct_fields__, "time")),
    "limits": "calls max_calls max_total max_pending_approvals rate task_rate remote_reads",
    "checks": "gate sql push remote_context remote_ended remote_id",
    "operators": "disabled restore request retention",
    "cards": "alg_not_allowed bad_signature bad_type dual_name duplicate_key endpoint_mismatch endpoint_not_signed "
    "malformed malformed_signature no_usable_endpoint non_finite too_large unknown_kid unsigned unsigned_members "
    "unsupported_header",
}
_RECORDED_OTHERWISE = {
    Reason.APPROVAL_REQUIRED: "asking a person is no refusal; search for the outcome 'pending'",
    Reason.TOOL_TIMEOUT: "search for the outcome 'timed_out'",
    Reason.UNAUTHENTICATED: "a stranger cannot add to the audit log; see the broker's own log and metrics",
    Reason.NO_GATE: "such a call never reaches the broker",
    Reason.STALE_RULES: "the gate fetches the new rules and tries again",
}
_ALSO_CALLED = {
    "outcome": {"allowed": "authorized", "authorised": "authorized", "denied": "refused", "blocked": "refused"},
    "cause": {"cost": "cost_micros", "cost_usd": "cost_micros"},
}


def vocabulary(policy: Policy) -> dict[str, list[str]]:
    """What a new record could say, for each topic that has a closed set of values."""
    remote = [HANDOFF_PREFIX + name for name, agent in policy.agents.items() if agent.remote]
    words: dict[str, Sequence[str]] = {
        "kind": [*Kind, *_OF_PINS],
        "outcome": " ".join(_OUTCOMES.values()).split(),
        "agent": [*policy.agents],
        "tool": [*policy.tools, *remote],
        "reason": [reason for reason in Reason if reason not in _RECORDED_OTHERWISE],
        "cause": [*" ".join(_CAUSES.values()).split(), *(rule.name for rule in policy.rules)],
    }
    return {topic: sorted(set(map(str, each))) for topic, each in words.items()}


def resolved(log: Log, authority: Authority, typed: Mapping[str, Any], own_tenant: str | None) -> dict[str, Any]:
    """The same terms, spelled as the records spell them, and held to the auditor's own tenant. Raises Refusal."""
    terms = dict(typed)
    if terms.get("since", 0) >= terms.get("until", LAST_POSITION + 1):
        raise _invalid("the period is empty: its end must come after its start, and is not included")
    if closed := [topic for topic in SHAPE if topic in terms]:
        known = vocabulary(authority.policy)
        for topic in closed:
            if terms[topic] not in known[topic]:
                terms[topic] = _word(topic, terms[topic], {*known[topic], *log.values(topic, own_tenant)}, known)
    if own_tenant is not None:
        terms["tenant"] = own_tenant
    elif "tenant" in terms:
        terms["tenant"] = id_as_recorded(log, ["tenant"], terms["tenant"], None)
    for topic in terms.keys() & {"user", "by"}:
        terms[topic] = id_as_recorded(log, [topic], terms[topic], terms.get("tenant"))
    return terms


def id_as_recorded(log: Log, topics: Sequence[str], typed: str, tenant: str | None) -> str:
    """Any ID may be asked about. But `Alice` need not be `alice`, so if only the other has records, say so."""
    for spelling in dict.fromkeys((typed, typed.strip())):
        if any(_has_records(log, topic, spelling, tenant) for topic in topics):
            return spelling
    if hint := other_case(log, topics, typed.strip(), tenant):
        raise _invalid(f"no record has {typed!r}, and {hint}")
    return typed.strip()


def other_case(log: Log, topics: Sequence[str], typed: str, tenant: str | None) -> str:
    """A hint, if the ID has records in another letter case."""
    for topic in topics:
        for other in log.ids_like(topic, typed):
            if other != typed and _has_records(log, topic, other, tenant):
                return f"letter case counts in an ID; did you mean {other!r}?"
    return ""


def _has_records(log: Log, topic: str, value: str, tenant: str | None) -> bool:
    return log.has({topic: value} | ({} if tenant is None else {"tenant": tenant}))


def _word(topic: str, typed: str, choices: Collection[str], known: Mapping[str, list[str]]) -> str:
    if typed.strip() in choices:
        return typed.strip()
    plain = _plain(typed)
    alike = sorted(choice for choice in choices if _plain(choice) == plain)
    if len(alike) > 1:
        raise _invalid(f"the {topic} {typed!r} could be {' or '.join(map(repr, alike))}")
    if meant := alike[0] if alike else _ALSO_CALLED.get(topic, {}).get(plain):
        return meant
    if plain in _RECORDED_OTHERWISE and topic in ("reason", "outcome"):
        raise _invalid(f"no record has the {topic} {plain!r}: {_RECORDED_OTHERWISE[Reason(plain)]}")
    if elsewhere := [other for other, words in known.items() if plain in map(_plain, words)]:
        raise _invalid(f"unknown {topic} {typed!r}; search for it by {' or '.join(elsewhere)}")
    if topic == "tool":
        raise _invalid(
            f"{unknown(topic, typed, choices)} (attempts at a made-up tool are under the reason 'tool_not_allowed')"
        )
    raise _invalid(unknown(topic, typed, choices))


def _plain(word: str) -> str:
    return re.sub(r"[\s_-]+", "_", word.strip().casefold())


def _invalid(detail: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, detail)
