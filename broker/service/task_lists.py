"""ListTasks, answered from the broker's own records: the vendor's list would hold every caller's tasks."""

import asyncio
import base64
import copy
import time
from datetime import datetime

from broker.core import jsontext, remote_ids, remote_requests
from broker.core.chain import Chain
from broker.core.reasons import Reason, Refusal
from broker.core.remote_requests import Leave
from broker.core.remote_state import ENDED, RemoteJob
from broker.protocol import handoff, messages, progress
from broker.protocol.faults import Fault
from broker.protocol.schema import Json
from broker.service.relay import Relay, exchange_for

MAX_LISTED = 1000  # the newest
PAGE_SIZE, MAX_PAGE_SIZE = 50, 100
FETCHED_AT_ONCE = 8
REFRESH_SECONDS = 3.0  # after which the states that the broker last saw will do
MAX_PAGE_BYTES = messages.MAX_MESSAGE_BYTES
_STATE_NAMES = {state: name for name, state in progress.STATES.items()}

Place = tuple[float, str]


class Query:
    def __init__(self, params: Json) -> None:
        self.params = params
        self.size: int = params.get("pageSize", PAGE_SIZE)
        if not 1 <= self.size <= MAX_PAGE_SIZE:
            raise Fault("INVALID_PARAMS", f"pageSize must be from 1 to {MAX_PAGE_SIZE}")
        self.after: Place | None = None
        if token := params.get("pageToken"):
            try:
                seconds, task_id = base64.urlsafe_b64decode(token).decode().split(" ", 1)
                self.after = float(seconds), task_id
            except ValueError:
                raise Fault("INVALID_PARAMS", "pageToken is not one that this server gave") from None

    def matches(self, task: Json) -> bool:
        params, state = self.params, task["status"].get("state")
        return (
            params.get("contextId") in (None, task.get("contextId"))
            and params.get("status") in (None, messages.UNSPECIFIED, state)
            and _place(task)[0] >= _seconds(params.get("statusTimestampAfter"))
        )


def owned(caller: Chain, leave: Leave) -> tuple[Leave, list[tuple[Leave, RemoteJob]]]:
    jobs = remote_ids.newest(caller, leave.peer.name, MAX_LISTED)
    return leave, [(remote_requests.about(leave, job), copy.copy(job.known_remote_job)) for job in jobs]


async def page(relay: Relay, query: Query, owned: list[tuple[Leave, RemoteJob]], extensions: tuple[str, ...]) -> Json:
    """The agent is asked only for tasks that may have moved on, and for content that the client wants."""
    leaves = {row.task_id: leave for leave, row in owned}
    tasks = {row.task_id: _summary(row) for _, row in owned}
    history, artifacts = query.params.get("historyLength", 0), query.params.get("includeArtifacts", False)
    refresh_until = time.monotonic() + REFRESH_SECONDS

    async def fetch(task_id: str, in_full: bool) -> int:
        length = history if in_full else 0
        exchange = exchange_for(leaves[task_id], messages.GET, {"id": task_id, "historyLength": length}, extensions)
        if not in_full:
            exchange.timeout_s = refresh_until - time.monotonic()
        try:
            if exchange.timeout_s > 0:
                task = (await relay.call(leaves[task_id], exchange))["task"]
                if not (in_full and artifacts):
                    task.pop("artifacts", None)
                tasks[task_id] = {"status": {}, **handoff.for_client(task, length)}
        except (Fault, Refusal) as error:
            # What we know of it still stands. But a task that could not be read must not look like an empty one.
            if in_full and error.reason not in ("TASK_NOT_FOUND", Reason.INVALID_RESULT):
                raise
        return len(jsontext.encode(tasks[task_id]))

    async def fetch_all(task_ids: list[str], in_full: bool) -> None:
        size = 0
        for start in range(0, len(task_ids), FETCHED_AT_ONCE):
            batch = task_ids[start : start + FETCHED_AT_ONCE]
            size += sum(await asyncio.gather(*(fetch(task_id, in_full) for task_id in batch)))
            if size > MAX_PAGE_BYTES:
                raise Refusal(Reason.TOO_LARGE, "the page is too large", hint="Ask for a smaller pageSize.")

    await fetch_all([row.task_id for _, row in owned if row.state not in ENDED][:MAX_PAGE_SIZE], False)
    places = sorted((_place(task) for task in tasks.values() if query.matches(task)), reverse=True)
    rest = [place for place in places if query.after is None or place < query.after]
    shown = [task_id for _, task_id in rest[: query.size]]
    if history or artifacts:
        await fetch_all(shown, True)
    token = "{} {}".format(*rest[query.size - 1]).encode() if len(rest) > query.size else b""
    return {
        "tasks": [{"artifacts": [], **tasks[task_id]} if artifacts else tasks[task_id] for task_id in shown],
        "nextPageToken": base64.urlsafe_b64encode(token).decode(),
        "pageSize": query.size,
        "totalSize": len(places),
    }


def _summary(row: RemoteJob) -> Json:
    status = {"state": _STATE_NAMES.get(row.state, "TASK_STATE_WORKING")}
    if row.updated:
        status["timestamp"] = row.updated
    return {"id": row.task_id, "contextId": row.context_id, "status": status}


def _place(task: Json) -> Place:
    return _seconds(task["status"].get("timestamp")), task["id"]


def _seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0.0
