"""The keys that an operator enrolled for one agent. Each is good for exactly one algorithm."""

from jwt import PyJWK

from broker.core import strictjson
from broker.errors import InputError
from broker.public_keys import read_key_set

MAX_JWKS_BYTES = 256 * 1024
ALGORITHMS = ("ES256", "RS256", "PS256", "EdDSA")

Keys = dict[str, dict[str, PyJWK]]
"""By `kid`, and then by algorithm."""


def read_keys(raw: bytes, source: str) -> Keys:
    """A vendor's set may hold keys for other uses. An RSA key that names no algorithm is for RS256."""
    try:
        usable = read_key_set(strictjson.parse(raw, MAX_JWKS_BYTES), ALGORITHMS)
    except ValueError as error:
        raise InputError(f"{source}: cannot be read as a JWKS: {error}") from None
    keys: Keys = {}
    for first, *others in usable.keys:
        if not isinstance(first.key_id, str):
            usable.passed_over.append("a key has no `kid`, by which a signature could name it")
            continue
        for key in (first, *(others if first.key_type != "RSA" else ())):
            # Trying several would let a set multiply the work of one signature.
            if keys.setdefault(first.key_id, {}).setdefault(key.algorithm_name, key).key != key.key:
                raise InputError(f"{source}: two keys for {key.algorithm_name} have the kid {key.key_id!r:.100}")
    if usable.passed_over and not keys:
        raise InputError(f"{source}: no signing key: {usable.why_none}")
    return keys
