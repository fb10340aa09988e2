"""A2A's errors and the broker's refusals, in the form that each binding gives them."""

import logging
from typing import Any, NamedTuple

from broker.core.reasons import Reason, Refusal
from broker.protocol.schema import Json
from broker.statuses import DOMAIN as BROKER_DOMAIN
from broker.statuses import MAX_TEXT_BYTES

A2A_DOMAIN = "a2a-protocol.org"
ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
REFUSED_CODE = -32000  # JSON-RPC's general server error; A2A has no code for a refusal

log = logging.getLogger("broker.a2a")


class Form(NamedTuple):
    code: int
    http: int
    grpc: str


A2A_ERRORS = {
    "TASK_NOT_FOUND": Form(-32001, 404, "NOT_FOUND"),
    "TASK_NOT_CANCELABLE": Form(-32002, 400, "FAILED_PRECONDITION"),
    "PUSH_NOTIFICATION_NOT_SUPPORTED": Form(-32003, 400, "FAILED_PRECONDITION"),
    "UNSUPPORTED_OPERATION": Form(-32004, 400, "FAILED_PRECONDITION"),
    "CONTENT_TYPE_NOT_SUPPORTED": Form(-32005, 400, "INVALID_ARGUMENT"),
    "INVALID_AGENT_RESPONSE": Form(-32006, 500, "INTERNAL"),
    "EXTENDED_AGENT_CARD_NOT_CONFIGURED": Form(-32007, 400, "FAILED_PRECONDITION"),
    "EXTENSION_SUPPORT_REQUIRED": Form(-32008, 400, "FAILED_PRECONDITION"),
    "VERSION_NOT_SUPPORTED": Form(-32009, 400, "FAILED_PRECONDITION"),
    "INVALID_REQUEST": Form(-32600, 400, "INVALID_ARGUMENT"),
    "METHOD_NOT_FOUND": Form(-32601, 404, "NOT_FOUND"),
    "INVALID_PARAMS": Form(-32602, 400, "INVALID_ARGUMENT"),
    "INTERNAL_ERROR": Form(-32603, 500, "INTERNAL"),
    "PARSE_ERROR": Form(-32700, 400, "INVALID_ARGUMENT"),
}
_BY_CODE = {form.code: reason for reason, form in A2A_ERRORS.items()}
# Refusals, by their cause, for which A2A has an error of its own.
_BY_CAUSE = {
    "push": ("PUSH_NOTIFICATION_NOT_SUPPORTED", "Push notifications are not supported"),
    "remote_id": ("TASK_NOT_FOUND", "Task not found"),
    "remote_context": ("INVALID_PARAMS", "contextId is not that of the task"),
    "remote_ended": ("UNSUPPORTED_OPERATION", "The task has ended, and takes no more messages"),
}

_FORBIDDEN = Form(REFUSED_CODE, 403, "PERMISSION_DENIED")
_REFUSALS = {
    reason: Form(REFUSED_CODE, http, grpc)
    for http, grpc, reasons in (
        (400, "INVALID_ARGUMENT", (Reason.INVALID_REQUEST, Reason.INVALID_HANDOFF)),
        (401, "UNAUTHENTICATED", (Reason.UNAUTHENTICATED, Reason.INVALID_USER)),
        (404, "NOT_FOUND", (Reason.NOT_FOUND,)),
        (409, "ABORTED", (Reason.ID_REUSED, Reason.OUTCOME_UNKNOWN, Reason.STILL_RUNNING)),
        (413, "RESOURCE_EXHAUSTED", (Reason.TOO_LARGE,)),
        (429, "RESOURCE_EXHAUSTED", (Reason.DEPTH_EXCEEDED, Reason.FAN_OUT_EXCEEDED, Reason.DELEGATIONS_EXCEEDED)),
        (429, "RESOURCE_EXHAUSTED", (Reason.BUDGET_EXCEEDED, Reason.RATE_LIMITED)),
        (500, "INTERNAL", (Reason.INTERNAL,)),
        (502, "UNKNOWN", (Reason.PEER_FAILED, Reason.INVALID_RESULT)),  # not UNAVAILABLE, which clients retry
        (503, "UNAVAILABLE", (Reason.BREAKER_OPEN, Reason.OVERLOADED, Reason.UNAVAILABLE)),
        (504, "DEADLINE_EXCEEDED", (Reason.DEADLINE_EXCEEDED,)),
    )
    for reason in reasons
}


class Fault(Exception):
    """One of A2A's own errors, raised by us or relayed from a peer."""

    domain = A2A_DOMAIN

    def __init__(self, reason: str, message: str = "", form: Form | None = None) -> None:
        self.reason = reason
        self.form = form or A2A_ERRORS[reason]
        short = message.encode(errors="replace")[:MAX_TEXT_BYTES].decode(errors="ignore")
        self.message = short or reason.replace("_", " ").capitalize()
        self.metadata: dict[str, str] = {}
        super().__init__(self.message)

    @property
    def blames_caller(self) -> bool:
        return self.form.http < 500

    def details(self) -> list[Json]:
        return [{"@type": ERROR_INFO, "reason": self.reason, "domain": self.domain, "metadata": self.metadata}]

    def for_jsonrpc(self) -> tuple[int, Json]:
        """The HTTP status and the `error` member."""
        status = 200 if self.domain == A2A_DOMAIN else self.form.http
        return status, {"code": self.form.code, "message": self.message, "data": self.details()}

    def for_rest(self) -> tuple[int, Json]:
        status = self.form.http
        return status, {"code": status, "status": self.form.grpc, "message": self.message, "details": self.details()}


class Refused(Fault):
    """A refusal as an A2A client sees it. The client may be a model, so it gets the hint and not the detail."""

    domain = BROKER_DOMAIN

    def __init__(self, refusal: Refusal) -> None:
        message = f"{refusal.reason}: {refusal.hint}" if refusal.hint else str(refusal.reason)
        super().__init__(refusal.reason.upper(), message, _REFUSALS.get(refusal.reason, _FORBIDDEN))
        if refusal.approval_id:
            self.metadata["approval_id"] = refusal.approval_id


def as_fault(error: Exception) -> Fault:
    if isinstance(error, Refusal):
        return Fault(*_BY_CAUSE[error.cause]) if error.cause in _BY_CAUSE else Refused(error)
    if isinstance(error, Fault):
        return error
    log.error("a request failed", exc_info=error)
    return Refused(Refusal(Reason.INTERNAL))


def peer_fault(error: Any) -> Fault | None:
    """Read a peer's JSON-RPC or HTTP+JSON `error`. The reason decides; statuses differ between revisions."""
    if not isinstance(error, dict):
        return None
    message, code, details = error.get("message"), error.get("code"), error.get("details", error.get("data"))
    named = [str(each.get("reason")) for each in details if isinstance(each, dict)] if isinstance(details, list) else []
    reason = next((reason for reason in named if reason in A2A_ERRORS), None)
    if reason is None and isinstance(code, int) and code < 0:
        reason = _BY_CODE.get(code, "INTERNAL_ERROR")
    return Fault(reason, message if isinstance(message, str) else "") if reason else None
