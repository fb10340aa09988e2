"""Takes secrets, and fields marked for redaction, out of JSON values."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus

from broker.core.jsontext import too_deep

Parts = list[str]

MASK = "[redacted]"
# A redacted value is also looked for in other text, which costs a pass each. Short ones would match by chance.
MAX_ECHOES = 16
MIN_ECHO_CHARS = 6
MAX_EMBEDDINGS = 2  # of JSON as text within JSON
_MAY_BE_JSON = re.compile(r"\s*+[{\[]")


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
    if not names:
        return value, []
    masker = _Masker(_by_first_part(tuple(names)))
    return masker.mask(value, [], MAX_EMBEDDINGS), masker.taken


@lru_cache(maxsize=256)
def _by_first_part(names: tuple[str, ...]) -> dict[str, list[Parts]]:
    starts: dict[str, list[Parts]] = {}
    for name in names:
        first, *rest = name.casefold().split(".")
        starts.setdefault(first, []).append(rest)
    return starts


class _Masker:
    def __init__(self, starts: dict[str, list[Parts]]) -> None:
        self._starts = starts
        self.taken: list[Any] = []

    def mask(self, value: Any, begun: list[Parts], embeddings: int) -> Any:
        """`begun` is what is left of the names whose first parts lead to `value`."""
        if isinstance(value, dict):
            return {key: self._member(key, member, begun, embeddings) for key, member in value.items()}
        if isinstance(value, list):
            return [self.mask(item, begun, embeddings) for item in value]
        if isinstance(value, str) and embeddings and _MAY_BE_JSON.match(value):
            return self._embedded(value, begun, embeddings - 1)
        return value

    def _member(self, key: str, member: Any, begun: list[Parts], embeddings: int) -> Any:
        for part in key.casefold().split("."):
            begun = [*self._starts.get(part, ()), *(rest[1:] for rest in begun if rest[0] == part)]
            if [] in begun:
                self.taken.append(member)
                return MASK
        return self.mask(member, begun, embeddings)

    def _embedded(self, text: str, begun: list[Parts], embeddings: int) -> str:
        """Tools for models often return their JSON as text."""
        try:
            data = None if too_deep(text.encode(errors="replace")) else json.loads(text)
        except ValueError:
            return text
        before = len(self.taken)
        shown = self.mask(data, begun, embeddings)
        return text if len(self.taken) == before else json.dumps(shown)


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
        raw = secret.encode(errors="replace")
        forms |= {secret, json.dumps(secret)[1:-1], quote(raw, safe=""), quote(raw), quote_plus(raw), *_in_base64(raw)}
    return sorted(forms, key=lambda form: (-len(form), form))


def _in_base64(secret: bytes) -> Iterator[str]:
    """By itself, and at each of the three offsets that it can have in longer data, such as `user:password`."""
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(secret).decode().rstrip("=")
        for offset in range(3) if len(secret) >= MIN_ECHO_CHARS else ():
            own_digits = slice(-(-offset * 8 // 6), (offset + len(secret)) * 8 // 6)
            yield encode(bytes(offset) + secret).decode()[own_digits]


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
