"""The working folder's own certificate authority.

`authority.pem` holds the key that signs and its certificates, so that one write changes them together. `ca.pem` holds
the roots that clients and the broker trust.
"""

import ipaddress
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificateIssuerPublicKeyTypes as PublicKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from broker.errors import InputError
from broker.identity import pem, private_files

CA_LIFETIME = timedelta(days=3650)
CLOCK_SKEW = timedelta(minutes=5)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def host_names(names: Iterable[str]) -> list[x509.GeneralName]:
    return [_host_name(name) for name in names]


def _host_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _subject(unit: str) -> x509.Name:
    # No common name: some clients would take it for a host name.
    organization = x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Trust broker")
    return x509.Name([organization, x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, unit[:64])])


def _certify(
    subject: x509.Name,
    public: PublicKey,
    names: list[x509.GeneralName],
    purpose: x509.ObjectIdentifier | None,
    expires: datetime,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
) -> x509.Certificate:
    """A certificate for `purpose`, or a CA's if there is none."""
    is_ca = purpose is None
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - CLOCK_SKEW)
        .not_valid_after(expires)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
    )
    if purpose:
        builder = builder.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
    return builder.sign(key, hashes.SHA256())


class Authority:
    def __init__(self, folder: Path, trust_domain: str) -> None:
        self._path = folder / "authority.pem"
        self._domain = x509.UniformResourceIdentifier(f"spiffe://{trust_domain}")
        self.roots_path = folder / "ca.pem"
        if not self.roots_path.exists():
            private_files.read_or_create(self._path, self._found)
            private_files.read_or_create(self.roots_path, lambda: pem.encode_certificates(self._signer()[1]))

    def workload_chain(self, public: PublicKey, spiffe_id: str, lifetime: timedelta) -> bytes:
        names: list[x509.GeneralName] = [x509.UniformResourceIdentifier(spiffe_id)]
        return self._issue(spiffe_id.rpartition("/")[2], public, names, ExtendedKeyUsageOID.CLIENT_AUTH, lifetime)

    def server_chain(self, public: PublicKey, hosts: Iterable[str], lifetime: timedelta) -> bytes:
        names = [*host_names(hosts), x509.UniformResourceIdentifier(f"{self._domain.value}/broker")]
        return self._issue("broker", public, names, ExtendedKeyUsageOID.SERVER_AUTH, lifetime)

    def roots(self) -> list[x509.Certificate]:
        """Those that are trusted, oldest first."""
        return pem.certificates(self.roots_path.read_bytes(), self.roots_path)

    def rotate(self) -> None:
        """Sign with a new key from now on. The old key vouches for it, so whoever has only the old root trusts it."""
        with private_files.locked(self._path.parent):
            old_key, old_root, links = self._signer()
            key, root = self._new_root()
            until = old_root.not_valid_after_utc
            if until > datetime.now(UTC):
                links.insert(
                    0, _certify(root.subject, key.public_key(), [self._domain], None, until, old_root.subject, old_key)
                )
            private_files.write(self.roots_path, pem.encode_certificates(*self.roots(), root))
            private_files.write(self._path, pem.encode_key(key) + pem.encode_certificates(root, *links))

    def retire(self) -> None:
        """Trust only the root that signs now."""
        with private_files.locked(self._path.parent):
            key, root, _ = self._signer()
            private_files.write(self._path, pem.encode_key(key) + pem.encode_certificates(root))
            private_files.write(self.roots_path, pem.encode_certificates(root))

    def _issue(
        self,
        unit: str,
        public: PublicKey,
        names: list[x509.GeneralName],
        purpose: x509.ObjectIdentifier,
        lifetime: timedelta,
    ) -> bytes:
        key, root, links = self._signer()
        now = datetime.now(UTC)
        if root.not_valid_after_utc <= now:
            raise InputError("the local CA has expired: run `broker keys rotate ca`")
        expires = min(now + lifetime, root.not_valid_after_utc)
        leaf = _certify(_subject(unit), public, names, purpose, expires, root.subject, key)
        return pem.encode_certificates(leaf, *links)

    def _found(self) -> bytes:
        key, root = self._new_root()
        return pem.encode_key(key) + pem.encode_certificates(root)

    def _new_root(self) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
        key, subject = new_key(), _subject(f"Local CA {secrets.token_hex(4)}")
        expires = datetime.now(UTC) + CA_LIFETIME
        return key, _certify(subject, key.public_key(), [self._domain], None, expires, subject, key)

    def _signer(self) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate, list[x509.Certificate]]:
        """The key, its root certificate, and the certificates that link it to earlier roots."""
        content = self._path.read_bytes()
        key = pem.private_key(content, self._path)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise InputError(f"{self._path} holds a key that this broker did not make")
        root, *links = pem.certificates(content, self._path)
        return key, root, links
