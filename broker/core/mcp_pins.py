"""What MCP servers were last seen to offer. Only what the policy names is pinned, so no server can fill the store."""

from broker.core import pins
from broker.core.authority import Authority
from broker.core.ledger import Ledger, Row
from broker.core.mcp import Listing

MAX_NAME_CHARS = 256


class Offered(Row, kw_only=True):
    """By server. All of it is the server's own word."""

    kind = "offered:"
    tools: list[str]
    version: str
    revision: str


def observe(ledger: Ledger, server: str, listing: Listing) -> None:
    """Writes nothing unless something has changed."""
    for (kind, name), seen in listing.sightings.items():
        pin = pins.find(ledger, kind, f"{server}/{name}")
        if pin and pin.seen_hash == seen.hash:
            continue
        if seen.fault:
            pins.observe_invalid(ledger, kind, f"{server}/{name}", "malformed", seen.fault)
        else:
            pins.observe(ledger, kind, f"{server}/{name}", seen.document)
    names = [name[:MAX_NAME_CHARS] for name in listing.tools]
    offered = Offered(id=server, tools=names, version=listing.version[:MAX_NAME_CHARS], revision=listing.revision)
    if ledger.get(Offered, server) != offered:
        ledger.put(offered)


def edition(ledger: Ledger, authority: Authority) -> tuple[str, ...]:
    """The policy and the definitions that are in use."""
    found = (pins.find(ledger, served.kind, served.pin) for served in authority.policy.served.values())
    return authority.policy.digest, *(pin.approved_hash for pin in found if pin and pin.status == "approved")
