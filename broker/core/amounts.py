"""What a budget counts. Amounts are integers, so that sums are exact; money is in millionths of a dollar."""

from typing import Self

import msgspec

MICROS = 1_000_000


class Amounts(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    steps: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost_micros: int = 0

    def __add__(self, other: Self) -> Amounts:
        return Amounts(
            self.steps + other.steps,
            self.tool_calls + other.tool_calls,
            self.tokens + other.tokens,
            self.cost_micros + other.cost_micros,
        )

    def __sub__(self, other: Self) -> Amounts:
        return Amounts(
            self.steps - other.steps,
            self.tool_calls - other.tool_calls,
            self.tokens - other.tokens,
            self.cost_micros - other.cost_micros,
        )

    def least(self, other: Amounts) -> Amounts:
        # Every decision comes here, and `min` takes five times as long.
        return Amounts(
            self.steps if self.steps < other.steps else other.steps,
            self.tool_calls if self.tool_calls < other.tool_calls else other.tool_calls,
            self.tokens if self.tokens < other.tokens else other.tokens,
            self.cost_micros if self.cost_micros < other.cost_micros else other.cost_micros,
        )


class Cap(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A ceiling that a parent or a policy puts on a child. None leaves that amount as the parent has it."""

    steps: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    cost_micros: int | None = None
    time_ms: int | None = None

    def within(self, time_ms: int) -> int:
        return time_ms if self.time_ms is None else min(time_ms, self.time_ms)
