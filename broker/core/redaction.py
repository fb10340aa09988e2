"""Takes secrets, and fields marked for redaction, out of JSON values."""

import base64
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[redacted]"
# A redacted value is also looked for in other text, which costs a pass each. Short ones would match by chance.
MAX_ECHOES = 16
MIN_ECHO_CHARS = 6


def masked(value: Any, names: Sequence[str], secrets: Sequence[str] = ()) -> Any:
    """Mask each dotted name, at any depth and in any letter case; then any echo of what it held, or of `secrets`."""
    if not names and not secrets:
        return value
    value, taken = _without(value, names)
    forms = _forms([*secrets, *_echoes(taken)])
    return _scrub(value, forms) if forms else value


def hidden_in(value: Any, names: Sequence[str]) -> list[str]:
    """What `masked` would take out, as secrets for masking something else."""
    return _echoes(_without(value, names)[1])


def _without(value: Any, names: Sequence[str]) -> tuple[Any, list[Any]]:
    taken: list[Any] = []
    for name in names:
        value = _mask(value, name.casefold().split("."), 0, taken)
    return value, taken


def _mask(value: Any, path: list[str], matched: int, taken: list[Any]) -> Any:
    if matched == len(path):
        taken.append(value)
        return MASK
    if isinstance(value, list):
        return [_mask(item, path, matched, taken) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _mask(
            item, path, matched + 1 if name.casefold() == path[matched] else int(name.casefold() == path[0]), taken
        )
        for name, item in value.items()
    }


def _echoes(taken: list[Any]) -> list[str]:
    return list(islice((text for text in _leaves(taken) if len(text) >= MIN_ECHO_CHARS and text != MASK), MAX_ECHOES))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield str(value)


def _forms(secrets: list[str]) -> list[str]:
    """Each as it would also appear in JSON, a URL or base64; the longest first, since one may hold another."""
    forms = set()
    for secret in filter(None, secrets):
        encoded = base64.b64encode(secret.encode()).decode().rstrip("=")
        forms |= {secret, json.dumps(secret)[1:-1], quote(secret, safe=""), quote(secret), quote_plus(secret), encoded}
    return sorted(forms, key=lambda form: (-len(form), form))


def _scrub(value: Any, forms: list[str]) -> Any:
    if isinstance(value, str):
        for form in forms:
            value = value.replace(form, MASK)
        return value
    if isinstance(value, dict):
        return {_scrub(name, forms): _scrub(item, forms) for name, item in value.items()}
    if isinstance(value, list):
        return [_scrub(item, forms) for item in value]
    return MASK if str(value) in forms else value
