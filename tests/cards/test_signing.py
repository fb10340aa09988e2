import json
from contextlib import nullcontext
from pathlib import Path

import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import create_signature_verifier
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt import PyJWK
from jwt.utils import base64url_encode

from broker.cards.keys import read_keys
from broker.cards.parsing import BadCard
from broker.cards.signing import CardSigner
from broker.cards.verify import verify_card
from broker.core.documents import canonical
from broker.errors import InputError

EXAMPLES = Path(__file__).parents[2] / "agentcards"
CARD = {
    name: value for name, value in json.loads((EXAMPLES / "travel.json").read_bytes()).items() if name != "signatures"
}
RSA = rsa.generate_private_key(65537, 2048)
SIGNERS = {
    "ES256": CardSigner.of(ec.generate_private_key(ec.SECP256R1())),
    "RS256": CardSigner.of(RSA, kid="rsa"),
    "PS256": CardSigner.of(RSA, kid="rsa", algorithm="PS256"),
    "EdDSA": CardSigner.of(ed25519.Ed25519PrivateKey.generate()),
}
SIGNER = SIGNERS["EdDSA"]


def keys_of(*jwks):
    return read_keys(json.dumps({"keys": jwks}).encode(), "keys")


def verified(card, signer=SIGNER):
    return verify_card(json.dumps(card).encode(), keys_of(signer.public_jwk))


def signed_over(card, payload: bytes):
    return {**card, "signatures": [SIGNER.signature(payload)]}


def with_params(params):
    return {**CARD, "capabilities": {"extensions": [{"uri": "urn:x", "params": params}]}}


@pytest.mark.parametrize("algorithm", SIGNERS)
@pytest.mark.parametrize("card", [CARD, {**CARD, "description": "", "x-price": 5}], ids=["plain", "awkward"])
def test_what_we_sign_verifies_here_and_in_the_sdk(algorithm, card):
    signer = SIGNERS[algorithm]
    signed = signer.sign(card)
    assert verified(signed, signer).payload == card
    check = create_signature_verifier(lambda *_: PyJWK(signer.public_jwk), [algorithm])
    check(parse_agent_card(json.loads(json.dumps(signed))))


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_the_example_cards_verify_and_have_nothing_odd(path):
    keys = EXAMPLES / "keys" / ("travel.json" if path.stem == "travel" else "acme.json")
    card = verify_card(path.read_bytes(), read_keys(keys.read_bytes(), "keys"), strict=True).card
    assert [oddity for oddity in card.oddities if "requires extensions" not in oddity] == []


def test_the_hash_is_of_the_content_and_not_the_key():
    assert len({verified(signer.sign(CARD), signer).hash for signer in SIGNERS.values()}) == 1


def test_a_key_is_good_for_one_algorithm_only():
    with pytest.raises(BadCard) as refusal:
        verified(SIGNERS["PS256"].sign(CARD), SIGNERS["RS256"])
    assert refusal.value.reason == "alg_not_allowed"


def test_an_rsa_key_that_names_no_algorithm_is_for_rs256():
    keys = keys_of(SIGNERS["PS256"].public_jwk | {"alg": None})
    assert verify_card(json.dumps(SIGNERS["RS256"].sign(CARD)).encode(), keys)
    with pytest.raises(BadCard, match="RS256 only"):
        verify_card(json.dumps(SIGNERS["PS256"].sign(CARD)).encode(), keys)


def test_a_vendors_other_keys_do_not_spoil_the_one_that_signed():
    good, rsa_key = SIGNER.public_jwk, SIGNERS["RS256"].public_jwk
    others = [5, {"kty": "AKP", "kid": "new"}, rsa_key | {"n": "AQAB"}, rsa_key | {"kid": good["kid"]}, good]
    keys = keys_of(*others, good | {"key_ops": ["sign"], "use": None})
    assert verify_card(json.dumps(SIGNER.sign(CARD)).encode(), keys).payload == CARD


@pytest.mark.parametrize("in_key", ["EdDSA", "Ed25519"])
@pytest.mark.parametrize("in_header", ["EdDSA", "Ed25519", "Ed448"])
def test_eddsa_may_go_by_the_name_of_its_curve(in_key, in_header):
    protected = base64url_encode(canonical({"alg": in_header, "kid": SIGNER.public_jwk["kid"]}))
    value = base64url_encode(SIGNER.key.sign(protected + b"." + base64url_encode(canonical(CARD))))
    card = json.dumps(CARD | {"signatures": [{"protected": protected.decode(), "signature": value.decode()}]})
    with pytest.raises(BadCard, match="enrolled for") if in_header == "Ed448" else nullcontext():
        assert verify_card(card.encode(), keys_of(SIGNER.public_jwk | {"alg": in_key})).payload == CARD


def test_numbers_are_doubles_and_old_python_signers_write_them_as_floats():
    card = with_params({"n": 5, "small": 1e-7, "big": 2**53 + 1, "\U0001f600": 1, "\ufb33": 2})
    rounded = with_params({"n": 5.0, "small": 1e-7, "big": 2.0**53, "\U0001f600": 1.0, "\ufb33": 2.0})
    old = verified(signed_over(card, json.dumps(rounded, sort_keys=True, separators=(",", ":")).encode()))
    assert (old.form, old.payload, old.unsigned_paths) == ("pruned-pyjson", rounded, [])
    assert old.hash == verified(SIGNER.sign(card)).hash


def test_empties_inside_params_are_unsigned_by_the_sdks():
    kept = with_params({"a": ["b"], "zero": 0, "no": False})
    served = with_params({"a": ["", "b"], "none": None, "zero": 0, "no": False})
    assert verified({**served, "signatures": [SIGNER.signature(canonical(kept))]}).payload == kept


@pytest.mark.parametrize("scopes", [["read"], [], None, {"list": []}, {}])
def test_scopes_as_any_sdk_writes_them(scopes):
    card = {**CARD, "securityRequirements": [{"schemes": {"bearer": scopes}}]}
    assert verified(SIGNER.sign(card)).payload == card


def test_the_spec_form_signs_the_name_of_a_scheme_without_scopes():
    signed = {**CARD, "securityRequirements": [{"schemes": {"bearer": {}}}]}
    served = {**CARD, "securityRequirements": [{"schemes": {"bearer": {"list": []}}}]}
    assert verified({**served, "signatures": [SIGNER.signature(canonical(signed))]}).form == "spec"


@pytest.mark.parametrize(
    ("card", "reason"),
    [
        (SIGNER.sign({**CARD, "capabilities": ["streaming"]}), "bad_type"),
        (SIGNER.sign({**CARD, "supportedInterfaces": [{"url": 5}]}), "bad_type"),
        (SIGNER.sign({**CARD, "supportedInterfaces": []}), "endpoint_not_signed"),
        (SIGNER.sign({**CARD, "skills": [{"inputModes": ["a"], "input_modes": ["b"]}]}), "dual_name"),
        ({**CARD, "signatures": [SIGNER.signature(canonical(CARD))] * 17}, "too_large"),
        ({**CARD, "skills": [{}] * 10_000}, "too_large"),
        ({**CARD, "signatures": {}}, "malformed_signature"),
        ({**CARD, "signatures": [5, {}, {"protected": "é"}, {"protected": "W10"}]}, "malformed_signature"),
        (
            {**CARD, "signatures": [{"protected": base64url_encode("{}".encode("utf-16")).decode()}]},
            "malformed_signature",
        ),
        ([], "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_cards(card, reason):
    with pytest.raises(BadCard) as refusal:
        verified(card)
    assert refusal.value.reason == reason


@pytest.mark.parametrize(
    ("jwks", "complaint"),
    [
        ([CardSigner.of(rsa.generate_private_key(65537, 1024)).public_jwk], "1024 bits"),
        ([SIGNERS["RS256"].public_jwk, {**SIGNERS["RS256"].public_jwk, "e": "Aw"}], "two keys"),
        ([{**SIGNER.public_jwk, "d": "AA"}], "is private"),
        ([{**SIGNER.public_jwk, "key_ops": ["encrypt"]}], "not for signatures"),
        ([{**SIGNER.public_jwk, "kid": None}], "no `kid`"),
        ([{"kty": "oct", "k": "c2VjcmV0", "kid": "a", "alg": "HS256"}], "no signing key"),
        ([{**SIGNER.public_jwk, "x": "AA"}], "is damaged"),
    ],
)
def test_faulty_key_sets(jwks, complaint):
    with pytest.raises(InputError, match=complaint):
        keys_of(*jwks)
