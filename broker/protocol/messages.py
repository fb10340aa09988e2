"""Rebuilds a message from the members that A2A defines, so that a peer receives what we checked and nothing else."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from broker.protocol.faults import Fault
from broker.protocol.schema import ENUMS, MESSAGES, Field, Json

MAX_MESSAGE_BYTES = 4 * 1024 * 1024  # a request, an answer, or one event
MAX_ID_CHARS = 1024
MAX_ITEMS = 100_000  # in any one list. An artifact that was streamed may have a part for each token

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d(\.\d{1,9})?Z")

SEND, STREAM, GET, LIST = "SendMessage", "SendStreamingMessage", "GetTask", "ListTasks"
CANCEL, SUBSCRIBE, EXTENDED_CARD = "CancelTask", "SubscribeToTask", "GetExtendedAgentCard"
PUSH_METHODS = (
    "CreateTaskPushNotificationConfig",
    "GetTaskPushNotificationConfig",
    "ListTaskPushNotificationConfigs",
    "DeleteTaskPushNotificationConfig",
)


class Method(NamedTuple):
    request: str
    response: str
    streams: bool = False


METHODS = {
    SEND: Method("SendMessageRequest", "SendMessageResponse"),
    STREAM: Method("SendMessageRequest", "StreamResponse", streams=True),
    GET: Method("GetTaskRequest", "Task"),
    LIST: Method("ListTasksRequest", "ListTasksResponse"),
    CANCEL: Method("CancelTaskRequest", "Task"),
    SUBSCRIBE: Method("SubscribeToTaskRequest", "StreamResponse", streams=True),
    EXTENDED_CARD: Method("GetExtendedAgentCardRequest", "AgentCard"),
}
REST_ROUTES = {
    SEND: ("POST", "/message:send"),
    STREAM: ("POST", "/message:stream"),
    GET: ("GET", "/tasks/{id}"),
    LIST: ("GET", "/tasks"),
    CANCEL: ("POST", "/tasks/{id}:cancel"),
    SUBSCRIBE: ("POST", "/tasks/{id}:subscribe"),
    EXTENDED_CARD: ("GET", "/extendedAgentCard"),
}

COMPLETED, FAILED = "TASK_STATE_COMPLETED", "TASK_STATE_FAILED"
CANCELED, REJECTED = "TASK_STATE_CANCELED", "TASK_STATE_REJECTED"
INPUT_REQUIRED, AUTH_REQUIRED = "TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED"
SUBMITTED, UNSPECIFIED = "TASK_STATE_SUBMITTED", "TASK_STATE_UNSPECIFIED"
TERMINAL = frozenset({COMPLETED, FAILED, CANCELED, REJECTED})
INTERRUPTED = frozenset({INPUT_REQUIRED, AUTH_REQUIRED})

# Real agents leave out other "required" members, and nothing that we decide rests on those.
_NEEDED = {
    "SendMessageRequest": ("message",),
    "GetTaskRequest": ("id",),
    "CancelTaskRequest": ("id",),
    "SubscribeToTaskRequest": ("id",),
    "Task": ("id",),
    "TaskStatusUpdateEvent": ("taskId",),
    "TaskArtifactUpdateEvent": ("taskId", "artifact"),
}
_IDS = frozenset({"id", "taskId", "contextId", "messageId", "referenceTaskIds"})
_LEAD_TO_PARTS = frozenset(
    {"task", "message", "statusUpdate", "artifactUpdate", "status", "artifact", "artifacts", "history"}
)
_BASE64_BYTES = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_"
_INTEGER = re.compile(r"-?[0-9]{1,10}")

Check = Callable[[Any], Any]


class Malformed(ValueError):
    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(f"{path.lstrip('.')}: {problem}" if path else problem)
        self.problem = problem
        self.path = path


def checked(kind: str, value: Any) -> Json:
    """`value` as a message of that kind: camelCase names, enums by name, nothing unknown. Raises Malformed."""
    return _message_of(kind)(value)


@cache
def _message_of(kind: str) -> Callable[[Any], Json]:
    checks = {name: _check_of(field) for name, field in MESSAGES[kind].items()}
    needed = _NEEDED.get(kind, ())
    choices = frozenset(name for name, field in MESSAGES[kind].items() if field.oneof)

    def check(value: Any) -> Json:
        if type(value) is not dict:
            raise Malformed("expected an object")
        message = {}
        for name, item in value.items():
            if not (item and name in checks) and not (name := _name_if_set(kind, value, name)):
                continue
            try:
                message[name] = checks[name](item)
            except Malformed as error:
                raise Malformed(error.problem, f".{name}{error.path}") from None
        for name in needed:
            if name not in message:
                raise Malformed(f"{name} is required")
        if choices and len(choices.intersection(message)) != 1:
            # A null `data` beside other content is how some serialisers write an unused member.
            if message.get("data", True) is None and len(choices.intersection(message)) == 2:
                del message["data"]
            else:
                raise Malformed(f"expected exactly one of {', '.join(sorted(choices))}")
        return message

    return check


def _name_if_set(kind: str, value: Json, spelling: str) -> str:
    """Empty for a member that A2A does not define, or whose value says that it is unused."""
    field, item = _SPELLINGS[kind].get(spelling), value[spelling]
    if field is None:
        return ""
    if field.name != spelling and field.name in value:
        raise Malformed(f"{field.name} is also given as {spelling}")
    is_unused = field.kind != "Value" and (item is None or (item == "" and not field.oneof))
    return "" if is_unused else field.name


def checked_request(method: str, params: Any) -> Json:
    request = checked(METHODS[method].request, params)
    if (message := request.get("message")) is not None:
        for name in ("messageId", "role", "parts"):
            if not message.get(name) or message[name] == "ROLE_UNSPECIFIED":
                raise Malformed(f"{name} is required", "message")
    if request.get("configuration", request).get("historyLength", 0) < 0:
        raise Malformed("historyLength must not be negative")
    return request


def require_version(given: str, wanted: str) -> None:
    """No version means 0.3. Patch numbers are ignored, and any 1.x is served as 1.0."""
    if given == wanted:
        return
    major, minor, *_ = [*(given.strip() or "0.3").split("."), "0"]
    if ("1.0" if major == "1" and minor.isdecimal() else f"{major}.{minor}") != wanted:
        raise Fault("VERSION_NOT_SUPPORTED", f"This request is in A2A {wanted}: send `A2A-Version: {wanted}` with it")


def extension_list(header: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, header.split(",")))))


def urls_in(whole: Json) -> list[str]:
    """Of every `url` part in a checked request, response or event: in messages, artifacts, history and status."""
    urls, holders = [], [whole]
    for holder in holders:
        if "parts" in holder:  # a message or an artifact, and neither holds another
            urls += [part["url"] for part in holder["parts"] if "url" in part]
            continue
        for name in holder:
            if name in _LEAD_TO_PARTS:
                inner = holder[name]
                holders += inner if type(inner) is list else [inner]
    return urls


def _typed(wanted: type, name: str) -> Check:
    def check(value: Any) -> Any:
        if type(value) is not wanted:
            raise Malformed(f"expected {name}")
        return value

    return check


def _identifier(value: Any) -> str:
    if type(value) is not str or len(value) > MAX_ID_CHARS or not value.isprintable():
        raise Malformed(f"expected at most {MAX_ID_CHARS} printable characters")
    return value


def _integer(value: Any) -> int:
    whole = _INTEGER.fullmatch(value) if type(value) is str else type(value) in (int, float) and value == int(value)
    if not whole or not -(2**31) <= int(value) < 2**31:
        raise Malformed("expected a 32-bit integer")
    return int(value)


def _base64(value: Any) -> str:
    if type(value) is str and value.isascii():
        digits = value.replace("\n", "").replace("\r", "").rstrip("=")  # many encoders wrap their lines
        if len(digits) % 4 != 1 and not digits.encode().translate(None, _BASE64_BYTES):
            return digits.replace("-", "+").replace("_", "/") + "=" * (-len(digits) % 4)
    raise Malformed("expected base64")


def _timestamp(value: Any) -> str:
    """0.3 agents write any ISO 8601 time, often with no zone. Protobuf parsers take only RFC 3339."""
    with suppress(TypeError, ValueError, OverflowError):
        moment = datetime.fromisoformat(value)
        if _RFC_3339.fullmatch(value):  # as it is, since a datetime would drop the nanoseconds
            return str(value)
        return (moment.replace(tzinfo=None) - (moment.utcoffset() or moment - moment)).isoformat() + "Z"
    raise Malformed("expected an RFC 3339 time")


def _enum(names: dict[int, str]) -> Check:
    known: dict[Any, str] = {**names, **{name: name for name in names.values()}}

    def check(value: Any) -> str:
        if type(value) not in (str, int) or value not in known:
            raise Malformed(f"expected one of {', '.join(names.values())}")
        return known[value]

    return check


def _list_of(check_item: Check) -> Check:
    def check(value: Any) -> list[Any]:
        if type(value) is not list or len(value) > MAX_ITEMS:
            raise Malformed(f"expected a list of at most {MAX_ITEMS} items")
        return [check_item(item) for item in value]

    return check


_SCALARS: dict[str, Check] = {
    "string": _typed(str, "a string"),
    "bool": _typed(bool, "true or false"),
    "Struct": _typed(dict, "an object"),
    "Value": lambda value: value,
    "int": _integer,
    "bytes": _base64,
    "Timestamp": _timestamp,
}


def _check_of(field: Field) -> Check:
    if field.name in _IDS:
        check: Check = _identifier
    elif field.kind in ENUMS:
        check = _enum(ENUMS[field.kind])
    else:
        check = _SCALARS.get(field.kind) or _message_of(field.kind)
    return _list_of(check) if field.is_list else check


_SPELLINGS = {
    kind: {spelling: field for field in fields.values() for spelling in (field.alias, field.name)}
    for kind, fields in MESSAGES.items()
}
