"""Refusals are recorded, and an agent that collects too many loses its grant. No caller can fill the log with them."""

from contextlib import suppress
from typing import Any

from broker.core import endings, jsontext, rates
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.policy import MINUTE_MS, Rate
from broker.core.principals import User
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.redaction import masked

RECORDED_ARGUMENT_CHARS = 16_384
RECORDED_NAME_CHARS = 256
RECORDED_WITHOUT_A_TASK = Rate(60, MINUTE_MS)  # for each agent
_NOT_HELD_AGAINST_IT = (Reason.APPROVAL_REQUIRED, Reason.STALE_RULES)


def record(chain: Chain, refusal: Refusal, action: str, target: str = "", args: str = "") -> None:
    """`target` is the tool or agent that was asked for, and `args` the JSON that went with it."""
    grant, policy = chain.grant, chain.authority.policy
    if refusal.reason in _NOT_HELD_AGAINST_IT or (not grant.open and grant.refusals > chain.limits.max_refusals):
        return
    grant.refusals += 1
    chain.ledger.put(grant)
    facts, text = _describe(refusal, action)
    if action == "call" and target in policy.tools:
        facts["tool"] = target
    elif action != "call" and target in policy.agents:
        facts["peer"] = target
    elif target:
        text["name"] = target[:RECORDED_NAME_CHARS]
    if 0 < len(args) <= RECORDED_ARGUMENT_CHARS:
        with suppress(Refusal):  # what cannot be parsed cannot be redacted, so it is left out
            text["args"] = masked(jsontext.decode(args.encode(), "", refusal.reason), chain.authority.redacted_names)
    chain.record(Kind.REFUSED, facts, text)
    if grant.refusals >= chain.limits.max_refusals:
        endings.end(chain, Reason.TOO_MANY_REFUSALS)


def require_holder(chain: Chain, agent: str, action: str) -> None:
    """An intruder's attempts are recorded in the task, but not held against the grant's rightful holder."""
    if agent == chain.grant.agent:
        return
    refusal = Refusal(Reason.WRONG_HOLDER, f"this grant was not issued to {agent}")
    if chain.task.intrusions < chain.limits.max_refusals:
        chain.task.intrusions += 1
        chain.record(Kind.REFUSED, *_describe(refusal, action), agent=agent)
    raise refusal


def record_without_task(ledger: Ledger, refusal: Refusal, action: str, agent: str, user: User | None) -> None:
    key = f"refused:{agent}"
    if rates.has_room(ledger, key, RECORDED_WITHOUT_A_TASK):
        rates.count(ledger, key, RECORDED_WITHOUT_A_TASK)
        tenant, user_id = (user.tenant, user.id) if user else ("", "")
        ledger.record_system(Kind.REFUSED, *_describe(refusal, action), tenant=tenant, user=user_id, agent=agent)


def _describe(refusal: Refusal, action: str) -> tuple[dict[str, Any], dict[str, Any]]:
    facts = {"action": action, "reason": refusal.reason}
    return facts | {"cause": refusal.cause} if refusal.cause else facts, {"detail": refusal.detail}
