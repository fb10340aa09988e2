"""Turns a failed import of an optional dependency into what to install."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from broker.errors import InputError


class MissingExtra(InputError, ImportError):
    """A package is absent, or too old."""


@contextmanager
def needing(extra: str, *used_later: str) -> Iterator[None]:
    """`used_later` names modules that load on first use, whose absence would otherwise show in the midst of a run."""
    try:
        yield
        for name in used_later:
            if find_spec(name) is None:
                raise ModuleNotFoundError(f"No module named {name!r}")
    except ImportError as error:
        advice = f"this needs the broker's `{extra}` extra: pip install '.[{extra}]' in its source folder"
        raise MissingExtra(f"{advice} ({error})") from error
