"""The servers of the policy in force, and what each was last seen to offer."""

import asyncio
import time
from collections.abc import Awaitable
from functools import partial

from mcp import MCPError
from pydantic import ValidationError

from broker.core import mcp_pins
from broker.core.mcp import Listing, Served, Server
from broker.core.mcp_calls import withheld
from broker.core.mcp_definitions import sightings
from broker.core.policy import Policy
from broker.core.reasons import Reason, Refusal
from broker.mcp.upstream import Connection, Upstream, describe
from broker.outbound.guard import OutboundError
from broker.service.runtime import Service

RETRY_AFTER_S = 30

Wanted = frozenset[tuple[str, str]]


async def read_listing(wanted: Wanted, connection: Connection) -> Listing:
    """`wanted` holds the kind and name of each definition to pin."""
    tools = await connection.listing("tools")
    prompts = await connection.listing("prompts") if any(kind == "prompt" for kind, _ in wanted) else []
    seen = {
        (kind, name): sighting
        for kind, listed in (("tool", tools), ("prompt", prompts))
        for name, sighting in sightings(listed, {name for same, name in wanted if same == kind}).items()
    }
    info, revision = connection.session.server_info, connection.session.protocol_version or ""
    return Listing(seen, [tool["name"] for tool in tools], info.version if info else "", revision)


class Watched:
    """One server, whose pins follow what it serves."""

    def __init__(self, service: Service, server: Server, wanted: Wanted) -> None:
        self.upstream = Upstream(server, service.workspace.folder)
        self.wanted = wanted
        self._tried_for: Wanted | None = None
        self._listing = Listing()
        self._service = service
        self._read_for: tuple[int, Wanted] | None = None
        self._read_on: Connection | None = None
        self._read_at = self._tried_at = 0.0
        self._reading: asyncio.Task[OutboundError | None] | None = None

    def is_current(self) -> bool:
        upstream = self.upstream
        recent = time.monotonic() - self._read_at < upstream.server.recheck_ms / 1000
        return recent and upstream.is_connected and self._read_for == (upstream.changes, self.wanted)

    def is_unmet(self) -> bool:
        waited = time.monotonic() - self._tried_at > RETRY_AFTER_S
        return self._tried_for != self.wanted or (waited and not self._read_at)

    def hash_of(self, served: Served) -> str:
        sighting = self._listing.sightings.get((served.kind, served.name))
        return sighting.hash if sighting else ""

    def lacks(self, served: Served) -> bool:
        return self._read_for is not None and not self.hash_of(served)

    def refresh(self) -> Awaitable[OutboundError | None]:
        """Gives what went wrong. Callers at the same time share one reading, which goes on without them."""
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        return asyncio.shield(self._reading)

    async def catch_up(self) -> OutboundError | None:
        """A reading that was already under way may have begun before the change that calls for one."""
        outage = await self.refresh()
        return outage or (await self.refresh() if self._read_for != (self.upstream.changes, self.wanted) else None)

    async def require_serving(self, connection: Connection, served: Served, approved_hash: str) -> None:
        """A call may meet a newer connection than it was admitted on, and a server that restarted may be another."""
        if served.kind != "resources" and connection is not self._read_on:
            if outage := await self.catch_up():
                raise outage
            if self.hash_of(served) != approved_hash:
                raise withheld(f"{served.pin} came back with another definition")

    async def close(self) -> None:
        await self.upstream.close()
        if self._reading:
            await asyncio.wait([self._reading])

    async def _read(self) -> OutboundError | None:
        upstream, server = self.upstream, self.upstream.server
        self._read_for, self._tried_for, self._tried_at = None, self.wanted, time.monotonic()
        try:
            connection = await upstream.connected()
            read_for = upstream.changes, self.wanted
            listing = await upstream.ask(partial(read_listing, self.wanted), server.start_timeout_ms / 1000)
        except (OutboundError, MCPError, ValidationError, TimeoutError) as error:
            return OutboundError(describe(error), sent=False)
        await self._service.decide(lambda ledger, _: mcp_pins.observe(ledger, server.name, listing))
        self._listing, self._read_for, self._read_at = listing, read_for, time.monotonic()
        self._read_on = connection
        return None


class Catalog:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._policy: Policy | None = None
        self._servers: dict[str, Watched] = {}
        self._closing: list[asyncio.Task[None]] = []

    def server(self, name: str) -> Watched:
        if (watched := self._current().get(name)) is None:
            raise Refusal(Reason.STALE_RULES, "the policy has changed", hint="Try again.")
        return watched

    def known(self, policy: Policy, name: str) -> Watched | None:
        """With no effect, so for use inside a decision."""
        return self._servers[name] if self._policy and self._policy.digest == policy.digest else None

    def meet_new_servers(self) -> None:
        """So that an operator has definitions to review before any client has asked."""
        for watched in self._current().values():
            if watched.is_unmet():
                watched.refresh()

    def _current(self) -> dict[str, Watched]:
        """A server whose entry has changed or gone is stopped; the others run on."""
        if (policy := self._service.policy) is not self._policy:
            before, self._servers, self._policy = self._servers, {}, policy
            for name, server in policy.servers.items():
                wanted = frozenset((each.kind, each.name) for each in policy.served.values() if each.server == name)
                unchanged = name in before and before[name].upstream.server == server
                self._servers[name] = before.pop(name) if unchanged else Watched(self._service, server, wanted)
                self._servers[name].wanted = wanted
            self._closing = [task for task in self._closing if not task.done()]
            self._closing += [asyncio.create_task(stale.close()) for stale in before.values()]
        return self._servers

    async def close(self) -> None:
        await asyncio.gather(*self._closing, *(watched.close() for watched in self._servers.values()))
