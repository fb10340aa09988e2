"""Takes secrets, and fields marked for redaction, out of JSON values."""

import base64
import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[redacted]"


def masked(value: Any, names: Sequence[str]) -> Any:
    """Mask each dotted name wherever it occurs, at any depth and in any letter case."""
    for name in names:
        value = _mask(value, name.casefold().split("."), 0)
    return value


def _mask(value: Any, path: list[str], matched: int) -> Any:
    if matched == len(path):
        return MASK
    if isinstance(value, list):
        return [_mask(item, path, matched) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _mask(item, path, matched + 1 if name.casefold() == path[matched] else int(name.casefold() == path[0]))
        for name, item in value.items()
    }


def scrubbed(text: str, secret: str) -> str:
    """Remove a secret, also as it would appear in JSON, a URL or base64."""
    if not secret:
        return text
    encoded = base64.b64encode(secret.encode()).decode().rstrip("=")
    for form in (secret, json.dumps(secret)[1:-1], quote(secret, safe=""), quote(secret), quote_plus(secret), encoded):
        text = text.replace(form, MASK)
    return text


def scrubbed_value(value: Any, secret: str) -> Any:
    if isinstance(value, str):
        return scrubbed(value, secret)
    if isinstance(value, dict):
        return {scrubbed(name, secret): scrubbed_value(item, secret) for name, item in value.items()}
    if isinstance(value, list):
        return [scrubbed_value(item, secret) for item in value]
    return MASK if str(value) == secret else value
