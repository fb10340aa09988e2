"""A2A's messages as plain tables, read from the SDK's descriptors, for walking JSON without protobuf's parser."""

from dataclasses import dataclass
from typing import Any

from a2a.types import a2a_pb2
from google.api import field_behavior_pb2

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Field:
    name: str  # camelCase
    alias: str  # snake_case
    kind: str  # a message's or enum's name, or string, bool, int, bytes, Struct, Value or Timestamp
    is_list: bool
    is_map: bool
    required: bool
    has_presence: bool
    oneof: bool


def _field(field: Any) -> Field:
    is_map = bool(field.message_type and field.message_type.GetOptions().map_entry)
    item = field.message_type.fields_by_name["value"] if is_map else field
    scalars = {item.TYPE_STRING: "string", item.TYPE_BOOL: "bool", item.TYPE_INT32: "int", item.TYPE_BYTES: "bytes"}
    return Field(
        name=field.json_name,
        alias=field.name,
        kind=scalars.get(item.type) or (item.message_type or item.enum_type).name,
        is_list=field.default_value == [] and not is_map,
        is_map=is_map,
        required=field_behavior_pb2.REQUIRED in field.GetOptions().Extensions[field_behavior_pb2.field_behavior],
        has_presence=field.has_presence,
        oneof=bool(field.containing_oneof) and len(field.containing_oneof.fields) > 1,
    )


MESSAGES: dict[str, dict[str, Field]] = {
    name: {field.json_name: _field(field) for field in message.fields}
    for name, message in a2a_pb2.DESCRIPTOR.message_types_by_name.items()
}
ENUMS: dict[str, dict[int, str]] = {
    name: {value.number: value.name for value in enum.values}
    for name, enum in a2a_pb2.DESCRIPTOR.enum_types_by_name.items()
}
