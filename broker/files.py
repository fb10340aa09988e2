"""Reads a YAML file into a pydantic model. Every fault is an InputError that names file, line, field and cause."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError, WithJsonSchema, model_validator

from broker import yamltext
from broker.core.policy import Rate
from broker.errors import InputError

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_FAULTS_SHOWN = 20

Place = tuple[str | int, ...]


class Fault(ValueError):
    """Raise this in a validator to point at a place below the value being validated."""

    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(cause)
        self.place = place


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that a name is not known, and which was probably meant."""
    spellings = {candidate.lower(): candidate for candidate in sorted(known)}
    message = f"unknown {kind} {name[:80]!r}"
    if nearest := difflib.get_close_matches(name[:80].lower(), spellings, n=1):
        return f"{message}; did you mean {spellings[nearest[0]]!r}?"
    if not spellings:
        return f"{message}; none is defined"
    return f"{message}; expected one of: {', '.join(list(spellings.values())[:25])}"


def read_file(path: Path, limit: int) -> bytes:
    """At most one byte past the limit, which is enough for the caller to refuse it."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


class FileModel(BaseModel):
    """The base of every mapping in a file: an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known = {field.alias or name for name, field in cls.model_fields.items()}
            for key in data:
                if key not in known:
                    raise Fault((key,), unknown("key", key, known))
        return data


class Document:
    """JSON values, and where each came from."""

    def __init__(self, name: str, data: Any, root: yamltext.Node | None = None) -> None:
        self.name = name
        self.data = data
        self._root = root

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Document:
        text = read_file(Path(path), MAX_FILE_BYTES)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"{path}: too large: the limit is {MAX_FILE_BYTES} bytes")
        try:
            root = yamltext.parse(text)
        except yamltext.YamlError as error:
            raise InputError(f"{path}:{error.line}: {error}") from None
        return cls(str(path), root.value(), root)

    def validate[M: BaseModel](self, model: type[M]) -> M:
        while True:
            try:
                return model.model_validate(self.data)
            except ValidationError as failure:
                errors = failure.errors(include_url=False)
            reread = [self._reread(error["loc"], error["type"]) for error in errors]
            if not any(reread):
                raise self.error(list(map(_fault, errors)))

    def error(self, faults: Sequence[Fault]) -> InputError:
        lines = []
        for fault in faults[:MAX_FAULTS_SHOWN]:
            node, _ = self._find(fault.place)
            field = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in fault.place)
            source = f"{self.name}:{node.line}" if node else self.name
            lines.append(": ".join(filter(None, (source, field.removeprefix("."), str(fault)))))
        if len(faults) > MAX_FAULTS_SHOWN:
            lines.append(f"and {len(faults) - MAX_FAULTS_SHOWN} more")
        return InputError("\n".join(lines))

    def _find(self, place: Place) -> tuple[yamltext.Node | None, bool]:
        """The nearest node, and whether it is the very one."""
        node = self._root
        for step in place:
            content: Any = node.content if node and not isinstance(node.content, str) else ()
            if step not in (range(len(content)) if isinstance(content, list) else content):
                return node, False
            node = content[step]
        return node, True

    def _reread(self, place: Place, error_type: str) -> bool:
        """Read a scalar again, now that its field is known. True if that changed it.

        Where text is wanted, `tenant: 42` and `1.10` mean the characters written. A fixed word ignores letter case.
        """
        node, exact = self._find(place)
        if not (place and exact and node and isinstance(node.content, str) and node.value() is not None):
            return False
        if error_type in _WANTS_TEXT:
            meant = node.content
        elif error_type in ("enum", "literal_error"):
            meant = yamltext.scalar(node.content.lower())
        else:
            return False
        parent = self.data
        for step in place[:-1]:
            parent = parent[step]
        before, parent[place[-1]] = parent[place[-1]], meant
        return bool(before != meant)


def load_yaml[M: BaseModel](path: str | os.PathLike[str], model: type[M]) -> M:
    return Document.read(path).validate(model)


_WANTS_TEXT = ("string_type", "path_type")
_CAUSES = {
    "missing": "this key is required",
    "extra_forbidden": "unknown key",
    **dict.fromkeys(("model_type", "dict_type"), "expected a mapping of keys to values"),
    **dict.fromkeys(("list_type", "tuple_type", "set_type", "frozen_set_type"), "expected a list, such as [a, b]"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "expected true or false"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "expected a whole number"),
    **dict.fromkeys(_WANTS_TEXT, "expected text"),
}


def _fault(error: Mapping[str, Any]) -> Fault:
    place = tuple(step for step in error["loc"] if step != "[key]")
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, ValueError):
        return Fault(place + getattr(cause, "place", ()), str(cause))
    return Fault(place, _CAUSES.get(error["type"]) or error["msg"].replace("Input should be", "expected"))


_UNIT_MS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 1),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1000),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60_000),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3_600_000),
    **dict.fromkeys(("d", "day", "days"), 86_400_000),
}
_SPAN = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)\s*([a-z]+)\s*")
_RATE = re.compile(r"([0-9]{1,12})\s*(?:/|per\s)\s*(\S.*)")
_LONGEST_MS = 3650 * _UNIT_MS["d"]


def parse_duration(value: Any) -> int:
    """Milliseconds, from text such as "30m" or "1h 30m"."""
    text = value.strip().lower() if isinstance(value, str) else ""
    spans = _SPAN.findall(text)
    if not spans or _SPAN.sub("", text) or any(unit not in _UNIT_MS for _, unit in spans):
        raise ValueError("expected a duration with a unit, such as 500ms, 45s, 30m, 12h or 7d")
    total_ms = round(sum(float(count) * _UNIT_MS[unit] for count, unit in spans))
    if not 0 < total_ms <= _LONGEST_MS:
        raise ValueError("a duration must be between 1ms and 3650d")
    return total_ms


def parse_rate(value: Any) -> Rate:
    """From text such as "10/m", "100/hour" or "5/30s"."""
    match = _RATE.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    if not match or not int(match[1]):
        raise ValueError("expected a rate of at least 1, such as 10/m, 100/h or 5/30s")
    return Rate(int(match[1]), parse_duration(match[2] if match[2][0].isdigit() else f"1{match[2]}"))


DurationMs = Annotated[int, PlainValidator(parse_duration), WithJsonSchema({"type": "string", "examples": ["30m"]})]
RateField = Annotated[Any, PlainValidator(parse_rate), WithJsonSchema({"type": "string", "examples": ["10/m"]})]
"""Validates to a `broker.core.policy.Rate`."""
