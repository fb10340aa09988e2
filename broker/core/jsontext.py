"""JSON from agents: bounded before it is parsed, and written back in one canonical form."""

import hashlib
import re
from itertools import accumulate
from typing import Any

import msgspec

from broker.core import collector
from broker.core.reasons import Reason, Refusal

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 64
_LONG_BYTES = 64 * 1024

encode = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder().decode
_decode_whole = msgspec.json.Decoder(
    float_hook=lambda text: int(text[:-2]) if text.endswith(".0") else float(text)
).decode
_WHOLE_FLOAT = re.compile(rb"\.0(?![^,\]}])")
_NOT_BRACKETS = bytes(set(range(256)) - set(b'"[]{}'))
_NOT_NULS = bytes(set(range(256)) - set(b'"\0'))
_AS_LISTS = bytes.maketrans(b"{}", b"[]")
_STRING = re.compile(rb'"[^"]*"')
_NESTING = {ord("["): 1, ord("]"): -1, ord('"'): 0}


def count(sign: bytes, text: bytes) -> int:
    """Of a sign that is rare, five times as fast as `bytes.count`, which looks at each byte in turn."""
    return len(text) - len(text.replace(sign, b""))


def too_deep(text: bytes, limit: int = MAX_DEPTH) -> bool:
    if len(text) <= limit or count(b"[", text) + count(b"{", text) <= limit:
        return False
    brackets = inner = _STRING.sub(b"", _outline(text, _NOT_BRACKETS))
    # Dropping the innermost pairs takes off one level at most, and a table is gone after a few such passes.
    for levels in range(limit):
        if levels + inner.count(b"[") <= limit:
            return False
        length, inner = len(inner), inner.replace(b"[]", b"")
        if len(inner) > 0.9 * length:
            break
    return max(accumulate(map(_NESTING.__getitem__, brackets)), default=0) > limit


def _outline(text: bytes, others: bytes) -> bytes:
    """Without the `others`, or the strings that hold nothing else.

    Dropping two quotes together leaves every other byte inside or outside a string as it was.
    """
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    return text.translate(_AS_LISTS, others).replace(b'""', b"")


def decode(text: bytes, what: str, reason: Reason, written_from: Any = None) -> Any:
    """Parse untrusted JSON. Raises Refusal: `too_large` past a limit, else `reason`.

    Text that the broker has just `written_from` a value is only held to the limits.
    """
    if len(text) > MAX_BYTES:
        raise Refusal(Reason.TOO_LARGE, f"{what}: {len(text)} bytes, and the limit is {MAX_BYTES}")
    if too_deep(text):
        raise Refusal(Reason.TOO_LARGE, f"{what}: nested more than {MAX_DEPTH} deep")
    try:
        return load(text) if written_from is None else written_from
    except ValueError as error:
        raise Refusal(reason, f"{what}: {error}", hint="Send valid JSON with finite numbers.") from None


def load(text: bytes | str) -> Any:
    """Parse JSON that is known to be within the limits. Raises ValueError."""
    if len(text) < _LONG_BYTES:
        return _decode(text)
    with collector.paused():
        return _decode(text)


def leaves(value: Any) -> tuple[list[str], list[Any]]:
    """All the keys and strings in a parsed value, and all its other scalars."""
    texts, others, found = [], [], [value]
    for item in found:  # which grows as it is read
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, dict):
            texts += item
            found += item.values()
        elif isinstance(item, list):
            found += item
        else:
            others.append(item)
    return texts, others


def digest(data: bytes) -> str:
    """A 128-bit name for some content."""
    return hashlib.sha256(data).hexdigest()[:32]


def fingerprint(value: Any) -> str:
    """A digest under which 20 and 20.0 are the same."""
    text = encode(value)
    if not _WHOLE_FLOAT.search(text):
        return digest(text)
    if b"\\" not in text:  # text with escapes is mostly strings, which are quicker to decode than to outline
        marked = _WHOLE_FLOAT.sub(b"\0", text)  # JSON has no NUL of its own
        if b'"' not in _outline(marked, _NOT_NULS):  # so none is in a string
            return digest(marked.replace(b"-0\0", b"0").replace(b"\0", b""))
    return digest(encode(_decode_whole(text)))
