"""The flow table: whether an action runs or asks a person, given its tier, its reach and the task's labels."""

from collections.abc import Collection, Container
from typing import Any

from broker.core.chain import Chain
from broker.core.destinations import Named, Reach
from broker.core.labels import SENSITIVE, UNTRUSTED
from broker.core.policy import Policy, Tier
from broker.core.reasons import Reason, Refusal
from broker.core.state import Handoff

BULK_ITEMS = 10


def is_trifecta(tier: Tier, reach: Reach, labels: Collection[str]) -> bool:
    """Private data, untrusted content, and a way out."""
    way_out = tier is Tier.DESTRUCTIVE or (tier is Tier.EXTERNAL and reach is not Reach.TRUSTED)
    return way_out and UNTRUSTED in labels and SENSITIVE in labels


def why_ask(policy: Policy, tier: Tier, shared: bool, reach: Reach, labels: Collection[str]) -> list[str]:
    """Empty if the action may run unattended. Raises Refusal where the policy forbids it outright."""
    if is_trifecta(tier, reach, labels):
        if policy.trifecta == "deny":
            raise Refusal(
                Reason.FLOW_DENIED, "the task holds private data and untrusted content, and this is a way out"
            )
        return ["WARNING: this task has read both private data and untrusted content, and this action is a way out"]
    if tier is Tier.DESTRUCTIVE:
        return ["The tool is destructive"]
    if tier is Tier.EXTERNAL and reach is Reach.OTHER and UNTRUSTED in labels:
        return ["This task has read untrusted content, and the destination is neither trusted nor named by the user"]
    if tier is Tier.WRITE and shared and UNTRUSTED in labels and SENSITIVE in labels:
        return ["This task has read both private data and untrusted content, and others can see what this tool writes"]
    return []


def risks(tier: Tier, reach: Reach, labels: Collection[str], args: dict[str, Any], recipients: int) -> list[str]:
    present = {
        "possible_exfiltration": is_trifecta(tier, reach, labels),
        "outside_recipient": reach is not Reach.TRUSTED and (tier is Tier.EXTERNAL or recipients > 0),
        "bulk": recipients >= BULK_ITEMS or _has_long_list(args),
        "irreversible": tier is Tier.DESTRUCTIVE,
        "untrusted_context": UNTRUSTED in labels,
        "sensitive_data": SENSITIVE in labels,
    }
    return [risk for risk, applies in present.items() if applies]


def named_by_user(chain: Chain) -> Container[str]:
    if not chain.task.names_destinations:
        return frozenset()
    return Named(chain.ledger.need(Handoff, chain.task.id).goal)


def _has_long_list(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_long_list, value.values()))
    return isinstance(value, list) and (len(value) >= BULK_ITEMS or any(map(_has_long_list, value)))
