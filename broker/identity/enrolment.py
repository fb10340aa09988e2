"""Writes and renews the credentials of agents.

What was issued is noted apart from the agent's own folder. The agent may be able to write there, so a renewal reads
nothing from it.
"""

import math
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from broker.errors import InputError
from broker.identity import layout, pem, private_files
from broker.identity.authority import new_key
lazy from broker.workspace import Workspace


class Enrolment(msgspec.Struct, frozen=True):
    spiffe_id: str
    jwt: bool
    lifetime_seconds: float
    renews: bool
    issued: float = 0

    @property
    def expires(self) -> float:
        return self.issued + self.lifetime_seconds

    @property
    def due_at(self) -> float:
        return self.expires - self.lifetime_seconds / 3 if self.renews else math.inf


def enroll(workspace: Workspace, agent: str, terms: Enrolment) -> Path:
    with private_files.locked(workspace.folder / "agents"):
        return _issue(workspace, agent, terms)


def enrolled(workspace: Workspace) -> dict[str, Enrolment]:
    """By agent. Deleting an agent's folder ends its enrolment."""
    found = {}
    for path in sorted(workspace.register_path.glob("*.json")):
        if private_files.exists(workspace.folder / "agents" / path.stem):
            try:
                found[path.stem] = msgspec.json.decode(path.read_bytes(), type=Enrolment)
            except ValueError:
                raise InputError(f"{path} is damaged: run `broker agent enroll {path.stem}`") from None
    return found


def renew(workspace: Workspace, wanted: Callable[[str, Enrolment], bool]) -> list[str]:
    """Issue the wanted credentials again, and name their agents. Those that do not renew keep their expiry."""

    def chosen() -> dict[str, Enrolment]:
        return {
            agent: terms
            for agent, terms in enrolled(workspace).items()
            if (terms.renews or terms.expires > time.time()) and _can_issue(workspace, terms) and wanted(agent, terms)
        }

    if not chosen():
        return []
    with private_files.locked(workspace.folder / "agents"):
        renewed = chosen()  # another broker may have been quicker
        for agent, terms in renewed.items():
            left = terms.lifetime_seconds if terms.renews else terms.expires - time.time()
            _issue(workspace, agent, msgspec.structs.replace(terms, lifetime_seconds=left))
    return list(renewed)


def sign_request(workspace: Workspace, path: Path, spiffe_id: str, lifetime: timedelta) -> bytes:
    """A chain for the key in a CSR. The names and extensions that the request asks for are ignored."""
    _require_certificates(workspace)
    try:
        request = x509.load_pem_x509_csr(path.read_bytes())
        key = request.public_key()
    except ValueError, UnsupportedAlgorithm:
        raise InputError(f"{path} holds no certificate request in PEM form. {pem.HOW_TO_SAVE}") from None
    if not request.is_signature_valid:
        raise InputError(f"{path} is not signed by its own key")
    if not (
        (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1))
        or (isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048)
    ):
        raise InputError(f"{path}: use a P-256 or P-384 key, or RSA of at least 2048 bits")
    return workspace.authority.workload_chain(key, spiffe_id, lifetime)


def _require_certificates(workspace: Workspace) -> None:
    if not workspace.config.tls.enabled:
        raise InputError("tls.enabled is false, so a certificate would be of no use: enroll with --jwt")
    if workspace.config.tls.client_ca:
        raise InputError("workload certificates come from tls.client_ca: get one from that CA, or enroll with --jwt")


def _can_issue(workspace: Workspace, terms: Enrolment) -> bool:
    config = workspace.config
    return "workloads" in config.issuers.local if terms.jwt else config.tls.enabled and not config.tls.client_ca


def _issue(workspace: Workspace, agent: str, terms: Enrolment) -> Path:
    terms = msgspec.structs.replace(terms, issued=time.time())
    contents = {layout.CA: workspace.ca_path.read_bytes()} if workspace.config.tls.enabled else {}
    if terms.jwt:
        if not _can_issue(workspace, terms):
            raise InputError("this broker would refuse the token: issuers.local does not list workloads")
        token = workspace.issuer.workload_token(agent, round(terms.lifetime_seconds), terms.spiffe_id)
        contents[layout.TOKEN] = token.encode()
    else:
        _require_certificates(workspace)
        key, lifetime = new_key(), timedelta(seconds=terms.lifetime_seconds)
        contents[layout.KEY] = pem.encode_key(key)
        contents[layout.CERTIFICATE] = workspace.authority.workload_chain(key.public_key(), terms.spiffe_id, lifetime)
    folder = workspace.folder / "agents" / agent
    for name, content in contents.items():
        private_files.write(folder / name, content)
    for name in {layout.CA, layout.CERTIFICATE, layout.KEY, layout.TOKEN} - set(contents):
        (folder / name).unlink(missing_ok=True)
    private_files.write(workspace.register_path / f"{agent}.json", msgspec.json.encode(terms))
    return folder
