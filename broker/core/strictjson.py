"""JSON that every parser reads the same way, so that what we checked is what a peer will see."""

import json
import math
import re
from collections import Counter
from typing import Any, NoReturn

import msgspec

from broker.core.jsontext import MAX_DEPTH, count, load, too_deep

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_SAFE_DIGITS = 300  # a longer integer may be infinite as a double
_encode = msgspec.json.Encoder().encode


class BadJson(ValueError):
    """`code` is `malformed`, `too_large`, `duplicate_key` or `non_finite`."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise BadJson("duplicate_key", f"the key {name[:100]!r} is repeated")
    return members


def _non_finite(text: str) -> NoReturn:
    raise BadJson("non_finite", f"{text[:30]} is not a finite number")


def _float(text: str) -> float:
    number = float(text)
    return number if math.isfinite(number) else _non_finite(text)


def _integer(text: str) -> int:
    if len(text) > _SAFE_DIGITS:
        _float(text)
    return int(text)


_decode = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_float, parse_int=_integer, parse_constant=_non_finite
).decode


def parse(raw: bytes, limit: int) -> Any:
    """Parse at most `limit` bytes. Raises BadJson."""
    if len(raw) > limit:
        raise BadJson("too_large", f"more than {limit} bytes")
    if (
        too_deep(raw)
        or (b"\\" in raw and _ESCAPED_COLON.search(raw))
        or (_has_many_digits(raw, 15) and _has_many_digits(raw, 1))
    ):
        return _parse_with_care(raw)
    # msgspec is several times as fast, and as strict but for repeated keys. Each that it drops takes a colon along.
    try:
        value = load(raw)
    except ValueError:
        return _parse_with_care(raw)
    return value if count(b":", _encode(value)) == count(b":", raw) else _parse_with_care(raw)


def _has_many_digits(raw: bytes, step: int) -> bool:
    """Whether `_SAFE_DIGITS` may stand in a row, going by one byte in every `step`."""
    return len(raw) >= _SAFE_DIGITS and raw[::step].translate(_DIGITS_AS_ZEROS).find(b"0" * (_SAFE_DIGITS // step)) >= 0


def _parse_with_care(raw: bytes) -> Any:
    try:
        encoding = json.detect_encoding(raw)
        text = raw.decode(encoding)
        if too_deep(raw if encoding == "utf-8" else text.encode()):
            raise BadJson("too_large", f"nested more than {MAX_DEPTH} deep")
        value = _decode(text)
        if "\\" in text and _ESCAPED_SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()  # fails on half a pair
    except json.JSONDecodeError as error:
        raise BadJson("malformed", f"not JSON: line {error.lineno}, column {error.colno}: {error.msg}") from None
    except UnicodeError as error:
        raise BadJson("malformed", f"not Unicode text: {error}") from None
    return value
