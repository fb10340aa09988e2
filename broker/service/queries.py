"""Keeps the reading of SQL out of the shared transaction, where a long query would hold up every other caller."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from broker.core.chain import Chain
from broker.core.proposals import parse_arguments
from broker.core.reasons import Refusal
from broker.core.rulebook import Rulebook
from broker.service.runtime import Service

# One thread, so that any number of queries leave the event loop its share of the interpreter.
_reader = ThreadPoolExecutor(1, "broker-sql")


async def check_ahead(service: Service, agent: str, token: str, tool: str, args: str) -> None:
    """Decides nothing. The guard remembers its verdict, so the decision that follows finds it ready."""

    def rules(chain: Chain) -> tuple[Rulebook, dict[str, str]]:
        return chain.authority.rulebook(chain.permissions()), chain.facts()

    rulebook, facts = await service.as_holder(agent, token, "call", rules, target=tool, args=args)
    with suppress(Refusal):
        await asyncio.get_running_loop().run_in_executor(_reader, rulebook.check, tool, parse_arguments(args), facts)
