"""Limits in words, for reports."""

import json
from collections.abc import Iterable
from typing import Any

from broker.core.limits import ArgumentLimits


def limits_text(limits: ArgumentLimits) -> str:
    """Such as `amount_usd: min 0, max 30; queue: one_of [it, facilities]`."""
    described = limits.describe()
    parts = [f"{name}: {', '.join(map(_rule, rules.items())) or 'required'}" for name, rules in described.items()]
    return "; ".join(parts) or "no argument limits"


def alternatives_text(alternatives: Iterable[ArgumentLimits]) -> str:
    return "  OR  ".join(map(limits_text, alternatives))


def _rule(rule: tuple[str, Any]) -> str:
    kind, setting = rule
    return kind if kind == "optional" else f"{kind} {_value(setting)}"


def _value(setting: Any) -> str:
    if isinstance(setting, list):
        return f"[{', '.join(map(_value, setting))}]"
    return setting if isinstance(setting, str) else json.dumps(setting)
