"""Made-up cards, signed in each signer's way with each algorithm, and then tampered with."""

from random import Random

import pytest
from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer
from google.protobuf.json_format import MessageToDict, ParseDict
from jwt import Key, PyJWS
from jwt.utils import base64url_encode

from broker.cards.parsing import BadCard
from broker.core.documents import canonical
from tests.cards.made_up import ENDPOINT, made_up_card
from tests.cards.test_signing import CARD, SIGNER, SIGNERS, verified

OLD_CARD = {"name": "Old", "url": "https://vendor.example/old"}


def by_the_python_sdk(card, signer):
    header = {name: signer.public_jwk[name] for name in ("kid", "alg")} | {"typ": "JOSE"}
    signed = create_agent_card_signer(signer.key, header)(ParseDict(card, AgentCard()))
    return card | {"signatures": MessageToDict(signed)["signatures"]}


def as_served(card, signer):
    return card | {"signatures": [signer.signature(canonical(card))]}


def outcome(card, signer):
    try:
        return verified(card, signer).payload
    except BadCard as fault:
        return fault.reason


@pytest.mark.parametrize("sign", [by_the_python_sdk, as_served])
@pytest.mark.parametrize("algorithm", SIGNERS)
def test_the_trusted_card_is_what_was_signed_whatever_is_served(sign, algorithm):
    signer, random = SIGNERS[algorithm], Random(algorithm)
    for _ in range(8):
        card = sign(made_up_card(random), signer)
        [entry], payload = card["signatures"], verified(card, signer).payload
        encoded = base64url_encode(canonical(payload)).decode()
        PyJWS().decode(
            f"{entry['protected']}.{encoded}.{entry['signature']}", Key.load(signer.key.public_key(), algorithm)
        )

        moved = [ENDPOINT | {"url": "https://evil.example"}, *card["supportedInterfaces"][1:]]
        cut = [entry | {"signature": entry["signature"][:-4]}]
        for change in ({"supportedInterfaces": moved}, {"name": "Other"}, {"signatures": cut}):
            assert outcome(card | change, signer) == "bad_signature"
        for change in ({"url": "https://evil.example"}, {"x-more": 1}, {"securityRequirements": [{}]}):
            assert outcome(card | change, signer) in ("bad_signature", payload)


def test_an_empty_list_of_interfaces_does_not_hide_a_signed_url():
    card = verified(as_served(OLD_CARD | {"supportedInterfaces": []}, SIGNER)).card
    assert [endpoint.url for endpoint in card.endpoints] == [OLD_CARD["url"]]


@pytest.mark.parametrize(
    "scheme",
    [
        {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "https://a", "token_url": "https://b"}}},
        {"type": "oauth2", "oauth2MetadataUrl": "https://a", "oauth2_metadata_url": "https://b"},
    ],
)
def test_two_spellings_are_refused_in_an_old_cards_schemes_too(scheme):
    assert outcome(as_served(CARD | {"securitySchemes": {"s": scheme}}, SIGNER), SIGNER) == "dual_name"
