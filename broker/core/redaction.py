"""Takes secrets, and fields marked for redaction, out of JSON values."""

import base64
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from types import GeneratorType
from typing import Any
from urllib.parse import quote, quote_plus

from broker.core.effort import Effort
from broker.core.jsontext import leaves, too_deep
from broker.core.text_fields import finder, json_values, text_values

Parts = list[str]

MASK = "[redacted]"
# A redacted value is also looked for in other text, which costs a pass each. Short ones would match by chance.
MAX_ECHOES = 16
MIN_ECHO_CHARS = 6
MAX_EMBEDDINGS = 2  # of JSON as text within JSON
MAX_STEPS = 12_000_000  # for the search of one result
TOO_COSTLY = "the result has too many rows or fields to search for what it must not show: ask for less"
_PER_TEXT, _PER_SPAN, _PER_MEMBER = 150, 20, 8
_GAP = "\udfff"  # in no valid text. MASK itself could hold the next form, and would grow with each pass
_JOINT = "\udffe"  # in no valid text either
_HEADER = re.compile("col|field|head", re.IGNORECASE)
_MAY_BE_JSON = re.compile(r'\s*+[{\[][^"]*+"')  # with a name in it
_NO_LIMIT = Effort(math.inf)
_PLAIN = frozenset({int, float, bool, type(None)})


class Binary(str):
    """A file that is not text. A name could stand before `:` or `,` by chance, so only JSON's keys count in it."""


def masked(value: Any, names: Sequence[str], secrets: Sequence[str] = (), *, in_prose: bool = False) -> Any:
    """Mask each dotted name, at any depth and in any letter case; then any echo of what it held, or of `secrets`.

    `in_prose` also looks for the names in tables, and in text that is not one JSON value. That is for results only: in
    arguments it would let an agent hide any stretch of text from an approver. That search raises TooCostly past
    `MAX_STEPS`.
    """
    if not names and not secrets:
        return value
    value, echoes = taken_out(value, names, Effort(MAX_STEPS) if in_prose else None)
    return scrubber([*secrets, *echoes])(value)


def hidden_in(value: Any, names: Sequence[str]) -> list[str]:
    """What `masked` would take out, as secrets for masking something else."""
    return taken_out(value, names)[1]


def taken_out(value: Any, names: Sequence[str], in_prose: Effort | None = None) -> tuple[Any, list[str]]:
    """The first half of `masked`: the value without those fields, and what to look for echoes of.

    All the parts of one result share the effort that may be spent `in_prose`.
    """
    if not names:
        return value, []
    masker = _Masker(*_first_and_last_parts(tuple(names)), in_prose)
    return masker.mask(value, [], MAX_EMBEDDINGS), masker.echoes()


def scrubber(secrets: Sequence[str]) -> Callable[[Any], Any]:
    """The second half, for any number of values."""
    forms = _forms(secrets)
    return partial(_scrub_all, forms=forms) if forms else lambda value: value


@lru_cache(maxsize=256)
def _first_and_last_parts(names: tuple[str, ...]) -> tuple[dict[str, list[Parts]], frozenset[str]]:
    starts: dict[str, list[Parts]] = {}
    for name in names:
        first, *rest = name.casefold().split(".")
        starts.setdefault(first, []).append(rest)
    return starts, frozenset(name.casefold().rpartition(".")[2] for name in names)


class _Masker:
    def __init__(self, starts: dict[str, list[Parts]], lasts: frozenset[str], in_prose: Effort | None) -> None:
        self._starts = starts
        self._lasts = lasts
        self._in_prose = in_prose is not None
        self._effort = in_prose or _NO_LIMIT
        self._taken: list[Any] = []
        self._guessed: list[
            str
        ] = []  # from text. Only so many echoes are looked for, and these must displace no others

    def echoes(self) -> list[str]:
        if not (self._taken or self._guessed):
            return []
        texts = chain(_leaves(self._taken), self._guesses())
        return list(islice((text for text in texts if len(text) >= MIN_ECHO_CHARS and text != MASK), MAX_ECHOES))

    def _guesses(self) -> Iterator[str]:
        seen = set()
        for held in dict.fromkeys(self._guessed):
            self._effort.spend(len(held))
            for text in self._effort.on_each(text_values(held), _PER_MEMBER):
                if text not in seen:
                    seen.add(text)
                    yield text

    def mask(self, value: Any, begun: list[Parts], embeddings: int) -> Any:
        """`begun` is what is left of the names whose first parts lead to `value`."""
        if not value:
            return value
        if isinstance(value, dict):
            if self._in_prose:
                self._effort.spend(2 * _PER_MEMBER * (1 + len(value)))
                if any(map(_is_rows, value.values())):
                    value = self._beside_columns(value, begun)
            return {key: self._member(key, member, begun, embeddings) for key, member in value.items()}
        if isinstance(value, list):
            if self._in_prose:
                self._effort.spend(_PER_MEMBER * (1 + len(value)))
                if _is_rows(value):
                    value = [value[0], *self._without(self._columns(value[0], begun), value[1:])]
            return [item if type(item) in _PLAIN else self.mask(item, begun, embeddings) for item in value]
        if not isinstance(value, str):
            return value
        if embeddings and _MAY_BE_JSON.match(value) and ("\\" in value or self._has_name(value.casefold())):
            self._effort.spend(_PER_TEXT // 2 + len(value) // 2)
            if value.rstrip().endswith(("]", "}")) and not too_deep(value.encode(errors="replace")):
                try:
                    return self._embedded(value, begun, embeddings - 1)
                except ValueError:  # `suppress` is slow for a list of many short texts
                    pass
        return self._prose(value, begun) if self._in_prose else value

    def _has_name(self, folded: str) -> bool:
        return any(map(folded.__contains__, self._lasts))

    def _member(self, key: str, member: Any, begun: list[Parts], embeddings: int) -> Any:
        folded = key.casefold()
        if not (begun or folded in self._starts or "." in folded):  # as for most keys
            return self.mask(member, begun, embeddings)
        if [] in (begun := self._past(folded, begun)):
            self._taken.append(member)
            return MASK
        return self.mask(member, begun, embeddings)

    def _past(self, key: str, begun: list[Parts]) -> list[Parts]:
        """What is left of the names after this key. One that it completes is left empty."""
        for part in key.split("."):
            if not (begun or part in self._starts):
                continue
            begun = [*self._starts.get(part, ()), *(rest[1:] for rest in begun if rest[0] == part)]
            if [] in begun:
                break
        return begun

    def _columns(self, header: list[Any], begun: list[Parts]) -> set[int]:
        self._effort.spend(_PER_SPAN * (1 + len(header)))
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
            self._effort.spend(_PER_SPAN)
            for place in places.intersection(range(len(row))) if isinstance(row, list) else ():
                self._taken.append(row[place])
                row[place] = MASK
        return shown

    def _embedded(self, text: str, begun: list[Parts], embeddings: int) -> str:
        """Tools for models often return their JSON as text."""
        before = len(self._taken)
        shown = self.mask(parsed := json.loads(text), begun, embeddings)
        if len(self._taken) == before and (not self._in_prose or shown == parsed):
            return text
        return json.dumps(shown, ensure_ascii=not self._in_prose).encode(errors="backslashreplace").decode()

    def _prose(self, text: str, begun: list[Parts]) -> str:
        """A dotted name's parts may be anywhere in the text."""
        folded = text.casefold()
        if not self._has_name(folded):  # as for most texts
            return text
        self._effort.spend(_PER_TEXT + len(text) // 2)
        names = [*begun, *([first, *rest] for first, rests in self._starts.items() for rest in rests)]
        if not (keys := frozenset(parts[-1] for parts in names if all(part in folded for part in parts))):
            return text
        find = finder(keys).quoted_keys if isinstance(text, Binary) else finder(keys).every_form
        spans = self._effort.on_each(find(text, folded, self._effort), _PER_SPAN)
        kept, end = [], -1
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            if span.holds and span.end - span.start >= MIN_ECHO_CHARS:
                if span.holds == "json":
                    self._taken.append(self._effort.on_each(json_values(text[span.start : span.end]), _PER_MEMBER))
                else:
                    self._guessed.append(text[span.start : span.end])
            if span.start > end and (span.start < span.end or span.quote):
                kept.append(f"{text[max(end, 0) : span.start]}{span.quote}{MASK}{span.quote}")
            elif span.start > end:
                continue
            end = max(end, span.end)
        return "".join([*kept, text[max(end, 0) :]])


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | GeneratorType):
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
    """A table has many short texts. Each form costs one pass over them all, and few forms are in any of them."""
    if isinstance(value, str):
        return _scrubbed(value, forms)
    texts, others = leaves(value)
    distinct = list({*texts})
    joined = _JOINT.join(distinct)
    numbers = {*map(str, others)}.intersection(forms)
    if not (forms := [form for form in forms if form in joined]) and not numbers:
        return value
    if joined.count(_JOINT) == len(distinct) - 1 and not any(_JOINT in form for form in forms):
        shown = _scrubbed(joined, forms).split(_JOINT)
    else:
        shown = [_scrubbed(text, forms) for text in distinct]
    return _replaced(value, dict(zip(distinct, shown, strict=True)), numbers)


def _scrubbed(text: str, forms: list[str]) -> str:
    for form in forms:
        text = text.replace(form, _GAP)
    return text.replace(_GAP, MASK)


def _replaced(value: Any, texts: dict[str, str], numbers: set[str]) -> Any:
    if isinstance(value, str):
        return texts[value]
    if isinstance(value, dict):
        return {_replaced(name, texts, numbers): _replaced(item, texts, numbers) for name, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, texts, numbers) for item in value]
    return MASK if numbers and str(value) in numbers else value
