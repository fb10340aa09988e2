"""`broker card`: look at a card, verify it or sign it. The registry's commands are added from `card_registry`."""

import json
from pathlib import Path
from typing import Annotated, Any
lazy import asyncio
lazy import ipaddress
lazy from urllib.parse import urlsplit

import typer

from broker.cards.keys import MAX_JWKS_BYTES, read_keys
from broker.cards.parsing import MAX_CARD_BYTES, BadCard, parse_card
from broker.cards.reading import read_card
from broker.cards.signing import CardSigner
from broker.cards.verify import verify_card
from broker.cli import card_registry
from broker.cli.output import JsonOption, command_group, print_json
from broker.core.documents import canonical, document_hash
from broker.core.remote import Egress, is_url
from broker.errors import InputError
from broker.files import read_file
from broker.protocol.schema import Json
from broker.text import visible
lazy from broker.cards.sources import read_source
lazy from broker.loopback import is_loopback
lazy from broker.outbound.guard import OutboundError
lazy from broker.outbound.http import GuardedClient

app = command_group("Verify Agent Cards, and manage the registry of remote agents.")
app.add_typer(card_registry.app)

Source = Annotated[str, typer.Argument(metavar="FILE_OR_URL")]
Networks = Annotated[list[str] | None, typer.Option("--allow-network", help="A private network that a URL may be on.")]


@app.command()
def verify(
    source: Source,
    jwks: Annotated[str, typer.Option(metavar="FILE_OR_URL", help="The keys that you trust for this agent.")],
    strict: Annotated[bool, typer.Option("--strict", help="Refuse members that the signature leaves out.")] = False,
    networks: Networks = None,
    as_json: JsonOption = False,
) -> None:
    """Check a card's signature, and print what it covers. Exits 1 if the card is invalid."""
    keys = read_keys(_read(jwks, MAX_JWKS_BYTES, networks), jwks)
    try:
        verified = verify_card(_read(source, MAX_CARD_BYTES, networks), keys, strict=strict)
    except BadCard as fault:
        report = {"valid": False, "reason": fault.reason, "signed_payload": None, "hash": None, "detail": str(fault)}
        _print(report, as_json, [f"invalid ({fault.reason}): {source}: {fault}"])
        raise typer.Exit(1) from None
    report = {
        "valid": True,
        "reason": None,
        "signed_payload": verified.payload,
        "hash": verified.hash,
        "kid": verified.kid,
        "form": verified.form,
        "signed_endpoints": [endpoint.url for endpoint in verified.card.endpoints],
        "unsigned_paths": verified.unsigned_paths,
    }
    lines = [f"valid: {verified.card.name}, signed by {verified.kid}", f"hash: {verified.hash}"]
    lines += [f"endpoint: {endpoint.url}" for endpoint in verified.card.endpoints]
    _print(report, as_json, lines + [f"not signed, so ignored: {path}" for path in verified.unsigned_paths])


@app.command()
def show(source: Source, networks: Networks = None, as_json: JsonOption = False) -> None:
    """Read a card of any version, and name anything odd. This does not verify it."""
    served = _parse(source, networks)
    signed = bool(served.pop("signatures", None))
    card = read_card(served)
    report = {
        "name": card.name,
        "description": card.members.get("description", ""),
        "endpoints": [endpoint.url for endpoint in card.endpoints],
        "interfaces": card.endpoints,
        "skills": card.skills,
        "streaming": card.streaming,
        "schemes": card.schemes,
        "signed": signed,
        "hash": document_hash(canonical(served)),
        "oddities": card.oddities,
    }
    lines = [
        f"{card.name or '(no name)'}: {report['description']}",
        f"signature: {'not verified' if signed else 'none'}",
    ]
    lines += [f"endpoint: {each.url} ({each.binding} {each.version})" for each in card.endpoints]
    lines += [f"credential: {scheme}" for scheme in card.schemes]
    lines += [f"skill: {skill.get('id', '')}: {skill.get('description', '')}" for skill in card.skills]
    _print(report, as_json, lines + [f"odd: {oddity}" for oddity in card.oddities])


@app.command()
def sign(
    file: Path,
    key: Annotated[Path, typer.Option(help="A private key, as PEM or JWK: P-256, RSA or Ed25519.")],
    kid: Annotated[str | None, typer.Option(help="The key's name. By default, its thumbprint.")] = None,
    alg: Annotated[str | None, typer.Option(help="PS256, for an RSA key that should not use RS256.")] = None,
    jwks_out: Annotated[Path | None, typer.Option(help="Write the public key here, as a new JWKS file.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print the card with a signature added. Signatures that it already has are kept."""
    signer = CardSigner.read(read_file(key, MAX_JWKS_BYTES), str(key), kid=kid, algorithm=alg)
    card, jwks = _parse(str(file), None), json.dumps({"keys": [signer.public_jwk]}, indent=2) + "\n"
    if not isinstance(card.get("signatures") or [], list):
        raise InputError(f"{file}: /signatures should be a list")
    signed = json.dumps(signer.sign(card), indent=None if as_json else 2)
    try:
        verify_card(signed.encode(), read_keys(jwks.encode(), str(key)))
    except BadCard as fault:
        raise InputError(f"{file}: the signed card would not verify: {fault}") from None
    if jwks_out:
        if jwks_out.exists() and jwks_out.read_bytes() != jwks.encode():
            raise InputError(f"{jwks_out} exists and holds something else; name a new file")
        jwks_out.write_bytes(jwks.encode())
    print(signed)


def _parse(source: str, networks: list[str] | None) -> Json:
    try:
        return parse_card(_read(source, MAX_CARD_BYTES, networks))
    except BadCard as fault:
        raise InputError(f"{source}: {fault}") from None


def _read(source: str, limit: int, networks: list[str] | None) -> bytes:
    if not is_url(source):
        return read_file(Path(source), limit)

    async def fetch() -> bytes:
        allowed = tuple(str(ipaddress.ip_network(network, strict=False)) for network in networks or ())
        # Typing a loopback address is leave enough. A public name that resolves to one is not.
        client = GuardedClient(Egress(is_loopback(urlsplit(source).hostname or ""), allowed))
        try:
            return await read_source(source, limit, client)
        finally:
            await client.close()

    try:
        return asyncio.run(fetch())
    except (OutboundError, ValueError) as error:
        raise InputError(f"{source}: {error}") from None


def _print(report: dict[str, Any], as_json: bool, lines: list[str]) -> None:
    if as_json:
        print_json(report)
    else:
        print("\n".join(map(visible, lines)))
