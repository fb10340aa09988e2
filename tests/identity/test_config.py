import pytest

from broker.config import Config, commented_yaml
from broker.errors import InputError
from broker.workspace import Workspace

A = "issuer: 'https://a.example'"
B = "issuer: 'https://b.example'"
ENTRA = "issuer: 'https://login.microsoftonline.com/1/v2.0'"


def load(folder, text, encoding="utf-8", newline=None):
    (folder / "broker.yaml").write_text(text, encoding, newline=newline)
    return Workspace.open(folder).config


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_what_is_written_reads_back(tmp_path, encoding, newline):
    users = [{"issuer": "https://a.example", "audience": "app", "tenants": ["né", "42"], "roles": {"A": "b"}}]
    for config in (Config(), Config.model_validate({"listen": {"http": None}, "issuers": {"users": users}})):
        assert load(tmp_path, commented_yaml(config), encoding, newline) == config


def test_plain_text_on_loopback(tmp_path):
    config = load(tmp_path, "tls: {enabled: false}\nlisten: {mtls: null, tokens: '[::1]:0', http: 'localhost:80'}")
    assert config.listen.addresses() == {"tokens": "[::1]:0", "http": "localhost:80"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("trust_domian: a", "trust_domain"),
        ("trust_domain: spiffe://a", "letters, digits"),
        ("listen: {http: 7445}", "host:port"),
        ("listen: {http: 'a:70000'}", "host:port"),
        ("tls: {enabled: false}\nlisten: {http: '0.0.0.0:1'}", "not on loopback"),
        ("tls: {enabled: false}\nlisten: {mtls: '127.0.0.1.example:1'}", "not on loopback"),
        ("tls: {key: a.pem}", "go together"),
        ("tls: {server_names: ['https://a']}", "leave out scheme"),
        (f"issuers: {{users: [{{{A}}}]}}", "audience"),
        (f"issuers: {{users: [{{{A}, audience: x, algorithms: [HS256]}}]}}", "algorithms"),
        (f"issuers: {{users: [{{{A}, audience: x, jwks_url: 'http://a.example/k'}}]}}", "https"),
        ("issuers: {users: [{issuer: acme, audience: x}]}", "jwks_url"),
        (f"issuers: {{users: [{{{A}, audience: [x, y]}}], people: [{{{B}, audience: [y, z]}}]}}", "share the audience"),
        (f"issuers: {{workloads: [{{{A}, audience: x}}], people: [{{{A}, audience: x}}]}}", "share the audience"),
        (f"issuers: {{users: [{{{A}, audience: x}}, {{{A}, audience: y}}]}}", "twice"),
        (f"issuers: {{users: [{{{A}, audience: x}}, {{{B}, audience: x}}]}}", "could collide"),
        (f"issuers: {{users: [{{{A}, audience: x, id_prefix: a}}, {{{B}, audience: x, id_prefix: b}}]}}", "tenants"),
        (
            f"issuers: {{people: [{{{A}, audience: x, id_prefix: a, tenants: a}},"
            f" {{{B}, audience: x, id_prefix: b, tenants: b}}]}}",
            "appoint an operator",
        ),
        (f"issuers: {{users: [{{{A}, audience: x}}], people: [{{{A}, audience: y, claims: {{id: e}}}}]}}", "the same"),
        (f"issuers: {{users: [{{{ENTRA}, audience: x}}], people: [{{{ENTRA}, audience: y}}]}}", "oid"),
    ],
)
def test_a_faulty_config_names_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        load(tmp_path, text)
    assert "broker.yaml" in str(caught.value)
