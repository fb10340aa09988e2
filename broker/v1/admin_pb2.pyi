from broker.v1 import broker_pb2 as _broker_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ListApprovalsRequest(_message.Message):
    __slots__ = ("after",)
    AFTER_FIELD_NUMBER: _ClassVar[int]
    after: str
    def __init__(self, after: _Optional[str] = ...) -> None: ...

class Approvals(_message.Message):
    __slots__ = ("approvals", "next")
    APPROVALS_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    approvals: _containers.RepeatedCompositeFieldContainer[Approval]
    next: str
    def __init__(self, approvals: _Optional[_Iterable[_Union[Approval, _Mapping]]] = ..., next: _Optional[str] = ...) -> None: ...

class ApprovalRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class Approval(_message.Message):
    __slots__ = ("id", "state", "trace_id", "tenant", "user", "chain", "action", "args_json", "payload", "why", "risks", "labels", "preview", "request", "approved_by", "reviewers", "not_requester", "edited", "created_at", "expires_at")
    ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    CHAIN_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    ARGS_JSON_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    RISKS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    APPROVED_BY_FIELD_NUMBER: _ClassVar[int]
    REVIEWERS_FIELD_NUMBER: _ClassVar[int]
    NOT_REQUESTER_FIELD_NUMBER: _ClassVar[int]
    EDITED_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    id: str
    state: str
    trace_id: str
    tenant: str
    user: str
    chain: _containers.RepeatedScalarFieldContainer[str]
    action: str
    args_json: str
    payload: str
    why: _containers.RepeatedScalarFieldContainer[str]
    risks: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.RepeatedScalarFieldContainer[str]
    preview: str
    request: str
    approved_by: _containers.RepeatedScalarFieldContainer[str]
    reviewers: int
    not_requester: bool
    edited: bool
    created_at: int
    expires_at: int
    def __init__(self, id: _Optional[str] = ..., state: _Optional[str] = ..., trace_id: _Optional[str] = ..., tenant: _Optional[str] = ..., user: _Optional[str] = ..., chain: _Optional[_Iterable[str]] = ..., action: _Optional[str] = ..., args_json: _Optional[str] = ..., payload: _Optional[str] = ..., why: _Optional[_Iterable[str]] = ..., risks: _Optional[_Iterable[str]] = ..., labels: _Optional[_Iterable[str]] = ..., preview: _Optional[str] = ..., request: _Optional[str] = ..., approved_by: _Optional[_Iterable[str]] = ..., reviewers: _Optional[int] = ..., not_requester: _Optional[bool] = ..., edited: _Optional[bool] = ..., created_at: _Optional[int] = ..., expires_at: _Optional[int] = ...) -> None: ...

class DecideApprovalRequest(_message.Message):
    __slots__ = ("id", "verdict", "args_json", "payload", "note")
    class Verdict(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        VERDICT_UNSPECIFIED: _ClassVar[DecideApprovalRequest.Verdict]
        VERDICT_APPROVE: _ClassVar[DecideApprovalRequest.Verdict]
        VERDICT_EDIT: _ClassVar[DecideApprovalRequest.Verdict]
        VERDICT_REJECT: _ClassVar[DecideApprovalRequest.Verdict]
    VERDICT_UNSPECIFIED: DecideApprovalRequest.Verdict
    VERDICT_APPROVE: DecideApprovalRequest.Verdict
    VERDICT_EDIT: DecideApprovalRequest.Verdict
    VERDICT_REJECT: DecideApprovalRequest.Verdict
    ID_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    ARGS_JSON_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    id: str
    verdict: DecideApprovalRequest.Verdict
    args_json: str
    payload: str
    note: str
    def __init__(self, id: _Optional[str] = ..., verdict: _Optional[_Union[DecideApprovalRequest.Verdict, str]] = ..., args_json: _Optional[str] = ..., payload: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class TaskRequest(_message.Message):
    __slots__ = ("trace_id",)
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    trace_id: str
    def __init__(self, trace_id: _Optional[str] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("trace_id", "tenant", "user", "labels", "grants", "unsettled_calls")
    class Holder(_message.Message):
        __slots__ = ("grant_id", "agent", "state", "used", "cap")
        GRANT_ID_FIELD_NUMBER: _ClassVar[int]
        AGENT_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        USED_FIELD_NUMBER: _ClassVar[int]
        CAP_FIELD_NUMBER: _ClassVar[int]
        grant_id: str
        agent: str
        state: str
        used: _broker_pb2.Budget
        cap: _broker_pb2.Budget
        def __init__(self, grant_id: _Optional[str] = ..., agent: _Optional[str] = ..., state: _Optional[str] = ..., used: _Optional[_Union[_broker_pb2.Budget, _Mapping]] = ..., cap: _Optional[_Union[_broker_pb2.Budget, _Mapping]] = ...) -> None: ...
    class UnsettledCall(_message.Message):
        __slots__ = ("call_id", "agent", "tool", "state", "run")
        CALL_ID_FIELD_NUMBER: _ClassVar[int]
        AGENT_FIELD_NUMBER: _ClassVar[int]
        TOOL_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        RUN_FIELD_NUMBER: _ClassVar[int]
        call_id: str
        agent: str
        tool: str
        state: str
        run: int
        def __init__(self, call_id: _Optional[str] = ..., agent: _Optional[str] = ..., tool: _Optional[str] = ..., state: _Optional[str] = ..., run: _Optional[int] = ...) -> None: ...
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    GRANTS_FIELD_NUMBER: _ClassVar[int]
    UNSETTLED_CALLS_FIELD_NUMBER: _ClassVar[int]
    trace_id: str
    tenant: str
    user: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    grants: _containers.RepeatedCompositeFieldContainer[Task.Holder]
    unsettled_calls: _containers.RepeatedCompositeFieldContainer[Task.UnsettledCall]
    def __init__(self, trace_id: _Optional[str] = ..., tenant: _Optional[str] = ..., user: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., grants: _Optional[_Iterable[_Union[Task.Holder, _Mapping]]] = ..., unsettled_calls: _Optional[_Iterable[_Union[Task.UnsettledCall, _Mapping]]] = ...) -> None: ...

class RevokeRequest(_message.Message):
    __slots__ = ("grant_id", "note")
    GRANT_ID_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    grant_id: str
    note: str
    def __init__(self, grant_id: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class SettleCallRequest(_message.Message):
    __slots__ = ("call_id", "happened", "result_json", "note", "run")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    HAPPENED_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    happened: bool
    result_json: str
    note: str
    run: int
    def __init__(self, call_id: _Optional[str] = ..., happened: _Optional[bool] = ..., result_json: _Optional[str] = ..., note: _Optional[str] = ..., run: _Optional[int] = ...) -> None: ...

class ClearLabelsRequest(_message.Message):
    __slots__ = ("conversation", "tenant", "note")
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    conversation: str
    tenant: str
    note: str
    def __init__(self, conversation: _Optional[str] = ..., tenant: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class Breaker(_message.Message):
    __slots__ = ("tenant", "peer", "state", "failures", "opened_at")
    TENANT_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    OPENED_AT_FIELD_NUMBER: _ClassVar[int]
    tenant: str
    peer: str
    state: str
    failures: int
    opened_at: int
    def __init__(self, tenant: _Optional[str] = ..., peer: _Optional[str] = ..., state: _Optional[str] = ..., failures: _Optional[int] = ..., opened_at: _Optional[int] = ...) -> None: ...

class Breakers(_message.Message):
    __slots__ = ("breakers",)
    BREAKERS_FIELD_NUMBER: _ClassVar[int]
    breakers: _containers.RepeatedCompositeFieldContainer[Breaker]
    def __init__(self, breakers: _Optional[_Iterable[_Union[Breaker, _Mapping]]] = ...) -> None: ...

class ResetBreakerRequest(_message.Message):
    __slots__ = ("peer", "tenant")
    PEER_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    peer: str
    tenant: str
    def __init__(self, peer: _Optional[str] = ..., tenant: _Optional[str] = ...) -> None: ...
