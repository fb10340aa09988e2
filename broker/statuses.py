"""Refusals as gRPC statuses with a google.rpc.ErrorInfo, and back."""

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from broker.core.reasons import Reason, Refusal

DOMAIN = "a2a-trust-broker"
DETAILS_TRAILER = "grpc-status-details-bin"
# Trailers beyond 8 KiB are dropped at random, and the message is sent twice, once percent-encoded.
MAX_TEXT_BYTES = 1000

_Code = grpc.StatusCode
_CODES = {
    _Code.UNAUTHENTICATED: [Reason.UNAUTHENTICATED, Reason.INVALID_USER],
    _Code.INVALID_ARGUMENT: [
        Reason.INVALID_REQUEST,
        Reason.TOO_LARGE,
        Reason.INVALID_ARGUMENTS,
        Reason.INVALID_HANDOFF,
        Reason.INVALID_RESULT,
        Reason.INVALID_CARD,
    ],
    _Code.NOT_FOUND: [Reason.NOT_FOUND],
    _Code.ALREADY_EXISTS: [Reason.ID_REUSED],
    _Code.RESOURCE_EXHAUSTED: [
        Reason.DEPTH_EXCEEDED,
        Reason.FAN_OUT_EXCEEDED,
        Reason.DELEGATIONS_EXCEEDED,
        Reason.BUDGET_EXCEEDED,
        Reason.TOOL_LIMIT_EXCEEDED,
        Reason.RATE_LIMITED,
        Reason.OVERLOADED,
    ],
    # A grant's deadline and an open breaker are here, since stock clients retry their namesakes blindly.
    _Code.FAILED_PRECONDITION: [
        Reason.GRANT_ENDED,
        Reason.DEADLINE_EXCEEDED,
        Reason.STALE_RULES,
        Reason.CARD_NOT_APPROVED,
        Reason.BREAKER_OPEN,
        Reason.APPROVAL_REQUIRED,
        Reason.APPROVAL_CLOSED,
        Reason.OUTCOME_UNKNOWN,
    ],
    _Code.UNAVAILABLE: [Reason.UNAVAILABLE],
    _Code.INTERNAL: [Reason.INTERNAL],
}
_CODE_OF = {reason: code for code, reasons in _CODES.items() for reason in reasons}
_WITHOUT_DETAILS = {_Code.RESOURCE_EXHAUSTED: Reason.OVERLOADED, _Code.UNIMPLEMENTED: Reason.INVALID_REQUEST}
# gRPC gives every failure to connect one code, so its wording is all that tells them apart.
_ADVICE = {
    "Connection refused": "is `broker serve` running at that address?",
    "CERTIFICATE_VERIFY_FAILED": "its certificate is not trusted: is the CA file that broker's tls/ca.pem?",
    "ALPN": "that port does not speak gRPC: use `listen.mtls` with a certificate, or `listen.tokens` with a token",
    "Misformatted domain name": "write its address as host:port",
}
_METADATA = ("hint", "cause", "approval_id", "call_id", "stopped_run")


def to_status(refusal: Refusal) -> tuple[grpc.StatusCode, str, tuple[tuple[str, bytes]]]:
    """The arguments of `context.abort`."""
    code, message = _CODE_OF.get(refusal.reason, _Code.PERMISSION_DENIED), _shortened(refusal.detail)
    metadata = {name: _shortened(value) for name in _METADATA if (value := getattr(refusal, name))}
    status = status_pb2.Status(code=code.value[0], message=message)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=refusal.reason.name, domain=DOMAIN, metadata=metadata))
    return code, message, ((DETAILS_TRAILER, status.SerializeToString()),)


def from_error(error: grpc.RpcError) -> Refusal:
    """Whatever went wrong, the answer is no."""
    info = error_details_pb2.ErrorInfo()
    try:
        details = next((item.value for item in error.trailing_metadata() or () if item.key == DETAILS_TRAILER), b"")
        status = status_pb2.Status.FromString(details)
        if any(detail.Unpack(info) for detail in status.details) and info.domain == DOMAIN:
            reason = Reason.__members__.get(info.reason, Reason.INTERNAL)
            return Refusal(reason, status.message, **{name: info.metadata.get(name, "") for name in _METADATA})
    except DecodeError:
        pass
    reason = _WITHOUT_DETAILS.get(error.code(), Reason.UNAVAILABLE)
    said = error.details() or ""
    advice = next((f"; {advice}" for sign, advice in _ADVICE.items() if sign in said), "")
    return Refusal(reason, f"no answer from the broker{advice} ({error.code().name}): {said}")


def _shortened(text: str) -> str:
    return text.encode(errors="replace")[:MAX_TEXT_BYTES].decode(errors="ignore")
