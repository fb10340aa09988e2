from broker.v1 import registry_pb2 as _registry_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ListServersRequest(_message.Message):
    __slots__ = ("server",)
    SERVER_FIELD_NUMBER: _ClassVar[int]
    server: str
    def __init__(self, server: _Optional[str] = ...) -> None: ...

class DefinitionsRequest(_message.Message):
    __slots__ = ("server", "tools", "note")
    class ToolsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SERVER_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    server: str
    tools: _containers.ScalarMap[str, str]
    note: str
    def __init__(self, server: _Optional[str] = ..., tools: _Optional[_Mapping[str, str]] = ..., note: _Optional[str] = ...) -> None: ...

class McpServers(_message.Message):
    __slots__ = ("servers",)
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    servers: _containers.RepeatedCompositeFieldContainer[McpServer]
    def __init__(self, servers: _Optional[_Iterable[_Union[McpServer, _Mapping]]] = ...) -> None: ...

class McpServer(_message.Message):
    __slots__ = ("name", "owner", "source", "version", "scopes", "reported_version", "protocol_revision", "definitions")
    class Definition(_message.Message):
        __slots__ = ("tool", "kind", "name", "status", "hash", "approved_hash", "approved_by", "findings", "changes")
        TOOL_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        STATUS_FIELD_NUMBER: _ClassVar[int]
        HASH_FIELD_NUMBER: _ClassVar[int]
        APPROVED_HASH_FIELD_NUMBER: _ClassVar[int]
        APPROVED_BY_FIELD_NUMBER: _ClassVar[int]
        FINDINGS_FIELD_NUMBER: _ClassVar[int]
        CHANGES_FIELD_NUMBER: _ClassVar[int]
        tool: str
        kind: str
        name: str
        status: str
        hash: str
        approved_hash: str
        approved_by: str
        findings: _containers.RepeatedScalarFieldContainer[str]
        changes: _containers.RepeatedCompositeFieldContainer[_registry_pb2.Card.Change]
        def __init__(self, tool: _Optional[str] = ..., kind: _Optional[str] = ..., name: _Optional[str] = ..., status: _Optional[str] = ..., hash: _Optional[str] = ..., approved_hash: _Optional[str] = ..., approved_by: _Optional[str] = ..., findings: _Optional[_Iterable[str]] = ..., changes: _Optional[_Iterable[_Union[_registry_pb2.Card.Change, _Mapping]]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SCOPES_FIELD_NUMBER: _ClassVar[int]
    REPORTED_VERSION_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_REVISION_FIELD_NUMBER: _ClassVar[int]
    DEFINITIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    owner: str
    source: str
    version: str
    scopes: _containers.RepeatedScalarFieldContainer[str]
    reported_version: str
    protocol_revision: str
    definitions: _containers.RepeatedCompositeFieldContainer[McpServer.Definition]
    def __init__(self, name: _Optional[str] = ..., owner: _Optional[str] = ..., source: _Optional[str] = ..., version: _Optional[str] = ..., scopes: _Optional[_Iterable[str]] = ..., reported_version: _Optional[str] = ..., protocol_revision: _Optional[str] = ..., definitions: _Optional[_Iterable[_Union[McpServer.Definition, _Mapping]]] = ...) -> None: ...
