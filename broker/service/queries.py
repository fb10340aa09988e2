"""Keeps the reading of SQL out of the shared transaction, where a long query would hold up every other caller."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from broker.core.chain import Chain
from broker.core.proposals import parse_arguments
from broker.core.reasons import Refusal
from broker.core.rulebook import Rulebook
from broker.service.runtime import Service

LONG_CHARS = 2_000
REST_PER_SECOND_OF_WORK = 4


class _Lane:
    """One thread. It shares the interpreter with the event loop, so it rests in proportion to its work."""

    def __init__(self, rest: int) -> None:
        self._thread = ThreadPoolExecutor(1, "broker-sql")
        self._rest = rest
        self._rested_at = 0.0

    async def run(self, work: Callable[[], object]) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._paced, work)

    def _paced(self, work: Callable[[], object]) -> None:
        time.sleep(max(self._rested_at - time.monotonic(), 0))
        started = time.thread_time()
        with suppress(Refusal):
            work()
        self._rested_at = time.monotonic() + self._rest * (time.thread_time() - started)


_short, _long = _Lane(0), _Lane(REST_PER_SECOND_OF_WORK)


async def check_ahead(service: Service, agent: str, token: str, tool: str, args: str) -> None:
    """Decides nothing. The guard remembers its verdict, so the decision that follows finds it ready."""
    definition = service.policy.tools.get(tool)
    if not (definition and definition.sql):
        return

    def rules(chain: Chain) -> tuple[Rulebook, dict[str, str]]:
        return chain.authority.rulebook(chain.permissions()), chain.facts()

    rulebook, facts = await service.as_holder(agent, token, "call", rules, target=tool, args=args)
    lane = _long if len(args) > LONG_CHARS else _short
    await lane.run(lambda: rulebook.check(tool, parse_arguments(args), facts))
