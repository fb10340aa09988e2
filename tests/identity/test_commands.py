import json

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from broker.cli.main import run
from broker.core.principals import Person, User
from broker.identity import pem
from broker.identity.authenticator import Authenticator
from broker.identity.authority import new_key
from broker.policy import acme_policy_path, load_policy
from broker.workspace import Workspace
from tests.support.idp import rsa_key


@pytest.fixture
def broker(tmp_path, monkeypatch, capsys):
    """Runs a command with --json beside a fresh working folder, and gives its exit code and output."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        name, *arguments = line.split()
        try:
            code = run(name, [*arguments, "--json"])
        except SystemExit as stop:
            code = stop.code
        return code, json.loads(capsys.readouterr().out)

    (tmp_path / "acme.yaml").write_bytes(acme_policy_path().read_bytes())
    assert command("init --policy acme.yaml")[0] == 0
    return command


async def test_what_is_issued_is_accepted(broker):
    workspace = Workspace.open("state")
    door, policy = Authenticator(workspace), load_policy(workspace.policy_path)
    user = broker("token user alice --role employee,analyst --tenant 42 --ttl 15m")[1]["token"]
    claims = jwt.decode(user, options={"verify_signature": False})
    assert claims["exp"] - claims["iat"] == 900
    assert await door.user(user) == User("alice", ("analyst", "employee"), "42")
    assert await door.person(broker("token person bo --role admin")[1]["token"]) == Person("bo", ("admin",), "default")
    assert await door.workload_from_token(policy, broker("token workload sql")[1]["token"]) == "sql"
    folder = workspace.path(broker("agent enroll tickets")[1]["credentials"])
    assert door.workload_from_certificate(policy, (folder / "tls.crt").read_bytes()) == "tickets"


def write_request(path, key):
    wanted = x509.SubjectAlternativeName([x509.UniformResourceIdentifier("spiffe://broker.local/agent/orchestrator")])
    builder = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string("CN=localhost"))
    builder = builder.add_extension(wanted, False).add_extension(x509.BasicConstraints(True, None), True)
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))


def test_a_request_gives_its_key_and_nothing_else(broker, tmp_path):
    key = new_key()
    write_request(tmp_path / "a.csr", key)
    chain = broker("agent enroll search --csr a.csr")[1]["certificate"].encode()
    assert pem.certificates(chain, tmp_path)[0].public_key() == key.public_key()
    workspace = Workspace.open("state")
    assert Authenticator(workspace).workload_from_certificate(load_policy(workspace.policy_path), chain) == "search"

    write_request(tmp_path / "a.csr", rsa_key(1024))
    assert "2048" in broker("agent enroll search --csr a.csr")[1]["error"]


def test_keys_are_listed_rotated_and_retired(broker):
    broker("agent enroll search --jwt")
    rotated = broker("keys rotate issuer")[1]
    assert ([key["state"] for key in rotated["keys"]], rotated["reissued"]) == (["verifies", "signs"], ["search"])
    assert broker("keys retire issuer")[1]["keys"] == rotated["keys"][1:]
    assert [key["state"] for key in broker("keys rotate grants --after 5m")[1]["keys"]] == ["signs", "waits"]
    assert {key["name"] for key in broker("keys list")[1]["keys"]} >= {"audit", "ca", "server", "agents/search"}
    assert broker("keys renew")[1]["reissued"] == ["search"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("init state", "already"),
        ("init acme.yaml", "is a file"),
        ("agent enroll serach", "did you mean 'search'"),
        ("agent enroll travel", "remote agent"),
        ("agent enroll search --csr acme.yaml", "no certificate request"),
        ("agent enroll search --ttl 5", "duration"),
        ("agent enroll search --dir nowhere", "broker init nowhere"),
        ("token user alice --role employe", "did you mean 'employee'"),
        ("keys rotate grant", "did you mean 'grants'"),
    ],
)
def test_bad_input_exits_2_with_its_cause(broker, line, cause):
    code, output = broker(line)
    assert code == 2
    assert cause in output["error"]
