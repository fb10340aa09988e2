"""Reads certificates and keys, with errors that name the file."""

from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from broker.errors import InputError

HOW_TO_SAVE = "PEM is UTF-8 text, not UTF-16, DER or PKCS #12, and has no indented or empty lines between BEGIN and END"


def certificates(content: bytes, source: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(content)
    except ValueError, x509.InvalidVersion:
        raise InputError(f"{source} holds no certificate in PEM form. {HOW_TO_SAVE}") from None


def private_key(content: bytes, source: Path) -> PrivateKeyTypes:
    try:
        return serialization.load_pem_private_key(content, password=None)
    except TypeError:
        raise InputError(f"{source} is protected by a password, which `openssl pkey` can take off") from None
    except ValueError, UnsupportedAlgorithm:
        raise InputError(f"{source} holds no private key in PEM form. {HOW_TO_SAVE}") from None


def encode_certificates(*chain: x509.Certificate) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in chain)


def encode_key(key: PrivateKeyTypes) -> bytes:
    plain = serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain)


def read_bundle(path: Path) -> bytes:
    return encode_certificates(*certificates(path.read_bytes(), path))


def read_pair(key_path: Path, chain_path: Path) -> tuple[bytes, bytes]:
    """A key and its chain. Raises InputError if they do not belong together, as between two halves of a renewal."""
    key = private_key(key_path.read_bytes(), key_path)
    chain = certificates(chain_path.read_bytes(), chain_path)
    if key.public_key() != chain[0].public_key():
        raise InputError(f"{key_path} is not the key of the first certificate in {chain_path}")
    return encode_key(key), encode_certificates(*chain)


def fingerprint(certificate: x509.Certificate) -> str:
    """The start of its SHA-256 fingerprint: a name for people, never a basis for trust."""
    return certificate.fingerprint(hashes.SHA256()).hex()[:16]


def uris(certificate: x509.Certificate) -> list[str]:
    return [name.value for name in alternative_names(certificate) if isinstance(name, x509.UniformResourceIdentifier)]


def alternative_names(certificate: x509.Certificate) -> list[x509.GeneralName]:
    try:
        return list(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    except x509.ExtensionNotFound:
        return []
