"""Links, sessions and OpenID Connect, over real HTTP."""

import json
import ssl
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest
from pydantic import ValidationError

from broker.config import Config
from broker.console import oidc
from broker.core.records import SYSTEM
from broker.service.sessions import Session, Spent
from tests.console.provider import CLIENT, SECRET, Provider
from tests.console.support import Site, Visitor, hidden_fields
from tests.support.fleet import Served, cli
from tests.support.idp import DISCOVERY, new_key
from tests.support.postgres import new_store
from tests.support.remote import eventually


def test_a_link_works_once_and_looking_at_it_does_not_use_it(site):
    link, first, second = site.link("carol"), site.stranger(), site.stranger()
    assert "Sign in as <bdi>carol" in site.stranger().get(link).text
    assert first.use(link).status_code == 303 and first.is_signed_in
    assert "has been used" in second.use(link).text and not second.is_signed_in
    record = site.records(SYSTEM, "signed_in")[-1]
    assert (record.tenant, record.facts["by"], record.facts["by_roles"]) == ("42", "carol", ["manager"])


def test_only_this_brokers_own_fresh_link_signs_in(site, caplog):
    address, _, token = site.link("carol").partition("token=")
    claims, header = jwt.decode(token, options={"verify_signature": False}), jwt.get_unverified_header(token)
    issuer = site.service.workspace.issuer
    tokens = [
        site.link("carol", seconds=-1).partition("token=")[2],
        jwt.encode(claims, jwt.Key.load(new_key("EdDSA"), "EdDSA"), "EdDSA", header),
        jwt.encode(claims, None, "none", {"kid": header["kid"]}),
        issuer.user_token("carol", ["manager"], "42"),  # which an agent holds
        issuer.person_token("carol", ["manager"], "42"),
        token[:-4],
        "%00%ff",
        "",
    ]
    for each in tokens:
        assert site.stranger().use(f"{address}token={each}").status_code == 401
    assert caplog.text.count("a sign-in was refused") == len(tokens)
    with pytest.raises(Exception, match="unauthenticated"):
        site.run(site.service.authenticator.person(token))


def test_another_site_cannot_sign_a_browser_in(site):
    fields, victim = hidden_fields(site.stranger().get(site.link("carol"))), site.stranger()
    assert victim.post("/link", data=fields).status_code == 403
    victim.get(site.link("dave"))
    assert victim.post("/link", data=fields).status_code == 403 and not victim.is_signed_in


def test_a_session_ends_on_signing_out_or_in_again(site):
    for leave in (lambda visitor: visitor.submit("/sign-out"), lambda visitor: visitor.use(site.link("dave"))):
        visitor, copy = site.visitor("carol"), site.stranger()
        copy.cookies.update({"broker-session": visitor.cookies["broker-session"]})
        assert copy.is_signed_in
        leave(visitor)
        assert not copy.is_signed_in


def test_sessions_expire_cannot_be_stretched_and_are_swept(tmp_path):
    async def scan(kind):
        return await site.service.store.run(lambda ledger: ledger.scan(kind))

    def rows(kind):
        return site.run(scan(kind))

    with Site(tmp_path, console={"session": "10m"}) as site:
        visitor = site.stranger()
        visitor.use(site.link("carol", seconds=900))
        expiry, _, secret = visitor.cookies["broker-session"].partition(".")
        assert secret not in str(rows(Session))
        site.clock.advance(599)
        assert visitor.is_signed_in
        site.clock.advance(1)
        assert not visitor.is_signed_in
        assert site.stranger().get("/tasks", headers={"cookie": f"broker-session=9{expiry[1:]}.{secret}"}).is_redirect

        lost = visitor.post("/approvals/abc", data={"verdict": "reject"}, follow_redirects=True)
        assert "nothing was changed" in lost.text and lost.url.params["next"] == "/approvals/abc"

        site.clock.advance(2 * 3600)
        site.visitor("dave")
        assert len(rows(Session)) == len(rows(Spent)) == 1


def test_odd_cookies_and_names_do_not_upset_postgresql(tmp_path):
    with Site(tmp_path, store=new_store()) as site:
        for cookie in ('"\\000"', "x" * 5000):
            assert site.stranger().get("/tasks", headers={"cookie": f"broker-session={cookie}"}).is_redirect
        boss = site.visitor("bo", roles=["admin", "manager"])
        for path in ("/tasks/%00", "/tasks/%00/evidence", "/approvals/%00", "/cards/%00", "/cards/mcp/%00"):
            assert boss.get(path).status_code in (400, 404), path
        for path in ("/tasks?user=%00", "/records?by=%00", "/approvals?after=%00", "/overview"):
            assert boss.get(path).status_code in (200, 400), path
        assert boss.submit("/breakers", peer="\0", tenant="\0").status_code in (400, 404)
        assert site.service.store.healthy


def test_the_command_line_signs_in_over_tls_until_its_key_is_retired(tmp_path):
    def console(*more):
        return cli("console", "carol", "--tenant", "42", "--dir", served.folder, "--json", *more)

    with Served(tmp_path) as served:
        assert console("--role", "manager", "--ttl", "25h").returncode == 2
        link = json.loads(console("--role", "manager").stdout)["url"]
        tls = ssl.create_default_context(cafile=served.workspace.ca_path)
        visitor = Visitor(base_url=link.partition("/link")[0], verify=tls, trust_env=False, timeout=60)
        name, *attributes = visitor.use(link).headers["set-cookie"].split("; ")
        assert name.startswith("__Host-") and {"Secure", "HttpOnly", "SameSite=lax", "Path=/"} <= set(attributes)
        assert visitor.is_signed_in
        for step in ("rotate", "retire"):
            assert cli("keys", step, "issuer", "--dir", served.folder).returncode == 0
        eventually(lambda: not visitor.is_signed_in)
    assert link.partition("token=")[2] not in served.log.read_text()


def test_links_can_be_turned_off(tmp_path):
    with Site(tmp_path, issuers={"local": ["workloads", "users"]}) as site:
        assert site.stranger().use(site.link("carol")).status_code == 401


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oidc")
    (folder / "secret").write_text(f"\ufeff{SECRET}\r\n")
    with Provider() as provider, Site(folder, **provider.config(client_secret_file=str(folder / "secret"))) as site:
        yield provider, site


@pytest.fixture
def sso(running):
    running[0].claims = {}
    return running


def leave(site, destination="/"):
    visitor = site.stranger()
    return visitor, visitor.get("/oidc/start", params={"next": destination}).headers["location"]


def test_the_code_flow_signs_in_once(sso):
    provider, site = sso
    visitor, login = leave(site, "/approvals?after=a%2Fb")
    flow, back = visitor.cookies["broker-flow"], provider.authorize(login)
    assert visitor.get(back).headers["location"] == "/console/approvals?after=a%2Fb"
    assert "Tenant 42 · approver" in visitor.get("/approvals").text
    assert provider.client_proofs[-1] == ("basic", CLIENT, SECRET)
    for again in (back, provider.authorize(login)):  # the same code, and a new one for the same flow
        assert site.stranger().get(again, headers={"cookie": f"broker-flow={flow}"}).status_code == 401


@pytest.mark.parametrize(
    ("claims", "why"),
    [
        ({"nonce": "other"}, "another sign-in"),
        ({"nonce": None}, "another sign-in"),
        ({"aud": "assistant"}, "audience"),
        ({"aud": [CLIENT, "assistant"]}, "audience that agents hold"),
        ({"aud": [CLIENT, "wiki"]}, "does not list"),
        ({"azp": "wiki"}, "not issued to the console"),
        ({"iss": "urn:other"}, "issuer"),
        ({"exp": 1}, "expired"),
        ({"iat": None}, "lacks"),
        ({"sub": None}, "sub"),
        ({"tenant": "7"}, "may not speak"),
    ],
)
def test_a_wrong_id_token_is_refused(sso, claims, why):
    provider, site = sso
    provider.claims = claims
    visitor, login = leave(site)
    answer = visitor.get(provider.authorize(login))
    assert answer.status_code == 401 and why in answer.text and not visitor.is_signed_in


@pytest.mark.parametrize(
    "changes",
    [{"state": "é"}, {"state": None}, {"iss": "urn:other"}, {"iss": None}, {"code": None}, {"error": "<i>denied"}],
)
def test_a_wrong_answer_is_refused_before_its_code_is_sent_anywhere(sso, changes):
    provider, site = sso
    (visitor, login), exchanges = leave(site), len(provider.client_proofs)
    answer = visitor.get(provider.authorize(login, **changes))
    assert answer.status_code == 401 and "<i>" not in answer.text
    assert len(provider.client_proofs) == exchanges


def test_a_code_is_of_no_use_in_another_browser(sso):
    provider, site = sso
    back = provider.authorize(leave(site)[1])
    other, own_login = leave(site)
    code = dict(parse_qsl(urlsplit(back).query))["code"]
    assert site.stranger().get(back).status_code == other.get(back).status_code == 401
    assert other.get(provider.authorize(own_login, code=code)).status_code == 401  # PKCE


@pytest.mark.parametrize(
    "destination", ["//127.0.0.2", "/\\127.0.0.2", "/../mcp", "/tasks/../..", "http://x", "/a\r\nb:"]
)
def test_signing_in_leads_only_to_the_consoles_own_pages(sso, destination):
    provider, site = sso
    visitor, login = leave(site, destination)
    assert visitor.get(provider.authorize(login)).headers["location"] == "/console/"


@pytest.mark.parametrize("secret", [SECRET, None])
def test_a_provider_without_basic_and_a_public_client(tmp_path, monkeypatch, secret):
    monkeypatch.setenv("CONSOLE_SECRET", SECRET)
    with (
        Provider() as provider,
        Site(tmp_path, **provider.config(client_secret_env=secret and "CONSOLE_SECRET")) as site,
    ):
        provider.metadata = {
            "token_endpoint_auth_methods_supported": ["client_secret_post"],
            "authorization_response_iss_parameter_supported": False,
        }
        visitor, login = leave(site)
        visitor.get(provider.authorize(login, iss=None))
        assert visitor.is_signed_in and provider.client_proofs == [("form", CLIENT, secret)]


def test_a_faulty_provider_is_not_asked_again_for_each_stranger(tmp_path, monkeypatch):
    monkeypatch.setattr(oidc, "RETRY_SECONDS", 3600)
    with Provider() as provider, Site(tmp_path, **provider.config()) as site:
        provider.metadata = {"authorization_endpoint": "javascript:alert(1)"}
        assert [site.stranger().get("/oidc/start").status_code for _ in "123"] == [503] * 3
        assert provider.discoveries == 1
        monkeypatch.setattr(oidc, "RETRY_SECONDS", 0)
        provider.metadata, provider.answers[DISCOVERY] = {}, (500, {}, b"")
        assert site.stranger().get("/oidc/start").status_code == 503
        provider.answers.clear()
        assert site.stranger().get("/oidc/start").status_code == 303


def test_the_client_must_be_among_the_issuers_of_people():
    with pytest.raises(ValidationError, match=r"issuers\.people"):
        Config(console={"oidc": {"issuer": "http://127.0.0.1:1", "client_id": CLIENT}})
