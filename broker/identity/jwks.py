"""An outside issuer's public keys: fetched once, shared by all who wait, and refreshed as the issuer rotates them."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jwt

from broker.config.issuers import Issuer
from broker.core.reasons import Reason, Refusal
from broker.identity.discovery import json_object, talking_to

FRESH_SECONDS = 300  # then the keys are fetched again, behind the requests that use them
STALE_SECONDS = 3600  # the longest that keys are used without hearing from their issuer
RETRY_SECONDS = 5  # between fetches, however many unknown key ids arrive
MIN_RSA_BITS = 2048

_ALGORITHMS = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
}
log = logging.getLogger(__name__)


class Key(NamedTuple):
    kid: str | None
    algorithm: str
    public: Any


class KeySet:
    def __init__(self, issuer: Issuer, locate: Callable[[str], Path]) -> None:
        self._issuer = issuer
        self._locate = locate
        self._keys: list[Key] = []
        self._fetched = self._tried = -math.inf
        self._failed = False
        self.answered_at = ""  # the Date header of the last answer, by which to compare clocks
        self._refreshing: asyncio.Task[None] | None = None

    async def find(self, kid: str | None, algorithm: str) -> list[Any]:
        """The keys that may have signed such a token. Raises Refusal(unavailable) if that cannot be known."""
        now = time.monotonic()
        keys = self._matching(kid, algorithm)
        wanted = not keys or now - self._fetched > FRESH_SECONDS
        if wanted and not self._refreshing and now - self._tried >= RETRY_SECONDS:
            self._refreshing = asyncio.create_task(self._refresh())
        if not keys and self._refreshing:
            await asyncio.shield(self._refreshing)  # one caller's deadline must not end everyone's fetch
            keys = self._matching(kid, algorithm)
        if not keys and self._failed:
            raise Refusal(Reason.UNAVAILABLE, "the keys of the token's issuer cannot be fetched")
        return keys

    async def aclose(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
            await asyncio.wait([self._refreshing])

    async def fetch(self) -> list[Key]:
        """Ask the issuer now. Raises ValueError with the cause."""
        members = (await self._document()).get("keys")
        algorithms = self._issuer.algorithms
        keys = [key for jwk in members for key in _usable(jwk, algorithms)] if isinstance(members, list) else None
        if keys is None:
            raise ValueError("the document is not a JSON Web Key Set")
        return keys

    def _matching(self, kid: str | None, algorithm: str) -> list[Any]:
        if time.monotonic() - self._fetched > STALE_SECONDS:
            return []
        return [key.public for key in self._keys if key.algorithm == algorithm and kid in (key.kid, None)]

    async def _refresh(self) -> None:
        try:
            self._failed = True
            self._keys = await self.fetch()
            self._fetched, self._failed = time.monotonic(), False
        except ValueError as error:
            log.warning("cannot fetch the keys of %s: %s", self._issuer.issuer, error)
        finally:
            self._tried, self._refreshing = time.monotonic(), None

    async def _document(self) -> dict[str, Any]:
        issuer = self._issuer
        if issuer.jwks_file:
            try:
                return json_object(await asyncio.to_thread(self._locate(issuer.jwks_file).read_bytes))
            except (OSError, RecursionError) as error:
                raise ValueError(str(error)) from None
        async with talking_to(issuer, self._locate) as server:
            document = await server.ask(issuer.jwks_url or server.endpoint(await server.discover(), "jwks_uri"))
        self.answered_at = server.answered_at
        return document


def _usable(jwk: Any, allowed: tuple[str, ...]) -> list[Key]:
    """One key, once for each allowed algorithm that suits it. Keys for other uses, and faulty ones, give none."""
    try:
        if jwk.get("use", "sig") not in ("sig", "jwt-svid") or "verify" not in jwk.get("key_ops", ["verify"]):
            return []
        suitable = _ALGORITHMS[jwk["kty"], jwk.get("crv")]
        if "d" in jwk:  # a private key that has been published proves nothing
            return []
        public = jwt.PyJWK(jwk, suitable[0]).key
    except (jwt.PyJWTError, AttributeError, KeyError, TypeError, ValueError):
        return []
    if jwk["kty"] == "RSA" and public.key_size < MIN_RSA_BITS:
        return []
    return [Key(jwk.get("kid"), name, public) for name in suitable if name in allowed and jwk.get("alg", name) == name]
