"""The search form, read into a filter."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from typing import NamedTuple

from broker.audit.events import Filter
from broker.config.console import HOUR_MS
from broker.core.reasons import Reason, Refusal


class Period(NamedTuple):
    name: str
    ms: int


DAY_MS = 24 * HOUR_MS
PERIODS = {
    "1h": Period("hour", HOUR_MS),
    "24h": Period("24 hours", DAY_MS),
    "7d": Period("7 days", 7 * DAY_MS),
    "30d": Period("30 days", 30 * DAY_MS),
}
EXACT = ("tenant", "user", "agent", "tool", "kind", "outcome", "reason", "cause", "by")
FIELDS = (*EXACT, "period", "from", "to")


def period_of(query: Mapping[str, str]) -> str:
    period = query.get("period", "")
    if period and period not in PERIODS:
        raise Refusal(Reason.INVALID_REQUEST, f"the period is one of {', '.join(PERIODS)}")
    return period


def filter_of(query: Mapping[str, str], now: int) -> Filter:
    period = period_of(query)
    since = max(now - PERIODS[period].ms if period else 0, _midnight(query["from"]) if query.get("from") else 0)
    until = _midnight(query["to"]) + DAY_MS if query.get("to") else 0
    return Filter(**{name: query.get(name, "").strip() for name in EXACT}, since=since, until=until)


def whole_number(text: str, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise Refusal(Reason.INVALID_REQUEST, f"{what} is not a whole number")
    return int(text)


def _midnight(day: str) -> int:
    try:
        return max(0, int(datetime.combine(date.fromisoformat(day.strip()), time(), UTC).timestamp()) * 1000)
    except ValueError:
        raise Refusal(Reason.INVALID_REQUEST, "write a date as 2030-01-31") from None
