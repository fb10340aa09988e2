"""A company's CA as `openssl req -x509` makes one: with no key usage, which strict verification refuses."""

import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from broker.identity import pem
from broker.identity.authority import host_names, new_key


def company_tls(folder, *hosts):
    """Writes company.crt and server.pem. Returns the path of the first, and a server's context."""
    now, signer, key = datetime.now(UTC), new_key(), new_key()
    company = x509.Name.from_rfc4514_string("O=Company")

    def certify(subject, holder, extension):
        builder = x509.CertificateBuilder(company, subject, holder.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(now - timedelta(hours=1)).not_valid_after(now + timedelta(days=30))
        return pem.encode_certificates(builder.add_extension(extension, False).sign(signer, hashes.SHA256()))

    leaf = certify(x509.Name.from_rfc4514_string("O=Server"), key, x509.SubjectAlternativeName(host_names(hosts)))
    (folder / "company.crt").write_bytes(certify(company, signer, x509.BasicConstraints(True, None)))
    (folder / "server.pem").touch(0o600)
    (folder / "server.pem").write_bytes(leaf + pem.encode_key(key))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    return str(folder / "company.crt"), context
