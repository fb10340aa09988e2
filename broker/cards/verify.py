"""Trust the signed bytes, never the served card."""

import json
from dataclasses import dataclass
from typing import Any

from jwt import PyJWK
from jwt.utils import base64url_decode, base64url_encode

from broker.cards.forms import payloads
from broker.cards.keys import ALGORITHMS, Keys
from broker.cards.parsing import BadCard, parse_card
from broker.cards.reading import Card, read_card, type_faults
from broker.core import strictjson
from broker.core.documents import canonical, differences, document_hash
from broker.protocol.schema import Json
from broker.public_keys import is_allowed

MAX_SIGNATURES = 16
MAX_HEADER_BYTES = 32 * 1024
# When no signature is good, the one that came closest names the reason.
_CLOSEST_LAST = ("malformed_signature", "unknown_kid", "alg_not_allowed", "unsupported_header")


@dataclass(frozen=True)
class VerifiedCard:
    payload: Json
    card: Card  # read from `payload`
    hash: str
    kid: str
    form: str
    unsigned_paths: list[str]  # served members that the signature does not cover


@dataclass(frozen=True)
class _Signature:
    key: PyJWK
    protected: bytes
    value: bytes

    def covers(self, encoded_payload: bytes) -> bool:
        return self.key.Algorithm.verify(self.protected + b"." + encoded_payload, self.key.key, self.value)


def verify_card(raw: bytes, keys: Keys, *, strict: bool = False) -> VerifiedCard:
    """Verify untrusted bytes against one agent's keys. `strict` also refuses unsigned members. Raises BadCard."""
    # 1. Parse within limits, refusing anything ambiguous.
    served = parse_card(raw)
    # 2. Keys come from the registry alone.
    signatures = _usable_signatures(served.pop("signatures", None), keys)
    # 3. One good signature over one form is enough.
    form, signed, kid = _signed_form(served, signatures)
    # 4. What verified is the card.
    payload = json.loads(signed)
    if faults := type_faults(payload):
        raise BadCard("bad_type", faults[0])
    card = read_card(payload)
    # 5. A signature that leaves out the endpoint vouches for nothing that matters.
    if not card.endpoints:
        raise BadCard("endpoint_not_signed", "the signature covers no endpoint")
    unsigned = [change.path for change in differences(payload, served, by_name=False) if change.kind != "removed"]
    if strict and unsigned:
        raise BadCard("unsigned_members", f"the signature does not cover {', '.join(unsigned[:10])}")
    return VerifiedCard(payload, card, document_hash(canonical(payload)), kid, form, unsigned)


def _signed_form(served: Json, signatures: list[_Signature]) -> tuple[str, bytes, str]:
    for form, payload in payloads(served):
        encoded = base64url_encode(payload)
        for signature in signatures:
            if signature.covers(encoded):
                return form, payload, str(signature.key.key_id)
    raise BadCard("bad_signature", "no signature matches the card's content")


def _usable_signatures(entries: Any, keys: Keys) -> list[_Signature]:
    if entries is None or entries == []:
        raise BadCard("unsigned", "the card has no signature")
    if not isinstance(entries, list):
        raise BadCard("malformed_signature", "/signatures should be a list")
    if len(entries) > MAX_SIGNATURES:
        raise BadCard("too_large", f"more than {MAX_SIGNATURES} signatures")
    usable, faults = [], []
    for entry in entries:
        try:
            usable.append(_read_signature(entry, keys))
        except BadCard as fault:
            faults.append(fault)
    if not usable:
        raise max(faults, key=lambda fault: _CLOSEST_LAST.index(fault.reason))
    return usable


def _read_signature(entry: Any, keys: Keys) -> _Signature:
    """`jku`, `jwk`, `x5c` and the unprotected header are never read: a signer does not name its own key."""
    try:
        protected = entry["protected"].encode("ascii")
        header_json = base64url_decode(protected)
        header = strictjson.parse(header_json, MAX_HEADER_BYTES)
        algorithm, kid = header.get("alg"), header.get("kid")
        value = base64url_decode(entry.get("signature", ""))
    except ValueError, TypeError, KeyError, AttributeError:
        raise BadCard("malformed_signature", "a signature needs base64url `protected` and `signature`") from None
    if b"\0" in header_json:  # the parser reads UTF-16 and -32 too, as a card's file may be
        raise BadCard("malformed_signature", "the protected header is not UTF-8")
    if not is_allowed(algorithm, ALGORITHMS):
        raise BadCard("alg_not_allowed", f"the algorithm must be one of {', '.join(ALGORITHMS)}")
    if "crit" in header or "b64" in header:
        raise BadCard("unsupported_header", "the protected header has `crit` or `b64`")
    if not isinstance(kid, str) or kid not in keys:
        raise BadCard("unknown_kid", f"the key {kid!r:.100} is not enrolled, or is unfit to verify with")
    if algorithm not in keys[kid]:
        raise BadCard("alg_not_allowed", f"the key {kid!r:.100} is enrolled for {', '.join(keys[kid])} only")
    return _Signature(keys[kid][algorithm], protected, value)
