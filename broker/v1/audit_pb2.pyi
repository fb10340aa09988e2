from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TraceRequest(_message.Message):
    __slots__ = ("trace_id", "first", "log_size")
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LOG_SIZE_FIELD_NUMBER: _ClassVar[int]
    trace_id: str
    first: int
    log_size: int
    def __init__(self, trace_id: _Optional[str] = ..., first: _Optional[int] = ..., log_size: _Optional[int] = ...) -> None: ...

class Records(_message.Message):
    __slots__ = ("records", "more", "cursor")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    more: bool
    cursor: int
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ..., more: _Optional[bool] = ..., cursor: _Optional[int] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ("body", "text", "leaf", "proof")
    BODY_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LEAF_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    body: bytes
    text: bytes
    leaf: int
    proof: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, body: _Optional[bytes] = ..., text: _Optional[bytes] = ..., leaf: _Optional[int] = ..., proof: _Optional[_Iterable[bytes]] = ...) -> None: ...

class DocumentRequest(_message.Message):
    __slots__ = ("digest",)
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    digest: str
    def __init__(self, digest: _Optional[str] = ...) -> None: ...

class Document(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    def __init__(self, content: _Optional[bytes] = ...) -> None: ...

class Filter(_message.Message):
    __slots__ = ("tenant", "user", "agent", "tool", "kind", "outcome", "reason", "cause", "by", "trace_id", "since", "until")
    TENANT_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    tenant: str
    user: str
    agent: str
    tool: str
    kind: str
    outcome: str
    reason: str
    cause: str
    by: str
    trace_id: str
    since: int
    until: int
    def __init__(self, tenant: _Optional[str] = ..., user: _Optional[str] = ..., agent: _Optional[str] = ..., tool: _Optional[str] = ..., kind: _Optional[str] = ..., outcome: _Optional[str] = ..., reason: _Optional[str] = ..., cause: _Optional[str] = ..., by: _Optional[str] = ..., trace_id: _Optional[str] = ..., since: _Optional[int] = ..., until: _Optional[int] = ...) -> None: ...

class SearchRequest(_message.Message):
    __slots__ = ("filter", "cursor", "limit", "oldest_first", "wait_ms")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    OLDEST_FIRST_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    filter: Filter
    cursor: int
    limit: int
    oldest_first: bool
    wait_ms: int
    def __init__(self, filter: _Optional[_Union[Filter, _Mapping]] = ..., cursor: _Optional[int] = ..., limit: _Optional[int] = ..., oldest_first: _Optional[bool] = ..., wait_ms: _Optional[int] = ...) -> None: ...

class CountRequest(_message.Message):
    __slots__ = ("filter", "topic")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    filter: Filter
    topic: str
    def __init__(self, filter: _Optional[_Union[Filter, _Mapping]] = ..., topic: _Optional[str] = ...) -> None: ...

class Counts(_message.Message):
    __slots__ = ("counts",)
    class CountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    counts: _containers.ScalarMap[str, int]
    def __init__(self, counts: _Optional[_Mapping[str, int]] = ...) -> None: ...

class CheckpointRequest(_message.Message):
    __slots__ = ("earlier_size", "later_size")
    EARLIER_SIZE_FIELD_NUMBER: _ClassVar[int]
    LATER_SIZE_FIELD_NUMBER: _ClassVar[int]
    earlier_size: int
    later_size: int
    def __init__(self, earlier_size: _Optional[int] = ..., later_size: _Optional[int] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("note", "proof", "public_keys")
    NOTE_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEYS_FIELD_NUMBER: _ClassVar[int]
    note: str
    proof: _containers.RepeatedScalarFieldContainer[bytes]
    public_keys: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, note: _Optional[str] = ..., proof: _Optional[_Iterable[bytes]] = ..., public_keys: _Optional[_Iterable[str]] = ...) -> None: ...

class AttestRequest(_message.Message):
    __slots__ = ("trace_id",)
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    trace_id: str
    def __init__(self, trace_id: _Optional[str] = ...) -> None: ...

class Attestation(_message.Message):
    __slots__ = ("checkpoint", "log_size", "statement", "context")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    LOG_SIZE_FIELD_NUMBER: _ClassVar[int]
    STATEMENT_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    checkpoint: str
    log_size: int
    statement: str
    context: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, checkpoint: _Optional[str] = ..., log_size: _Optional[int] = ..., statement: _Optional[str] = ..., context: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class EraseRequest(_message.Message):
    __slots__ = ("person", "tenant", "rewrite")
    PERSON_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    REWRITE_FIELD_NUMBER: _ClassVar[int]
    person: str
    tenant: str
    rewrite: bool
    def __init__(self, person: _Optional[str] = ..., tenant: _Optional[str] = ..., rewrite: _Optional[bool] = ...) -> None: ...

class Erasure(_message.Message):
    __slots__ = ("records", "tasks", "open_tasks", "scrubbed")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    OPEN_TASKS_FIELD_NUMBER: _ClassVar[int]
    SCRUBBED_FIELD_NUMBER: _ClassVar[int]
    records: int
    tasks: int
    open_tasks: _containers.RepeatedScalarFieldContainer[str]
    scrubbed: bool
    def __init__(self, records: _Optional[int] = ..., tasks: _Optional[int] = ..., open_tasks: _Optional[_Iterable[str]] = ..., scrubbed: _Optional[bool] = ...) -> None: ...
