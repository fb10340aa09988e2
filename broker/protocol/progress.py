"""Reads a remote agent's answers for what the broker decides on: state, result, cost and links."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import ROUND_CEILING, Decimal
from typing import Any

import msgspec

from broker.core.addresses import host_matches, url_host
from broker.core.amounts import MICROS, Amounts
from broker.core.remote_reports import Sighting
from broker.core.remote_state import State
from broker.protocol import messages
from broker.protocol.handoff import terms_in
from broker.protocol.messages import MAX_MESSAGE_BYTES, urls_in
from broker.protocol.schema import Json

MAX_MESSAGE_CHARS = 65_536
MAX_KEPT_REPLY_BYTES = 256 * 1024
MAX_REPORTED = 10**13

STATES: dict[str, State] = {
    messages.COMPLETED: "completed",
    messages.FAILED: "failed",
    messages.REJECTED: "rejected",
    messages.CANCELED: "canceled",
    messages.INPUT_REQUIRED: "input_required",
    messages.AUTH_REQUIRED: "auth_required",
}

_encode = msgspec.json.Encoder().encode


def state_of(task: Json) -> State:
    return STATES.get(task.get("status", {}).get("state"), "working")


def ids_of(task: Json) -> Json:
    return {"taskId": task["id"], "contextId": task.get("contextId", "")}


def artifact_updates(task: Json) -> Iterator[Json]:
    """Each of its artifacts, whole, as a stream's event."""
    for artifact in task.get("artifacts", ()):
        yield {"artifactUpdate": {**ids_of(task), "artifact": artifact, "lastChunk": True}}


def has_foreign_link(holder: Json, allowed_hosts: Iterable[str]) -> bool:
    """Whoever receives a `url` part will fetch it, so it is a way out, or in."""
    urls = urls_in(holder)
    return bool(urls) and not all((host := url_host(url)) and host_matches(host, allowed_hosts) for url in urls)


def sighting(answer: Json, *, wants_data: bool) -> Sighting:
    """Of `{"task": ...}` or `{"message": ...}`. `wants_data` is for an agent whose result has a schema."""
    if "task" not in answer:
        message, reply = answer["message"], _encode(answer)
        return Sighting(
            "completed",
            context_id=message.get("contextId", ""),  # its taskId names a task that was never made
            result=_result(message.get("parts", []), wants_data),
            reply=reply.decode() if len(reply) <= MAX_KEPT_REPLY_BYTES else "",
            reported=_reported(message),
        )
    task = answer["task"]
    state, status = state_of(task), task.get("status", {})
    said = status.get("message", {})
    seen = Sighting(state, task["id"], task.get("contextId", ""), status.get("timestamp", ""))
    seen.reported = _reported(task, said)
    if state == "completed":
        made = [part for artifact in task.get("artifacts", ()) for part in artifact.get("parts", ())]
        seen.result = _result(made or said.get("parts", []), wants_data)
    else:
        seen.message = "\n".join(part["text"] for part in said.get("parts", ()) if "text" in part)[:MAX_MESSAGE_CHARS]
    return seen


def _result(parts: list[Json], wants_data: bool) -> Any:
    """Text as a string, one data part as its value, and any other mixture whole."""
    data = [part["data"] for part in parts if "data" in part]
    if len(data) == 1 and (wants_data or len(parts) == 1):
        return data[0]
    texts = [part["text"] for part in parts if "text" in part]
    if len(texts) < len(parts):
        return {"parts": parts}
    return "".join(texts) if parts else None


def _reported(*holders: Json) -> Amounts:
    for holder in holders:
        if usage := terms_in(holder).get("used"):
            with suppress(ArithmeticError, AttributeError, ValueError):
                return Amounts(
                    tokens=_amount(usage.get("tokens"), 1), cost_micros=_amount(usage.get("cost_usd"), MICROS)
                )
    return Amounts()


def _amount(value: Any, scale: int) -> int:
    number = min(max(Decimal(str(value or 0)[:40]) * scale, Decimal(0)), Decimal(MAX_REPORTED))
    return int(number.to_integral_value(ROUND_CEILING))


class Assembly:
    """The task that a stream's events add up to."""

    def __init__(self, task_id: str, context_id: str) -> None:
        self.has_snapshot = False
        self.objection = ""
        self._task: Json = {"id": task_id, "contextId": context_id}
        self._artifacts: dict[str, tuple[Json, int]] = {}  # each with its size
        self._size = 0

    @property
    def task(self) -> Json:
        return {**self._task, "artifacts": [artifact for artifact, _ in self._artifacts.values()]}

    @property
    def as_submitted(self) -> Json:
        """The task before any of its events."""
        return {"id": self._task["id"], "contextId": self._task["contextId"], "status": {"state": messages.SUBMITTED}}

    @property
    def state(self) -> State:
        return state_of(self._task)

    def holds(self, artifact: Json) -> bool:
        return self._artifacts.get(artifact.get("artifactId", ""), ({}, 0))[0] == artifact

    def add(self, event: Json) -> None:
        [(kind, body)] = event.items()
        task_id = body.get("id" if kind == "task" else "taskId", "")
        if not self._task["id"]:
            self._task["id"] = task_id
        elif task_id not in ("", self._task["id"]):
            self.objection = "the agent answered about another task"
            return
        if not self._task["contextId"]:
            self._task["contextId"] = body.get("contextId", "")
        if kind == "task":
            self.has_snapshot, self._artifacts, self._size = True, {}, 0
            for artifact in body.get("artifacts", ()):
                self._add_artifact(artifact, append=True)
        elif kind == "artifactUpdate":
            self._add_artifact(body["artifact"], append=body.get("append", False))
        if "status" in body:
            self._task["status"] = body["status"]
        if terms_in(body).get("used"):
            self._task["metadata"] = body["metadata"]

    def _add_artifact(self, artifact: Json, append: bool) -> None:
        name, more = artifact.get("artifactId", ""), artifact.get("parts", [])
        whole, size = self._artifacts.get(name, ({}, 0))
        self._size -= size
        if append and whole:
            whole["parts"].extend(more)
            size += len(_encode(more))
        else:
            whole, size = {**artifact, "parts": [*more]}, len(_encode(artifact))
        self._artifacts[name] = whole, size
        self._size += size
        if self._size > MAX_MESSAGE_BYTES:
            self.objection = f"the artifacts add up to more than {MAX_MESSAGE_BYTES} bytes"
