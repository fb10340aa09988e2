"""A starting policy for an agent tree. It does not load until a person has given each tool a tier and labels."""

import importlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from broker.adapters.outlines import Outline, Schema, members, policy_name
from broker.errors import InputError
from broker.text import visible

UNCLASSIFIED = "CLASSIFY_ME"
DEFAULT_DEPTH = 2

# The class that a framework's agents derive from, by name so that no other framework is imported, and its adapter.
_ADAPTERS = {
    "agents.agent.Agent": "openai",
    "langgraph.pregel.main.Pregel": "langgraph",
    "pydantic_ai.agent.Agent": "pydantic_ai",
    "google.adk.workflow._base_node.BaseNode": "adk",
}
_ARGUMENT_NAME = re.compile(r"[^.*\[\]\s]+")
_HEADER = f"""\
# A draft, which does not load until each {UNCLASSIFIED} is replaced. Then run `broker policy check`.
#   tier:    read, write, external (it sends data out) or destructive
#   returns: untrusted if an outsider may have written its result, sensitive if that is private, or []
# Give arguments limits, and `inject` those that say who the user is.
version: 1"""


@dataclass
class DraftAgent:
    tools: list[str] = field(default_factory=list)
    delegates_to: list[str] = field(default_factory=list)
    ungated: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    card: str | None = None


@dataclass
class Draft:
    tools: dict[str, dict[str, bool]] = field(default_factory=dict)
    """Each one's arguments, and whether they are optional."""
    agents: dict[str, DraftAgent] = field(default_factory=dict)
    """The entry agent first."""

    def below(self, name: str) -> list[str]:
        found = [name]
        for each in found:
            found += [child for child in self.agents[each].delegates_to if child not in found]
        return found[1:]

    def depth(self) -> int:
        depths: dict[str, int] = {}

        def of(name: str) -> int:
            if name not in depths:
                depths[name] = 0  # ends a circle
                depths[name] = max((1 + of(child) for child in self.agents[name].delegates_to), default=0)
            return depths[name]

        return of(next(iter(self.agents)))


def draft(root: Any, variables: Mapping[str, Any]) -> Draft:
    """An agent with no name takes that of the one of `variables` that holds it."""
    root = getattr(root, "root_agent", None) or getattr(root, "agent", root)  # ADK's App and Runner
    tree, found = members(root, _outliner(root)), Draft()
    held = {id(value): name for name, value in reversed(list(variables.items()))}
    names = {
        id(each.agent): each.outline.name or policy_name(held.get(id(each.agent), f"agent_{number}"))
        for number, each in enumerate(tree, 1)
    }
    above: dict[str, set[str]] = {}
    for member in tree:
        name, outline = names[id(member.agent)], member.outline
        agent = found.agents.setdefault(name, DraftAgent(card=outline.remote))
        chain = above.setdefault(name, set()) | {name}
        for child in [*(names[id(child)] for child in outline.children), *outline.reaches]:
            if child not in chain:  # handing back is no delegation
                above.setdefault(child, chain)
                agent.delegates_to = _joined(agent.delegates_to, [child])
        agent.tools = _joined(agent.tools, outline.tools)
        agent.ungated = _joined(agent.ungated, outline.ungated)
        agent.notes = _joined(agent.notes, outline.notes)
        for tool, schema_of in outline.tools.items():
            schema = schema_of()
            arguments = dict(_arguments(schema, schema))
            if (known := found.tools.setdefault(tool, arguments)) != arguments:
                agent.notes.append(f"another agent has a different tool named {tool}, and one entry rules both")
                found.tools[tool] = {
                    each: known.get(each, True) or arguments.get(each, True) for each in known | arguments
                }
    for name in above:
        found.agents.setdefault(name, DraftAgent(notes=["its code was not found: list its tools, and pass them down"]))
    return found


def as_yaml(found: Draft) -> str:
    lines = [_HEADER]
    if found.depth() > DEFAULT_DEPTH:
        lines.append(f"limits: {{max_depth: {found.depth()}}}")
    lines.append("tools:" if found.tools else "tools: {}")
    for tool, arguments in found.tools.items():
        lines += [f"  {_inline(tool)}:", f"    tier: {UNCLASSIFIED}", f"    returns: [{UNCLASSIFIED}]"]
        lines += ["    args:"] * bool(arguments)
        lines += [f"      {_inline(name)}: {{{'optional: true' * optional}}}" for name, optional in arguments.items()]
    lines += ["roles:", "  user:   # split this into the roles in your users' tokens"]
    lines += [f"    tools: {_inline(list(found.tools))}", f"    agents: {_inline(list(found.agents))}", "agents:"]
    for place, name in enumerate(found.agents):
        lines += [f"  {_inline(name)}:", *(f"    {line}" for line in _agent_lines(found, name, entry=place == 0))]
    return "\n".join(lines) + "\n"


def _agent_lines(found: Draft, name: str, *, entry: bool) -> Iterator[str]:
    agent = found.agents[name]
    yield from (f"# Check: {visible(' '.join(note.split()))}" for note in agent.notes)
    if agent.card is not None:
        yield from ("remote:", "  owner:   # who answers for it")
        yield f"  card: {_inline(agent.card)}" if agent.card else "  card:   # a URL or a file"
        return
    if entry:
        yield "entry: true"
    yield f"tools: {_inline(agent.tools)}"
    needed_below = _joined([], (tool for each in found.below(name) for tool in found.agents[each].tools))
    if passes := [tool for tool in needed_below if tool not in agent.tools]:
        yield f"passes: {_inline(passes)}"
    if agent.delegates_to:
        yield f"delegates_to: {_inline(agent.delegates_to)}"
    if agent.ungated:
        yield "# These cannot be gated, so nothing runs until you remove them from the agent, or uncomment this:"
        yield f"# ungated: {_inline(agent.ungated)}"


def _outliner(root: Any) -> Callable[[Any], Outline]:
    for kind in type(root).__mro__:
        if adapter := _ADAPTERS.get(f"{kind.__module__}.{kind.__name__}"):
            outline: Callable[[Any], Outline] = importlib.import_module(f"broker.adapters.{adapter}").outline
            return outline
    raise InputError(f"that is a {type(root).__name__}. Name an OpenAI, Pydantic AI or ADK agent, or a compiled graph")


def _arguments(schema: Schema, root: Schema, seen: tuple[str, ...] = ()) -> Iterator[tuple[str, bool]]:
    """Dotted names, since an external tool takes only what the policy names, at any depth."""
    for name, declared in schema.get("properties", {}).items():
        if not _ARGUMENT_NAME.fullmatch(name):
            continue
        forms = list(_forms(declared, root, seen))
        # A policy takes a null and an empty list for missing.
        optional = name not in schema.get("required", ()) or any(_may_be_empty(form) for form, _ in forms)
        inner = [each for form, refs in forms for each in _arguments(form, root, refs)]
        choice = sum("properties" in form for form, _ in forms) > 1
        yield from [(f"{name}.{part}", optional or loose or choice) for part, loose in inner] or [(name, optional)]


def _forms(schema: Any, root: Schema, seen: tuple[str, ...]) -> Iterator[tuple[Schema, tuple[str, ...]]]:
    """Each shape that a value, or an item of it, may take, with the references followed to reach it."""
    if not isinstance(schema, dict):
        return
    yield schema, seen
    if (ref := schema.get("$ref")) and ref not in seen:
        yield from _forms(root.get("$defs", {}).get(ref.rpartition("/")[2]), root, (*seen, ref))
    for inner in (schema.get("items"), *(each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ()))):
        yield from _forms(inner, root, seen)


def _may_be_empty(schema: Schema) -> bool:
    return any(kind in schema.get("type", ()) for kind in ("null", "array"))


def _joined(names: list[str], more: Any) -> list[str]:
    return list(dict.fromkeys([*names, *more]))


def _inline(value: Any) -> str:
    return yaml.safe_dump([value], default_flow_style=True, width=float("inf")).strip()[1:-1]
