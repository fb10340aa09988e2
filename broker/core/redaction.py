"""Takes secrets, and fields marked for redaction, out of JSON values."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus

from broker.core.jsontext import leaves, too_deep

Parts = list[str]

MASK = "[redacted]"
# A redacted value is also looked for in other text, which costs a pass each. Short ones would match by chance.
MAX_ECHOES = 16
MIN_ECHO_CHARS = 6
MAX_EMBEDDINGS = 2  # of JSON as text within JSON
_GAP = "\udfff"  # in no valid text. MASK itself could hold the next form, and would grow with each pass
_MAY_BE_JSON = re.compile(r"\s*+[{\[]")
_QUOTED = re.compile(r""""(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?""", re.DOTALL)
_PUNCTUATION = re.compile(_QUOTED.pattern + r"|[][(){},\n]", re.DOTALL)


def masked(value: Any, names: Sequence[str], secrets: Sequence[str] = (), *, in_prose: bool = False) -> Any:
    """Mask each dotted name, at any depth and in any letter case; then any echo of what it held, or of `secrets`.

    `in_prose` also looks for the names in text that is not one whole JSON value. That is for results only: in
    arguments it would let an agent hide any stretch of text from an approver.
    """
    if not names and not secrets:
        return value
    value, echoes = taken_out(value, names, in_prose=in_prose)
    return scrubber([*secrets, *echoes])(value)


def hidden_in(value: Any, names: Sequence[str]) -> list[str]:
    """What `masked` would take out, as secrets for masking something else."""
    return taken_out(value, names)[1]


def taken_out(value: Any, names: Sequence[str], *, in_prose: bool = False) -> tuple[Any, list[str]]:
    """The first half of `masked`: the value without those fields, and what to look for echoes of."""
    if not names:
        return value, []
    masker = _Masker(_by_first_part(tuple(names)), in_prose)
    return masker.mask(value, [], MAX_EMBEDDINGS), _echoes(masker.taken)


def scrubber(secrets: Sequence[str]) -> Callable[[Any], Any]:
    """The second half, for any number of values."""
    forms = _forms(secrets)
    return partial(_scrub_all, forms=forms) if forms else lambda value: value


@lru_cache(maxsize=256)
def _by_first_part(names: tuple[str, ...]) -> dict[str, list[Parts]]:
    starts: dict[str, list[Parts]] = {}
    for name in names:
        first, *rest = name.casefold().split(".")
        starts.setdefault(first, []).append(rest)
    return starts


class _Masker:
    def __init__(self, starts: dict[str, list[Parts]], in_prose: bool) -> None:
        self._starts = starts
        self._in_prose = in_prose
        self.taken: list[Any] = []

    def mask(self, value: Any, begun: list[Parts], embeddings: int) -> Any:
        """`begun` is what is left of the names whose first parts lead to `value`."""
        if isinstance(value, dict):
            return {key: self._member(key, member, begun, embeddings) for key, member in value.items()}
        if isinstance(value, list):
            return [self.mask(item, begun, embeddings) for item in value]
        if not isinstance(value, str):
            return value
        if embeddings and _MAY_BE_JSON.match(value) and not too_deep(value.encode(errors="replace")):
            with suppress(ValueError):
                return self._embedded(value, begun, embeddings - 1)
        return self._prose(value, begun) if self._in_prose and ":" in value else value

    def _member(self, key: str, member: Any, begun: list[Parts], embeddings: int) -> Any:
        folded = key.casefold()
        if not (begun or folded in self._starts or "." in folded):  # as for most keys
            return self.mask(member, begun, embeddings)
        for part in folded.split("."):
            begun = [*self._starts.get(part, ()), *(rest[1:] for rest in begun if rest[0] == part)]
            if [] in begun:
                self.taken.append(member)
                return MASK
        return self.mask(member, begun, embeddings)

    def _embedded(self, text: str, begun: list[Parts], embeddings: int) -> str:
        """Tools for models often return their JSON as text."""
        before = len(self.taken)
        shown = self.mask(json.loads(text), begun, embeddings)
        if len(self.taken) == before:
            return text
        return json.dumps(shown, ensure_ascii=not self._in_prose).encode(errors="backslashreplace").decode()

    def _prose(self, text: str, begun: list[Parts]) -> str:
        """JSON in lines, in a sentence or cut short, or a printed dict. A dotted name's parts may be anywhere in it."""
        folded = text.casefold()
        names = [*begun, *([first, *rest] for first, rests in self._starts.items() for rest in rests)]
        if not (keys := {re.escape(parts[-1]) for parts in names if all(part in folded for part in parts)}):
            return text
        find_key = re.compile(rf"""["'.](?:{"|".join(sorted(keys))})["']\s*+:\s*+""", re.IGNORECASE).search
        kept, end = [], 0
        while key := find_key(text, end):
            kept.append(text[end : key.end()])
            end = _end_of_value(text, key.end())
            held = text[key.end() : end]
            texts = [each[0][1:-1] for each in _QUOTED.finditer(held) if not held.startswith(":", each.end())]
            self.taken.append(texts or held.strip())
        return f'"{MASK}"'.join([*kept, text[end:]])


def _end_of_value(text: str, start: int) -> int:
    if quoted := _QUOTED.match(text, start):
        return quoted.end()
    depth = 0
    for mark in _PUNCTUATION.finditer(text, start):
        if not depth and mark[0] in ",\n)]}":
            return mark.start()
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if not depth and mark[0] in ")]}":
            return mark.end()
    return len(text)


def _echoes(taken: list[Any]) -> list[str]:
    return list(islice((text for text in _leaves(taken) if len(text) >= MIN_ECHO_CHARS and text != MASK), MAX_ECHOES))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield str(value)


def _forms(secrets: Sequence[str]) -> list[str]:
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


def _scrub_all(value: Any, forms: list[str]) -> Any:
    """A table has many short texts, and few of the forms are in any of them."""
    if isinstance(value, dict | list):
        texts, others = leaves(value)
        text = "\0".join({each if isinstance(each, str) else str(each) for each in texts + others})
        forms = [form for form in forms if form in text]
    return _scrub(value, forms) if forms else value


def _scrub(value: Any, forms: list[str]) -> Any:
    if isinstance(value, str):
        for form in forms:
            value = value.replace(form, _GAP)
        return value.replace(_GAP, MASK)
    if isinstance(value, dict):
        return {_scrub(name, forms): _scrub(item, forms) for name, item in value.items()}
    if isinstance(value, list):
        return [_scrub(item, forms) for item in value]
    return MASK if str(value) in forms else value
