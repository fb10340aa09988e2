from broker.v1 import reason_pb2 as _reason_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Budget(_message.Message):
    __slots__ = ("steps", "tool_calls", "tokens", "cost_micros", "time_ms")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALLS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_MICROS_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    steps: int
    tool_calls: int
    tokens: int
    cost_micros: int
    time_ms: int
    def __init__(self, steps: _Optional[int] = ..., tool_calls: _Optional[int] = ..., tokens: _Optional[int] = ..., cost_micros: _Optional[int] = ..., time_ms: _Optional[int] = ...) -> None: ...

class Handoff(_message.Message):
    __slots__ = ("goal", "user", "constraints_json", "budget", "input_json")
    GOAL_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINTS_JSON_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    goal: str
    user: str
    constraints_json: str
    budget: Budget
    input_json: str
    def __init__(self, goal: _Optional[str] = ..., user: _Optional[str] = ..., constraints_json: _Optional[str] = ..., budget: _Optional[_Union[Budget, _Mapping]] = ..., input_json: _Optional[str] = ...) -> None: ...

class StartTaskRequest(_message.Message):
    __slots__ = ("id", "user_token", "request", "conversation", "labels", "channel", "traceparent", "budget")
    ID_FIELD_NUMBER: _ClassVar[int]
    USER_TOKEN_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    id: str
    user_token: str
    request: str
    conversation: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    channel: str
    traceparent: str
    budget: Budget
    def __init__(self, id: _Optional[str] = ..., user_token: _Optional[str] = ..., request: _Optional[str] = ..., conversation: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., channel: _Optional[str] = ..., traceparent: _Optional[str] = ..., budget: _Optional[_Union[Budget, _Mapping]] = ...) -> None: ...

class GrantRequest(_message.Message):
    __slots__ = ("grant",)
    GRANT_FIELD_NUMBER: _ClassVar[int]
    grant: str
    def __init__(self, grant: _Optional[str] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("token", "id", "trace_id", "chain", "tenant", "handoff", "rules_digest", "facts", "delegates_to", "trusted_hosts", "ungated", "isolated")
    class FactsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class UngatedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: ToolNames
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[ToolNames, _Mapping]] = ...) -> None: ...
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    CHAIN_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    HANDOFF_FIELD_NUMBER: _ClassVar[int]
    RULES_DIGEST_FIELD_NUMBER: _ClassVar[int]
    FACTS_FIELD_NUMBER: _ClassVar[int]
    DELEGATES_TO_FIELD_NUMBER: _ClassVar[int]
    TRUSTED_HOSTS_FIELD_NUMBER: _ClassVar[int]
    UNGATED_FIELD_NUMBER: _ClassVar[int]
    ISOLATED_FIELD_NUMBER: _ClassVar[int]
    token: str
    id: str
    trace_id: str
    chain: _containers.RepeatedScalarFieldContainer[str]
    tenant: str
    handoff: Handoff
    rules_digest: str
    facts: _containers.ScalarMap[str, str]
    delegates_to: _containers.RepeatedScalarFieldContainer[str]
    trusted_hosts: _containers.RepeatedScalarFieldContainer[str]
    ungated: _containers.MessageMap[str, ToolNames]
    isolated: bool
    def __init__(self, token: _Optional[str] = ..., id: _Optional[str] = ..., trace_id: _Optional[str] = ..., chain: _Optional[_Iterable[str]] = ..., tenant: _Optional[str] = ..., handoff: _Optional[_Union[Handoff, _Mapping]] = ..., rules_digest: _Optional[str] = ..., facts: _Optional[_Mapping[str, str]] = ..., delegates_to: _Optional[_Iterable[str]] = ..., trusted_hosts: _Optional[_Iterable[str]] = ..., ungated: _Optional[_Mapping[str, ToolNames]] = ..., isolated: _Optional[bool] = ...) -> None: ...

class Rules(_message.Message):
    __slots__ = ("digest", "rules")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    digest: str
    rules: bytes
    def __init__(self, digest: _Optional[str] = ..., rules: _Optional[bytes] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("remaining", "labels", "approvals", "open_jobs")
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    APPROVALS_FIELD_NUMBER: _ClassVar[int]
    OPEN_JOBS_FIELD_NUMBER: _ClassVar[int]
    remaining: Budget
    labels: _containers.RepeatedScalarFieldContainer[str]
    approvals: _containers.RepeatedCompositeFieldContainer[PendingApproval]
    open_jobs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, remaining: _Optional[_Union[Budget, _Mapping]] = ..., labels: _Optional[_Iterable[str]] = ..., approvals: _Optional[_Iterable[_Union[PendingApproval, _Mapping]]] = ..., open_jobs: _Optional[_Iterable[str]] = ...) -> None: ...

class PendingApproval(_message.Message):
    __slots__ = ("id", "agent", "action", "state")
    ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    id: str
    agent: str
    action: str
    state: str
    def __init__(self, id: _Optional[str] = ..., agent: _Optional[str] = ..., action: _Optional[str] = ..., state: _Optional[str] = ...) -> None: ...

class Claim(_message.Message):
    __slots__ = ("text", "tool", "args_json", "result_json", "verdict")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ARGS_JSON_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    text: str
    tool: str
    args_json: str
    result_json: str
    verdict: str
    def __init__(self, text: _Optional[str] = ..., tool: _Optional[str] = ..., args_json: _Optional[str] = ..., result_json: _Optional[str] = ..., verdict: _Optional[str] = ...) -> None: ...

class FinishRequest(_message.Message):
    __slots__ = ("grant", "result_json", "failure", "declined", "claims")
    GRANT_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    DECLINED_FIELD_NUMBER: _ClassVar[int]
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    grant: str
    result_json: str
    failure: str
    declined: str
    claims: _containers.RepeatedCompositeFieldContainer[Claim]
    def __init__(self, grant: _Optional[str] = ..., result_json: _Optional[str] = ..., failure: _Optional[str] = ..., declined: _Optional[str] = ..., claims: _Optional[_Iterable[_Union[Claim, _Mapping]]] = ...) -> None: ...

class ToolNames(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class DelegateRequest(_message.Message):
    __slots__ = ("grant", "id", "agent", "handoff", "tools")
    GRANT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    HANDOFF_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    grant: str
    id: str
    agent: str
    handoff: Handoff
    tools: ToolNames
    def __init__(self, grant: _Optional[str] = ..., id: _Optional[str] = ..., agent: _Optional[str] = ..., handoff: _Optional[_Union[Handoff, _Mapping]] = ..., tools: _Optional[_Union[ToolNames, _Mapping]] = ...) -> None: ...

class JobRequest(_message.Message):
    __slots__ = ("grant", "id", "wait_ms")
    GRANT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    grant: str
    id: str
    wait_ms: int
    def __init__(self, grant: _Optional[str] = ..., id: _Optional[str] = ..., wait_ms: _Optional[int] = ...) -> None: ...

class ReplyRequest(_message.Message):
    __slots__ = ("grant", "id", "reply_id", "text", "input_json")
    GRANT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    REPLY_ID_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    grant: str
    id: str
    reply_id: str
    text: str
    input_json: str
    def __init__(self, grant: _Optional[str] = ..., id: _Optional[str] = ..., reply_id: _Optional[str] = ..., text: _Optional[str] = ..., input_json: _Optional[str] = ...) -> None: ...

class CheckClaimRequest(_message.Message):
    __slots__ = ("grant", "id", "claim", "call_id", "holds")
    GRANT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    HOLDS_FIELD_NUMBER: _ClassVar[int]
    grant: str
    id: str
    claim: int
    call_id: str
    holds: bool
    def __init__(self, grant: _Optional[str] = ..., id: _Optional[str] = ..., claim: _Optional[int] = ..., call_id: _Optional[str] = ..., holds: _Optional[bool] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "agent", "grant", "reason", "result_json", "message", "claims", "approval_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    GRANT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    agent: str
    grant: str
    reason: _reason_pb2.Reason
    result_json: str
    message: str
    claims: _containers.RepeatedCompositeFieldContainer[Claim]
    approval_id: str
    def __init__(self, id: _Optional[str] = ..., agent: _Optional[str] = ..., grant: _Optional[str] = ..., reason: _Optional[_Union[_reason_pb2.Reason, str]] = ..., result_json: _Optional[str] = ..., message: _Optional[str] = ..., claims: _Optional[_Iterable[_Union[Claim, _Mapping]]] = ..., approval_id: _Optional[str] = ...) -> None: ...

class AdmitRequest(_message.Message):
    __slots__ = ("grant", "tool", "args_json", "id", "attempt", "rules_digest", "local_refusal", "local_detail")
    GRANT_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ARGS_JSON_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    RULES_DIGEST_FIELD_NUMBER: _ClassVar[int]
    LOCAL_REFUSAL_FIELD_NUMBER: _ClassVar[int]
    LOCAL_DETAIL_FIELD_NUMBER: _ClassVar[int]
    grant: str
    tool: str
    args_json: str
    id: str
    attempt: str
    rules_digest: str
    local_refusal: _reason_pb2.Reason
    local_detail: str
    def __init__(self, grant: _Optional[str] = ..., tool: _Optional[str] = ..., args_json: _Optional[str] = ..., id: _Optional[str] = ..., attempt: _Optional[str] = ..., rules_digest: _Optional[str] = ..., local_refusal: _Optional[_Union[_reason_pb2.Reason, str]] = ..., local_detail: _Optional[str] = ...) -> None: ...

class Admission(_message.Message):
    __slots__ = ("call_id", "run", "args_json", "result_json", "secret", "flags")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    ARGS_JSON_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    run: int
    args_json: str
    result_json: str
    secret: str
    flags: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, call_id: _Optional[str] = ..., run: _Optional[int] = ..., args_json: _Optional[str] = ..., result_json: _Optional[str] = ..., secret: _Optional[str] = ..., flags: _Optional[_Iterable[str]] = ...) -> None: ...

class ReportRequest(_message.Message):
    __slots__ = ("grant", "call_id", "run", "outcome", "result_json", "result_digest", "error", "notes_json", "stopped_run")
    class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        OUTCOME_UNSPECIFIED: _ClassVar[ReportRequest.Outcome]
        OUTCOME_DONE: _ClassVar[ReportRequest.Outcome]
        OUTCOME_FAILED: _ClassVar[ReportRequest.Outcome]
        OUTCOME_UNKNOWN: _ClassVar[ReportRequest.Outcome]
        OUTCOME_TIMED_OUT: _ClassVar[ReportRequest.Outcome]
        OUTCOME_INVALID_RESULT: _ClassVar[ReportRequest.Outcome]
    OUTCOME_UNSPECIFIED: ReportRequest.Outcome
    OUTCOME_DONE: ReportRequest.Outcome
    OUTCOME_FAILED: ReportRequest.Outcome
    OUTCOME_UNKNOWN: ReportRequest.Outcome
    OUTCOME_TIMED_OUT: ReportRequest.Outcome
    OUTCOME_INVALID_RESULT: ReportRequest.Outcome
    GRANT_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    RESULT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    NOTES_JSON_FIELD_NUMBER: _ClassVar[int]
    STOPPED_RUN_FIELD_NUMBER: _ClassVar[int]
    grant: str
    call_id: str
    run: int
    outcome: ReportRequest.Outcome
    result_json: str
    result_digest: str
    error: str
    notes_json: str
    stopped_run: int
    def __init__(self, grant: _Optional[str] = ..., call_id: _Optional[str] = ..., run: _Optional[int] = ..., outcome: _Optional[_Union[ReportRequest.Outcome, str]] = ..., result_json: _Optional[str] = ..., result_digest: _Optional[str] = ..., error: _Optional[str] = ..., notes_json: _Optional[str] = ..., stopped_run: _Optional[int] = ...) -> None: ...

class FollowApprovalRequest(_message.Message):
    __slots__ = ("grant", "approval_id", "wait_ms", "preview")
    GRANT_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_ID_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_FIELD_NUMBER: _ClassVar[int]
    grant: str
    approval_id: str
    wait_ms: int
    preview: str
    def __init__(self, grant: _Optional[str] = ..., approval_id: _Optional[str] = ..., wait_ms: _Optional[int] = ..., preview: _Optional[str] = ...) -> None: ...

class SpendRequest(_message.Message):
    __slots__ = ("grant", "id", "tokens", "cost_micros")
    GRANT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_MICROS_FIELD_NUMBER: _ClassVar[int]
    grant: str
    id: str
    tokens: int
    cost_micros: int
    def __init__(self, grant: _Optional[str] = ..., id: _Optional[str] = ..., tokens: _Optional[int] = ..., cost_micros: _Optional[int] = ...) -> None: ...
