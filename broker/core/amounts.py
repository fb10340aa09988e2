"""What a budget counts. Amounts are integers, so that sums are exact; money is in millionths of a dollar."""

from typing import Self

import msgspec

MICROS = 1_000_000


class Amounts(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    steps: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost_micros: int = 0

    def __add__(self, other: Self) -> "Amounts":
        return Amounts(
            self.steps + other.steps,
            self.tool_calls + other.tool_calls,
            self.tokens + other.tokens,
            self.cost_micros + other.cost_micros,
        )

    def __sub__(self, other: Self) -> "Amounts":
        return Amounts(
            self.steps - other.steps,
            self.tool_calls - other.tool_calls,
            self.tokens - other.tokens,
            self.cost_micros - other.cost_micros,
        )

    def least(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(min, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


class Cap(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A ceiling that a parent or a policy puts on a child. None leaves that amount as the parent has it."""

    steps: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    cost_micros: int | None = None
    time_ms: int | None = None
