"""The `tools` and `rules` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from broker.core.jsontext import MAX_BYTES
from broker.core.limits import ArgumentLimits
from broker.core.policy import ApprovalRule, Label, Rule, Secret, Tier, Tool
from broker.core.rulebook import FACTS
from broker.files import DurationMs, Fault, RateField, unknown
from broker.policy.arguments import ArgumentsModel, LimitModel, build_limits
from broker.policy.fields import (
    NOT_BOOLEAN,
    ArgumentName,
    Count,
    JsonSchema,
    Micros,
    Name,
    Section,
    VariableName,
    given,
)


class WaiverModel(LimitModel):
    max_total: Micros | None = None
    """The argument's sum over the task, this call included."""


class ApprovalModel(Section):
    required: bool = True
    """False asks only when the flow rules do, and just sets who may answer."""
    unless: Annotated[dict[ArgumentName, WaiverModel], Field(min_length=1)] | None = None
    """No approval is needed when all of this holds."""
    not_requester: bool = False
    reviewers: Annotated[int, Field(ge=1, le=10), NOT_BOOLEAN] = 1
    expires: DurationMs | None = None

    @model_validator(mode="after")
    def _waives_something(self) -> Self:
        if self.unless and not self.required:
            raise Fault(("unless",), "has no effect together with `required: false`")
        return self

    def build(self) -> ApprovalRule:
        waivers = sorted((self.unless or {}).items())
        return ApprovalRule(
            required=self.required,
            unless_args=ArgumentLimits({name: waiver.build() for name, waiver in waivers}) if waivers else None,
            unless_total_micros={name: waiver.max_total for name, waiver in waivers if waiver.max_total is not None},
            **given(self, "not_requester", "reviewers", expires_ms="expires"),
        )


def _approval(value: Any) -> Any:
    if isinstance(value, str) and value.lower() == "always":
        return {}
    if not isinstance(value, dict):
        raise ValueError("expected `always`, or a mapping with keys such as `unless` and `not_requester`")
    return value


Approval = Annotated[
    ApprovalModel, BeforeValidator(_approval, json_schema_input_type=Literal["always"] | ApprovalModel)
]


class SecretModel(Section):
    """Where the broker reads a credential. The value never stands in a policy."""

    env: VariableName | None = None
    file: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give either `env` or `file`")
        return self

    def build(self) -> Secret:
        return Secret(**given(self, "env", "file"))


def _fact(name: str) -> str:
    if name not in FACTS:
        raise ValueError(unknown("fact", name, FACTS))
    return name


Fact = Annotated[str, AfterValidator(_fact), Field(json_schema_extra={"enum": list(FACTS)})]


class ToolModel(Section):
    tier: Tier
    returns: frozenset[Label]
    """What the result may contain. Write [] for neither."""
    args: ArgumentsModel = Field(default_factory=dict)
    schema_: JsonSchema | None = Field(None, alias="schema")
    inject: dict[ArgumentName, Fact] = Field(default_factory=dict)
    """Arguments that come from the grant. A call that gives one is refused."""
    destinations: dict[ArgumentName, Literal["email", "url", "name"]] = Field(default_factory=dict)
    """The arguments that say where an external call goes."""
    shared: bool = True
    """False if only the user can read what this tool writes."""
    approval: Approval | None = None
    max_calls: Count | None = None
    """In one task."""
    max_total: dict[ArgumentName, Micros] = Field(default_factory=dict)
    """An argument's sum over one task."""
    rate: RateField = None
    """Calls per user, across tasks."""
    timeout: DurationMs | None = None
    channels: frozenset[Name] | None = None
    """Only tasks that came in through one of these may call it."""
    secret: SecretModel | None = None
    redact: tuple[ArgumentName, ...] = ()
    """Masked in the audit text and in results."""
    result: JsonSchema | None = None
    max_result_bytes: Annotated[int, Field(ge=1, le=MAX_BYTES), NOT_BOOLEAN] | None = None

    @model_validator(mode="after")
    def _injects_whole_arguments(self) -> Self:
        for name in self.inject:
            if "." in name:
                raise Fault(("inject", name), "only a top-level argument can be injected")
        return self

    def build(self, name: str) -> Tool:
        return Tool(
            name=name,
            tier=self.tier,
            returns=self.returns,
            args=build_limits(self.args),
            schema=self.schema_,
            approval=self.approval.build() if self.approval else ApprovalRule(),
            secret=self.secret.build() if self.secret else None,
            **given(self, "inject", "destinations", "shared", "max_calls", "rate", "channels", "redact", "result"),
            **given(self, "max_result_bytes", max_total_micros="max_total", timeout_ms="timeout"),
        )


class RuleModel(Section):
    """An extra restriction that can be tried before it bites."""

    tools: Annotated[tuple[str, ...], Field(min_length=1)]
    args: Annotated[ArgumentsModel, Field(min_length=1)] | None = None
    """What calls in scope must meet. Without it, every one of them breaks the rule."""
    agents: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    roles: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    then: Literal["deny", "ask"] = "deny"
    mode: Literal["shadow", "flag", "block"] = "block"

    def build(self, name: str) -> Rule:
        return Rule(
            name=name,
            tools=frozenset(self.tools),
            args=build_limits(self.args) if self.args else None,
            agents=frozenset(self.agents) if self.agents else None,
            roles=frozenset(self.roles) if self.roles else None,
            then=self.then,
            mode=self.mode,
        )
