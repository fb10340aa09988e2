import hmac
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.utils import base64url_encode

from broker.core.principals import Person, User
from broker.core.reasons import Reason, Refusal
from broker.identity import authenticator as authenticator_module
from broker.identity.authenticator import Authenticator
from broker.policy import load_policy
from broker.workspace import Workspace
from tests.support.idp import IdentityProvider, new_key

ALICE = {"aud": "assistant", "roles": ["employee"], "tenant": "42"}


@pytest.fixture
def door(idp, trusting):
    return trusting(
        users=[{"issuer": idp.url, "audience": "assistant"}],
        people=[{"issuer": idp.url, "audience": "console"}],
        workloads=[{"issuer": idp.url, "audience": "broker"}],
    )


async def refusal(call):
    with pytest.raises(Refusal) as caught:
        await call
    return caught.value


def forged(header, claims, sign=lambda _: b""):
    signed = b".".join(base64url_encode(json.dumps(part).encode()) for part in (header, claims))
    return (signed + b"." + base64url_encode(sign(signed))).decode()


async def test_each_local_token_opens_only_its_own_door(workspace):
    door, issuer, policy = Authenticator(workspace), workspace.issuer, load_policy(workspace.policy_path)
    user = issuer.user_token("alice", ["b", "a", "b"], "42")
    person = issuer.person_token("alice", ["manager"], "42")
    workload = issuer.workload_token("tickets")

    assert await door.user(user) == User("alice", ("a", "b"), "42")
    assert await door.person(person) == Person("alice", ("manager",), "42", owns_folder=False)
    assert await door.workload_from_token(policy, workload) == "tickets"
    for token in (person, workload):
        assert (await refusal(door.user(token))).reason == Reason.INVALID_USER
    for token in (user, workload):
        assert (await refusal(door.person(token))).reason == Reason.UNAUTHENTICATED
    for token in (user, person, issuer.user_token("spiffe://broker.local/agent/tickets", [], "42")):
        assert (await refusal(door.workload_from_token(policy, token))).reason == Reason.UNAUTHENTICATED


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
async def test_a_well_signed_token_must_be_utf_8(idp, door, encoding):
    claims = json.dumps(jwt.decode(idp.token(**ALICE), options={"verify_signature": False}))
    algorithm, private, _ = idp.keys["first"]
    key = jwt.Key.load(private, algorithm)
    assert await door.user(jwt.PyJWS().encode(claims.encode(), key, algorithm))
    assert "UTF-8" in (await refusal(door.user(jwt.PyJWS().encode(claims.encode(encoding), key, algorithm)))).detail


async def test_the_grant_key_signs_no_identity(workspace):
    claims = jwt.decode(workspace.issuer.person_token("eve", ["admin"], "42"), options={"verify_signature": False})
    kid, key = workspace.keyring("grants").current
    assert (
        "not signed"
        in (
            await refusal(
                Authenticator(workspace).person(jwt.encode(claims, jwt.Key.load(key, "EdDSA"), headers={"kid": kid}))
            )
        ).detail
    )


async def test_the_local_issuer_can_be_switched_off(tmp_path, trusting):
    issuer, door = Workspace.ensure(tmp_path).issuer, trusting(local=["users"])
    assert (await door.user(issuer.user_token("alice", [], "42"))).id == "alice"
    assert "issuer" in (await refusal(door.person(issuer.person_token("alice", [], "42")))).detail


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", "EdDSA"])
async def test_only_pinned_algorithms_pass(idp, trusting, algorithm):
    idp.add_key("key", algorithm)
    token, entry = idp.token("key", **ALICE), {"issuer": idp.url, "audience": "assistant"}
    assert await trusting(users=[{**entry, "algorithms": algorithm}]).user(token) == User("alice", ("employee",), "42")
    assert "algorithm" in (await refusal(trusting(users=[{**entry, "algorithms": ["ES384"]}]).user(token))).detail


async def test_eddsa_may_go_by_the_name_of_its_curve(idp, trusting, door):
    idp.add_key("key", "EdDSA", alg="Ed25519")
    claims = {"iss": idp.url, "sub": "alice", "exp": time.time() + 60, **ALICE}
    token = forged({"alg": "Ed25519", "kid": "key"}, claims, idp.keys["key"][1].sign)
    pinned = trusting(users=[{"issuer": idp.url, "audience": "assistant", "algorithms": "EdDSA"}])
    assert (await pinned.user(token)).id == "alice"
    assert "not signed" in (await refusal(pinned.user(forged({"alg": "Ed25519"}, claims, lambda _: bytes(64))))).detail
    assert "algorithm" in (await refusal(door.user(token))).detail


@pytest.mark.parametrize("algorithm", ["none", "None", "HS256", "RS256", "ES256", None, ["RS256"], {}])
async def test_a_public_key_is_no_secret_and_a_signature_is_not_optional(idp, door, algorithm):
    idp.add_key("rsa", "RS256")
    public = idp.keys["rsa"][1].public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    claims = {"iss": idp.url, "sub": "eve", "exp": time.time() + 60, **ALICE}
    for sign in (lambda _: b"", lambda signed: hmac.digest(public, signed, "sha256")):
        token = forged({"alg": algorithm, "kid": "rsa"}, claims, sign)
        assert (await refusal(door.user(token))).reason == Reason.INVALID_USER


async def test_keys_that_a_token_brings_are_ignored(idp, door):
    with IdentityProvider() as other:
        header = {"jku": f"{other.url}/keys", "jwk": other.jwks()["keys"][0]}
        assert "not signed" in (await refusal(door.user(other.token(header=header, iss=idp.url, **ALICE)))).detail
        assert "issuer" in (await refusal(door.user(other.token(**ALICE)))).detail
        assert other.fetches == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"exp": 1}, "expired"),
        ({"exp": None}, "no 'exp'"),
        ({"exp": "99999999999"}, "expired"),
        ({"exp": float("inf")}, "malformed"),
        ({"exp": float("nan")}, "malformed"),
        ({"exp": [1]}, "malformed"),
        ({"nbf": 2**40}, "not valid yet"),
        ({"iat": 2**40}, "not valid yet"),
        ({"aud": None}, "no 'aud'"),
        ({"aud": "console"}, "audience"),
        ({"aud": "assistant-2"}, "audience"),
        ({"aud": {"assistant": 1}}, "audience"),
        ({"iss": None}, "issuer"),
        ({"iss": ["x"]}, "issuer"),
        ({"sub": None}, "no 'sub'"),
        ({"sub": ""}, "'sub'"),
        ({"sub": "a\x00b"}, "'sub'"),
        ({"sub": "\ud800"}, "'sub'"),
        ({"sub": "a" * 300}, "'sub'"),
        ({"tenant": None}, "no 'tenant'"),
        ({"tenant": True}, "'tenant'"),
        ({"tenant": ["42", "43"]}, "'tenant'"),
        ({"roles": {"admin": True}}, "'roles'"),
        ({"events": {"http://schemas.openid.net/event/backchannel-logout": {}}}, "logout"),
        ({"header": {"crit": ["exp"]}}, "token"),
        ({"padding": "x" * 40_000}, "longer than"),
    ],
)
async def test_one_spoiled_claim_is_refused_with_its_cause(idp, door, change, cause):
    refused = await refusal(door.user(idp.token(**{**ALICE, **change})))
    assert refused.reason == Reason.INVALID_USER
    assert cause in refused.detail


@pytest.mark.parametrize(
    "junk",
    [
        "",
        " ",
        "a.b.c",
        "é.é.é",
        "\ud800",
        forged([], {}),
        forged({}, []),
        forged({"kid": 1}, {}),
        f"{base64url_encode(b'[' * 20_000).decode()}.e30.",
        f"e30.{base64url_encode(b'[' * 20_000).decode()}.",
    ],
    ids=range(10),
)
async def test_junk_is_refused_without_a_fetch(idp, door, junk):
    assert (await refusal(door.person(junk))).reason == Reason.UNAUTHENTICATED
    assert idp.fetches == 0


async def test_a_fast_issuer_clock_is_allowed_for_but_expiry_is_exact(idp, door):
    assert await door.user(idp.token(nbf=time.time() + 30, iat=time.time() + 30, **ALICE))
    assert "expired" in (await refusal(door.user(idp.token(exp=time.time() - 1, **ALICE)))).detail


@pytest.mark.parametrize("held_by_agents", ["assistant", "broker"])
async def test_a_token_that_an_agent_may_hold_is_no_persons(idp, door, held_by_agents):
    assert await door.person(idp.token(**{**ALICE, "aud": ["console", "account"]}))
    refused = await refusal(door.person(idp.token(**{**ALICE, "aud": ["console", held_by_agents]})))
    assert "agents hold" in refused.detail


async def test_a_cached_token_still_expires(idp, door, later):
    token = idp.token(exp=time.time() + 30, **ALICE)
    assert await door.user(token) is await door.user(token)
    later(31)
    assert "expired" in (await refusal(door.user(token))).detail


@pytest.mark.parametrize("bound", ["MAX_CACHED", "MAX_CACHED_CHARS"])
async def test_the_cache_is_bounded(idp, door, monkeypatch, bound):
    tokens = [idp.token(sub=name, **ALICE) for name in "abc"]
    monkeypatch.setattr(authenticator_module, bound, 2 if bound == "MAX_CACHED" else 2 * len(tokens[0]))
    users = [await door.user(token) for token in tokens]
    assert await door.user(tokens[2]) is users[2]
    assert await door.user(tokens[0]) is not users[0]


async def test_claims_are_mapped(idp, trusting):
    claims = {"id": "email", "roles": "resource_access.my.app.roles", "tenant": "https://acme.example/org"}
    entry = {"issuer": idp.url, "audience": "assistant", "claims": claims, "roles": {"Staff": "employee"}}
    token = {
        "aud": "assistant",
        "email": "alice@acme.example",
        "resource_access": {"my.app": {"roles": ["Staff", "admin"]}},
        "https://acme.example/org": 42,
    }
    door = trusting(users=[entry])
    assert await door.user(idp.token(**token)) == User("alice@acme.example", ("employee",), "42")
    assert "not verified" in (await refusal(door.user(idp.token(email_verified=False, **token)))).detail


async def test_a_role_given_as_text_is_not_split(idp, door):
    assert (await door.user(idp.token(**{**ALICE, "roles": "not admin"}))).roles == ("not admin",)


async def test_two_issuers_cannot_speak_for_each_other(idp, trusting):
    with IdentityProvider() as partner:
        door = trusting(
            users=[
                {"issuer": idp.url, "audience": "assistant", "id_prefix": "acme:", "tenants": ["42", "43"]},
                {"issuer": partner.url, "audience": "assistant", "id_prefix": "partner:", "tenants": "7"},
            ]
        )
        assert await door.user(idp.token(**ALICE)) == User("acme:alice", ("employee",), "42")
        assert await door.user(partner.token(aud="assistant")) == User("partner:alice", (), "7")
        assert "its tenant" in (await refusal(door.user(partner.token(**ALICE)))).detail
        assert "no 'tenant'" in (await refusal(door.user(idp.token(aud="assistant")))).detail
        assert "not signed" in (await refusal(door.user(partner.token(iss=idp.url, **ALICE)))).detail


async def test_a_key_under_a_known_id_must_still_be_the_issuers(idp, door):
    await door.user(idp.token(**ALICE))
    idp.add_key("first", key=new_key("ES256"))
    assert "not signed" in (await refusal(door.user(idp.token(**ALICE)))).detail
