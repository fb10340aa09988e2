"""Keeps the registry in step with the cards that vendors serve. Nothing is fetched before an operator adds it."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from broker.cards.endpoints import choose_endpoint
from broker.cards.keys import MAX_JWKS_BYTES, Keys, read_keys
from broker.cards.parsing import MAX_CARD_BYTES, BadCard, parse_card
from broker.cards.reading import read_card
from broker.cards.sources import read_source
from broker.cards.verify import verify_card
from broker.core import card_checks, pins
from broker.core.authority import Authority
from broker.core.documents import canonical
from broker.core.ledger import Ledger
from broker.core.remote import Remote
from broker.errors import InputError
from broker.outbound.guard import OutboundError
from broker.protocol.schema import Json
from broker.service.runtime import Service
lazy from broker.outbound.http import GuardedClient

MAX_NOTE_CHARS = 2000
_CARD_MEMBERS = frozenset({"url", "supportedInterfaces", "supported_interfaces", "skills", "signatures"})


@dataclass(frozen=True)
class _Fetched:
    document: bytes
    notes: dict[str, str]


def client_for(folder: Path, remote: Remote, endpoint: str = "") -> GuardedClient:
    """Without an `endpoint`, for fetching the card."""
    credential = remote.credential
    if credential.oauth and not credential.oauth.resource:
        address = endpoint or remote.endpoint or remote.card
        # RFC 8707 takes an absolute URI with no fragment, and a gRPC endpoint may be a bare host and port.
        resource = (address if "://" in address else f"https://{address}").partition("#")[0]
        credential = replace(credential, oauth=replace(credential.oauth, resource=resource))
    return GuardedClient(remote.egress, credential, folder=folder)


async def keys_of(remote: Remote, client: GuardedClient) -> Keys | None:
    return read_keys(await read_source(remote.keys, MAX_JWKS_BYTES, client), remote.keys) if remote.keys else None


def trusted_content(raw: bytes, remote: Remote, keys: Keys | None) -> tuple[Json, dict[str, str]]:
    """With keys, only what one of them signed: taking the signature off is no way around them."""
    if keys is None:
        return {name: value for name, value in parse_card(raw).items() if name != "signatures"}, {}
    verified = verify_card(raw, keys, strict=remote.strict)
    return verified.payload, {"kid": verified.kid, "unsigned": " ".join(verified.unsigned_paths)[:MAX_NOTE_CHARS]}


async def refresh(service: Service, name: str, remote: Remote) -> str:
    """Fetch a card and note what it is. Returns why it could not be fetched, if so: that stops no traffic."""
    outcome = await _fetch(service, remote)
    outage = outcome if isinstance(outcome, str) else ""

    def note(ledger: Ledger, authority: Authority) -> None:
        definition = authority.policy.agents.get(name)
        if definition is None or definition.remote != remote:
            return  # the policy changed meanwhile
        if isinstance(outcome, _Fetched):
            pins.observe(ledger, "card", name, outcome.document, outcome.notes)
        elif isinstance(outcome, BadCard):
            pins.observe_invalid(ledger, "card", name, outcome.reason, str(outcome)[:MAX_NOTE_CHARS])
        if pin := pins.find(ledger, "card", name):
            card_checks.note(ledger, name, remote, outage, again_soon=pin.awaits_key)

    await service.decide(note)
    return outage


def _usable(raw: bytes, remote: Remote, keys: Keys | None) -> _Fetched:
    """For a thread: a large card would hold up every request."""
    content, notes = trusted_content(raw, remote, keys)
    choose_endpoint(read_card(content), remote)
    return _Fetched(canonical(content), {"source": remote.card, **notes})


async def _fetch(service: Service, remote: Remote) -> _Fetched | BadCard | str:
    client, source = client_for(service.workspace.folder, remote), remote.card
    try:
        raw = await read_source(source, MAX_CARD_BYTES, client, authenticate=remote.card_needs_credential)
        if _CARD_MEMBERS.isdisjoint(await asyncio.to_thread(parse_card, raw)):
            raise BadCard("malformed", "this is JSON, but no card")
        source = remote.keys  # after the card, so that a vendor that rotates its key is not seen half-way
        return await asyncio.to_thread(_usable, raw, remote, await keys_of(remote, client))
    except BadCard as fault:
        # A maintenance page, or a file that is half written, is an outage and not a card.
        return f"{remote.card}: {fault}" if fault.reason == "malformed" else fault
    except OutboundError as error:
        return f"{source}: {error}"
    except InputError as error:
        return str(error)
    finally:
        await client.close()
