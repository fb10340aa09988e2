"""Signs cards so that every official SDK verifies them."""

import hashlib
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from jwt import Key, PyJWK, PyJWS, PyJWTError, get_algorithm_by_name
from jwt.utils import base64url_encode

from broker.cards.forms import payloads
from broker.cards.keys import ALGORITHMS, MAX_JWKS_BYTES
from broker.core import strictjson
from broker.core.documents import canonical
from broker.errors import InputError
from broker.protocol.schema import Json
from broker.public_keys import fitting


@dataclass(frozen=True)
class CardSigner:
    key: Any
    public_jwk: Json

    @classmethod
    def of(cls, key: Any, *, kid: str | None = None, algorithm: str | None = None) -> CardSigner:
        """For a `cryptography` private key. `kid` defaults to the key's RFC 7638 thumbprint."""
        for name in ALGORITHMS:
            try:
                scheme = get_algorithm_by_name(name)
                public: Json = scheme.to_jwk(scheme.prepare_key(key.public_key()), as_dict=True)
            except PyJWTError, TypeError:
                continue
            public.pop("key_ops", None)
            if fitting({**public, "alg": algorithm}, [name]):
                thumbprint = base64url_encode(hashlib.sha256(canonical(public)).digest()).decode()
                return cls(key, {**public, "kid": kid or thumbprint, "alg": name, "use": "sig"})
        raise InputError(f"this key cannot sign with {algorithm or ' or '.join(ALGORITHMS)}")

    @classmethod
    def read(cls, raw: bytes, source: str, *, kid: str | None = None, algorithm: str | None = None) -> CardSigner:
        """From a private key as PEM or as a JWK."""
        try:
            if b"-----BEGIN" in raw:
                key = load_pem_private_key(raw, None)
            else:
                jwk = strictjson.parse(raw, MAX_JWKS_BYTES)
                key, kid, algorithm = PyJWK(jwk).key, kid or jwk.get("kid"), algorithm or jwk.get("alg")
            return cls.of(key, kid=kid, algorithm=algorithm)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        except ValueError, TypeError, AttributeError, PyJWTError, UnsupportedAlgorithm:
            raise InputError(f"{source}: expected an unencrypted private key, as PEM in UTF-8 or as a JWK") from None

    def signature(self, payload: bytes) -> Json:
        header = {"kid": self.public_jwk["kid"], "typ": "JOSE"}
        key = Key.load(self.key, self.public_jwk["alg"])
        protected, _, value = PyJWS().encode(payload, key, headers=header).split(".")
        return {"protected": protected, "signature": value}

    def sign(self, card: Json, *more_forms: str) -> Json:
        """Add a signature over the whole card. Those already there stay, which is how a key is rotated.

        Each SDK's verifier checks only its own form, so each form that has an endpoint gets a signature.
        """
        content = {name: value for name, value in card.items() if name != "signatures"}
        wanted = ("as-served", "v03-pyjson", *more_forms, *(["pruned"] if "supportedInterfaces" in content else []))
        forms = dict.fromkeys(payload for form, payload in payloads(content) if form in wanted)
        return {**content, "signatures": [*(card.get("signatures") or []), *map(self.signature, forms)]}
