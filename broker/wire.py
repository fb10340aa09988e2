"""Between the messages of protos/ and the values of the core. The broker and the gate share it."""

from broker.core.amounts import Amounts, Cap
from broker.core.reasons import Reason, Refusal
from broker.v1 import broker_pb2 as pb
from broker.v1 import reason_pb2

MAX_NAME_CHARS = 256
MAX_TEXT_CHARS = 1024 * 1024
MAX_AMOUNT = 10**13
MAX_MESSAGE_BYTES = 16 * 1024 * 1024

REASON_NUMBERS: dict[Reason, reason_pb2.Reason] = {
    reason: getattr(reason_pb2, f"REASON_{reason.name}") for reason in Reason
}
_REASONS: dict[int, Reason] = {number: reason for reason, number in REASON_NUMBERS.items()}


def reason_from(number: int) -> Reason:
    """A reason from a later release is still a refusal."""
    return _REASONS.get(number, Reason.INTERNAL)


def name(value: str, field: str, *, required: bool = True) -> str:
    if required and not value:
        raise Refusal(Reason.INVALID_REQUEST, f"{field} is required")
    return text(value, field, MAX_NAME_CHARS)


def text(value: str, field: str, limit: int = MAX_TEXT_CHARS) -> str:
    if len(value) > limit:
        raise Refusal(Reason.TOO_LARGE, f"{field} has {len(value)} characters, and the limit is {limit}")
    return value


def amount(value: int, field: str) -> int:
    if not 0 <= value <= MAX_AMOUNT:
        raise Refusal(Reason.INVALID_REQUEST, f"{field} must be between 0 and {MAX_AMOUNT}")
    return value


def cap_from(budget: pb.Budget) -> Cap:
    return Cap(**{field.name: amount(value, field.name) for field, value in budget.ListFields()})


def budget_from(amounts: Amounts, time_ms: int | None = None) -> pb.Budget:
    return pb.Budget(
        steps=amounts.steps,
        tool_calls=amounts.tool_calls,
        tokens=amounts.tokens,
        cost_micros=amounts.cost_micros,
        time_ms=time_ms,
    )
