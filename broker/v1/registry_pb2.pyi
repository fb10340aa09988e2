from broker.v1 import broker_pb2 as _broker_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CardRequest(_message.Message):
    __slots__ = ("agent",)
    AGENT_FIELD_NUMBER: _ClassVar[int]
    agent: str
    def __init__(self, agent: _Optional[str] = ...) -> None: ...

class ApproveCardRequest(_message.Message):
    __slots__ = ("agent", "hash")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    agent: str
    hash: str
    def __init__(self, agent: _Optional[str] = ..., hash: _Optional[str] = ...) -> None: ...

class RevokeCardRequest(_message.Message):
    __slots__ = ("agent", "note")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    agent: str
    note: str
    def __init__(self, agent: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class Card(_message.Message):
    __slots__ = ("agent", "owner", "status", "hash", "endpoint", "binding", "version", "skills", "key", "card_json", "oddities", "approved_hash", "approved_by", "approved_at", "seen_at", "fault", "changes")
    class Change(_message.Message):
        __slots__ = ("path", "kind", "before_json", "after_json")
        PATH_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        BEFORE_JSON_FIELD_NUMBER: _ClassVar[int]
        AFTER_JSON_FIELD_NUMBER: _ClassVar[int]
        path: str
        kind: str
        before_json: str
        after_json: str
        def __init__(self, path: _Optional[str] = ..., kind: _Optional[str] = ..., before_json: _Optional[str] = ..., after_json: _Optional[str] = ...) -> None: ...
    AGENT_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    BINDING_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    CARD_JSON_FIELD_NUMBER: _ClassVar[int]
    ODDITIES_FIELD_NUMBER: _ClassVar[int]
    APPROVED_HASH_FIELD_NUMBER: _ClassVar[int]
    APPROVED_BY_FIELD_NUMBER: _ClassVar[int]
    APPROVED_AT_FIELD_NUMBER: _ClassVar[int]
    SEEN_AT_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    agent: str
    owner: str
    status: str
    hash: str
    endpoint: str
    binding: str
    version: str
    skills: _containers.RepeatedScalarFieldContainer[str]
    key: str
    card_json: str
    oddities: _containers.RepeatedScalarFieldContainer[str]
    approved_hash: str
    approved_by: str
    approved_at: int
    seen_at: int
    fault: str
    changes: _containers.RepeatedCompositeFieldContainer[Card.Change]
    def __init__(self, agent: _Optional[str] = ..., owner: _Optional[str] = ..., status: _Optional[str] = ..., hash: _Optional[str] = ..., endpoint: _Optional[str] = ..., binding: _Optional[str] = ..., version: _Optional[str] = ..., skills: _Optional[_Iterable[str]] = ..., key: _Optional[str] = ..., card_json: _Optional[str] = ..., oddities: _Optional[_Iterable[str]] = ..., approved_hash: _Optional[str] = ..., approved_by: _Optional[str] = ..., approved_at: _Optional[int] = ..., seen_at: _Optional[int] = ..., fault: _Optional[str] = ..., changes: _Optional[_Iterable[_Union[Card.Change, _Mapping]]] = ...) -> None: ...

class Cards(_message.Message):
    __slots__ = ("cards",)
    CARDS_FIELD_NUMBER: _ClassVar[int]
    cards: _containers.RepeatedCompositeFieldContainer[Card]
    def __init__(self, cards: _Optional[_Iterable[_Union[Card, _Mapping]]] = ...) -> None: ...
