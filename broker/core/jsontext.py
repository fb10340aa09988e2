"""JSON from agents: bounded before it is parsed, and written back in one canonical form."""

import hashlib
import re
from itertools import accumulate
from typing import Any

import msgspec

from broker.core.reasons import Reason, Refusal

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 64

encode = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder().decode
_decode_whole = msgspec.json.Decoder(
    float_hook=lambda text: int(text[:-2]) if text.endswith(".0") else float(text)
).decode
_WHOLE_FLOAT = re.compile(rb"\.0(?![^,\]}])")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRING = re.compile(rb'"[^"]*"')
_NESTING = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1, ord('"'): 0}


def too_deep(text: bytes, limit: int = MAX_DEPTH) -> bool:
    if text.count(b"[") + text.count(b"{") <= limit:
        return False
    structure = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    # Few strings hold a bracket, and dropping two quotes together leaves every bracket inside or outside as it was.
    brackets = _STRING.sub(b"", structure.replace(b'""', b""))
    return max(accumulate(map(_NESTING.__getitem__, brackets)), default=0) > limit


def decode(text: bytes, what: str, reason: Reason) -> Any:
    """Parse untrusted JSON. Raises Refusal: `too_large` past a limit, else `reason`."""
    if len(text) > MAX_BYTES:
        raise Refusal(Reason.TOO_LARGE, f"{what}: {len(text)} bytes, and the limit is {MAX_BYTES}")
    if too_deep(text):
        raise Refusal(Reason.TOO_LARGE, f"{what}: nested more than {MAX_DEPTH} deep")
    try:
        return _decode(text)
    except ValueError as error:
        raise Refusal(reason, f"{what}: {error}", hint="Send valid JSON with finite numbers.") from None


def digest(data: bytes) -> str:
    """A 128-bit name for some content."""
    return hashlib.sha256(data).hexdigest()[:32]


def fingerprint(value: Any) -> str:
    """A digest under which 20 and 20.0 are the same."""
    text = encode(value)
    return digest(encode(_decode_whole(text)) if _WHOLE_FLOAT.search(text) else text)
