"""The small values that a policy is written in."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from broker.core import schemas
from broker.core.addresses import parse_email, url_host
from broker.core.amounts import MICROS
from broker.core.bounds import is_number
from broker.core.remote import Secret
from broker.files import Fault, FileModel, Place, unknown
from broker.yamltext import scalar


class Section(FileModel):
    """A mapping in a policy. A key with nothing after it is an error: `max:` must not come to mean "no limit"."""

    @model_validator(mode="before")
    @classmethod
    def _no_blanks(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key, value in data.items():
                if value is None and cls.model_fields.keys() & {key, f"{key}_"}:  # `schema` is the field `schema_`
                    raise Fault((key,), "has no value; give it one, or remove the key")
        return data


def given(model: BaseModel, *same: str, **renamed: str) -> dict[str, Any]:
    """The keys that the file set, as keyword arguments for a core object, which holds the defaults."""
    sources = {name: name for name in same} | renamed
    return {name: getattr(model, key) for name, key in sources.items() if key in model.model_fields_set}


def _matching(pattern: str, rule: str) -> AfterValidator:
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if not compiled.fullmatch(text) or not text.isprintable():
            raise ValueError(f"{text[:80]!r} is not valid: {rule}")
        return text

    return AfterValidator(check)


Name = Annotated[str, _matching(r"\S(.{0,254}\S)?", "a name has 1 to 256 characters, and no space at either end")]
ToolName = Annotated[str, _matching(r"[A-Za-z0-9_][\w.:/-]{0,127}", "use up to 128 letters, digits and _ . : / -")]
AgentName = Annotated[
    str, _matching(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", "use up to 64 ASCII letters, digits and _ . -")
]
ArgumentName = Annotated[
    str,
    _matching(r"[^.*\[\]\s]+(\.[^.*\[\]\s]+)*", "write a name, or names joined by dots; lists need no index or *"),
]


def _variable_name(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):  # not quoted back: it may be the secret itself
        raise ValueError("expected the name of an environment variable, such as CRM_TOKEN, and not its value")
    return text


VariableName = Annotated[str, AfterValidator(_variable_name)]


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a whole number")
    return value


NOT_BOOLEAN = BeforeValidator(_not_boolean)
Count = Annotated[int, Field(ge=0, le=10**15), NOT_BOOLEAN]
Positive = Annotated[int, Field(ge=1, le=10**15), NOT_BOOLEAN]


def _number(value: Any) -> Any:
    number = scalar(value) if isinstance(value, str) else value
    if not is_number(number):
        raise ValueError("expected a plain number such as 50 or 49.99: no units, separators or leading zeros")
    return number


def _micros(value: Any) -> int:
    micros = Decimal(str(_number(value))) * MICROS
    if not 0 <= micros <= 10**18 or micros != int(micros):
        raise ValueError("expected an amount from 0 to 10^12, with at most six decimal places")
    return int(micros)


Number = Annotated[int | float, PlainValidator(_number), WithJsonSchema({"type": "number"})]
Micros = Annotated[int, PlainValidator(_micros), WithJsonSchema({"type": "number", "minimum": 0})]


def _host_pattern(read: Callable[[str], str | None], example: str) -> AfterValidator:
    def check(text: str) -> str:
        name = text.removeprefix("*.")
        host = None if re.search(r"[/?#<\s]", name) else read(name)
        if host is None:
            raise ValueError(f"{text[:80]!r} is not valid: write {example}; give an international name as xn--...")
        if name == text:
            return host
        if not re.fullmatch(r"([^.\[]+\.)*[a-z][^.]*", host):
            raise ValueError("*. stands before a domain name, not an IP address")
        return f"*.{host}"

    return AfterValidator(check)


def _domain(name: str) -> str | None:
    return name.lower() if parse_email(f"a@{name}") else None


EmailDomain = Annotated[str, _host_pattern(_domain, "a domain alone, such as acme.example or *.acme.example")]
UrlHost = Annotated[
    str,
    _host_pattern(
        lambda name: url_host(f"https://{name}"), "a host alone, such as acme.example, *.acme.example or host:8443"
    ),
]

_PLAIN_KEYWORDS = """
    $schema $id $ref $anchor $comment type enum const default title description examples deprecated readOnly writeOnly
    format pattern minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems
    uniqueItems minContains maxContains additionalItems required dependentRequired minProperties maxProperties
    contentEncoding contentMediaType contentSchema discriminator
"""
_KEYWORDS = frozenset((*_PLAIN_KEYWORDS.split(), *schemas.SCHEMA_KEYWORDS))
_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")


def _schema_faults(node: Any, place: Place) -> Iterator[Fault]:
    """JSON Schema ignores what it does not know, so a misspelt keyword would be a limit silently lost."""
    if not isinstance(node, dict):
        return
    for keyword in node:
        if keyword not in _KEYWORDS and not keyword.startswith("x-"):
            yield Fault((*place, keyword), unknown("schema keyword", keyword, _KEYWORDS))
        elif keyword in schemas.SCHEMA_KEYWORDS:
            for below, each in schemas.subschemas(node, keyword).items():
                yield from _schema_faults(each, place + below)
    kinds = node.get("type", [])
    for kind in kinds if isinstance(kinds, list) else [kinds]:
        if kind not in _TYPES:
            cause = 'write "null" in quotes' if kind is None else unknown("type", str(kind), _TYPES)
            yield Fault((*place, "type"), cause)


def _schema(schema: dict[str, Any]) -> dict[str, Any]:
    for fault in _schema_faults(schema, ()):
        raise fault
    schemas.compiled(schema)
    schemas.property_names(schema)
    return schema


JsonSchema = Annotated[dict[str, Any], AfterValidator(_schema)]


class SecretModel(Section):
    """Where the broker reads a credential. The value never stands in a policy."""

    env: VariableName | None = None
    file: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give either `env` or `file`")
        return self

    def build(self) -> Secret:
        return Secret(**given(self, "env", "file"))
