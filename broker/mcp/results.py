"""What a server or the sandbox gave, on its way to a model."""

import base64
import json
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import msgspec

from broker.core import jsontext
from broker.core.mcp_definitions import Definition
from broker.core.policy import Tool
from broker.core.reasons import Refusal
from broker.core.redaction import MAX_ECHOES, hidden_in, masked
from broker.core.schemas import schema_problem
from broker.gate.errors import denied
from broker.gate.results import Result, screened
from broker.mcp.channel import Json
from broker.sandbox.run import File, Outcome

_KEPT = ("content", "structuredContent", "isError", "contents", "messages", "description")
_NESTED = ("content", "contents", "messages", "resource")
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
    secrets, bare = list(secrets), msgspec.structs.replace(tool, result=None, redact=())

    def redacted(data: Any) -> Any:
        secrets.extend(hidden_in(data, tool.redact))
        return masked(data, tool.redact)

    result = _content({key: answer[key] for key in _KEPT if key in answer}, redacted if tool.redact else None)
    if not result.get("isError"):
        problem = definition.output_problem(answer) if definition else None
        if problem is None and tool.result is not None:
            problem = schema_problem(tool.result, _data(answer))
        if problem:
            return Result(None, b"", problem)
    if tool.redact and "structuredContent" in result:
        result["structuredContent"] = redacted(result["structuredContent"])
    return screened(bare, result, list(dict.fromkeys(secrets))[:_MAX_SECRETS])


def _content(value: Any, redacted: Callable[[Any], Any] | None) -> Any:
    """Without the server's `_meta` and icons. Servers repeat their data as text, so that is masked too."""
    if isinstance(value, list):
        return [_content(item, redacted) for item in value]
    kept = {key: _content(item, redacted) if key in _NESTED else item for key, item in value.items()}
    if redacted and "text" in kept and (shown := redacted(data := _parsed(kept["text"]))) != data:
        kept["text"] = json.dumps(shown, ensure_ascii=False)
    return {key: item for key, item in kept.items() if key not in ("_meta", "icons")}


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
