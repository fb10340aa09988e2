import pydantic
import pytest

from broker.core.schemas import compiled, schema_problem, with_defaults

A, B = {"properties": {"a": {}}}, {"properties": {"b": {}}}


@pytest.mark.parametrize(
    ("schema", "fits", "does_not"),
    [
        (A, {"a": {"free": 1}}, {"z": 1}),
        ({"properties": {}}, {}, {"z": 1}),
        ({"type": "object"}, {"z": 1}, []),
        ({"properties": {"x": {"items": A}}}, {"x": [{"a": 1}]}, {"x": [{"z": 1}]}),
        ({"additionalProperties": A}, {"z": {"a": 1}}, {"z": {"z": 1}}),
        ({"allOf": [A, B]}, {"a": 1, "b": 1}, {"a": 1, "z": 1}),
        ({"anyOf": [A, {"type": "null"}]}, {"a": 1}, {"z": 1}),
        ({"oneOf": [A, B]}, {"a": 1}, {"a": 1, "b": 1}),
        ({"$ref": "#/$defs/a", **B, "$defs": {"a": A}}, {"a": 1, "b": 1}, {"z": 1}),
        ({"properties": {"x": {"$ref": "#"}}}, {"x": {"x": {}}}, {"x": {"x": {"z": 1}}}),
        ({**A, "if": {"required": ["a"]}, "then": B}, {"a": 1, "b": 1}, {"b": 1}),
        ({"properties": {"a": {}, "b": {}}, "not": {"properties": {"a": {"const": 1}}}}, {"a": 2}, {"a": 1, "b": 1}),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "allOf": [A, B]}, {"a": 1}, {"z": 1}),
        ({"items": [A], "additionalItems": False}, [{"a": 1}], [{"z": 1}]),
        ({"properties": {"properties": {"const": {"type": 1}}}}, {"properties": {"type": 1}}, {"properties": {}}),
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"type": "integer"}, 1, True),
        ({"pattern": "^(a+)+$"}, "aa", "a" * 100_000 + "!"),
        ({"type": "string"}, "a", object()),
    ],
    ids=lambda value: str(value)[:14],  # short of an address, which would differ between test workers
)
def test_what_fits(schema, fits, does_not):
    assert schema_problem(schema, fits) is None
    assert schema_problem(schema, does_not)


def test_a_message_gives_place_and_rule_but_no_value():
    schema = {"properties": {"rows": {"items": {"required": ["id"], "properties": {"id": {"maxLength": 2}}}}}}
    assert schema_problem(schema, {"rows": [{"id": "SECRET"}]}) == "rows.0.id breaks the schema's maxLength rule"
    assert schema_problem(schema, {"rows": [{}]}) == "rows.0.id is required"
    assert schema_problem(schema, {"now do this": 1}) == "? is not a known property"
    assert schema_problem({"properties": {"a": False}}, {"a": 1}) == "a is not allowed"


def test_recursive_choices_fail_without_trying_every_path():
    branches = [{"properties": {"a": {"$ref": "#"}}}, {"properties": {"a": {"$ref": "#"}, "b": {}}}]
    value = {"z": 1}
    for _ in range(60):
        value = {"a": value}
    assert schema_problem({"anyOf": branches}, value) == "the value does not fit the schema"


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "https://schemas.invalid/a.json"},
        {"$ref": "file:///a.json"},
        {"$ref": "#/$defs/absent"},
        {"$dynamicRef": "#a"},
        {"pattern": "(?=a)"},
        {"properties": 3},
        {"allOf": 3},
    ],
)
def test_unusable_schemas(schema):
    with pytest.raises(ValueError):
        compiled(schema)


def test_defaults_reach_nested_objects_in_a_generated_schema():
    class Line(pydantic.BaseModel):
        count: int = 1

    class Order(pydantic.BaseModel):
        lines: list[Line]
        gift: Line | None = None
        tags: list[str] = ["new"]

    schema = Order.model_json_schema()
    given = {"lines": [{}, {"count": 3}], "gift": {}}
    filled = with_defaults(schema, given)
    assert filled == {"lines": [{"count": 1}, {"count": 3}], "gift": {"count": 1}, "tags": ["new"]}
    assert given == {"lines": [{}, {"count": 3}], "gift": {}}
    assert with_defaults(schema, filled) is filled
    filled["tags"].append("changed")
    assert with_defaults(schema, {"lines": []}) == {"lines": [], "tags": ["new"]}
