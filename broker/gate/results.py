"""A tool's result on its way to the model: without secrets or redacted fields, and within its schema and size."""

import dataclasses
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from broker.core import jsontext
from broker.core.effort import TooCostly
from broker.core.policy import Tool
from broker.core.redaction import TOO_COSTLY, masked
from broker.core.schemas import schema_problem

_JSON_TYPES = (dict, list, str)


class Result(NamedTuple):
    value: Any  # the tool's own object, unless something had to be taken out of it
    text: bytes
    problem: str | None


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else repr(value)


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def as_json(value: Any) -> bytes:
    """A result need not be JSON. What is not is described, for the size cap, for loop detection and for repeats."""
    with suppress(Exception):
        return _encode(value)
    with suppress(Exception):
        return _encode(ascii(value))
    return _encode(f"<{type(value).__name__}>")


def size_problem(tool: Tool, text: bytes) -> str | None:
    limit = min(tool.max_result_bytes, jsontext.MAX_BYTES)
    return f"the result has {len(text)} bytes, and the limit is {limit}" if len(text) > limit else None


def screened(tool: Tool, value: Any, secrets: list[str]) -> Result:
    text = as_json(value)
    if problem := size_problem(tool, text):
        return Result(None, b"", problem)
    if jsontext.too_deep(text):
        return Result(None, b"", f"the result is nested more than {jsontext.MAX_DEPTH} deep")
    if tool.result is None and not tool.redact and not secrets:
        return Result(value, text, None)
    plain = jsontext.load(text)
    if tool.result is not None and (problem := schema_problem(tool.result, plain)):
        return Result(None, b"", f"result: {problem}")
    try:
        fields = plain if type(value) in _JSON_TYPES and plain == value else _fields(value, bool(tool.redact))
    except Exception:  # an object may raise anything when it is read
        return Result(None, b"", "the result cannot be searched for what it must not show: return plain data")
    try:
        cleaned = masked(fields, tool.redact, secrets, in_prose=True)
    except TooCostly:
        return Result(None, b"", TOO_COSTLY)
    if cleaned == fields:
        return Result(value, text, None)
    text = as_json(cleaned)
    if len(text) > jsontext.MAX_BYTES:
        return Result(None, b"", f"the redacted result has more than {jsontext.MAX_BYTES} bytes")
    return Result(cleaned, text, None)


def _fields(value: Any, by_name: bool) -> Any:
    """All that a model could be shown of `value`, as JSON in which the fields of rows and records have their names.

    Of any other object there is only its text. That will not do for redacting `by_name`, and raises TypeError.
    """
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if hasattr(value, "model_dump"):
        value = value.model_dump(mode="json")
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "keys"):
        return {str(key): _fields(value[key], by_name) for key in value.keys()}  # noqa: SIM118 (a row yields values)
    if isinstance(value, list | tuple | set | frozenset):
        return [_fields(item, by_name) for item in value]
    if isinstance(value, Iterator | AsyncIterator):
        raise TypeError("what it will give cannot be known")
    return msgspec.to_builtins(value, str_keys=True, enc_hook=os.fspath if by_name else _texts)


def _texts(value: Any) -> str:
    return " ".join(dict.fromkeys((str(value), repr(value))))
