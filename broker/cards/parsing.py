"""A card's bytes to JSON, refusing whatever two parsers could read differently."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from broker.core import strictjson
from broker.core.documents import pointer
from broker.protocol.schema import MESSAGES, Field, Json

MAX_CARD_BYTES = 1024 * 1024
MAX_OBJECTS = 10_000  # of those that A2A defines, such as skills. Each takes far longer to read than its bytes do.

# Members that only 0.3 has.
LEGACY_MEMBERS = {
    "AgentCard": (
        "url",
        "protocolVersion",
        "preferredTransport",
        "additionalInterfaces",
        "security",
        "supportsAuthenticatedExtendedCard",
    ),
    "AgentCapabilities": ("stateTransitionHistory",),
    "AgentSkill": ("security",),
    "SecurityScheme": (
        *("type", "description", "in", "name", "scheme", "bearerFormat"),
        *("flows", "oauth2MetadataUrl", "openIdConnectUrl"),
    ),
}
# For each message, its members' snake_case names to their camelCase names.
ALIASES = {
    kind: {
        alias: name
        for name in (*fields, *LEGACY_MEMBERS.get(kind, ()))
        if (alias := re.sub("(?=[A-Z])", "_", name).lower()) != name
    }
    for kind, fields in MESSAGES.items()
}


class BadCard(ValueError):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def parse_card(raw: bytes) -> Json:
    try:
        card = strictjson.parse(raw, MAX_CARD_BYTES)
    except strictjson.BadJson as error:
        raise BadCard(error.code, str(error)) from None
    if not isinstance(card, dict):
        raise BadCard("malformed", "a card is a JSON object")
    if next(islice(messages(card), MAX_OBJECTS, None), None):
        raise BadCard("too_large", f"more than {MAX_OBJECTS} skills, interfaces and the like")
    _refuse_dual_names(card, "AgentCard", "")
    return card


def _refuse_dual_names(value: Any, outer_kind: str, outer_path: str) -> None:
    for path, kind, message in messages(value, outer_kind, outer_path):
        for alias, name in ALIASES[kind].items():
            if alias in message and name in message:
                raise BadCard("dual_name", f"{pointer(path, name)} is also given as {alias}")
        if kind == "SecurityScheme":  # where 0.3 has them
            _refuse_dual_names(message.get("flows"), "OAuthFlows", pointer(path, "flows"))


def messages(value: Any, kind: str = "AgentCard", path: str = "") -> Iterator[tuple[str, str, Json]]:
    """Every object in a card that A2A defines, outermost first: its place, its kind and itself."""
    if kind not in MESSAGES or not isinstance(value, dict):
        return
    yield path, kind, value
    for name, member in value.items():
        field = MESSAGES[kind].get(ALIASES[kind].get(name) or name)
        if field and field.kind in MESSAGES:
            for place, item in items(field, member, pointer(path, name)):
                yield from messages(item, field.kind, place)


def items(field: Field, member: Any, path: str) -> list[tuple[str, Any]]:
    """The values that a field holds, each with its place."""
    if field.is_list:
        return [(pointer(path, index), item) for index, item in enumerate(member)] if isinstance(member, list) else []
    if field.is_map:
        return [(pointer(path, name), item) for name, item in member.items()] if isinstance(member, dict) else []
    return [(path, member)]
