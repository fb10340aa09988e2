"""0.3 JSON-RPC to 1.x JSON and back. Working on JSON keeps numbers exact, which a trip through protobuf would not.

The `read_` functions only reshape: what they return is still to be `checked`. The `write_` ones take checked messages.
"""

from collections.abc import Callable
from typing import Any

from broker.protocol import messages
from broker.protocol.messages import INTERRUPTED, TERMINAL, UNSPECIFIED, Malformed
from broker.protocol.schema import ENUMS, Json

METHOD_NAMES = {
    messages.SEND: "message/send",
    messages.STREAM: "message/stream",
    messages.GET: "tasks/get",
    messages.CANCEL: "tasks/cancel",
    messages.SUBSCRIBE: "tasks/resubscribe",
    messages.EXTENDED_CARD: "agent/getAuthenticatedExtendedCard",
    **{
        method: f"tasks/pushNotificationConfig/{verb}"
        for method, verb in zip(messages.PUSH_METHODS, ("set", "get", "list", "delete"), strict=True)
    },
}
METHODS_BY_NAME = {name: method for method, name in METHOD_NAMES.items()}

_STATES = {name: name.removeprefix("TASK_STATE_").lower().replace("_", "-") for name in ENUMS["TaskState"].values()}
_STATES[UNSPECIFIED] = "unknown"
_ROLES = {"ROLE_USER": "user", "ROLE_AGENT": "agent"}
_NEW_NAMES = {old: new for new, old in (_STATES | _ROLES).items()}
_KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}
_FILE_MEMBERS = {"raw": "bytes", "url": "uri", "mediaType": "mimeType", "filename": "name"}
# 0.3 data is always an object. The Python SDK wraps any other value, and marks the part with this.
_WRAPPED = "data_part_compat"


def read_request(params: Any) -> Json:
    request = _read(params)
    if "message" in request:
        old = _object(request.get("configuration") or {})
        request["configuration"] = {
            **old,
            "returnImmediately": old.get("blocking") is False,
            "taskPushNotificationConfig": old.get("pushNotificationConfig") or old.get("push_notification_config"),
        }
    return request


def read_result(method: str, result: Any) -> Json:
    body = _read(result)
    if messages.METHODS[method].response == "Task":
        return body
    kind = body.get("kind") or ("message" if "parts" in body else "task")
    for name, old_name in _KINDS.items():
        if kind == old_name:
            return {name: body}
    raise Malformed(f"kind must be one of {', '.join(_KINDS.values())}")


def write_request(request: Json) -> Json:
    params = {name: value for name, value in request.items() if name != "tenant"}
    if "message" in params:
        configuration = dict(params.get("configuration", {}))
        configuration["blocking"] = not configuration.pop("returnImmediately", False)
        params.update(message=_write_message(params["message"]), configuration=configuration)
    return params


def write_result(method: str, result: Json) -> Json:
    [(name, body)] = [("task", result)] if messages.METHODS[method].response == "Task" else result.items()
    if name == "message":
        return _write_message(body)
    old = {"contextId": "", **_write_parts(body), "kind": _KINDS[name]}
    if name != "artifactUpdate":
        status = body.get("status", {})
        state = status.get("state", UNSPECIFIED)
        old["status"] = {**_write_parts(status), "state": _STATES[state]}
        if name == "statusUpdate":
            old["final"] = state in TERMINAL or state in INTERRUPTED
    return old


def _object(value: Any) -> Json:
    if not isinstance(value, dict):
        raise Malformed("expected an object")
    return value


def _converted(holder: Json, converters: dict[str, Callable[[Any], Any]]) -> Json:
    def convert(name: str, value: Any) -> Any:
        if name not in converters or value is None:
            return value
        return [converters[name](item) for item in value] if isinstance(value, list) else converters[name](value)

    return {name: convert(name, value) for name, value in holder.items()}


def _read(holder: Any) -> Json:
    return _converted(_object(holder), _READERS)


def _read_name(name: Any) -> Any:
    return _NEW_NAMES.get(name, name) if isinstance(name, str) else name


def _read_part(part: Any) -> Json:
    old = _object(part)
    new = {"metadata": old.get("metadata")}
    kind = old.get("kind") or next((name for name in ("text", "file", "data") if old.get(name) is not None), None)
    if kind == "text":
        return {**new, "text": old.get("text")}
    if kind == "file":
        file = _object(old.get("file"))
        return new | {name: file.get(old_name) for name, old_name in _FILE_MEMBERS.items()}
    if kind != "data":
        raise Malformed("a part's kind must be text, file or data")
    data = _object(old.get("data"))
    if isinstance(new["metadata"], dict) and new["metadata"].get(_WRAPPED) and "value" in data:
        rest = {name: value for name, value in new["metadata"].items() if name != _WRAPPED}
        return {"data": data["value"], "metadata": rest or None}
    return {**new, "data": data}


def _write_parts(holder: Json) -> Json:
    return _converted(holder, _WRITERS)


def _write_message(message: Json) -> Json:
    role = _ROLES.get(message.get("role", ""), "agent")
    return {"messageId": "", "parts": [], **_write_parts(message), "role": role, "kind": "message"}


def _write_artifact(artifact: Json) -> Json:
    return {"artifactId": "", "parts": [], **_write_parts(artifact)}


def _write_part(part: Json) -> Json:
    old = {"metadata": part["metadata"]} if "metadata" in part else {}
    if "text" in part:
        return {**old, "kind": "text", "text": part["text"]}
    if "data" not in part:
        file = {old_name: part[name] for name, old_name in _FILE_MEMBERS.items() if name in part}
        return {**old, "kind": "file", "file": file}
    if isinstance(part["data"], dict):
        return {**old, "kind": "data", "data": part["data"]}
    return {"kind": "data", "data": {"value": part["data"]}, "metadata": {**old.get("metadata", {}), _WRAPPED: True}}


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("message", "status", "artifact", "artifacts", "history"), _read),
    "parts": _read_part,
    "role": _read_name,
    "state": _read_name,
}
_WRITERS: dict[str, Callable[[Any], Any]] = {
    "message": _write_message,
    "history": _write_message,
    "artifact": _write_artifact,
    "artifacts": _write_artifact,
    "parts": _write_part,
}
