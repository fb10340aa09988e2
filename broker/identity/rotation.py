"""Replaces keys under a running broker, in two steps. After `rotate` old and new both work; `retire` ends the old."""

from datetime import UTC, datetime
from typing import NamedTuple

from cryptography import x509

from broker.errors import InputError
from broker.files import unknown
from broker.identity import enrolment, pem, private_files
from broker.workspace import KEYRINGS, Workspace

ROTATABLE = (*KEYRINGS, "server", "ca")


class KeyInfo(NamedTuple):
    name: str
    id: str
    state: str
    since: datetime
    expires: datetime | None = None


def inventory(workspace: Workspace) -> list[KeyInfo]:
    """The keys that the folder holds. Creates none."""
    found = []
    for name in KEYRINGS:
        if private_files.exists(workspace.keyring_path(name)):
            keyring, state = workspace.keyring(name), "verifies"
            for key in keyring.stored():
                state = "signs" if key.kid == keyring.current[0] else "verifies" if state == "verifies" else "waits"
                found.append(KeyInfo(name, key.kid, state, datetime.fromtimestamp(key.signs_from, UTC)))
    if _has_local_ca(workspace):
        *earlier, current = workspace.authority.roots()
        found += [*(_certificate("ca", root, "verifies") for root in earlier), _certificate("ca", current, "signs")]
    path = workspace.server_chain_path
    if private_files.exists(path):
        found.append(_certificate("server", pem.certificates(path.read_bytes(), path)[0], "signs"))
    return found


def rotate(workspace: Workspace, name: str, after_seconds: int = 0) -> list[str]:
    """Returns the agents whose credentials were issued again."""
    _require_own(workspace, name)
    if after_seconds and name not in KEYRINGS:
        raise InputError(f"--after is for {', '.join(KEYRINGS)}; a new certificate is trusted everywhere at once")
    if name in KEYRINGS:
        workspace.keyring(name).rotate(after_seconds)
    if name == "ca":
        workspace.authority.rotate()
    return _reissue(workspace, name)


def retire(workspace: Workspace, name: str) -> list[str]:
    """Returns the agents whose credentials were issued again."""
    _require_own(workspace, name)
    if name == "audit":
        raise InputError("audit keys are never retired: the log and its evidence would no longer verify")
    if name == "server":
        raise InputError("an earlier server certificate is trusted as long as its CA: rotate and then retire `ca`")
    if name == "ca":
        _reissue(workspace, name)  # in case a rotation was cut short
        workspace.authority.retire()
        return _reissue(workspace, name)
    agents = _reissue(workspace, name)
    workspace.keyring(name).retire()
    return agents


def _reissue(workspace: Workspace, name: str) -> list[str]:
    if name in ("server", "ca"):
        workspace.server_tls(renew=True)
    return enrolment.renew(workspace, lambda _, terms: name == "ca" or (name == "issuer" and terms.jwt))


def _require_own(workspace: Workspace, name: str) -> None:
    if name not in ROTATABLE:
        raise InputError(unknown("key", name, ROTATABLE))
    if name == "server" and workspace.config.tls.certificate:
        raise InputError("the certificate is your own: replace its files, and a running broker picks them up")
    if name == "ca" and not _has_local_ca(workspace):
        raise InputError("this folder has no local CA")


def _has_local_ca(workspace: Workspace) -> bool:
    return private_files.exists(workspace.folder / "tls" / "authority.pem")


def _certificate(name: str, certificate: x509.Certificate, state: str) -> KeyInfo:
    fingerprint = pem.fingerprint(certificate)
    return KeyInfo(name, fingerprint, state, certificate.not_valid_before_utc, certificate.not_valid_after_utc)
