"""Between a hand-off and an A2A message: the goal is the text, the input is the data, the rest is an extension."""

import base64
import hashlib
import os
import re
from contextlib import suppress
from typing import Any, cast

from broker.core import jsontext
from broker.core.amounts import MICROS, Amounts
from broker.core.handoffs import Content
from broker.protocol import extension
from broker.protocol.faults import Fault
from broker.protocol.schema import Json

NO_TEXT = "(a message without text)"
_TEXT_AND_DATA = frozenset({"text", "data"})
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def from_client(params: Json) -> tuple[Json, frozenset[str] | None]:
    """The request without whatever only the broker may say, and the skills that it asks for."""
    message, terms = dict(params["message"]), terms_in(params["message"])
    request = {name: params[name] for name in ("configuration", "metadata") if name in params} | {"message": message}
    for holder in (request, message):
        if "metadata" in holder:
            holder["metadata"] = _without_terms(holder["metadata"])
    if "constraints" in terms:
        request["message"] = with_terms(message, {"constraints": terms["constraints"]})
    skills = terms.get("skills")
    if skills is not None and not (isinstance(skills, list) and all(isinstance(skill, str) for skill in skills)):
        raise Fault("INVALID_PARAMS", "skills must be a list of strings")
    return request, None if skills is None else frozenset(skills)


def for_client(task: Json, history_length: int | None) -> Json:
    """With as much history as was asked for, and each of the client's messages as the client wrote it."""
    history = task.pop("history", [])
    if history_length is not None:
        history = history[max(0, len(history) - history_length) :]
    for message in history:
        if message.get("role") == "ROLE_USER" and (metadata := _without_terms(message.pop("metadata", {}))):
            message["metadata"] = metadata
    return {**task, "history": history} if history else task


def _without_terms(metadata: Json) -> Json:
    return {name: value for name, value in metadata.items() if name != extension.URI}


def content_of(request: Json) -> Content:
    """A client's request as a hand-off. All else in it goes under `constraints`, for rules and approvers to see."""
    message = request["message"]
    rest = {name: value for name, value in message.items() if name not in ("messageId", "role", "parts")}
    texts, data, extras = [], [], []
    for part in message["parts"]:
        if "text" in part:
            texts.append(part["text"])
        if "data" in part:
            data.append(part["data"])
        if not _TEXT_AND_DATA.issuperset(part):
            extras.append(_beyond_text_and_data(part))
    goal = "\n".join(texts)
    if extras:
        rest["parts"] = extras
    if request.get("metadata"):
        rest["requestMetadata"] = request["metadata"]
    if modes := request.get("configuration", {}).get("acceptedOutputModes"):
        rest["acceptedOutputModes"] = modes
    if goal.isspace():
        rest["text"], goal = goal, ""
    only_data = data[0] if len(data) == 1 else data or None
    return Content(goal or NO_TEXT, {"a2a": rest} if rest else [], only_data)


def _beyond_text_and_data(part: Json) -> Json:
    extra = {name: value for name, value in part.items() if name not in _TEXT_AND_DATA}
    if raw := extra.get("raw"):
        content = base64.b64decode(raw)
        extra["raw"] = f"{len(content):,} bytes, SHA-256 {hashlib.sha256(content).hexdigest()}"
        if not _CONTROL_BYTE.search(content):
            with suppress(UnicodeDecodeError):  # a vendor's model reads a text file as it reads the message
                extra["rawAsText"] = content.decode()
    return extra


def retry_key(message: Json, content: Content, texts: tuple[str, str], skills: frozenset[str] | None) -> str:
    """Clients do reuse message IDs, so only the same ID with the same content is a retry. `texts` is `as_text()`.

    Stores hold these keys, so they name a file in a form that never changes, whatever approvers are shown.
    """
    constraints, data = texts
    if files := [raw for part in message["parts"] if (raw := part.get("raw"))]:
        names = (
            f"{len(raw) * 3 // 4} bytes, base64 SHA-256 {hashlib.sha256(raw.encode()).hexdigest()}" for raw in files
        )
        rest = cast(Json, content.constraints)["a2a"]
        parts = [part | {"raw": next(names)} if part.get("raw") else part for part in rest["parts"]]
        constraints = jsontext.encode({"a2a": rest | {"parts": parts}}).decode()
    return "a2a:" + jsontext.digest(jsontext.encode((message["messageId"], content.goal, constraints, data, skills)))


def files_in(arguments: Json) -> list[Json]:
    """The file parts that `content_of` described. An agent or an approver's edit may put anything in their place."""
    match arguments:
        case {"constraints": {"a2a": {"parts": [*parts]}}}:
            return [part for part in parts if isinstance(part, dict) and part.keys() & {"raw", "url"}]
    return []


def message_of(content: Content) -> Json:
    parts: list[Json] = [{"text": content.goal}] if content.goal else []
    if content.input is not None:
        parts.append({"data": content.input, "mediaType": "application/json"})
    return {"messageId": new_message_id(), "role": "ROLE_USER", "parts": parts}


def new_message_id() -> str:
    return os.urandom(16).hex()


def with_terms(message: Json, terms: Json) -> Json:
    return {**message, "metadata": {**message.get("metadata", {}), extension.URI: terms}}


def budget_terms(left: Amounts, time_ms: int) -> Json:
    """As strings, since protobuf would make floats of numbers."""
    dollars, micros = divmod(max(0, left.cost_micros), MICROS)
    return {"cost_usd": f"{dollars}.{micros:06}", "tokens": str(max(0, left.tokens)), "time_ms": str(time_ms)}


def terms_in(holder: Json) -> dict[str, Any]:
    terms = "metadata" in holder and holder["metadata"].get(extension.URI)
    return terms if terms and isinstance(terms, dict) else {}
