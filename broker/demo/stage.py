"""Sets up Acme's working folder, and starts the broker, the vendor and the agents."""

import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from broker import Admin
from broker.cards.signing import CardSigner
from broker.config import Config, Listen
from broker.console.links import sign_in_link
from broker.core.principals import Person
from broker.demo import data
from broker.demo.actor import DATA
from broker.demo.agents import ACTORS
from broker.demo.processes import Process
from broker.errors import InputError
from broker.identity import private_files
from broker.identity.authority import new_key
from broker.policy import acme_policy_path
from broker.workspace import CONFIG_FILE, Workspace

TENANT = "42"
ANY_PORT = "127.0.0.1:0"
MARKER = ".demo"
EVIDENCE_FILE, KEY_FILE = "evidence.json", "audit.pub"
_FOLDERS = ("keys", "tls", "agents", DATA, "vendor", "logs")
_WRITTEN = (CONFIG_FILE, "policy.yaml", "broker.db", EVIDENCE_FILE, KEY_FILE, *_FOLDERS)


@dataclass(frozen=True)
class Stage:
    workspace: Workspace
    addresses: dict[str, str]
    broker: Process
    agents: dict[str, Process]

    def person(self, id: str, *roles: str) -> Admin:
        token = self.workspace.issuer.person_token(id, roles, TENANT)
        return Admin.connect(self.addresses["tokens"], token, ca=self.workspace.ca_path, timeout=30)

    def user(self, id: str, *roles: str) -> str:
        return self.workspace.issuer.user_token(id, roles, TENANT)

    def sign_in_link(self, id: str, *roles: str) -> str:
        return sign_in_link(self.workspace, Person(id, roles, TENANT), self.addresses)


@contextmanager
def set_up(folder: Path) -> Iterator[Stage]:
    """Every process is stopped when the block is left."""
    workspace = _workspace(folder)
    folder = workspace.folder
    data.create(folder / DATA)
    private_files.make_folder(folder / "logs")
    with ExitStack() as stack:

        def start(name: str, module: str, *arguments: str | Path) -> Process:
            process = Process(name, folder / "logs", module, *arguments)
            stack.callback(process.stop)
            return process

        vendor = start("vendor", "broker.demo.vendor", folder / "vendor")
        _introduce_vendor(workspace, f"http://127.0.0.1:{vendor.receive()['port']}")
        vendor.send({})
        broker = start("broker", "broker", "serve", "--dir", folder, "--json")
        agents = {name: start(name, "broker.demo.agents", name, folder) for name in ACTORS}
        for name in agents:
            workspace.enroll(name)
        addresses = broker.receive()["listening"]
        for agent in agents.values():
            agent.send({"broker": addresses["mtls"]})
        vendor.receive()
        yield Stage(workspace, addresses, broker, agents)


def _workspace(folder: Path) -> Workspace:
    """An earlier demo's folder is used again, and its records stay. Nobody else's files are touched."""
    if (folder / MARKER).exists():
        return Workspace.open(folder)
    if taken := [name for name in _WRITTEN if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {taken[0]}: give the demo a new folder")
    # The console has a port without TLS, since a browser does not know the local CA.
    listen = Listen(mtls=ANY_PORT, tokens=ANY_PORT, http=ANY_PORT, console=ANY_PORT)
    workspace = Workspace.create(folder, config=Config(listen=listen))
    private_files.write(workspace.folder / MARKER, b"`broker demo` may write over the files here.\n")
    return workspace


def _introduce_vendor(workspace: Workspace, url: str) -> None:
    """The vendor signs its card and gives Acme its public key and a token. Acme's policy says where it is."""
    signer = CardSigner.of(new_key())
    card = {
        "name": "Example Travel",
        "description": "Finds flights.",
        "version": "1.0.0",
        "supportedInterfaces": [{"url": f"{url}/a2a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": False},
        "defaultInputModes": ["application/json"],
        "defaultOutputModes": ["application/json"],
        "skills": [{"id": "search_flights", "name": "Search", "description": "Lists flights.", "tags": ["travel"]}],
    }
    files = {
        "card.json": json.dumps(signer.sign(card), indent=2),
        "jwks.json": json.dumps({"keys": [signer.public_jwk]}),
        "token": secrets.token_urlsafe(),
    }
    for name, text in files.items():
        private_files.write(workspace.folder / "vendor" / name, text.encode())

    policy = yaml.safe_load(acme_policy_path().read_bytes())
    policy["agents"]["travel"]["remote"] |= {
        "card": f"{url}/.well-known/agent-card.json",
        "keys": "vendor/jwks.json",
        "credential": {"bearer_file": "vendor/token"},
        "allow_loopback": True,
        "price_usd": 0.05,
    }
    private_files.write(
        workspace.policy_path, yaml.safe_dump(policy, sort_keys=False, default_flow_style=None).encode()
    )
