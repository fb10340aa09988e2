"""The byte strings that signers in the field make of one card. They disagree, so a verifier must try each.

That is safe only because the payload that verified replaces the served card.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

lazy from a2a.compat.v0_3.types import AgentCard

from broker.core.documents import as_doubles, canonical
from broker.protocol.schema import MESSAGES, Field, Json


def payloads(card: Json) -> Iterator[tuple[str, bytes]]:
    """Each form's name and bytes, for a card without its `signatures`."""
    yield "as-served", canonical(card)
    yield "spec", canonical(_without_defaults(card, "AgentCard", keep_unknown=True))
    known = pruned(card)
    yield "pruned", canonical(known)
    yield "pruned-no-schemes", canonical({name: value for name, value in known.items() if name != "securitySchemes"})
    yield "pruned-pyjson", _python_json(as_doubles(known))
    if "url" in card:
        with suppress(ValueError):  # it is no 0.3 card, so no 0.3 signer signed it
            model = AgentCard.model_validate(card).model_dump(exclude_defaults=True, exclude_none=True, by_alias=True)
            yield "v03-pyjson", _python_json(_without_empties(model))


def pruned(card: Json) -> Json:
    """What the Python and JS SDKs sign: known fields only, with no defaults and nothing empty."""
    return _without_empties(_without_defaults(card, "AgentCard", keep_unknown=False)) or {}


def _without_defaults(value: Any, kind: str, keep_unknown: bool) -> Any:
    if kind not in MESSAGES or not isinstance(value, dict):
        return value
    kept = {}
    for name, member in value.items():
        field = MESSAGES[kind].get(name)
        if field is None:
            if keep_unknown:
                kept[name] = member
        elif _is_unset(field, member):
            continue
        elif field.is_list and isinstance(member, list):
            kept[name] = [_without_defaults(item, field.kind, keep_unknown) for item in member]
        elif field.is_map and isinstance(member, dict):
            kept[name] = {key: _without_defaults(item, field.kind, keep_unknown) for key, item in member.items()}
        else:
            kept[name] = _without_defaults(member, field.kind, keep_unknown)
    return kept


def _is_unset(field: Field, member: Any) -> bool:
    return member is None or not (member or field.required or field.has_presence)


def _without_empties(value: Any) -> Any:
    """None, if nothing is left."""
    if isinstance(value, dict):
        return {name: kept for name, item in value.items() if (kept := _without_empties(item)) is not None} or None
    if isinstance(value, list):
        return [kept for item in value if (kept := _without_empties(item)) is not None] or None
    return None if value == "" else value


def _python_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), sort_keys=True).encode()
