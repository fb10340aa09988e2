"""The `tools` and `rules` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from broker.core.jsontext import MAX_BYTES
from broker.core.limits import ArgumentLimits, Limit
from broker.core.policy import MINUTE_MS, ApprovalRule, Label, Rule, Tier, Tool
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
    SecretModel,
    Section,
    given,
)
from broker.policy.mcp import ServedField
from broker.policy.sandbox import ARGUMENTS, ToolSandboxModel
from broker.policy.sql import SqlModel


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
    repeatable: bool | None = None
    """True if the same call twice in a task means two runs, as with a build. Otherwise the second is a retry."""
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
    mcp: ServedField | None = None
    """The server in `mcp_servers` that the gateway calls for it."""
    sandbox: ToolSandboxModel | None = None
    """It runs code, in the sandbox."""
    sql: SqlModel | None = None
    """It takes a query, which the SQL guard checks and rewrites."""

    @model_validator(mode="after")
    def _runs_in_one_place(self) -> Self:
        if self.mcp and self.sandbox:
            raise Fault(("sandbox",), "give either `mcp` or `sandbox`; a server has its own `sandbox` key")
        if self.mcp and self.secret:
            raise Fault(("secret",), "give the server a `credential` or `secrets`")
        if self.sandbox and self.secret:
            raise Fault(("secret",), "code in the sandbox gets no credentials")
        if self.sandbox and self.sandbox.network and self.tier in (Tier.READ, Tier.WRITE):
            raise Fault(("tier",), "code with `network` is a way out: write external or destructive")
        if self.sandbox and self.sandbox.writable and self.tier is Tier.READ:
            raise Fault(("tier",), "code with a `writable` workspace does more than read")
        return self

    @model_validator(mode="after")
    def _injects_whole_arguments(self) -> Self:
        for name in self.inject:
            if "." in name:
                raise Fault(("inject", name), "only a top-level argument can be injected")
        return self

    def _run_limits(self) -> dict[str, Any]:
        limits = given(self, "max_result_bytes", timeout_ms="timeout")
        if self.sandbox:  # it stops the code itself, and should have time to say so
            time_ms = self.sandbox.build(self.timeout).settings.time_ms
            return {"max_result_bytes": MAX_BYTES, **limits, "timeout_ms": time_ms + MINUTE_MS}
        return {"timeout_ms": MINUTE_MS, **limits} if self.mcp else limits

    def build(self, name: str) -> Tool:
        sandbox, schema = self.sandbox, self.schema_
        if sandbox and schema is None:
            arguments = ARGUMENTS[sandbox.runs]
            schema = {"type": "object", "properties": arguments, "required": list(arguments)}
        args, sql = build_limits(self.args), self.sql.build() if self.sql else None
        if sql:  # as a limit, so that a column added later is not opened to a live grant
            args &= ArgumentLimits({sql.argument: Limit(tables=sql.all_columns())})
        from_outside = self.mcp or (sandbox and sandbox.network)
        return Tool(
            name=name,
            tier=Tier.DESTRUCTIVE if sandbox and sandbox.unsafe_unconfined else self.tier,
            returns=self.returns | {"untrusted"} if from_outside else self.returns,
            repeatable=bool(sandbox and not sandbox.network) if self.repeatable is None else self.repeatable,
            args=args,
            sql=sql,
            schema=schema,
            approval=self.approval.build() if self.approval else ApprovalRule(),
            secret=self.secret.build() if self.secret else None,
            **given(self, "inject", "destinations", "shared", "max_calls", "rate", "channels", "redact", "result"),
            **given(self, max_total_micros="max_total") | self._run_limits(),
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
