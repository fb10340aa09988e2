"""Reads cards as people really publish them, in the 1.x or the 0.3 shape, and names whatever is odd."""

import copy
import re
from typing import Any
from urllib.parse import urlsplit

import msgspec

from broker.cards.parsing import ALIASES, LEGACY_MEMBERS, items, messages
from broker.core.documents import pointer
from broker.protocol.schema import MESSAGES, Field, Json

BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
MAX_LISTED = 20
_MEDIA_TYPE = re.compile(r"[\w.+*-]+/[\w.+*-]+(\s*;.*)?")
_TYPE_NAMES: dict[type, str] = {str: "a string", bool: "true or false", dict: "an object", list: "a list"}


class Endpoint(msgspec.Struct, frozen=True):
    url: str
    binding: str
    version: str  # major.minor
    tenant: str = ""

    @property
    def dialect(self) -> str:
        return "1.0" if self.version.partition(".")[0] == "1" else self.version

    @property
    def is_callable(self) -> bool:
        return self.binding in {"1.0": BINDINGS, "0.3": ("JSONRPC",)}.get(self.dialect, ())


class Card(msgspec.Struct, frozen=True):
    """What a card says. That it lacks something means "not known", never "no authentication" or "no limit"."""

    name: str
    endpoints: list[Endpoint]  # best first
    skills: list[Json]
    streaming: bool
    extended_card: bool
    extensions: list[Json]
    members: Json  # the whole card under camelCase names, without any member of the wrong type
    oddities: list[str]

    @property
    def schemes(self) -> list[str]:
        """The kinds of credential that it mentions, as a hint for whoever writes the policy's `credential`."""
        kinds = [each.get("type") or next(iter(each), "") for each in self.members.get("securitySchemes", {}).values()]
        if isinstance(old := self.members.get("authentication"), dict) and isinstance(old.get("schemes"), list):
            kinds += old["schemes"]
        return list(
            dict.fromkeys(kind.removesuffix("SecurityScheme") for kind in kinds if kind and isinstance(kind, str))
        )


def read_card(served: Json) -> Card:
    card = copy.deepcopy(served)
    oddities = _normalise_names(card) + _drop_mistyped(card)
    endpoints = _endpoints(card, oddities)
    capabilities = card.get("capabilities", {})
    return Card(
        name=card.get("name", ""),
        endpoints=endpoints,
        skills=card.get("skills", []),
        streaming=capabilities.get("streaming", False),
        extended_card=capabilities.get("extendedAgentCard", card.get("supportsAuthenticatedExtendedCard") is True),
        extensions=[extension for extension in capabilities.get("extensions", []) if extension.get("uri")],
        members=card,
        oddities=_first_few(oddities) + _member_oddities(card, served) + _content_oddities(card, endpoints),
    )


def type_faults(served: Json) -> list[str]:
    card = copy.deepcopy(served)
    _normalise_names(card)
    return _drop_mistyped(card)


def listed_oddities(lists: dict[str, list[str]]) -> list[str]:
    """A line for each label under which something was found."""
    return [f"{label}: {', '.join(_first_few(found))}" for label, found in lists.items() if found]


def _first_few(texts: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(texts))
    more = len(distinct) - MAX_LISTED
    return distinct[:MAX_LISTED] + ([f"and {more} more"] if more > 0 else [])


def _normalise_names(card: Json) -> list[str]:
    oddities = []
    for path, kind, message in messages(card):
        for alias, name in ALIASES[kind].items():
            if alias in message:
                message[name] = message.pop(alias)
                oddities.append(f"{pointer(path, alias)} should be spelled {name}")
        if kind == "SecurityRequirement" and isinstance(schemes := message.get("schemes"), dict):
            # The Go SDK writes scopes as a bare list.
            message["schemes"] = {
                name: scopes if isinstance(scopes, dict) else {"list": scopes} for name, scopes in schemes.items()
            }
    return oddities


def _drop_mistyped(card: Json) -> list[str]:
    faults = []
    for path, kind, message in messages(card):
        for name, field in MESSAGES[kind].items():
            fault = None if message.get(name) is None else _type_fault(field, message[name], pointer(path, name))
            if fault:
                faults.append(fault)
            if fault or message.get(name) is None:
                message.pop(name, None)
    return faults


def _type_fault(field: Field, member: Any, path: str) -> str | None:
    item_type: type = {"string": str, "bool": bool}.get(field.kind, dict)
    outer_type = list if field.is_list else dict if field.is_map else item_type
    expected = [(path, member, outer_type), *((place, item, item_type) for place, item in items(field, member, path))]
    for place, value, wanted in expected:
        if not isinstance(value, wanted):
            return f"{place} should be {_TYPE_NAMES[wanted]}"
    return None


def _endpoints(card: Json, oddities: list[str]) -> list[Endpoint]:
    if card.get("supportedInterfaces"):
        listed = [
            (each.get("url"), each.get("protocolBinding"), each.get("protocolVersion") or "1.0", each.get("tenant", ""))
            for each in card["supportedInterfaces"]
        ]
    else:
        # Cards of this shape claim all sorts of versions. The shape is the better witness.
        claimed = card.get("protocolVersion")
        if "url" in card and _major_minor(str(claimed)) != "0.3":
            said = f"says protocolVersion {claimed}" if claimed else "names no protocolVersion"
            oddities.append(f"it has the 0.3 shape and {said}; read as 0.3")
        more = card.get("additionalInterfaces")
        listed = [(card.get("url"), card.get("preferredTransport"), "0.3", "")] + [
            (each.get("url"), each.get("transport"), "0.3", "")
            for each in (more if isinstance(more, list) else [])
            if isinstance(each, dict)
        ]
    endpoints = []
    for url, binding, version, tenant in listed:
        if isinstance(url, str) and (url := url.strip()):
            name = str(binding or "JSONRPC").strip().upper()
            if name not in BINDINGS:
                oddities.append(f"{binding} is not an A2A binding")
            endpoints.append(Endpoint(url, name, _major_minor(version), tenant))
    return list(dict.fromkeys(endpoints))


def _major_minor(version: str) -> str:
    return ".".join(version.strip().split(".")[:2])


def _member_oddities(card: Json, served: Json) -> list[str]:
    unknown, missing = [], []
    for path, kind, message in messages(card):
        known = (*MESSAGES[kind], *LEGACY_MEMBERS.get(kind, ()))
        unknown += [pointer(path, name) for name in message if name not in known and (path or name != "authentication")]
        missing += [
            pointer(path, name)
            for name, field in MESSAGES[kind].items()
            if field.required and name not in message and name != "supportedInterfaces" and (path or name not in served)
        ]
    lists = {"members that A2A does not define": unknown, "required members are missing": missing}
    return listed_oddities(lists)


def _content_oddities(card: Json, endpoints: list[Endpoint]) -> list[str]:
    skills, capabilities = card.get("skills", []), card.get("capabilities", {})
    modes = [*card.get("defaultInputModes", []), *card.get("defaultOutputModes", [])]
    modes += [mode for skill in skills for mode in (*skill.get("inputModes", []), *skill.get("outputModes", []))]
    lists = {
        "modes that are not media types": [mode for mode in modes if not _MEDIA_TYPE.fullmatch(mode)],
        "endpoints without HTTPS": [each.url for each in endpoints if not _is_secure(each)],
        "it requires extensions": [
            extension.get("uri", "") for extension in capabilities.get("extensions", []) if extension.get("required")
        ],
    }
    oddities = listed_oddities(lists)
    if not endpoints:
        oddities.append("it names no endpoint")
    elif not any(each.is_callable for each in endpoints):
        oddities.append(
            "the broker speaks none of its endpoints' bindings, unless the policy sets `binding` and `version`"
        )
    if len({skill.get("id") for skill in skills}) < len(skills):
        oddities.append("two skills have the same id")
    if "authentication" in card:
        oddities.append("`authentication` is from before 0.3, and today's clients ignore it")
    return oddities


def _is_secure(endpoint: Endpoint) -> bool:
    try:
        return urlsplit(endpoint.url).scheme == "https" or (endpoint.binding == "GRPC" and "://" not in endpoint.url)
    except ValueError:
        return False
