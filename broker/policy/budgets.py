"""The `limits` and `breaker` sections. A key that is left out keeps the value that it would have had."""

from typing import Annotated, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from broker.core.amounts import Cap
from broker.core.policy import BreakerSettings, TaskLimits
from broker.files import DurationMs, Fault, RateField
from broker.policy.fields import NOT_BOOLEAN, Count, Micros, Positive, Section, given


class BudgetModel(Section):
    steps: Count | None = None
    tool_calls: Count | None = None
    tokens: Count | None = None
    cost_usd: Micros | None = None
    time: DurationMs | None = None

    def build(self) -> Cap:
        return Cap(self.steps, self.tool_calls, self.tokens, self.cost_usd, self.time)


class LimitsModel(Section):
    max_depth: Annotated[int, Field(ge=0, le=32), NOT_BOOLEAN] | None = None
    """Hops below the entry agent."""
    max_fan_out: Count | None = None
    """Delegations open at once under one grant."""
    max_delegations: Count | None = None
    """In a whole task."""
    budget: BudgetModel | None = None
    max_lifetime: DurationMs | None = None
    """A task's hard end, time spent waiting for a person included."""
    max_refusals: Positive | None = None
    """Refusals that end a grant."""
    max_pending_approvals: Count | None = None
    task_rate: RateField = None
    """Tasks that one user may start."""
    max_repeats: Positive | None = None
    """Calls in a row that bring nothing new."""
    max_idle_steps: Positive | None = None
    """Model steps in a row without a call or a delegation."""

    def over(self, base: TaskLimits) -> TaskLimits:
        budget = self.budget or BudgetModel()
        return replace(
            base,
            budget=replace(base.budget, **given(budget, "steps", "tool_calls", "tokens", cost_micros="cost_usd")),
            **given(budget, time_ms="time"),
            **given(self, "max_depth", "max_fan_out", "max_delegations", "max_refusals", "max_pending_approvals"),
            **given(self, "task_rate", "max_repeats", "max_idle_steps", max_lifetime_ms="max_lifetime"),
        )


class BreakerModel(Section):
    failures: Positive | None = None
    """Failures in a row that open a peer's breaker."""
    window: Annotated[int, Field(ge=1, le=1000), NOT_BOOLEAN] | None = None
    """How many of the latest outcomes `failures_in_window` looks at."""
    failures_in_window: Positive | None = None
    reset_after: DurationMs | None = None

    @model_validator(mode="after")
    def _can_trip(self) -> Self:
        settings = self.build()
        if settings.failures_in_window > settings.window:
            cause = f"{settings.failures_in_window} failures do not fit in a window of {settings.window}"
            raise Fault(("failures_in_window",), cause)
        return self

    def build(self) -> BreakerSettings:
        return BreakerSettings(**given(self, "failures", "window", "failures_in_window", reset_after_ms="reset_after"))
