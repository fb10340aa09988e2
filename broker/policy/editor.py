"""The policy format as a JSON Schema, for completion and checks in editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from broker.policy.model import PolicyModel


class _AsWritten(GenerateJsonSchema):
    """In the models None stands for a key that was left out. A file never holds it."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if isinstance(schema.get("default"), str | int):
            return super().default_schema(schema)
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def editor_schema() -> dict[str, Any]:
    schema = PolicyModel.model_json_schema(schema_generator=_AsWritten)
    for definition in schema["$defs"].values():
        definition.pop("title", None)
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "Trust broker policy"}
