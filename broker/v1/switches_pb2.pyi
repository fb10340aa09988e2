from broker.v1 import broker_pb2 as _broker_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SwitchRequest(_message.Message):
    __slots__ = ("agent", "user", "tenant", "note")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    agent: str
    user: str
    tenant: str
    note: str
    def __init__(self, agent: _Optional[str] = ..., user: _Optional[str] = ..., tenant: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class Switched(_message.Message):
    __slots__ = ("tenant", "grants_ended", "hint")
    TENANT_FIELD_NUMBER: _ClassVar[int]
    GRANTS_ENDED_FIELD_NUMBER: _ClassVar[int]
    HINT_FIELD_NUMBER: _ClassVar[int]
    tenant: str
    grants_ended: int
    hint: str
    def __init__(self, tenant: _Optional[str] = ..., grants_ended: _Optional[int] = ..., hint: _Optional[str] = ...) -> None: ...

class DisabledList(_message.Message):
    __slots__ = ("disabled",)
    class Entry(_message.Message):
        __slots__ = ("what", "name", "tenant", "by", "at")
        WHAT_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        TENANT_FIELD_NUMBER: _ClassVar[int]
        BY_FIELD_NUMBER: _ClassVar[int]
        AT_FIELD_NUMBER: _ClassVar[int]
        what: str
        name: str
        tenant: str
        by: str
        at: int
        def __init__(self, what: _Optional[str] = ..., name: _Optional[str] = ..., tenant: _Optional[str] = ..., by: _Optional[str] = ..., at: _Optional[int] = ...) -> None: ...
    DISABLED_FIELD_NUMBER: _ClassVar[int]
    disabled: _containers.RepeatedCompositeFieldContainer[DisabledList.Entry]
    def __init__(self, disabled: _Optional[_Iterable[_Union[DisabledList.Entry, _Mapping]]] = ...) -> None: ...
