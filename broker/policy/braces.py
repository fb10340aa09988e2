"""`*.{pem,key}` in a list of paths to keep out of. Taken letter for letter, it would protect nothing.

Braces are written out when a file is read, and not when a path is matched, so a stored policy keeps the meaning that
its records were decided by.
"""

from typing import Any

from broker.core import globs
from broker.files import Fault, Place

_LISTS_OF_PATTERNS = ("path_except", "hidden", "protected")
_SCHEMAS = ("schema", "input", "result")


def write_out(value: dict[str, Any] | list[Any], place: Place = ()) -> None:
    """Adds each choice to its list, in place. The pattern as written stays, since a name may hold braces."""
    key: Any
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if key in _LISTS_OF_PATTERNS and isinstance(inner, list):
            for index, pattern in enumerate(list(inner)):
                try:
                    inner += globs.choices(pattern) if isinstance(pattern, str) else []
                except ValueError as error:
                    raise Fault((*place, key, index), str(error)) from None
        elif isinstance(inner, dict | list) and not (len(place) == 2 and key in _SCHEMAS):
            write_out(inner, (*place, key))
