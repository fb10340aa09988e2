"""A tool's `max_calls` and `max_total`. They count over the whole task, so splitting a payment gains nothing."""

import math
from decimal import Decimal
from typing import Any

from broker.core.amounts import MICROS
from broker.core.arguments import flatten, reach
from broker.core.bounds import is_number
from broker.core.chain import Chain
from broker.core.ledger import Row
from broker.core.policy import Tool
from broker.core.reasons import Reason, Refusal


class Tally(Row, kw_only=True):
    kind = "tally:"
    calls: int = 0
    totals: dict[str, int] = {}  # in millionths


def of(chain: Chain, tool: str) -> Tally:
    key = f"{chain.task.id}-{tool}"
    return chain.ledger.get(Tally, key) or Tally(id=key)


def amounts_in(tool: Tool, args: dict[str, Any]) -> dict[str, int]:
    """What a call adds to each of the tool's totals."""
    amounts = {}
    for name in (*tool.max_total_micros, *tool.approval.unless_total_micros):
        values = flatten(reach(args, name))
        # A negative amount would buy room under the total, and a missing one could mean anything to the tool.
        if not values or not all(is_number(value) and value >= 0 for value in values):
            problem = f"{name} must be a number, and not negative"
            raise Refusal(Reason.ARGUMENT_NOT_ALLOWED, problem, hint=problem + ".")
        amounts[name] = sum(math.ceil(Decimal(str(value)) * MICROS) for value in values)
    return amounts


def exceeded(tally: Tally, amounts: dict[str, int], ceilings: dict[str, int]) -> str | None:
    return next((name for name, most in ceilings.items() if tally.totals.get(name, 0) + amounts[name] > most), None)


def check(tally: Tally, tool: Tool, amounts: dict[str, int]) -> None:
    if tool.max_calls is not None and tally.calls >= tool.max_calls:
        raise Refusal(
            Reason.TOOL_LIMIT_EXCEEDED, f"{tool.name} allows {tool.max_calls} calls a task", cause="max_calls"
        )
    if amounts and (name := exceeded(tally, amounts, tool.max_total_micros)):
        raise Refusal(Reason.TOOL_LIMIT_EXCEEDED, f"the task's total of {name} would pass its limit", cause="max_total")


def add(chain: Chain, tally: Tally, calls: int, amounts: dict[str, int]) -> None:
    tally.calls += calls
    for name, amount in amounts.items():
        tally.totals[name] = tally.totals.get(name, 0) + amount
    chain.ledger.put(tally)
