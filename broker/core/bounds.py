"""The kinds of limit on a single value.

Each kind can test a value, meet another of its kind, and say whether it is at least as tight as another. To add a
kind, add a row to BOUNDS, a field to `limits.Limit`, and a key to `broker.policy.arguments.LimitModel`.
"""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

lazy import re2

from broker.core import commands, globs, sql
from broker.core.addresses import absolute_path, host_matches, is_under, parse_email, url_host

Scalar = str | bool | int | float
Test = Callable[[Any], bool]

_LARGEST = sys.float_info.max


class Bound(NamedTuple):
    test: Callable[[Any], Test]  # prepares a setting, once, for testing values
    meet: Callable[[Any, Any], Any]  # the setting that allows what both allow; () if that is nothing
    within: Callable[[Any, Any], bool]  # the first setting allows nothing that the second refuses
    whole_list: bool = False  # it tests a list as one value, and not each item


def is_number(value: Any) -> bool:
    """Finite, within a float's range, and not a boolean."""
    return isinstance(value, int | float) and not isinstance(value, bool) and -_LARGEST <= value <= _LARGEST


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> Any:
    """Raises ValueError unless it is RE2 syntax, which matches in linear time."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise ValueError(f"not an RE2 pattern: {error.args[0].decode(errors='replace')}") from None


def _typed(values: tuple[Scalar, ...]) -> set[tuple[bool, Scalar]]:
    return {(isinstance(value, bool), value) for value in values}  # Python alone takes true for 1


def _one_of(values: tuple[Scalar, ...]) -> Test:
    allowed = _typed(values)
    return lambda value: isinstance(value, Scalar) and (isinstance(value, bool), value) in allowed


def _common_values(a: tuple[Scalar, ...], b: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
    return tuple(filter(_one_of(b), a))


def _pattern(patterns: tuple[str, ...]) -> Test:
    compiled = [compile_pattern(pattern) for pattern in patterns]
    return lambda value: (
        isinstance(value, str) and all(each.fullmatch(value.encode(errors="surrogatepass")) for each in compiled)
    )


def _email_domain(text: str) -> str | None:
    address = parse_email(text)
    return address and address.rpartition("@")[2]


def _hosts(host_of: Callable[[str], str | None]) -> Bound:
    def test(patterns: tuple[str, ...]) -> Test:
        exact = frozenset(patterns)
        wildcards = [pattern for pattern in patterns if pattern.startswith("*.")]

        def allows(value: Any) -> bool:
            host = host_of(value) if isinstance(value, str) else None
            return host is not None and (host in exact or host_matches(host, wildcards))

        return allows

    def meet(a: tuple[str, ...], b: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted({x for x in a if host_matches(x, b)} | {x for x in b if host_matches(x, a)}))

    return Bound(test, meet, lambda a, b: all(host_matches(pattern, b) for pattern in a))


def _path_under(roots: tuple[str, ...]) -> Test:
    return lambda value: (
        isinstance(value, str) and bool(roots) and absolute_path(value, "/") == value and is_under(value, roots[-1])
    )


def _nested_roots(a: tuple[str, ...], b: tuple[str, ...]) -> tuple[str, ...]:
    # Outer roots are kept, since an inner one may turn out to be a link that leads out of them.
    roots = tuple(sorted({*a, *b}))
    return roots if a and b and all(is_under(roots[-1], root) for root in roots) else ()


def outside_patterns(exceptions: tuple[tuple[str, str], ...], resolve: Callable[[str], str] = str) -> Test:
    """Each exception is a root, and a pattern below it."""
    roots = {root: [pattern for same, pattern in exceptions if same == root] for root, _ in exceptions}
    starts = [(resolve(root).rstrip("/"), globs.start(patterns)) for root, patterns in roots.items()]
    return lambda value: (
        isinstance(value, str)
        and not any(
            value.startswith(f"{root}/") and globs.covers(start, value.removeprefix(root)) for root, start in starts
        )
    )


BOUNDS = {
    "one_of": Bound(_one_of, _common_values, lambda a, b: _typed(a) <= _typed(b)),
    "min": Bound(lambda least: lambda value: is_number(value) and value >= least, max, lambda a, b: a >= b),
    "max": Bound(lambda most: lambda value: is_number(value) and value <= most, min, lambda a, b: a <= b),
    "max_length": Bound(
        lambda most: lambda value: isinstance(value, str) and len(value) <= most, min, lambda a, b: a <= b
    ),
    "pattern": Bound(_pattern, lambda a, b: tuple(sorted({*a, *b})), lambda a, b: set(a) >= set(b)),
    "email_domains": _hosts(_email_domain),
    "url_hosts": _hosts(url_host),
    "path_under": Bound(_path_under, _nested_roots, lambda a, b: not a or (bool(b) and set(a) >= set(b))),
    "path_except": Bound(outside_patterns, lambda a, b: tuple(sorted({*a, *b})), lambda a, b: set(a) >= set(b)),
    # The query itself is read by the rulebook, which has the tool's settings and the grant's tenant.
    "tables": Bound(lambda _: lambda value: isinstance(value, str), sql.common_columns, sql.columns_within),
    "commands": Bound(commands.test, commands.meet, commands.within, whole_list=True),
}
