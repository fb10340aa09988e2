"""Writes the credentials of agents."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from broker.errors import InputError
from broker.identity import layout, pem, private_files
from broker.identity.authority import new_key

if TYPE_CHECKING:
    from broker.workspace import Workspace


def write_certificate(workspace: "Workspace", folder: Path, spiffe_id: str, lifetime: timedelta) -> None:
    _require_certificates(workspace)
    key = new_key()
    chain = workspace.authority.workload_chain(key.public_key(), spiffe_id, lifetime)
    _write(workspace, folder, {layout.KEY: pem.encode_key(key), layout.CERTIFICATE: chain})


def write_token(workspace: "Workspace", folder: Path, spiffe_id: str, lifetime: timedelta) -> None:
    if "workloads" not in workspace.config.issuers.local:
        raise InputError("this broker would refuse the token: issuers.local does not list workloads")
    token = workspace.issuer.workload_token(folder.name, int(lifetime.total_seconds()), spiffe_id)
    _write(workspace, folder, {layout.TOKEN: token.encode()})


def sign_request(workspace: "Workspace", path: Path, spiffe_id: str, lifetime: timedelta) -> bytes:
    """A chain for the key in a CSR. The names and extensions that the request asks for are ignored."""
    _require_certificates(workspace)
    try:
        request = x509.load_pem_x509_csr(path.read_bytes())
        key = request.public_key()
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(f"{path} holds no certificate request in PEM form") from None
    if not request.is_signature_valid:
        raise InputError(f"{path} is not signed by its own key")
    if not (
        (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1))
        or (isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048)
    ):
        raise InputError(f"{path}: use a P-256 or P-384 key, or RSA of at least 2048 bits")
    return workspace.authority.workload_chain(key, spiffe_id, lifetime)


def _require_certificates(workspace: "Workspace") -> None:
    if not workspace.config.tls.enabled:
        raise InputError("tls.enabled is false, so a certificate would be of no use: enroll with --jwt")
    if workspace.config.tls.client_ca:
        raise InputError("workload certificates come from tls.client_ca: get one from that CA, or enroll with --jwt")


def _write(workspace: "Workspace", folder: Path, contents: dict[str, bytes]) -> None:
    if workspace.config.tls.enabled:
        contents = {layout.CA: workspace.ca_path.read_bytes(), **contents}
    with private_files.locked(folder.parent):
        for name, content in contents.items():
            private_files.write(folder / name, content)
        for name in {layout.CA, layout.CERTIFICATE, layout.KEY, layout.TOKEN} - set(contents):
            (folder / name).unlink(missing_ok=True)
