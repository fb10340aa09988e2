"""JSON Schema 2020-12, with one change: an object whose properties are listed takes no others unless it says so.

References stay inside the schema, patterns match in linear time, and a message never repeats a value.
"""

import copy
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import msgspec
lazy import jsonschema_rs

from broker.core import jsontext
from broker.core.arguments import ANY_MEMBER, LISTS, shown

JsonSchema = dict[str, Any]

_CHOICES = ("anyOf", "oneOf")
# Keywords that hold schemas: for the same value, for values inside it, and as conditions.
_SAME_VALUE = ("allOf", *_CHOICES, "then", "else", "dependentSchemas", "dependencies")
OTHER_MEMBERS = ("additionalProperties", "unevaluatedProperties", "patternProperties")
_ITEMS = ("items", "prefixItems", "unevaluatedItems")
_INSIDE = ("properties", *OTHER_MEMBERS, *_ITEMS)
_CONDITIONS = ("if", "not", "contains", "propertyNames")
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", *_DEFINITIONS)
SCHEMA_KEYWORDS = (*_SAME_VALUE, *_INSIDE, *_CONDITIONS, *_DEFINITIONS)
_MAX_NAMES = 10_000


class Schema:
    """A compiled schema. Raises ValueError if it is not a valid one."""

    def __init__(self, source: JsonSchema, *, closed: bool = True) -> None:
        """Without `closed`, it means just what the standard says: for what someone else promises to return."""
        self._source = source
        text = jsontext.encode(source)
        closer = _Closer(source)
        self._has_defaults = b'"default":' in text
        self._invalid = jsonschema_rs.ValidationError
        try:
            self._validator = jsonschema_rs.Draft202012Validator(
                closer.copied("whole" if closed else "condition"),
                validate_formats=closed,
                pattern_options=jsonschema_rs.RegexOptions(),
            )
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, error.instance_path))
            raise ValueError(f"{place}: {error.message}".removeprefix(": ")) from None
        except TypeError, AttributeError, RecursionError:
            raise ValueError("a keyword holds the wrong kind of value, or references nest too deeply") from None
        # To say why recursive choices fail, the validator lists every path through them, in exponential time.
        self._can_say_why = not (closer.recursive and (b'"anyOf":' in text or b'"oneOf":' in text))

    def problem(self, value: Any) -> tuple[str, str] | None:
        """The dotted place of the first fault, empty for the value itself, and the rule that it breaks."""
        try:
            if self._validator.is_valid(value):
                return None
            if self._can_say_why:
                self._validator.validate(value)
        except self._invalid as error:
            keyword = str(error.schema_path[-1]) if error.schema_path else ""
            place, rule = list(error.instance_path), f"breaks the schema's {shown(keyword)} rule"
            if missing := getattr(error.kind, "property", None):
                place, rule = [*place, missing], "is required"
            elif keyword in OTHER_MEMBERS and (extra := getattr(error.kind, "unexpected", None)):
                place, rule = [*place, extra[0]], "is not a known property"
            elif type(error.kind).__name__.endswith("FalseSchema"):
                rule = "is not allowed"
            return ".".join(map(shown, place)), rule
        except ValueError:
            return "", "is not JSON"
        return "", "does not fit the schema"

    def with_defaults(self, value: Any) -> Any:
        return _fill(self._source, self._source, value) if self._has_defaults else value


@lru_cache(maxsize=4096)
def _compile(text: bytes) -> Schema:
    return Schema(msgspec.json.decode(text))


def compiled(schema: JsonSchema) -> Schema:
    return _compile(jsontext.encode(schema))


def schema_problem(schema: JsonSchema, value: Any) -> str | None:
    problem = compiled(schema).problem(value)
    return problem and f"{problem[0] or 'the value'} {problem[1]}"


def with_defaults(schema: JsonSchema, value: Any) -> Any:
    """`value` with each absent property that has a default; the same object if there is none to add."""
    return compiled(schema).with_defaults(value)


def subschemas(node: JsonSchema, keyword: str) -> dict[tuple[str | int, ...], Any]:
    """The schemas under one keyword, by their place below `node`."""
    held = node.get(keyword)
    if isinstance(held, list):
        return {(keyword, index): each for index, each in enumerate(held)}
    if keyword in _BY_NAME and isinstance(held, dict):
        return {(keyword, name): each for name, each in held.items()}
    return {} if held is None else {(keyword,): held}


def resolve(root: JsonSchema, reference: Any) -> Any:
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        raise ValueError("$ref must point inside this schema, as in #/$defs/name")
    node: Any = root
    try:
        for part in unquote(reference).split("/")[1:]:
            node = node[int(part) if isinstance(node, list) else part.replace("~1", "/").replace("~0", "~")]
    except LookupError, TypeError, ValueError:
        raise ValueError(f"$ref {reference!r} points at nothing") from None
    return node


def _parts(root: JsonSchema, node: Any, keywords: tuple[str, ...] = _SAME_VALUE) -> list[JsonSchema]:
    """`node`, and every schema that describes the same value through $ref or `keywords`."""
    found: dict[int, JsonSchema] = {}
    pending = [node]
    while pending:
        if isinstance(part := pending.pop(), dict) and id(part) not in found:
            found[id(part)] = part
            pending += [each for keyword in keywords if keyword in part for each in subschemas(part, keyword).values()]
            if "$ref" in part:
                pending.append(resolve(root, part["$ref"]))
    return list(found.values())


def property_names(schema: JsonSchema) -> frozenset[str]:
    """The dotted names that a schema lists. Below the top, `name.*` stands for members that it leaves open."""
    names: set[str] = set()

    def walk(node: Any, prefix: str, above: frozenset[int]) -> None:
        parts = _parts(schema, node, (*_SAME_VALUE, *_ITEMS))
        inside = above.union(map(id, parts))
        for part in parts:
            recursive = id(part) in above and "properties" in part
            if prefix and (recursive or any(part.get(key, False) is not False for key in OTHER_MEMBERS)):
                names.add(prefix + ANY_MEMBER)
                continue
            for name, member in part.get("properties", {}).items():
                if "." not in name and name != ANY_MEMBER:
                    names.add(prefix + name)
                    walk(member, f"{prefix}{name}.", inside)
                if len(names) > _MAX_NAMES:
                    raise ValueError(f"the schema names more than {_MAX_NAMES} properties")

    walk(schema, "", frozenset())
    return frozenset(names)


def _fill(root: JsonSchema, node: Any, value: Any) -> Any:
    if not isinstance(value, (dict, *LISTS)):
        return value
    for part in _certain_parts(root, node):
        if isinstance(value, dict):
            for name, member in part.get("properties", {}).items():
                if name in value:
                    if (filled := _fill(root, member, value[name])) is not value[name]:
                        value = {**value, name: filled}
                elif given := [each["default"] for each in _parts(root, member, ("allOf",)) if "default" in each]:
                    # `default: null` beside a type that excludes null is a common way to write "optional".
                    value = value if given[0] is None else {**value, name: copy.deepcopy(given[0])}
        elif isinstance(part.get("items"), dict) and "prefixItems" not in part:
            items = [_fill(root, part["items"], item) for item in value]
            value = value if all(new is old for new, old in zip(items, value, strict=True)) else items
    return value


def _certain_parts(root: JsonSchema, node: Any) -> Iterator[JsonSchema]:
    """The schemas that a value other than null must meet, whichever it is."""
    for part in _parts(root, node, ("allOf",)):
        yield part
        for keyword in _CHOICES:
            choices = [choice for choice in part.get(keyword, ()) if choice != {"type": "null"}]
            if len(choices) == 1:
                yield from _parts(root, choices[0], ("allOf",))


class _Closer:
    """Copies a schema, closing its objects.

    A schema is copied as the `whole` description of a value, as a `part` of one, which must leave room for the other
    parts' properties, or as a `condition`, which closing would turn around.
    """

    def __init__(self, root: JsonSchema) -> None:
        self._root = root
        self._numbers: dict[tuple[str, str], str] = {}
        self._definitions: dict[str, Any] = {}
        self.recursive = False

    def copied(self, role: str) -> JsonSchema:
        return {**self._copy(self._root, role), "$defs": self._definitions}

    def _copy(self, node: Any, role: str) -> Any:
        if not isinstance(node, dict):
            return node
        if "$dynamicRef" in node or "$recursiveRef" in node:
            raise ValueError("$dynamicRef and $recursiveRef are not supported; use $ref")
        copied = {key: each for key, each in node.items() if key not in ("$schema", "$id", "$anchor", *_DEFINITIONS)}
        if isinstance(copied.get("items"), list):  # as drafts before 2020 wrote it
            copied["prefixItems"], copied["items"] = copied["items"], copied.pop("additionalItems", True)
        sources = [key for key in ("properties", "patternProperties", "$ref", *_SAME_VALUE) if key in node]
        # A lone reference or choice closes itself. That spares unevaluatedProperties, which validates twice per level.
        hands_down = role == "whole" and (
            sources in (["$ref"], ["anyOf"], ["oneOf"]) or (sources == ["allOf"] and len(node["allOf"]) == 1)
        )
        same_role = role if hands_down or role == "condition" else "part"
        for keyword in copied.keys() & SCHEMA_KEYWORDS:
            inner = "condition" if keyword in _CONDITIONS or role == "condition" else "whole"
            copied[keyword] = self._copy_all(copied[keyword], keyword, same_role if keyword in _SAME_VALUE else inner)
        if "$ref" in node:
            copied["$ref"] = self._reference(node["$ref"], same_role)
        if role == "whole" and not hands_down and not {"additionalProperties", "unevaluatedProperties"} & node.keys():
            parts = _parts(self._root, node)
            if any("properties" in part or "patternProperties" in part for part in parts):
                copied["additionalProperties" if len(parts) == 1 else "unevaluatedProperties"] = False
        return copied

    def _copy_all(self, held: Any, keyword: str, role: str) -> Any:
        if isinstance(held, list):
            return [self._copy(each, role) for each in held]
        if keyword in _BY_NAME and isinstance(held, dict):
            return {name: self._copy(each, role) for name, each in held.items()}
        return self._copy(held, role)

    def _reference(self, reference: Any, role: str) -> str:
        target = resolve(self._root, reference)
        if (reference, role) not in self._numbers:
            number = self._numbers[reference, role] = str(len(self._numbers))
            self._definitions[number] = self._copy(target, role)
        elif self._numbers[reference, role] not in self._definitions:
            self.recursive = True
        return f"#/$defs/{self._numbers[reference, role]}"
