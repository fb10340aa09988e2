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
from broker.core.text_fields import finder

Parts = list[str]

MASK = "[redacted]"
# A redacted value is also looked for in other text, which costs a pass each. Short ones would match by chance.
MAX_ECHOES = 16
MIN_ECHO_CHARS = 6
MAX_EMBEDDINGS = 2  # of JSON as text within JSON
_GAP = "\udfff"  # in no valid text. MASK itself could hold the next form, and would grow with each pass
_HEADER = re.compile("col|field|head", re.IGNORECASE)
_MAY_BE_JSON = re.compile(r"\s*+[{\[]")


class Binary(str):
    """A file that is not text. A name could stand before `:` or `,` by chance, so only JSON's keys count in it."""


def masked(value: Any, names: Sequence[str], secrets: Sequence[str] = (), *, in_prose: bool = False) -> Any:
    """Mask each dotted name, at any depth and in any letter case; then any echo of what it held, or of `secrets`.

    `in_prose` also looks for the names in tables, and in text that is not one JSON value. That is for results only: in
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
    return masker.mask(value, [], MAX_EMBEDDINGS), _echoes([*masker.taken, *dict.fromkeys(masker.guessed)])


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
        self._lasts = {[first, *rest][-1] for first, rests in starts.items() for rest in rests} if in_prose else set()
        self.taken: list[Any] = []
        self.guessed: list[str] = []  # from text. Only so many echoes are looked for, and these must displace no others

    def mask(self, value: Any, begun: list[Parts], embeddings: int) -> Any:
        """`begun` is what is left of the names whose first parts lead to `value`."""
        if isinstance(value, dict):
            if self._in_prose and any(map(_is_rows, value.values())):
                value = self._beside_columns(value, begun)
            return {key: self._member(key, member, begun, embeddings) for key, member in value.items()}
        if isinstance(value, list):
            if self._in_prose and _is_rows(value):
                value = [value[0], *self._without(self._columns(value[0], begun), value[1:])]
            return [self.mask(item, begun, embeddings) for item in value]
        if not isinstance(value, str):
            return value
        if embeddings and _MAY_BE_JSON.match(value) and not too_deep(value.encode(errors="replace")):
            with suppress(ValueError):
                return self._embedded(value, begun, embeddings - 1)
        return self._prose(value, begun) if self._in_prose else value

    def _member(self, key: str, member: Any, begun: list[Parts], embeddings: int) -> Any:
        folded = key.casefold()
        if not (begun or folded in self._starts or "." in folded):  # as for most keys
            return self.mask(member, begun, embeddings)
        if [] in (begun := self._past(folded, begun)):
            self.taken.append(member)
            return MASK
        return self.mask(member, begun, embeddings)

    def _past(self, key: str, begun: list[Parts]) -> list[Parts]:
        """What is left of the names after this key. One that it completes is left empty."""
        for part in key.split("."):
            begun = [*self._starts.get(part, ()), *(rest[1:] for rest in begun if rest[0] == part)]
            if [] in begun:
                break
        return begun

    def _columns(self, header: list[Any], begun: list[Parts]) -> set[int]:
        names = enumerate(each.get("name") if isinstance(each, dict) else each for each in header)
        return {place for place, name in names if isinstance(name, str) and [] in self._past(name.casefold(), begun)}

    def _beside_columns(self, table: dict[str, Any], begun: list[Parts]) -> dict[str, Any]:
        """Such as {"columns": [...], "rows": [[...]]}. If no list is called like a header, any could be one."""
        lists = {key: each for key, each in table.items() if isinstance(each, list) and not _is_rows(each)}
        headers = [each for key, each in lists.items() if _HEADER.search(key)] or lists.values()
        places = {place for header in headers for place in self._columns(header, begun)}
        return {key: self._without(places, each) if _is_rows(each) else each for key, each in table.items()}

    def _without(self, places: set[int], rows: list[Any]) -> list[Any]:
        if not places:
            return rows
        shown = [list(row) if isinstance(row, list) else row for row in rows]
        for row in shown:
            for place in places.intersection(range(len(row))) if isinstance(row, list) else ():
                self.taken.append(row[place])
                row[place] = MASK
        return shown

    def _embedded(self, text: str, begun: list[Parts], embeddings: int) -> str:
        """Tools for models often return their JSON as text."""
        before = len(self.taken)
        shown = self.mask(parsed := json.loads(text), begun, embeddings)
        if len(self.taken) == before and (not self._in_prose or shown == parsed):
            return text
        return json.dumps(shown, ensure_ascii=not self._in_prose).encode(errors="backslashreplace").decode()

    def _prose(self, text: str, begun: list[Parts]) -> str:
        """A dotted name's parts may be anywhere in the text."""
        folded = text.casefold()
        if not any(map(folded.__contains__, self._lasts)):  # as for most texts
            return text
        names = [*begun, *([first, *rest] for first, rests in self._starts.items() for rest in rests)]
        if not (keys := frozenset(parts[-1] for parts in names if all(part in folded for part in parts))):
            return text
        spans = finder(keys).quoted_keys(text) if isinstance(text, Binary) else finder(keys).every_form(text)
        kept, end = [], -1
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            (self.taken if span.is_sure else self.guessed).extend(span.values)
            if span.start > end and (span.start < span.end or span.quote):
                kept.append(f"{text[max(end, 0) : span.start]}{span.quote}{MASK}{span.quote}")
            elif span.start > end:
                continue
            end = max(end, span.end)
        return "".join([*kept, text[max(end, 0) :]])


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list)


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
