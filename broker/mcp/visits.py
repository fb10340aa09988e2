"""Asking servers from a command, where no gateway need be running."""

import asyncio
import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from mcp import MCPError
from pydantic import ValidationError

from broker.core import jsontext, pins
from broker.core.authority import Authority
from broker.core.ledger import Ledger
from broker.core.mcp_pins import Offered
from broker.core.policy import Policy
from broker.core.reasons import Reason, Refusal
from broker.errors import InputError
from broker.files import unknown
from broker.identity.private_files import exists
from broker.loopback import is_loopback
from broker.mcp.catalog import Catalog
from broker.mcp.channel import Json
from broker.mcp.upstream import Upstream, describe
from broker.outbound.guard import OutboundError
from broker.policy import load_policy, policy_from_document
from broker.service.runtime import Service
from broker.workspace import CONFIG_FILE, Workspace


def entry_for(
    url: str, command: list[str], env: list[str], secrets: list[str], bearer_env: str, networks: list[str]
) -> Json:
    """An entry of `mcp_servers`. Files are named in full, since the server will not start in this folder."""
    if any("=" not in setting for setting in env):
        raise InputError("--env takes NAME=VALUE; for a secret, use --secret NAME")
    if command:
        program = os.path.abspath(shutil.which(command[0]) or command[0])
        if not os.path.exists(program):
            raise InputError(f"no program {command[0]!r} was found")
        files = {word for word in command if {"/", "."} & set(word) and os.path.exists(word)}
        command = [program, *(os.path.abspath(word) if word in files else word for word in command[1:])]
    try:
        host = urlsplit(url).hostname or ""
    except ValueError as error:
        raise InputError(f"--url: {error}") from None
    entry = {
        "url": url,
        "command": command,
        "env": dict(setting.split("=", 1) for setting in env),
        "secrets": {name: {"env": name} for name in secrets},
        "credential": bearer_env and {"bearer_env": bearer_env},
        "allow_loopback": is_loopback(host),  # typing such an address is leave enough
        "allow_networks": networks,
    }
    return {key: value for key, value in entry.items() if value}


async def first_look(folder: Path, name: str, entry: Json | None) -> tuple[Policy, list[Json], str]:
    """The policy to draft for, the server's tools, and the version that it reports."""
    alone = policy_from_document(jsontext.encode({"version": 1, "mcp_servers": {name: entry} if entry else {}}))
    policy = load_policy(Workspace.open(folder).policy_path) if not entry or exists(folder / CONFIG_FILE) else alone
    if (server := alone.servers.get(name) or policy.servers.get(name)) is None:
        raise InputError(f"{unknown('MCP server', name, policy.servers)}. For a new one, give --url or a command")
    upstream = Upstream(server, folder)
    try:
        listed = await upstream.ask(lambda connection: connection.listing("tools"), server.start_timeout_ms / 1000)
        info = (await upstream.connected()).session.server_info
        return policy, listed, info.version if info else ""
    except (OutboundError, MCPError, ValidationError, TimeoutError) as error:
        raise Refusal(Reason.PEER_FAILED, f"{name}: {describe(error)}") from None
    finally:
        await upstream.close()


async def look(workspace: Workspace, only: str, *, again: bool) -> None:
    """Note what servers offer: those with a definition that was never seen, or with `again`, all.

    A second copy of a server may not show what the gateway's copy has turned into, so it is not asked needlessly.
    """
    if not (exists(workspace.policy_path) and load_policy(workspace.policy_path).servers):
        return

    def unseen(ledger: Ledger, authority: Authority) -> set[str]:
        served = [each for each in authority.policy.served.values() if each.kind != "resources"]
        never_reached = {name for name in authority.policy.servers if ledger.get(Offered, name) is None}
        return never_reached | {each.server for each in served if pins.find(ledger, each.kind, each.pin) is None}

    async with Service.running(workspace, workspace.policy_path) as service:
        catalog, names = Catalog(service), set(service.policy.servers) if again else await service.decide(unseen)
        asked = sorted(name for name in names if only in ("", name))
        try:
            outages = await asyncio.gather(*(catalog.server(name).refresh() for name in asked))
        finally:
            await catalog.close()
    for name, outage in zip(asked, outages, strict=True):
        if outage and (only or again):
            raise Refusal(Reason.PEER_FAILED, f"{name}: {outage}")
