"""What a server or the sandbox gave, on its way to a model."""

import base64
import json
import string
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from broker.core import jsontext
from broker.core.effort import Effort, TooCostly
from broker.core.mcp_definitions import Definition
from broker.core.policy import Tool
from broker.core.reasons import Refusal
from broker.core.redaction import MAX_ECHOES, MAX_STEPS, TOO_COSTLY, Binary, scrubber, taken_out
from broker.core.schemas import schema_problem
from broker.gate.errors import denied
from broker.gate.results import Result, size_problem
from broker.mcp.channel import Json, encode
from broker.sandbox.run import File, Outcome

_URL_SAFE_AS_STANDARD = bytes.maketrans(b"-_", b"+/")
_NOT_BASE64 = bytes(range(128)).translate(None, f"{string.ascii_letters}{string.digits}+/-_=".encode())

_KEPT = ("content", "structuredContent", "isError", "contents", "messages", "description")
_NESTED = ("content", "contents", "messages", "resource", "annotations")
_PROTOCOLS_OWN = ("type", "role", "audience", "priority", "size", "isError")  # masking these would break a result
_MAX_SECRETS = 4 * MAX_ECHOES  # each costs a pass; the server's own come first
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ALREADY_DONE = "This exact call was already made in this task, and was not made again. What follows is its result."


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def refused(refusal: Refusal) -> Json:
    """An ordinary tool error, which every revision's clients show to the model."""
    return {"content": [text_block(json.dumps(denied(refusal).for_model()))], "isError": True}


def replayed(stored: str) -> Json:
    """A model that is not told would take an old result for a new effect."""
    result = json.loads(stored or "null")
    if not (isinstance(result, dict) and isinstance(result.get("content"), list)):  # a gate's, or an operator's
        return {"content": [text_block(_ALREADY_DONE), text_block(stored)]}
    return result | {"content": [text_block(_ALREADY_DONE), *result["content"]]}


def from_sandbox(outcome: Outcome) -> Json:
    summary = {**outcome, "files": [file["name"] for file in outcome["files"]]}
    blocks = [text_block(json.dumps(summary, ensure_ascii=False)), *map(_file_block, outcome["files"])]
    return {"content": blocks}


def _file_block(file: File) -> Json:
    if file["media_type"] in _PICTURES:
        return {"type": "image", "mimeType": file["media_type"], "data": file["base64"]}
    body = {"blob": file["base64"]}
    if file["media_type"].startswith("text/") or file["media_type"] == "application/json":
        body = {"text": base64.b64decode(file["base64"]).decode(errors="replace")}
    uri = f"sandbox:///{quote(file['name'])}"
    return {"type": "resource", "resource": {"uri": uri, "mimeType": file["media_type"], **body}}


def checked(tool: Tool, definition: Definition | None, answer: Json, secrets: list[str]) -> Result:
    """The policy's `result` and `redact` speak of the tool's data, and its size cap of the whole answer."""
    secrets, effort = list(secrets), Effort(MAX_STEPS)

    def redacted(data: Any) -> Any:
        shown, hidden = taken_out(data, tool.redact, effort)
        secrets.extend(hidden)
        return shown

    whole = _measured(tool, _changed({key: answer[key] for key in _KEPT if key in answer}, None))
    if whole.problem:
        return whole
    if not answer.get("isError"):
        problem = definition.output_problem(answer) if definition else None
        if problem is None and tool.result is not None:
            problem = schema_problem(tool.result, _data(answer))
        if problem:
            return Result(None, b"", problem)
    try:
        shown = _changed(whole.value, redacted) if tool.redact else whole.value
    except TooCostly:
        return Result(None, b"", TOO_COSTLY)
    if secrets:
        shown = _changed(shown, scrubber(list(dict.fromkeys(secrets))[:_MAX_SECRETS]))
    return whole if shown == whole.value else _measured(tool, shown)


def _measured(tool: Tool, result: Json) -> Result:
    """Its depth was checked when it came, and masking adds none."""
    text = encode(result)
    problem = size_problem(tool, text)
    return Result(None, b"", problem) if problem else Result(result, text, None)


def _changed(part: Any, change: Callable[[Any], Any] | None) -> Any:
    """A part of a result without `_meta` and icons, and with `change` made to all that the server wrote."""
    if isinstance(part, list):
        return [_changed(item, change) for item in part]
    kept = {key: item for key, item in part.items() if key not in ("_meta", "icons")}
    for key, item in (_with_files_changed(kept, change, _NESTED) if change else kept).items():
        if key in _NESTED:
            kept[key] = _changed(item, change)
        elif change and key not in _PROTOCOLS_OWN:
            kept[key] = change(item)
    return kept


def _with_files_changed(value: Any, change: Callable[[Any], Any], skipped: tuple[str, ...] = ()) -> Any:
    """Files come as base64, in blocks and in the copies of them that servers put in structured content."""
    if isinstance(value, list):
        return [_with_files_changed(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    shown = {key: item if key in skipped else _with_files_changed(item, change) for key, item in value.items()}
    for key in ("blob", "data") if "mimeType" in value else ("blob",):
        if isinstance(value.get(key), str):
            with suppress(ValueError):  # not base64, so it is searched as the text that it is
                shown[key] = _file_changed(value[key], change)
    return shown


def _file_changed(encoded: str, change: Callable[[Any], Any]) -> str:
    """Whatever its media type says, which is often `application/octet-stream` for text."""
    raw = _decoded(encoded)
    encoding: str = json.detect_encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeError:
        text = raw.decode(encoding := "latin-1")
        text = Binary(text) if "\0" in text else text
    shown = change(text)
    return encoded if shown == text else base64.b64encode(shown.encode(encoding, "backslashreplace")).decode()


def _decoded(encoded: str) -> bytes:
    """As leniently as a client may: either alphabet, in pieces that are padded one by one, with a digit left over."""
    pieces = encoded.encode("ascii").translate(_URL_SAFE_AS_STANDARD, _NOT_BASE64).split(b"=")
    whole = (piece[:-1] if len(piece) % 4 == 1 else piece for piece in pieces if len(piece) > 1)
    return b"".join(base64.b64decode(piece, padded=False) for piece in whole)


def _data(answer: Json) -> Any:
    if "structuredContent" in answer:
        return answer["structuredContent"]
    blocks = [*answer.get("content", ()), *answer.get("contents", ())]
    return _parsed("".join(block.get("text", "") for block in blocks))


def _parsed(text: str) -> Any:
    try:
        return text if jsontext.too_deep(text.encode()) else json.loads(text)
    except ValueError:
        return text
