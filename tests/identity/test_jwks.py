import asyncio
import gzip
import json

import pytest

from broker.core.reasons import Reason, Refusal
from broker.identity import jwks
from broker.identity.discovery import MAX_BYTES
from tests.support.company import company_tls
from tests.support.idp import DISCOVERY, IdentityProvider, rsa_key

ALICE = {"aud": "assistant", "tenant": "42"}


@pytest.fixture
def door(idp, trusting):
    return trusting(users=[{"issuer": idp.url, "audience": "assistant"}])


async def reason(call):
    try:
        await call
    except Refusal as refusal:
        return refusal.reason
    return None


async def test_many_callers_share_one_fetch_and_one_giving_up_harms_none(idp, door):
    idp.gate.clear()
    calls = [asyncio.create_task(door.user(idp.token(sub=f"user-{n}", **ALICE))) for n in range(30)]
    await asyncio.sleep(0)
    calls.pop(0).cancel()
    idp.gate.set()
    assert len({user.id for user in await asyncio.gather(*calls)}) == 29
    assert idp.fetches == 1


async def test_a_new_key_is_fetched_but_unknown_ids_cannot_flood_the_issuer(idp, door, later, monkeypatch):
    monkeypatch.setattr(jwks, "RETRY_SECONDS", 100)
    await door.user(idp.token(**ALICE))
    later(100)
    idp.add_key("second")
    assert await door.user(idp.token("second", **ALICE))
    for n in range(20):
        assert await reason(door.user(idp.token(header={"kid": f"made-up-{n}"}, **ALICE))) == Reason.INVALID_USER
    assert idp.fetches == 2


async def test_a_withdrawn_key_stops_working_even_for_a_cached_token(idp, door, later):
    token = idp.token(**ALICE)
    await door.user(token)
    del idp.keys["first"]
    idp.add_key("second")
    later(jwks.FRESH_SECONDS + 1)
    await door.user(token)  # starts the refresh, and does not wait for it
    await door.user(idp.token("second", **ALICE))
    later(61)
    assert await reason(door.user(token)) == Reason.INVALID_USER


async def test_an_outage_is_ridden_out_for_a_while_and_then_refuses(idp, door, later):
    long_lived = {**ALICE, "exp": 2**33}
    await door.user(idp.token(**long_lived))
    idp.answers["/keys"] = 503, {}, b""
    later(jwks.FRESH_SECONDS + 1)
    assert await door.user(idp.token(sub="bob", **long_lived))
    later(jwks.STALE_SECONDS)
    assert await reason(door.user(idp.token(sub="carol", **long_lived))) == Reason.UNAVAILABLE
    idp.answers.clear()
    later(jwks.RETRY_SECONDS)
    assert await door.user(idp.token(sub="carol", **long_lived))


@pytest.mark.parametrize(
    "fault", ["redirect", "html", "list", "no keys", "deep", "huge", "compressed", "other issuer", "plain http", "slow"]
)
async def test_a_faulty_issuer_is_an_outage(idp, door, fault, monkeypatch, caplog):
    honest = json.dumps(idp.jwks()).encode()
    idp.answers["/moved"] = 200, {}, honest
    discovery = {"issuer": idp.url, "jwks_uri": f"{idp.url}/keys"}
    idp.answers |= {
        "redirect": {"/keys": (302, {"location": "/moved"}, b"")},
        "html": {"/keys": (200, {}, b"<html>")},
        "list": {"/keys": (200, {}, b"[]")},
        "no keys": {"/keys": (200, {}, b"{}")},
        "deep": {"/keys": (200, {}, b"[" * 100_000)},
        "huge": {"/keys": (200, {}, honest + b" " * MAX_BYTES)},
        "compressed": {"/keys": (200, {"content-encoding": "gzip"}, gzip.compress(honest + b" " * MAX_BYTES))},
        "other issuer": {DISCOVERY: (200, {}, json.dumps({**discovery, "issuer": "https://x.example"}).encode())},
        "plain http": {DISCOVERY: (200, {}, json.dumps({**discovery, "jwks_uri": "ftp://127.0.0.1/k"}).encode())},
        "slow": {},
    }[fault]
    if fault == "slow":
        monkeypatch.setattr("broker.identity.discovery.TIMEOUT_SECONDS", 0.1)
        idp.gate.clear()
    assert await reason(door.user(idp.token(**ALICE))) == Reason.UNAVAILABLE
    assert f"cannot fetch the keys of {idp.url}" in caplog.text


@pytest.mark.filterwarnings("ignore:The RSA key")
@pytest.mark.parametrize(
    "spoiled", [{"use": "enc"}, {"key_ops": ["encrypt"]}, {"alg": "PS256"}, {"n": 5}, {"d": "AA"}, {"kty": "oct"}, None]
)
async def test_an_unfit_key_is_passed_over_and_the_rest_are_used(idp, door, spoiled):
    idp.add_key("unfit", "RS256", rsa_key(2048 if spoiled else 1024), **(spoiled or {}))
    assert await reason(door.user(idp.token("unfit", **ALICE))) == Reason.INVALID_USER
    assert await door.user(idp.token(**ALICE))


async def test_a_token_without_a_key_id_tries_each_key(idp, door):
    idp.add_key("second")
    assert await door.user(idp.token("second", header={"kid": None}, **ALICE))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_keys_from_a_file(tmp_path, trusting, idp, encoding):
    (tmp_path / "keys.json").write_text(json.dumps(idp.jwks(), indent=2), encoding, newline="\r\n")
    door = trusting(users=[{"issuer": "acme", "audience": "assistant", "jwks_file": "keys.json"}])
    assert await door.user(idp.token(iss="acme", **ALICE))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"keys":\n}', "keys.json: not JSON: line 2"),
        ('{"keys": [], "keys": []}', "keys.json: the key 'keys' is repeated"),
        ('{"kty": "EC", "crv": "P-384", "kid": "a"}', "key 'a' suits none of RS256, ES256, with kty 'EC', crv 'P-384'"),
    ],
)
async def test_the_log_says_what_is_wrong_with_a_file(tmp_path, trusting, idp, caplog, content, cause):
    (tmp_path / "keys.json").write_text(content)
    door = trusting(users=[{"issuer": "acme", "audience": "assistant", "jwks_file": "keys.json"}])
    assert await reason(door.user(idp.token(iss="acme", **ALICE)))
    assert cause in caplog.text


async def test_https_is_verified(tmp_path, trusting, monkeypatch):
    ca_file, context = company_tls(tmp_path, "localhost", "127.0.0.1")
    with IdentityProvider(context) as idp:
        entry, token = {"issuer": idp.url, "audience": "assistant"}, idp.token(**ALICE)
        assert await trusting(users=[{**entry, "ca": ca_file}]).user(token)
        assert await reason(trusting(users=[entry]).user(token)) == Reason.UNAVAILABLE
        monkeypatch.setenv("SSL_CERT_FILE", ca_file)
        assert await trusting(users=[entry]).user(token)
