"""A hold on the shared budget around one model call."""

from collections.abc import Generator
from typing import Any, Self

from broker.core.amounts import MICROS
from broker.gate.holding import new_id
from broker.gate.link import Link
from broker.gate.values import sendable, whole
from broker.v1 import broker_pb2 as pb


class Reservation:
    """Await it, or enter it with `async with`. Leaving the block without `settle` spends all that was reserved."""

    def __init__(self, link: Link, grant: str, tokens: int, cost_usd: float, id: str | None) -> None:
        self._link = link
        self._request = pb.SpendRequest(
            grant=grant,
            id=sendable(id or new_id(), "id"),
            tokens=whole(tokens, "tokens"),
            cost_micros=whole(cost_usd, "cost_usd", MICROS),
        )
        self._reserved = self._settled = False

    async def settle(self, tokens: int | None = None, cost_usd: float | None = None) -> None:
        """Say what was really used, be it less or more. An amount that is left out stays as reserved."""
        used = pb.SpendRequest()
        used.CopyFrom(self._request)
        if tokens is not None:
            used.tokens = whole(tokens, "tokens")
        if cost_usd is not None:
            used.cost_micros = whole(cost_usd, "cost_usd", MICROS)
        self._settled = True
        await self._link.ask("Broker.Settle", used)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if not self._reserved:
            await self._link.ask("Broker.Reserve", self._request)
            self._reserved = True
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # After an error the hold is simply abandoned, which spends it too, and cannot hide that error behind another.
        if not self._settled and error_type is None:
            await self.settle()
