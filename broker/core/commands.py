"""Limits on a command, which is a list of arguments. A form gives them word for word, and may end in `...`."""

from collections.abc import Callable
from typing import Any

MORE = "..."

Form = tuple[str, ...]


def _fits(words: Form, form: Form) -> bool:
    """`words` is a command, or itself a form: it then fits if all of its commands do."""
    return words[: len(form) - 1] == form[:-1] if form[-1] == MORE else words == form


def test(forms: tuple[Form, ...]) -> Callable[[Any], bool]:
    return lambda value: (
        isinstance(value, list | tuple)
        and all(isinstance(word, str) for word in value)
        and any(_fits(tuple(value), form) for form in forms)
    )


def within(inner: tuple[Form, ...], outer: tuple[Form, ...]) -> bool:
    return all(any(_fits(form, wider) for wider in outer) for form in inner)


def meet(a: tuple[Form, ...], b: tuple[Form, ...]) -> tuple[Form, ...]:
    """Two forms either have no command in common, or one holds the other."""
    return tuple(sorted({form for form in a if within((form,), b)} | {form for form in b if within((form,), a)}))
