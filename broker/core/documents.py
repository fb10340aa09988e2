"""JSON documents that a person reviews: one canonical form, one hash, and what changed between two."""

import hashlib
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import rfc8785

_ITEM_NAMES = ("id", "uri", "name")
_MAX_STEP = 128  # a huge key would be copied into the path of everything under it


class Change(msgspec.Struct, frozen=True):
    path: str  # a JSON pointer, in which a list's item may go by its id, as in /skills/[quote]/tags
    kind: Literal["added", "removed", "changed"]
    before: Any = None
    after: Any = None


def as_doubles(value: Any) -> Any:
    """Every number as JavaScript and protobuf hold it."""
    if isinstance(value, dict):
        return {name: as_doubles(item) for name, item in value.items()}
    if isinstance(value, list):
        return [as_doubles(item) for item in value]
    return float(value) if type(value) is int else value


def canonical(value: Any) -> bytes:
    return rfc8785.dumps(as_doubles(value))


def document_hash(document: bytes) -> str:
    return hashlib.sha256(document).hexdigest()


def pointer(path: str, name: str | int) -> str:
    step = str(name)[:_MAX_STEP]
    return f"{path}/{step.replace('~', '~0').replace('/', '~1')}"


def differences(before: Any, after: Any, *, by_name: bool = True) -> list[Change]:
    """Field by field. With `by_name`, one inserted item does not show as a change to all that follow it."""
    return list(_compare(before, after, "", by_name))


def _compare(before: Any, after: Any, path: str, by_name: bool) -> Iterator[Change]:
    if isinstance(before, list) and isinstance(after, list):
        old, new = _named(before), _named(after)
        if by_name and old and new:
            if [name for name in old if name in new] != [name for name in new if name in old]:
                yield Change(path, "changed", list(old), list(new))
            before, after = old, new
        else:
            before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            place = pointer(path, name)
            if name not in after:
                yield Change(place, "removed", before=before[name])
            elif name not in before:
                yield Change(place, "added", after=after[name])
            else:
                yield from _compare(before[name], after[name], place, by_name)
    elif as_doubles(before) != as_doubles(after) or isinstance(before, bool) != isinstance(after, bool):
        yield Change(path, "changed", before, after)


def _named(items: list[Any]) -> dict[str, Any]:
    """The items by a member that names each one uniquely, if there is one."""
    for member in _ITEM_NAMES:
        if all(isinstance(item, dict) and isinstance(item.get(member), str) for item in items):
            named = {f"[{item[member]}]": item for item in items}
            if len(named) == len(items):
                return named
    return {}
