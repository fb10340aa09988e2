"""`*.{pem,key}` in a list of paths to keep out of. Taken letter for letter, it would protect nothing.

Braces are written out when a file is read, and not when a path is matched, so a stored policy keeps the meaning that
its records were decided by.
"""

import re
from typing import Any

from broker.files import Fault, Place

MAX_CHOICES = 256  # from one pattern
_LISTS_OF_PATTERNS = ("path_except", "hidden", "protected")
_SCHEMAS = ("schema", "input", "result")
_INNERMOST = re.compile(r"\{([^{},]*,[^{}]*)\}")


def write_out(value: dict[str, Any] | list[Any], place: Place = ()) -> None:
    """Adds each choice to its list, in place. The pattern as written stays, since a name may hold braces."""
    key: Any
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if key in _LISTS_OF_PATTERNS and isinstance(inner, list):
            for index, pattern in enumerate(list(inner)):
                if isinstance(pattern, str) and _INNERMOST.search(pattern):
                    inner += _choices(pattern, (*place, key, index))
        elif isinstance(inner, dict | list) and not (len(place) == 2 and key in _SCHEMAS):
            write_out(inner, (*place, key))


def _choices(pattern: str, place: Place) -> list[str]:
    found: list[str] = []
    pending = [pattern]
    while pending:
        text = pending.pop()
        if group := _INNERMOST.search(text):
            choices = group[1].split(",")
            if len(found) + len(pending) + len(choices) > MAX_CHOICES:
                raise Fault(place, f"its braces stand for more than {MAX_CHOICES} patterns")
            pending += [text[: group.start()] + each.strip() + text[group.end() :] for each in choices]
        else:
            found.append(text)
    return sorted(set(found))
