"""How the broker verifies the servers that it calls."""

import ssl
from pathlib import Path


def trusting(cafile: Path | str | None = None, cadata: str | None = None) -> ssl.SSLContext:
    """With neither, the system's authorities."""
    return tolerant(ssl.create_default_context(cafile=cafile, cadata=cadata))


def tolerant(context: ssl.SSLContext) -> ssl.SSLContext:
    """Takes a certificate that lacks a key usage or a key identifier, as many a company's CA does, and as gRPC would.

    Signatures, names, dates and the constraints that a certificate does have are checked all the same.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
