"""The plain values that the gate takes and gives, and their form on the wire."""

import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from broker import wire
from broker.core import jsontext
from broker.core.amounts import MICROS
from broker.core.reasons import Reason
from broker.gate.errors import Denied
from broker.v1 import broker_pb2 as pb
lazy from broker.files import parse_duration


class Budget(NamedTuple):
    steps: int
    tool_calls: int
    tokens: int
    cost_usd: float
    time: float  # seconds


class Handoff(NamedTuple):
    """What the parent sent; for a root grant, the user's request. `budget` is what was left on arrival."""

    goal: str
    user: str
    constraints: Any
    budget: Budget
    input: Any


class PendingApproval(NamedTuple):
    id: str
    agent: str
    action: str


class Status(NamedTuple):
    remaining: Budget
    labels: frozenset[str]
    approvals: list[PendingApproval]  # at or below the grant
    open_jobs: list[str]  # for `gate.job`


@dataclass(frozen=True)
class Claim:
    """Something that a result says was done: a call to `tool` with at least these `args` and this `result`."""

    text: str = ""
    tool: str = ""
    args: Mapping[str, Any] = field(default_factory=dict)
    result: Any = None
    verdict: str = "unverified"  # or "verified", or "contradicted": the broker decides


AnyClaim = Claim | Mapping[str, Any] | str


class Precheck(NamedTuple):
    """Never an authorization: budgets, labels and approvals are decided by `call`."""

    refused: bool
    reason: Reason | None = None
    detail: str = ""


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def _described(value: Any) -> Any:
    """Also dataclasses, sets and enums; and dates, UUIDs and decimals as text."""
    try:
        return _plain(value)
    except TypeError:
        if isinstance(value, bytes | bytearray | memoryview):
            raise
        return msgspec.to_builtins(value, enc_hook=_plain)


def _encoder(default: Callable[[Any], Any]) -> Callable[[Any], str]:
    return json.JSONEncoder(allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=default).encode


_encode_exactly, _encode = _encoder(_plain), _encoder(_described)


def arguments_json(args: Any) -> str:
    """The tool gets these back, so a date may not turn into text on the way."""
    return plain_json(args) or to_json(args, "arguments", Reason.INVALID_ARGUMENTS, _encode_exactly)


def plain_json(value: Any) -> str | None:
    """None unless it would come back from the broker as it is. msgspec is fast, but converts what JSON lacks."""
    try:
        text = msgspec.json.encode(value)
        return text.decode() if jsontext.load(text) == value else None
    except TypeError, ValueError, RecursionError, OverflowError:
        return None


def to_json(value: Any, what: str, reason: Reason, encode: Callable[[Any], str] = _encode) -> str:
    """Strict, so that nothing becomes another value on the way: no NaN as null, no bytes as base64."""
    try:
        return sendable(encode(value), what, reason)
    except RecursionError:
        raise Denied(Reason.TOO_LARGE, f"{what}: nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise Denied(reason, f"{what}: {error}", hint="Use plain JSON values and finite numbers.") from None


def sendable(text: Any, what: str, reason: Reason = Reason.INVALID_REQUEST) -> str:
    """Models write these, and protobuf takes valid Unicode text only."""
    try:
        if not isinstance(text, str):
            raise Denied(reason, f"{what} must be text")
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        raise Denied(reason, f"{what} is not valid Unicode") from None
    return text


def whole(value: Any, what: str, scale: int = 1) -> int:
    """An amount in the broker's units, rounded up."""
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        exact = Decimal(str(value) if isinstance(value, float) else value) * scale
        if exact.is_finite() and 0 <= exact <= wire.MAX_AMOUNT:
            return math.ceil(exact)
    raise Denied(Reason.INVALID_REQUEST, f"{what} must be a number between 0 and {wire.MAX_AMOUNT // scale}")


def cap_message(budget: Mapping[str, Any] | Budget | None) -> pb.Budget:
    cap, amounts = pb.Budget(), budget._asdict() if isinstance(budget, Budget) else {} if budget is None else budget
    if not isinstance(amounts, Mapping):
        raise Denied(Reason.INVALID_REQUEST, 'a budget is a mapping, such as {"tool_calls": 3}')
    for name, value in amounts.items():
        if name in ("steps", "tool_calls", "tokens"):
            setattr(cap, name, whole(value, name))
        elif name == "cost_usd":
            cap.cost_micros = whole(value, name, MICROS)
        elif name == "time":
            cap.time_ms = _milliseconds(value)
        else:
            raise Denied(Reason.INVALID_REQUEST, f"a budget has {', '.join(Budget._fields)}, and no {name!r}")
    return cap


def _milliseconds(time: Any) -> int:
    if not isinstance(time, str):
        return whole(time.total_seconds() if hasattr(time, "total_seconds") else time, "time", 1000)
    try:
        return whole(parse_duration(time), "time")
    except ValueError as error:
        raise Denied(Reason.INVALID_REQUEST, f"time: {error}") from None


def budget_from(message: pb.Budget) -> Budget:
    return Budget(
        message.steps, message.tool_calls, message.tokens, message.cost_micros / MICROS, message.time_ms / 1000
    )


def handoff_from(message: pb.Handoff) -> Handoff:
    constraints, input = from_json(message.constraints_json), from_json(message.input_json)
    return Handoff(message.goal, message.user, constraints, budget_from(message.budget), input)


def claim_messages(claims: Iterable[AnyClaim] | AnyClaim) -> list[pb.Claim]:
    several = isinstance(claims, Iterable) and not isinstance(claims, str | Mapping)
    return list(map(_claim_message, claims if several else [claims]))  # type: ignore[arg-type]


def _claim_message(given: Any) -> pb.Claim:
    try:
        claim = given if isinstance(given, Claim) else Claim(given) if isinstance(given, str) else Claim(**given)
    except TypeError:
        raise Denied(Reason.INVALID_REQUEST, "a claim has text, tool, args and result") from None
    return pb.Claim(
        text=sendable(claim.text, "a claim's text"),
        tool=sendable(claim.tool, "a claim's tool"),
        args_json=to_json(claim.args, "a claim's args", Reason.INVALID_REQUEST),
        result_json=to_json(claim.result, "a claim's result", Reason.INVALID_REQUEST),
    )


def claim_from(message: pb.Claim) -> Claim:
    args, result = from_json(message.args_json) or {}, from_json(message.result_json)
    return Claim(message.text, message.tool, args, result, message.verdict)


def from_json(text: str) -> Any:
    return jsontext.load(text) if text else None


def names(items: Iterable[str], what: str) -> list[str]:
    if isinstance(items, str) or not isinstance(items, Iterable):  # text would be read letter by letter
        raise Denied(Reason.INVALID_REQUEST, f"{what} must be a list of names")
    return [sendable(item, what) for item in items]
