"""Dotted names over a call's arguments. A name passes through lists, and null counts as missing."""

import re
from collections.abc import Callable, Iterable
from typing import Any

LISTS = (list, tuple)
ANY_MEMBER = "*"
"""As the last part of a dotted name: everything below."""
MALFORMED = object()
"""Stands for a value that a name cannot reach cleanly. It fails every limit."""

NameTree = dict[str, "NameTree"]

_SHOWABLE = re.compile(r"[A-Za-z0-9_-]{1,40}")


def shown(name: Any) -> str:
    """A key that a caller chose, as far as it is safe to repeat in a message."""
    return str(name) if _SHOWABLE.fullmatch(str(name)) else "?"


def flatten(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, LISTS) else [value]


def reach(value: Any, name: str) -> list[Any]:
    """What stands at each place that `name` reaches: None where it is missing, MALFORMED where the way is blocked."""
    if isinstance(value, dict):
        head, _, rest = name.partition(".")
        if not rest:
            return [value.get(head)]
        # Some tools read a key "a.b" as b inside a, so it must not slip past a limit on that name.
        if any(name == key or name.startswith(f"{key}.") for key in value if "." in str(key)):
            return [MALFORMED, *reach(value.get(head), rest)]
        return reach(value.get(head), rest)
    if isinstance(value, LISTS):
        return [found for item in value for found in reach(item, name)] or [None]
    return [None if value is None else MALFORMED]


def values_at(args: Any, dotted_name: str) -> list[Any]:
    """The leaves under a name, with lists flattened; none if it is missing or null."""
    return [leaf for leaf in flatten(reach(args, dotted_name)) if leaf is not None and leaf is not MALFORMED]


def rewrite(value: Any, name: str, change: Callable[[str], str | None]) -> Any:
    """Apply `change` to each text under `name`, keeping those for which it gives None. Copies only what changes."""
    if isinstance(value, LISTS):
        items = [rewrite(item, name, change) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not name:
        text = change(value) if isinstance(value, str) else None
        return value if text is None or text == value else text
    head, _, rest = name.partition(".")
    if not isinstance(value, dict) or head not in value:
        return value
    member = rewrite(value[head], rest, change)
    return value if member is value[head] else {**value, head: member}


def name_tree(names: Iterable[str]) -> NameTree:
    tree: NameTree = {}
    for name in names:
        branch = tree
        for part in name.split("."):
            branch = branch.setdefault(part, {})
    return tree


def in_tree(name: str, tree: NameTree) -> bool:
    for part in name.split("."):
        if ANY_MEMBER in tree:
            return True
        if part not in tree:
            return False
        tree = tree[part]
    return True


def first_unnamed(value: Any, tree: NameTree) -> str | None:
    """The dotted name of the first member, at any depth, that `tree` does not name."""
    if isinstance(value, dict):
        if ANY_MEMBER in tree:
            return None
        for key, member in value.items():
            if key not in tree:
                return shown(key)
            if not isinstance(member, str) and (below := first_unnamed(member, tree[key])):
                return f"{key}.{below}"
    elif isinstance(value, LISTS):
        for item in value:
            if not isinstance(item, str) and (below := first_unnamed(item, tree)):
                return below
    return None


def without_unnamed_nulls(value: Any, tree: NameTree) -> Any:
    if isinstance(value, dict) and ANY_MEMBER not in tree:
        return {
            key: without_unnamed_nulls(member, tree[key]) if key in tree else member
            for key, member in value.items()
            if key in tree or member is not None
        }
    return [without_unnamed_nulls(item, tree) for item in value] if isinstance(value, LISTS) else value


def first_lookalike(value: Any, tree: NameTree) -> str | None:
    """The first name in `tree` that `value` spells in another letter case. Many JSON decoders would take it."""
    if isinstance(value, dict):
        if not value.keys() <= tree.keys():
            others = {str(key).casefold() for key in value.keys() - tree.keys()}
            if name := next((name for name in tree if name.casefold() in others), None):
                return name
        for key, branch in tree.items():
            if branch and (below := first_lookalike(value.get(key), branch)):
                return f"{key}.{below}"
    elif isinstance(value, LISTS):
        return next(filter(None, (first_lookalike(item, tree) for item in value)), None)
    return None
