"""What one caller is shown: what its grant allows, in the words that an operator approved."""

import asyncio
from contextlib import suppress
from functools import partial

from mcp import MCPError
from pydantic import ValidationError

from broker.core import mcp_calls, mcp_resources
from broker.core.chain import Chain
from broker.core.mcp import Served
from broker.core.mcp_definitions import definition_of
from broker.core.reasons import Reason, Refusal
from broker.core.redaction import masked
from broker.core.rulebook import Rulebook
from broker.mcp import code
from broker.mcp.channel import Json
from broker.mcp.gateway import Gateway
from broker.mcp.upstream import Connection
from broker.outbound.guard import OutboundError
from broker.service.standing import Caller, as_caller

PATIENCE_S = 3  # for a server that has been seen before: one that hangs must not hide the others' tools


def _rules(chain: Chain) -> Rulebook:
    return chain.authority.rulebook(chain.permissions())


def _allowed(chain: Chain, kind: str) -> dict[str, Served]:
    tools = _rules(chain).tools
    return {name: each for name, each in chain.authority.policy.served.items() if each.kind == kind and name in tools}


def _healthy_servers(chain: Chain, kind: str) -> set[str]:
    servers = set()
    for served in {each.server: each for each in _allowed(chain, kind).values()}.values():
        with suppress(Refusal):
            mcp_calls.check_breaker(chain, served)
            servers.add(served.server)
    return servers


async def definitions(gateway: Gateway, caller: Caller, kind: str) -> list[Json]:
    """Of tools or of prompts. Those of a server that is down stay listed, since clients seldom ask twice."""
    service, catalog = gateway.service, gateway.catalog
    servers = await as_caller(service, caller, "list", lambda chain: _healthy_servers(chain, kind))
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_S):
            await asyncio.gather(*(catalog.server(name).refresh() for name in servers))
    gone = {
        served
        for served in service.policy.served.values()
        if served.server in servers and catalog.server(served.server).lacks(served)
    }

    def shown(chain: Chain) -> list[Json]:
        policy, found = chain.authority.policy, []
        for name, served in _allowed(chain, kind).items():
            with suppress(Refusal):
                pin, tool = mcp_calls.approved(chain, served), policy.tools[name]
                if pin and served not in gone and not (definition := definition_of(pin.approved)).faults(tool):
                    found.append(definition.shown(tool))
        for name, sandboxed in policy.sandboxed.items() if kind == "tool" else ():
            if name in _rules(chain).tools:
                found.append(code.shown(policy.tools[name], sandboxed))
        return found

    return await as_caller(service, caller, "list", shown)


async def resources(gateway: Gateway, caller: Caller) -> list[Json]:
    """By address alone: the words that a server puts around one are not pinned."""

    def look(chain: Chain) -> tuple[Rulebook, dict[str, str], dict[str, Served]]:
        healthy = _healthy_servers(chain, "resources")
        readers = {name: served for name, served in _allowed(chain, "resources").items() if served.server in healthy}
        return _rules(chain), chain.facts(), readers

    rules, facts, readers = await as_caller(gateway.service, caller, "list", look)
    found: dict[str, None] = {}
    for name, served in readers.items():
        allowed = []
        with suppress(OutboundError, MCPError, ValidationError, TimeoutError):
            for uri in await gateway.catalog.server(served.server).upstream.ask(_addresses, PATIENCE_S):
                with suppress(Refusal):
                    mcp_resources.check_address(rules.check(name, {"uri": uri}, facts))
                    allowed.append(uri)
        if allowed:
            await as_caller(gateway.service, caller, "list", partial(mcp_resources.admit_listing, name=name))
            found |= dict.fromkeys(allowed)
    return [{"uri": uri, "name": uri} for uri in found]


async def _addresses(connection: Connection) -> list[str]:
    """Without those that hold the server's secret, as a database's may."""
    listed = [entry["uri"] for entry in await connection.listing("resources")]
    shown = masked(listed, (), await connection.channel.secrets())
    return [uri for uri, as_shown in zip(listed, shown, strict=True) if uri == as_shown]


async def reader_of(gateway: Gateway, caller: Caller, uri: str) -> str:
    """The first tool of the policy under which this caller may read that address."""

    def find(chain: Chain) -> str:
        for name in sorted(_allowed(chain, "resources")):
            with suppress(Refusal):
                _rules(chain).check(name, {"uri": uri}, chain.facts())
                return name
        raise Refusal(Reason.TOOL_NOT_ALLOWED, "the grant allows no such resource")

    return await as_caller(gateway.service, caller, "call", find)
