"""A tool's result on its way to the model: without secrets or redacted fields, and within its schema and size."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from broker.core import jsontext
from broker.core.policy import Tool
from broker.core.redaction import masked
from broker.core.schemas import schema_problem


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


def screened(tool: Tool, value: Any, secrets: list[str]) -> Result:
    text = as_json(value)
    limit = min(tool.max_result_bytes, jsontext.MAX_BYTES)
    if len(text) > limit:
        return Result(None, b"", f"the result has {len(text)} bytes, and the limit is {limit}")
    if jsontext.too_deep(text):
        return Result(None, b"", f"the result is nested more than {jsontext.MAX_DEPTH} deep")
    if tool.result is None and not tool.redact and not secrets:
        return Result(value, text, None)
    plain = msgspec.json.decode(text)
    if tool.result is not None and (problem := schema_problem(tool.result, plain)):
        return Result(None, b"", f"result: {problem}")
    if isinstance(value, bytes | bytearray) and any(secret.encode() in value for secret in secrets):
        return Result(None, b"", "the result holds a secret")
    cleaned = masked(plain, tool.redact, secrets)
    return Result(value, text, None) if cleaned == plain else Result(cleaned, _encode(cleaned), None)
