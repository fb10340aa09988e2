"""What a model call may cost before it is made, and what it did cost after."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

lazy import genai_prices

from broker.gate.spending import Reservation

Rates = tuple[float, float]
"""Dollars per million input tokens, and per million output tokens."""

CHARS_PER_TOKEN = 4
EXPECTED_OUTPUT_TOKENS = 1024  # where the call sets no limit
ATTACHMENT_CHARS = 1024 * CHARS_PER_TOKEN

log = logging.getLogger("broker.adapters")


class Usage(NamedTuple):
    input: int
    output: int
    cached: int = 0  # the part of the input that was read from the provider's cache


class Hold(NamedTuple):
    model: str
    reservation: Reservation


class Prices:
    def __init__(self, own: Mapping[str, Rates]) -> None:
        self._own = dict(own)
        self._unknown: set[str] = set()

    def cost_usd(self, model: str, usage: Usage) -> float:
        if rates := self._own.get(model):
            return (usage.input * rates[0] + usage.output * rates[1]) / 1e6
        if model in self._unknown:
            return 0
        counted = genai_prices.Usage(
            input_tokens=usage.input, output_tokens=usage.output, cache_read_tokens=min(usage.cached, usage.input)
        )
        for name in dict.fromkeys((model, model.rpartition("/")[2])):  # routers put the provider first
            try:
                return float(genai_prices.calc_price(counted, name).total_price)
            except LookupError:
                continue
        self._unknown.add(model)
        log.warning("no price is known for the model %r, so only its tokens count: give it in Team(prices=...)", model)
        return 0


def expected_usage(prompt: Any, max_output: int | None) -> Usage:
    return Usage(_chars(prompt) // CHARS_PER_TOKEN, max_output or EXPECTED_OUTPUT_TOKENS)


def _chars(value: Any) -> int:
    """Of the text in any framework's messages. A picture costs far fewer tokens than its base64 would."""
    if isinstance(value, str):
        encoded = len(value) > ATTACHMENT_CHARS and value.isascii() and " " not in value
        return ATTACHMENT_CHARS if encoded else len(value)
    if isinstance(value, bytes):
        return ATTACHMENT_CHARS
    if isinstance(value, Mapping):
        return sum(map(_chars, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_chars, value))
    if value is not None and (dataclasses.is_dataclass(value) or hasattr(value, "model_dump")):
        return sum(_chars(item) for name, item in getattr(value, "__dict__", {}).items() if item and name[0] != "_")
    return 0
