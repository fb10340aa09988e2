"""Limits on a call's arguments, closed under intersection: `a & b` allows nothing that `a` or `b` refuses.

Limits bind the values that the tool receives, so addresses are parsed and paths made absolute before any is tested.
"""

import posixpath
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import msgspec

from broker.core.addresses import absolute_path, is_under, parse_email
from broker.core.arguments import (
    LISTS,
    MALFORMED,
    NameTree,
    first_lookalike,
    first_unnamed,
    flatten,
    in_tree,
    name_tree,
    reach,
    rewrite,
    values_at,
    without_unnamed_nulls,
)
from broker.core.bounds import BOUNDS, Scalar, Test, outside_patterns
from broker.core.sql import Columns, by_table

__all__ = ["ArgumentLimits", "Limit", "values_at"]

Arguments = dict[str, Any]
UNNAMED = "not named by the policy"


class Limit(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """All that is asked of one argument. None sets no bound."""

    one_of: tuple[Scalar, ...] | None = None
    min: int | float | None = None
    max: int | float | None = None
    max_length: int | None = None
    pattern: tuple[str, ...] | None = None  # each must match
    email_domains: tuple[str, ...] | None = None
    url_hosts: tuple[str, ...] | None = None
    path_under: tuple[str, ...] | None = None  # nested roots, outermost first
    path_except: tuple[tuple[str, str], ...] | None = None  # one of those roots, and a pattern below it
    commands: tuple[tuple[str, ...], ...] | None = None
    tables: Columns | None = None
    max_items: int | None = None
    optional: bool = False

    @cached_property
    def bounds(self) -> dict[str, Any]:
        return {kind: setting for kind in BOUNDS if (setting := getattr(self, kind)) is not None}

    @cached_property
    def _tests(self) -> list[tuple[str, Test]]:
        return [(kind, BOUNDS[kind].test(setting)) for kind, setting in self.bounds.items()]

    def broken_by(self, value: Any) -> str | None:
        """The first rule that `value` breaks."""
        if value is None:
            return None if self.optional else "required"
        if value is MALFORMED:
            return "wrong shape"
        if isinstance(value, LISTS):
            items = flatten(value)
            if self.max_items is not None and max(len(items), len(value)) > self.max_items:
                return "max_items"
            if not items and self.bounds and not self.optional:
                return "required"  # or an empty list would pass every bound
            for kind, test in self._tests if items else ():
                if not (test(value) if BOUNDS[kind].whole_list else all(map(test, items))):
                    return kind
            return None
        if self.max_items is not None:
            return "max_items"
        for kind, test in self._tests:
            # A blank is how models, and functions' defaults, say that there is no `cc`.
            if not test(value) and not (kind == "email_domains" and self.optional and value == ""):
                return kind
        return None

    def __and__(self, other: Limit) -> Limit:
        bounds = self.bounds | other.bounds
        for kind in self.bounds.keys() & other.bounds.keys():
            bounds[kind] = BOUNDS[kind].meet(self.bounds[kind], other.bounds[kind])
        max_items = min((count for count in (self.max_items, other.max_items) if count is not None), default=None)
        return Limit(**bounds, max_items=max_items, optional=self.optional and other.optional)

    def within(self, other: Limit) -> bool:
        """True only if this allows nothing that `other` refuses."""
        return self is other or (
            (other.optional or not self.optional)
            and (other.max_items is None or (self.max_items is not None and self.max_items <= other.max_items))
            and all(
                kind in self.bounds and BOUNDS[kind].within(self.bounds[kind], setting)
                for kind, setting in other.bounds.items()
            )
        )

    @property
    def impossible(self) -> bool:
        """True only if no call can meet it."""
        crossed = self.min is not None and self.max is not None and self.min > self.max
        return not self.optional and (crossed or () in self.bounds.values())

    def describe(self) -> dict[str, Any]:
        """In the policy's own words."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        if self.path_under:
            plain["path_under"] = self.path_under[-1]
        if self.path_except:
            plain["path_except"] = [posixpath.join(*exception) for exception in self.path_except]
        if self.tables:
            plain["tables"] = by_table(self.tables)
        if self.pattern and len(self.pattern) == 1:
            plain["pattern"] = self.pattern[0]
        return plain


class ArgumentLimits(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """Limits by dotted argument name, all of which must hold.

    An external or destructive tool takes only named arguments. Until some agent in the chain may call the tool, each
    limit on the way adds its argument to `names`. From there on they are `sealed`: a sub-agent's entry in the policy
    cannot open an argument that its caller would be refused.
    """

    by_name: dict[str, Limit] = {}
    names: frozenset[str] | None = None
    sealed: bool = False

    @cached_property
    def _named(self) -> NameTree:
        return name_tree(self.names or ())

    @cached_property
    def _limited(self) -> NameTree:
        return name_tree(self.by_name)

    @cached_property
    def _rewrites(self) -> list[tuple[str, Callable[[str], str | None]]]:
        return [
            (name, partial(absolute_path, root=limit.path_under[-1]) if limit.path_under else parse_email)
            for name, limit in self.by_name.items()
            if limit.path_under or limit.email_domains
        ]

    @cached_property
    def paths(self) -> dict[str, tuple[str, ...]]:
        return {name: limit.path_under for name, limit in self.by_name.items() if limit.path_under}

    def allows(self, args: Arguments) -> bool:
        """As they stand: for judging what a tool is about to receive."""
        return self.broken_by(args) is None

    def check(self, args: Arguments) -> tuple[Arguments, tuple[str, str] | None]:
        """What the tool would receive, which is the same object if nothing changes, and what is wrong with it."""
        for name, change in self._rewrites:
            args = rewrite(args, name, change)
        fault = self.broken_by(args)
        if fault and fault[1] == UNNAMED:  # a null counts as missing, but its name could carry data out
            args = without_unnamed_nulls(args, self._named)
            fault = self.broken_by(args)
        return args, fault

    def broken_by(self, args: Arguments) -> tuple[str, str] | None:
        """The first argument of a normalised call that is refused, and the rule that it breaks."""
        for name, limit in self.by_name.items():
            for value in reach(args, name) if "." in name else (args.get(name),):
                if rule := limit.broken_by(value):
                    return name, rule
        if self.sealed and (stray := first_unnamed(args, self._named)):
            return stray, UNNAMED
        if stray := first_lookalike(args, self._limited):
            return stray, "also given in another letter case"
        return None

    def escaping_path(self, args: Arguments, resolve: Callable[[str], str]) -> str | None:
        """The first argument whose path leaves one of its roots once symbolic links are followed."""
        for name, roots in self.paths.items():
            real_roots = [resolve(root) for root in roots]
            is_free = outside_patterns(self.by_name[name].path_except or (), resolve)
            for path in values_at(args, name):
                real = resolve(posixpath.join(roots[-1], path))
                if not (all(is_under(real, root) for root in real_roots) and is_free(real)):
                    return name
        return None

    def __and__(self, other: ArgumentLimits) -> ArgumentLimits:
        if other is self or not (other.by_name or other.names is not None):
            return self
        by_name = self.by_name | other.by_name
        for name in self.by_name.keys() & other.by_name.keys():
            by_name[name] = self.by_name[name] & other.by_name[name]
        if self.sealed and other.sealed:
            names = self._names_in(other) | other._names_in(self)
        elif self.sealed or other.sealed:
            names = (self if self.sealed else other).names or frozenset()
        elif self.names is not None or other.names is not None:
            names = frozenset(by_name).union(self.names or (), other.names or ())
        else:
            return ArgumentLimits(dict(sorted(by_name.items())))
        return ArgumentLimits(dict(sorted(by_name.items())), names, self.sealed or other.sealed)

    def seal(self) -> ArgumentLimits:
        return self if self.sealed or self.names is None else ArgumentLimits(self.by_name, self.names, sealed=True)

    def within(self, other: ArgumentLimits) -> bool:
        """True only if this allows nothing that `other` refuses."""
        if other.sealed and not (self.sealed and self._names_in(other) == self.names):
            return False
        return all(self._keeps(name, limit) for name, limit in other.by_name.items())

    def _keeps(self, name: str, limit: Limit) -> bool:
        if name in self.by_name:
            return self.by_name[name].within(limit)
        return limit.optional and self.sealed and "." not in name and name not in self._named

    def adds_nothing_to(self, other: ArgumentLimits) -> bool:
        """As an alternative beside `other`, here or further down the chain."""
        return self.within(other) and (other.names is None or self._names_in(other) == self.names)

    def _names_in(self, other: ArgumentLimits) -> frozenset[str]:
        return frozenset(name for name in self.names or () if in_tree(name, other._named))

    @property
    def impossible(self) -> bool:
        return any(limit.impossible for limit in self.by_name.values())

    def describe(self) -> dict[str, Any]:
        return {name: limit.describe() for name, limit in self.by_name.items()}
