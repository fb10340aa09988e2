"""The one reader of JSON Web Key Sets, for issuers of tokens and signers of cards alike."""

from collections.abc import Collection
from typing import Any, NamedTuple

from jwt import Key, PyJWK, PyJWS, PyJWTError

MIN_RSA_BITS = 2048

_ALGORITHMS = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
    ("OKP", "Ed448"): ("EdDSA",),
}
_EDDSA_CURVES = ("Ed25519", "Ed448")  # since RFC 9864, also the names of EdDSA on each

_JWS = PyJWS()  # our own, since a program that embeds the broker has its own uses for PyJWT's
for _curve in _EDDSA_CURVES:
    _JWS.register_algorithm(_curve, _JWS.get_algorithm_by_name("EdDSA"))


class Usable(NamedTuple):
    keys: list[list[PyJWK]]  # each key, once for every algorithm that it may verify
    passed_over: list[str]  # why each of the others is of no use

    @property
    def why_none(self) -> str:
        return "; ".join(self.passed_over[:5]) or "the set is empty"


def read_key_set(document: Any, algorithms: Collection[str]) -> Usable:
    """From a set, or a lone key. As RFC 7517 asks, one unfit key does not spoil the rest. Raises ValueError."""
    entries = document.get("keys", [document] if "kty" in document else None) if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise ValueError('expected a JSON Web Key Set, which looks like {"keys": [{"kty": ...}]}')
    usable = Usable([], [])
    for number, jwk in enumerate(entries, 1):
        try:
            usable.keys.append(_read_key(jwk, algorithms))
        except ValueError as error:
            kid = jwk.get("kid", number) if isinstance(jwk, dict) else number
            usable.passed_over.append(f"key {kid!r:.100} {error}")
    return usable


def fitting(jwk: dict[str, Any], algorithms: Collection[str]) -> list[str]:
    """Those of `algorithms` that suit this key's type and curve, and its own `alg` if it has one."""
    named = jwk.get("alg")
    if named in _EDDSA_CURVES and named == jwk.get("crv"):
        named = "EdDSA"
    suitable = next((names for kind, names in _ALGORITHMS.items() if kind == (jwk.get("kty"), jwk.get("crv"))), ())
    return [name for name in suitable if name in algorithms and named in (None, name)]


def is_allowed(algorithm: Any, algorithms: Collection[str]) -> bool:
    """Whether a header's `alg` is one of `algorithms`, under either of its names."""
    return isinstance(algorithm, str) and ("EdDSA" if algorithm in _EDDSA_CURVES else algorithm) in algorithms


def is_signed_by(token: str, key: PyJWK | Key) -> bool:
    """With the one algorithm that the key is bound to."""
    try:
        _JWS.decode(token, key, [key.algorithm_name])
    except PyJWTError:
        return False
    return True


def _read_key(jwk: Any, algorithms: Collection[str]) -> list[PyJWK]:
    if not isinstance(jwk, dict):
        raise ValueError("is not a JSON object")
    jwk = {name: value for name, value in jwk.items() if value is not None}  # some writers spell out what is absent
    operations = jwk.get("key_ops", ["verify"])
    if "d" in jwk:
        raise ValueError("is private, and one that was handed out proves nothing: list only its public half")
    # A public half that was made by deleting the private members still says "sign".
    is_for_signatures = isinstance(operations, list) and ("verify" in operations or "sign" in operations)
    if jwk.get("use", "sig") not in ("sig", "jwt-svid") or not is_for_signatures:
        raise ValueError("is not for signatures, by its `use` or `key_ops`")
    if not (names := fitting(jwk, algorithms)):
        kind = ", ".join(f"{name} {jwk.get(name)!r:.30}" for name in ("kty", "crv", "alg"))
        raise ValueError(f"suits none of {', '.join(algorithms)}, with {kind}")
    try:
        keys = [PyJWK(jwk, name) for name in names]
    except (PyJWTError, TypeError, ValueError) as error:
        raise ValueError(f"is damaged ({error})") from None
    if jwk["kty"] == "RSA" and keys[0].key.key_size < MIN_RSA_BITS:
        raise ValueError(f"has {keys[0].key.key_size} bits, and RSA needs {MIN_RSA_BITS}")
    if jwk["kty"] == "OKP":
        keys.append(PyJWK(jwk, "EdDSA"))
        keys[-1].algorithm_name = jwk["crv"]  # PyJWK takes only the names that PyJWT knows
    return keys
