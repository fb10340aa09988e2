"""A2A's gRPC binding: its messages and its errors, to and from the JSON that the broker works on."""

from collections.abc import Iterable
from typing import Any

from a2a.types import a2a_pb2
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc import code_pb2, error_details_pb2, status_pb2

from broker.protocol.faults import Fault, peer_fault
from broker.protocol.messages import Malformed
from broker.protocol.schema import MESSAGES, Json
from broker.statuses import DETAILS_TRAILER

SERVICE = "lf.a2a.v1.A2AService"


def to_bytes(kind: str, message: Json) -> bytes:
    try:
        encoded: bytes = json_format.ParseDict(
            _url_safe(kind, message), getattr(a2a_pb2, kind)(), ignore_unknown_fields=True
        ).SerializeToString()
    except (json_format.ParseError, ValueError, OverflowError) as error:
        raise Malformed(str(error)[:200]) from None
    return encoded


def _url_safe(kind: str, value: Any) -> Any:
    """A copy with its files in URL-safe base64. Protobuf's decoder warns of + and /, and a later Python drops them."""
    if kind == "bytes":
        return value.replace("+", "-").replace("/", "_")
    if value is None or (fields := MESSAGES.get(kind)) is None:
        return value
    if isinstance(value, list):
        return [_url_safe(kind, item) for item in value]
    return {
        name: _url_safe(field.kind, item) if (field := fields.get(name)) and not field.is_map else item
        for name, item in value.items()
    }


def from_bytes(kind: str, encoded: bytes) -> Json:
    try:
        return json_format.MessageToDict(getattr(a2a_pb2, kind).FromString(encoded))
    except (DecodeError, json_format.Error, ValueError) as error:
        raise Malformed(str(error)[:200]) from None


def status_trailer(fault: Fault) -> tuple[str, bytes]:
    status = status_pb2.Status(code=code_pb2.Code.Value(fault.form.grpc), message=fault.message)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=fault.reason, domain=fault.domain, metadata=fault.metadata)
    )
    return DETAILS_TRAILER, status.SerializeToString()


def fault_in(trailers: Iterable[tuple[str, Any]], message: str) -> Fault | None:
    details = []
    try:
        for detail in status_pb2.Status.FromString(dict(iter(trailers)).get(DETAILS_TRAILER, b"")).details:
            if detail.Unpack(info := error_details_pb2.ErrorInfo()):
                details.append({"reason": info.reason})
    except DecodeError:
        return None
    return peer_fault({"message": message, "details": details})
