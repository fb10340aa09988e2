"""The keys that an operator enrolled for one agent. Each is good for exactly one algorithm."""

from typing import Any

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from jwt import PyJWK, PyJWTError

from broker.core import strictjson
from broker.errors import InputError

MAX_JWKS_BYTES = 256 * 1024
MIN_RSA_BITS = 2048
# The key type and curves of each allowed algorithm. A key that names no algorithm gets the first that fits.
ALGORITHMS: dict[str, tuple[str, tuple[str | None, ...]]] = {
    "ES256": ("EC", ("P-256",)),
    "RS256": ("RSA", (None,)),
    "PS256": ("RSA", (None,)),
    "EdDSA": ("OKP", ("Ed25519", "Ed448")),
}
_PUBLIC_MEMBERS = ("kty", "kid", "crv", "x", "y", "n", "e")

Keys = dict[str, PyJWK]


def read_keys(raw: bytes, source: str) -> Keys:
    """The usable signing keys of a JWKS, or of a lone JWK, by `kid`. A vendor's set may hold keys for other uses."""
    try:
        document = strictjson.parse(raw, MAX_JWKS_BYTES)
    except strictjson.BadJson as error:
        raise InputError(f"{source}: {error}") from None
    entries = document.get("keys", [document]) if isinstance(document, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f'{source}: a key set looks like {{"keys": [{{"kty": ...}}]}}')
    keys: Keys = {}
    for entry in entries:
        kid, algorithm = entry.get("kid"), pinned_algorithm(entry)
        if not isinstance(kid, str) or algorithm is None or entry.get("use", "sig") != "sig":
            continue
        if kid in keys:
            raise InputError(f"{source}: two keys have the kid {kid!r}")
        try:
            keys[kid] = key = PyJWK({name: entry[name] for name in _PUBLIC_MEMBERS if name in entry}, algorithm)
        except (PyJWTError, ValueError, TypeError) as error:
            raise InputError(f"{source}: key {kid!r}: {error}") from None
        if isinstance(key.key, RSAPublicKey) and key.key.key_size < MIN_RSA_BITS:
            raise InputError(f"{source}: key {kid!r} has {key.key.key_size} bits, and RSA needs {MIN_RSA_BITS}")
    if entries and not keys:
        raise InputError(f"{source}: no signing key with a `kid` for any of {', '.join(ALGORITHMS)}")
    return keys


def pinned_algorithm(jwk: dict[str, Any]) -> str | None:
    for algorithm, (key_type, curves) in ALGORITHMS.items():
        if jwk.get("alg", algorithm) == algorithm and jwk.get("kty") == key_type and jwk.get("crv") in curves:
            return algorithm
    return None
