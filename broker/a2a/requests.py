"""Reads an HTTP request, in either HTTP binding and either version, as a method and its checked parameters."""

import re
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec

from broker.core import strictjson
from broker.core.reasons import Reason, Refusal
from broker.protocol import legacy, messages
from broker.protocol.faults import A2A_ERRORS, Fault
from broker.protocol.messages import MAX_MESSAGE_BYTES, METHODS, PUSH_METHODS, Malformed
from broker.protocol.schema import Json

JSON, A2A_JSON = _JSON_TYPES = ("application/json", "application/a2a+json")
_NOT_JSON = A2A_ERRORS["CONTENT_TYPE_NOT_SUPPORTED"]._replace(http=415)
_ROUTES = [
    (verb, re.compile(re.escape(path).replace(r"\{id\}", "(?P<id>[^/]+)")), method)
    # A task's ID may hold a colon, so the routes that end in a verb of their own come first.
    for method, (verb, path) in sorted(messages.REST_ROUTES.items(), key=lambda route: ":" not in route[1][1])
]
_PUSH_ROUTE = re.compile(r"/tasks/[^/]+/pushNotificationConfigs(/[^/]*)?")


class Dialect(msgspec.Struct):
    """How to answer. It is filled in as the request is read, so that an error is in the right form at any point."""

    is_rest: bool
    is_legacy: bool = False
    id: Any = None

    def result(self, method: str, result: Json) -> Json:
        if self.is_rest:
            return result
        if self.is_legacy and method != messages.EXTENDED_CARD:
            result = legacy.write_result(method, result)
        return {"jsonrpc": "2.0", "id": self.id, "result": result}

    def media_type(self, headers: dict[bytes, str]) -> str:
        """A2A 1.0.1 has a type of its own for HTTP+JSON. A client of 1.0.0 names only plain JSON, and gets that."""
        if not self.is_rest:
            return JSON
        named = f"{headers.get(b'content-type')} {headers.get(b'accept')}".lower()
        return JSON if JSON in named and A2A_JSON not in named else A2A_JSON

    def error(self, fault: Fault) -> tuple[int, Json]:
        status, error = fault.for_rest() if self.is_rest else fault.for_jsonrpc()
        return status, {"error": error} if self.is_rest else {"jsonrpc": "2.0", "id": self.id, "error": error}


def read_jsonrpc(dialect: Dialect, body: bytes, content_type: str, version: str) -> tuple[str, Json]:
    envelope = _json(body, content_type, "PARSE_ERROR")
    if not isinstance(envelope, dict):
        raise Fault("INVALID_REQUEST", "Send one request object; batches are not supported")
    if type(envelope.get("id")) not in (str, int, float, type(None)) or len(str(envelope.get("id"))) > 1024:
        raise Fault("INVALID_REQUEST", "id must be a short string or a number")
    dialect.id, name, params = envelope.get("id"), envelope.get("method"), envelope.get("params")
    if envelope.get("jsonrpc") != "2.0" or not isinstance(name, str) or not name:
        raise Fault("INVALID_REQUEST", 'A request needs "jsonrpc": "2.0" and a method')
    dialect.is_legacy = name in legacy.METHODS_BY_NAME
    method = legacy.METHODS_BY_NAME.get(name, name)
    if method not in METHODS and method not in PUSH_METHODS:
        raise Fault("METHOD_NOT_FOUND")
    messages.require_version(version, "0.3" if dialect.is_legacy else "1.0")
    return method, _checked(method, {} if params is None else params, is_legacy=dialect.is_legacy)


def read_rest(verb: str, path: str, query: Json, body: bytes, content_type: str, version: str) -> tuple[str, Json]:
    if _PUSH_ROUTE.fullmatch(path):
        return PUSH_METHODS[0], {}
    for route_verb, pattern, method in _ROUTES:
        # The specification's prose and its proto disagree on the verb for subscribing.
        if (match := pattern.fullmatch(path)) and (verb == route_verb or (method, verb) == (messages.SUBSCRIBE, "GET")):
            break
    else:
        raise Fault("METHOD_NOT_FOUND")
    messages.require_version(version, "1.0")
    params = query if verb == "GET" else _json(body, content_type, "INVALID_REQUEST") if body else {}
    if not isinstance(params, dict):
        raise Fault("INVALID_REQUEST", "The body must be an object")
    return method, _checked(method, params | {name: unquote(value) for name, value in match.groupdict().items()})


def read_query(query: bytes) -> Json:
    pairs = parse_qsl(query.decode("latin-1"))
    if len(dict(pairs)) < len(pairs):
        raise Fault("INVALID_PARAMS", "A query parameter is repeated")
    flags = {"true": True, "false": False}
    return {name: flags.get(value.lower(), value) if name.startswith("include") else value for name, value in pairs}


def _json(body: bytes, content_type: str, unreadable: str) -> Any:
    if content_type not in _JSON_TYPES and content_type.partition(";")[0].strip().lower() not in _JSON_TYPES:
        raise Fault("CONTENT_TYPE_NOT_SUPPORTED", f"Content-Type must be {' or '.join(_JSON_TYPES)}", _NOT_JSON)
    try:
        return strictjson.parse(body, MAX_MESSAGE_BYTES)
    except strictjson.BadJson as error:
        if error.code == "too_large":
            raise Refusal(Reason.TOO_LARGE, hint=f"The request is {error}.") from None
        raise Fault(unreadable, str(error)) from None


def _checked(method: str, params: Any, *, is_legacy: bool = False) -> Json:
    if method in PUSH_METHODS:
        return {}
    try:
        return messages.checked_request(method, legacy.read_request(params) if is_legacy else params)
    except Malformed as error:
        raise Fault("INVALID_PARAMS", str(error)) from None
