"""Whether a result schema is closed: no value that fits it can carry text of the agent's choosing."""

from typing import Any

from broker.core.schemas import JsonSchema, resolve, subschemas
from broker.files import Fault, Place

_RULE = "an isolated agent's result may hold only enums, numbers and booleans, in listed properties and items"
_NOTES = {"$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "default", "examples"}
_INDIRECT = {"$ref", "anyOf", "oneOf", "allOf"}
_OPENING = {*_INDIRECT, "if", "then", "else", "dependentSchemas", "dependencies", "patternProperties"}


def require_closed(schema: JsonSchema, place: Place) -> None:
    """Raises Fault at the first place that is open, or not plainly closed."""
    pending: list[tuple[Place, Any]] = [(place, schema)]
    seen = set()
    while pending:
        place, node = pending.pop()
        if node is not False and id(node) not in seen:
            seen.add(id(node))
            pending += [(place + steps, each) for steps, each in _must_be_closed(schema, node, place).items()]


def _must_be_closed(root: JsonSchema, node: Any, place: Place) -> dict[Place, Any]:
    if not isinstance(node, dict):
        raise Fault(place, _RULE)
    keywords = node.keys() - _NOTES
    if keywords & {"enum", "const"}:
        return {}
    if len(keywords) == 1 and keywords <= _INDIRECT:
        return {("$ref",): resolve(root, node["$ref"])} if "$ref" in node else subschemas(node, keywords.pop())
    if "type" not in node:
        raise Fault(place, f"needs a `type`: {_RULE}")
    kinds = set(node["type"]) if isinstance(node["type"], list) else {node["type"]}
    open_object = "properties" not in node or any(
        node.get(key, False) is not False for key in ("additionalProperties", "unevaluatedProperties")
    )
    open_array = not isinstance(node.get("items"), dict) and node.get("items") is not False
    if (
        "string" in kinds
        or keywords & _OPENING
        or ("object" in kinds and open_object)
        or ("array" in kinds and open_array)
    ):
        raise Fault(place, _RULE)
    return subschemas(node, "properties") | subschemas(node, "items") | subschemas(node, "prefixItems")
