"""The stateless half of a decision on a call. The broker and the gate run this same code on the same rulebook."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import msgspec

from broker.core import schemas
from broker.core.addresses import parse_email
from broker.core.arguments import first_lookalike, name_tree, rewrite
from broker.core.limits import UNNAMED, ArgumentLimits, Arguments
from broker.core.permissions import Alternatives, Digested, Permissions, meet, own_limits
from broker.core.policy import Policy, Tool, ToolAccess
from broker.core.reasons import Reason, Refusal
from broker.core.sql import Queries

FACTS = ("user.id", "user.tenant", "task.id", "agent.name", "conversation")
"""What `inject` can put into an argument."""

Resolve = Callable[[str], str]


class Rulebook(Digested, frozen=True):
    """The tools that one grant may call. It is sent to the agent, so it says nothing of other tools or of secrets."""

    tools: dict[str, Tool]
    access: ToolAccess

    @classmethod
    def build(cls, policy: Policy, permissions: Permissions) -> Rulebook:
        tools, access = {}, {}
        for name, granted in permissions.calls.items():
            tool = policy.tools.get(name)
            if tool and (alternatives := meet(granted, [own_limits(tool)])):
                tools[name] = msgspec.structs.replace(tool, secret=None) if tool.secret else tool
                access[name] = tuple(limits.seal() for limits in alternatives)
        return cls(tools, access)

    @cached_property
    def _checkers(self) -> dict[str, _Checker]:
        return {}

    def has_paths(self, tool: str) -> bool:
        return any(limits.paths or _path_waiver(self.tools[tool]) for limits in self.access.get(tool, ()))

    def check(self, tool: str, args: Any, facts: Mapping[str, str], resolve: Resolve | None = None) -> Arguments:
        """The values that the tool must receive: `args` itself if nothing changes. Raises Refusal.

        With `resolve`, symbolic links are followed too. That can refuse a call, but never changes the values.
        """
        checker = self._checkers.get(tool)
        if checker is None:
            if tool not in self.tools:
                raise Refusal(Reason.TOOL_NOT_ALLOWED, "the grant does not include this tool")
            checker = self._checkers[tool] = _Checker(self.tools[tool], self.access[tool])
        if not isinstance(args, dict):
            raise _invalid("the arguments", "must be an object")
        try:
            return checker.check(args, facts, resolve)
        except RecursionError:
            raise Refusal(Reason.TOO_LARGE, "the arguments are nested too deeply") from None


class _Checker:
    def __init__(self, tool: Tool, alternatives: Alternatives) -> None:
        self._alternatives = alternatives
        self._schema = schemas.compiled(tool.schema) if tool.schema is not None else None
        self._inject = tool.inject
        self._waiver = _path_waiver(tool)
        self._queries = Queries(tool.sql) if tool.sql else None
        listed = schemas.property_names(tool.schema) if tool.schema and tool.inject else frozenset()
        self._outside_schema = tool.inject.keys() - listed
        self._emails = [name for name, kind in tool.destinations.items() if kind == "email"]
        self._watched = name_tree([*tool.inject, *tool.destinations, *tool.max_total_micros])

    def check(self, args: Arguments, facts: Mapping[str, str], resolve: Resolve | None) -> Arguments:
        # 1. Injected arguments come from the grant alone.
        for name in self._inject:
            if name in args:
                raise Refusal(
                    Reason.ARGUMENT_NOT_ALLOWED,
                    f"{name} is injected, so a call may not give it",
                    hint=f"Leave out {name}.",
                )
        if self._watched and (stray := first_lookalike(args, self._watched)):
            raise _not_allowed(stray, "given in another letter case")
        # 2. Defaults and facts go in first, so that limits bind them too.
        if self._schema:
            args = self._schema.with_defaults(args)
        if self._inject:
            args = args | {name: _fact(facts, fact, name) for name, fact in self._inject.items()}
        # 3. The schema, which need not list the injected arguments.
        if self._schema:
            described = args
            if self._outside_schema:
                described = {name: value for name, value in args.items() if name not in self._outside_schema}
            if problem := self._schema.problem(described):
                raise _invalid(problem[0] or "the argument object", problem[1])
        # 4. One alternative in full. Each includes the tool's own limits.
        for name in self._emails:
            args = rewrite(args, name, parse_email)
        faults, bad_query = [], None
        for limits in self._alternatives:
            checked, fault = limits.check(args)
            if fault:
                faults.append(fault)
                continue
            if resolve and limits.paths:
                _follow_links(self._alternatives, args, checked, resolve)
            if resolve and self._waiver and self._waiver.allows(checked):  # the broker would waive it as spelt
                _follow_links((self._waiver,), checked, checked, resolve)
            # 5. A query must fit that alternative's tables, and the tool gets it rewritten.
            try:
                return self._queries.rewrite(checked, limits, facts.get("user.tenant")) if self._queries else checked
            except Refusal as refusal:
                bad_query = bad_query or refusal
        raise bad_query or _not_allowed(*faults[0])


def _follow_links(alternatives: Alternatives, given: Arguments, checked: Arguments, resolve: Resolve) -> None:
    """Paths must stay inside both as given and as normalised, which differ where `..` follows a link."""
    escaping = None
    for limits in alternatives:
        if limits.allows(checked):
            try:
                escaping = limits.escaping_path(checked, resolve) or limits.escaping_path(given, resolve)
            except OSError, ValueError:
                escaping = next(iter(limits.paths))
            if escaping is None:
                return
    raise _not_allowed(escaping or "a path", "path_under, once links are followed")


def _path_waiver(tool: Tool) -> ArgumentLimits | None:
    waiver = tool.approval.unless_args
    return waiver if waiver and waiver.paths else None


def _fact(facts: Mapping[str, str], fact: str, name: str) -> str:
    # An empty tenant or conversation could read as "no filter" to the tool.
    if value := facts.get(fact):
        return value
    raise Refusal(Reason.ARGUMENT_NOT_ALLOWED, f"{name} is injected from {fact}, which this task does not have")


def _invalid(place: str, rule: str) -> Refusal:
    return Refusal(Reason.INVALID_ARGUMENTS, f"{place} {rule}", hint=f"Check {place} against the tool's description.")


def _not_allowed(name: str, rule: str) -> Refusal:
    hints = {UNNAMED: f"Leave out {name}.", "required": f"Give a value for {name}."}
    return Refusal(Reason.ARGUMENT_NOT_ALLOWED, f"{name}: {rule}", hint=hints.get(rule, f"Change {name}."))
