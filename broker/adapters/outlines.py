"""What can be read off an agent tree without running it: for the check at the start, and for a draft policy."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, LazyImportType
from typing import Any

from broker.errors import InputError

Schema = dict[str, Any]

_HOSTED_SETTINGS = ("mcp_servers", "web_search_options", "search_parameters", "native_tools", "builtin_tools")
_FUNCTION_KEYS = ("function", "input_schema", "parameters", "toolSpec", "properties")


@dataclass
class Outline:
    """One agent."""

    name: str
    """Empty if the framework knows none."""
    tools: dict[str, Callable[[], Schema]] = field(default_factory=dict)
    """Only a draft needs the schemas, which can be slow to make."""
    children: list[Any] = field(default_factory=list)
    """The framework's agents that it calls, hands off to or runs as steps."""
    reaches: list[str] = field(default_factory=list)
    """Those that it knows by name alone."""
    ungated: list[str] = field(default_factory=list)
    remote: str | None = None
    """For an agent that someone else runs: where its card is, or "" if the code does not say."""
    notes: list[str] = field(default_factory=list)
    """What a person who drafts the policy must look into."""


@dataclass
class Member:
    agent: Any
    outline: Outline
    via: tuple[str, ...]
    """The shortest way down to it, from the root to its parent."""


class Ungated(InputError):
    """The run would use something that cannot be gated, and that the policy does not name."""

    def __init__(self, paths: Mapping[str, Iterable[str]]) -> None:
        self.paths = {agent: sorted(set(names)) for agent, names in paths.items()}
        listed = "".join(f"\n  agents.{agent}.ungated: [{', '.join(names)}]" for agent, names in self.paths.items())
        super().__init__(f"these cannot be gated. Remove them, or name them in the policy to let them run:{listed}")


def members(root: Any, outline_of: Callable[[Any], Outline]) -> list[Member]:
    """The root first. Agents may reach each other in a circle."""
    found, seen = [Member(root, outline_of(root), ())], {id(root)}
    for member in found:
        for child in member.outline.children:
            if id(child) not in seen:
                seen.add(id(child))
                found.append(Member(child, outline_of(child), (*member.via, member.outline.name)))
    return found


def ungated_in(tree: Iterable[Member]) -> dict[str, list[str]]:
    paths: dict[str, list[str]] = {}
    for member in tree:
        if member.outline.ungated:
            paths.setdefault(member.outline.name, []).extend(member.outline.ungated)
    return paths


def hosted_tools(declared: Iterable[Any]) -> list[str]:
    """Of tools in a provider's own JSON, those that it runs itself. Each has its own way to declare a function."""
    names: list[str] = []
    for tool in declared:
        if (
            not isinstance(tool, Mapping)
            or tool.get("type") in ("function", "custom")
            or any(map(tool.get, _FUNCTION_KEYS))
        ):
            continue
        if name := tool.get("name") or tool.get("type"):
            names.append(str(name))
        else:  # Gemini puts functions and hosted tools side by side in one object
            names += [kind for kind, value in tool.items() if value is not None and kind != "function_declarations"]
    return names


def hosted_by_settings(settings: Mapping[str, Any] | None) -> list[str]:
    """What a model's settings switch on at the provider, past the framework's list of tools."""
    names: list[str] = []
    for key, value in (settings or {}).items():
        if key == "tools":
            names += hosted_tools(value or ())
        elif key in ("extra_body", "extra_args", "model_kwargs") and isinstance(value, Mapping):
            names += hosted_by_settings(value)
        elif key.endswith(_HOSTED_SETTINGS) and value not in (None, [], ()):  # empty options still switch it on
            names.append(key)
    return names


def policy_name(agent: str) -> str:
    """A policy knows "Triage Agent" as Triage_Agent. Other scripts are spelt in hex, or all would be one name."""
    spelt = re.sub(r"[^\x00-\x7f]", lambda letter: f"u{ord(letter[0]):x}", agent)
    return re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", spelt)


def mentioned[T](fn: Any, kind: type[T]) -> list[T]:
    """The objects of a kind, such as agents, that a function's own code names or is bound to."""
    values: list[Any] = []
    while isinstance(fn := inspect.unwrap(fn), functools.partial):
        values += [*fn.args, *fn.keywords.values()]
        fn = fn.func
    if code := getattr(fn, "__code__", None):
        names = set(_names(code))
        owner = getattr(getattr(fn, "__self__", None), "__dict__", {})
        values += [
            _imported(scope[name]) for scope in (fn.__globals__, owner) for name in sorted(names) if name in scope
        ]
        values += [*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()]
        for cell in fn.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                values.append(cell.cell_contents)
    for value in values.copy():
        if isinstance(value, dict | frozendict | list | tuple):
            values += value.values() if isinstance(value, Mapping) else value
    return list({id(value): value for value in values if isinstance(value, kind)}.values())


def _imported(value: Any) -> Any:
    """A module's dictionary holds a stand-in for each `lazy import` that no code has used yet."""
    with suppress(ImportError):  # the function cannot use it either
        return value.resolve() if isinstance(value, LazyImportType) else value
    return None


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
