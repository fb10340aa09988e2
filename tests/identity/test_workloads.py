import inspect
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from broker.core.reasons import Reason, Refusal
from broker.identity import pem
from broker.identity.authenticator import Authenticator
from broker.identity.authority import new_key
from broker.policy import load_policy
from broker.workspace import Workspace

AGENT = "spiffe://broker.local/agent"
POLICY = """
version: 1
agents:
  tickets: {entry: true}
  search: {identity: "spiffe://broker.local/ns/prod/sa/search"}
  foreign: {identity: "spiffe://other.example/agent/foreign"}
  nightly: {identity: {issuer: "https://cluster.example", subject: "system:serviceaccount:prod:nightly"}}
  travel:
    remote: {owner: desk@acme.example, card: "https://travel.example/.well-known/agent-card.json"}
"""


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "agents.yaml").write_text(POLICY)
    return load_policy(tmp_path / "agents.yaml")


def certificate(*uris, ca=False, may=None):
    key, name, now = new_key(), x509.Name.from_rfc4514_string("CN=tickets"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.BasicConstraints(ca, None), critical=True)
    if may:
        uses = {use: use == may for use in inspect.signature(x509.KeyUsage).parameters}
        builder = builder.add_extension(x509.KeyUsage(**uses), critical=True)
    if uris:
        names = x509.SubjectAlternativeName(map(x509.UniformResourceIdentifier, uris))
        builder = builder.add_extension(names, critical=False)
    return pem.encode_certificates(builder.sign(key, hashes.SHA256()))


def handshake(workspace, server_files, client_files, host="localhost"):
    """The certificate that the server saw, after a handshake with strict checks on both sides."""
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=workspace.ca_path)
    client = ssl.create_default_context(cafile=workspace.ca_path)
    server.verify_mode = ssl.CERT_REQUIRED
    for context, files in ((server, server_files), (client, client_files)):
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.load_cert_chain(*files)
    near, far = socket.socketpair()
    with near, far, ThreadPoolExecutor() as pool:
        accepted = pool.submit(server.wrap_socket, far, server_side=True)
        with client.wrap_socket(near, server_hostname=host), accepted.result() as connection:
            return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)).encode()


def files_of(folder):
    return folder / "tls.crt", folder / "tls.key"


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "::1"])
def test_an_enrolled_agent_is_known_over_strict_tls(workspace, policy, host):
    seen = handshake(workspace, [workspace.server_tls().chain_path], files_of(workspace.enroll("tickets")), host)
    assert Authenticator(workspace).workload_from_certificate(policy, seen) == "tickets"


def test_an_agent_cannot_pose_as_the_broker(workspace):
    agent = files_of(workspace.enroll("localhost"))
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(workspace, agent, agent)


def test_another_folders_agent_is_a_stranger(workspace, tmp_path):
    stranger = files_of(Workspace.ensure(tmp_path / "other").enroll("tickets"))
    with pytest.raises(ssl.SSLError):
        handshake(workspace, [workspace.server_tls().chain_path], stranger)


def test_the_policy_may_give_another_spiffe_id(workspace, policy):
    presented = certificate("spiffe://broker.local/ns/prod/sa/search")
    assert Authenticator(workspace).workload_from_certificate(policy, presented) == "search"


@pytest.mark.parametrize(
    ("presented", "cause"),
    [
        (certificate(f"{AGENT}/tickets", may="key_cert_sign"), "a CA's"),
        (certificate(f"{AGENT}/tickets", may="crl_sign"), "a CA's"),
        (certificate(), "0 URI names"),
        (certificate(f"{AGENT}/tickets", f"{AGENT}/search"), "2 URI names"),
        (certificate(f"{AGENT}/tickets", "https://acme.example"), "2 URI names"),
        (certificate(f"{AGENT}/tickets", ca=True), "a CA's"),
        (certificate("spiffe://other.example/agent/tickets"), "trust domain"),
        (certificate("spiffe://other.example/agent/foreign"), "trust domain"),
        (certificate("spiffe://broker.local.other.example/agent/tickets"), "trust domain"),
        *(
            (certificate(f"{AGENT}/{name}"), "local agent")
            for name in ("nobody", "travel", "search", "nightly", "Tickets", "tickets/", "x/../tickets")
        ),
        (b"", "can be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_certificate_that_names_no_single_local_agent_is_refused(workspace, policy, presented, cause):
    with pytest.raises(Refusal, match=cause) as caught:
        Authenticator(workspace).workload_from_certificate(policy, presented)
    assert caught.value.reason == Reason.UNAUTHENTICATED


async def test_expiry_and_the_policy_are_checked_on_every_call(workspace, policy, later):
    door, presented = Authenticator(workspace), certificate(f"{AGENT}/orchestrator")
    token, starter = workspace.issuer.workload_token("orchestrator"), load_policy(workspace.policy_path)
    assert door.workload_from_certificate(starter, presented) == await door.workload_from_token(starter, token)
    with pytest.raises(Refusal, match="local agent"):
        door.workload_from_certificate(policy, presented)
    with pytest.raises(Refusal, match="local agent"):
        await door.workload_from_token(policy, token)
    later(2 * 86400)
    with pytest.raises(Refusal, match="expired"):
        door.workload_from_certificate(starter, presented)


async def test_an_outside_issuer_speaks_only_for_the_subjects_that_the_policy_gives_it(idp, trusting, policy):
    entries = [
        {"issuer": name, "audience": "broker", "jwks_url": f"{idp.url}/keys"}
        for name in ("https://cluster.example", "ci")
    ]
    door, subject = trusting(workloads=entries), "system:serviceaccount:prod:nightly"
    token = idp.token(iss="https://cluster.example", sub=subject, aud=["broker"])
    assert await door.workload_from_token(policy, token) == "nightly"
    for issuer, other in (("ci", subject), ("https://cluster.example", f"{AGENT}/tickets"), ("ci", "tickets")):
        with pytest.raises(Refusal, match="local agent"):
            await door.workload_from_token(policy, idp.token(iss=issuer, sub=other, aud="broker"))


async def test_a_jwt_svid(idp, trusting, policy):
    idp.add_key("first", use="jwt-svid")
    door = trusting(
        workloads=[{"issuer": "spire", "audience": "broker", "jwks_url": f"{idp.url}/keys", "spiffe": True}]
    )
    assert (
        await door.workload_from_token(policy, idp.token(iss=None, sub=f"{AGENT}/tickets", aud="broker")) == "tickets"
    )
    with pytest.raises(Refusal, match="trust domain"):
        await door.workload_from_token(
            policy, idp.token(iss=None, sub="spiffe://other.example/agent/foreign", aud="broker")
        )
