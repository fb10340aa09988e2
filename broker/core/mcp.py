"""The tools that the broker runs itself, on behalf of MCP clients, and the servers behind them."""

from typing import Literal

import msgspec

from broker.core.remote import Credential, Egress, Secret
from broker.core.sandbox import SandboxSettings

PEER_PREFIX = "mcp:"
"""Before a server's name, among the peers that have breakers."""


class Server(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    owner: str = ""
    source: str = ""
    version: str = ""
    scopes: tuple[str, ...] = ()
    url: str = ""
    credential: Credential = Credential()
    egress: Egress = Egress()
    command: tuple[str, ...] = ()
    cwd: str = ""
    env: dict[str, str] = {}
    secrets: dict[str, Secret] = {}
    sandbox: SandboxSettings | None = None
    start_timeout_ms: int = 30_000
    recheck_ms: int = 10_000  # a call reads the definitions again if they are older than this


class Served(msgspec.Struct, frozen=True):
    """What a tool of the policy is on a server."""

    server: str
    kind: Literal["tool", "prompt", "resources"]
    name: str

    @property
    def pin(self) -> str:
        return f"{self.server}/{self.name}"


class Sandboxed(msgspec.Struct, frozen=True):
    runs: Literal["python", "command"]
    settings: SandboxSettings


class Sighting(msgspec.Struct, frozen=True):
    """One definition as a server gave it, or why it cannot be approved."""

    document: bytes = b""
    hash: str = ""
    fault: str = ""


class Listing(msgspec.Struct, frozen=True):
    sightings: dict[tuple[str, str], Sighting] = {}  # by kind and name, for what the policy names
    tools: list[str] = []  # the names of all
    version: str = ""
    revision: str = ""  # of the protocol
