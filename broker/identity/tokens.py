"""Verifies a JWT for one kind of caller. The config chooses keys and algorithms; the token only points among them."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jwt
from jwt.types import Options
from jwt.utils import base64url_decode

from broker.config.issuers import LOCAL_AUDIENCES, HumanIssuer, Issuer, Kind, WorkloadIssuer
from broker.identity.issuer import LOCAL_ISSUER
from broker.identity.jwks import KeySet
from broker.public_keys import is_allowed, is_signed_by
from broker.workspace import Workspace

MAX_TOKEN_BYTES = 32 * 1024
CLOCK_SKEW_SECONDS = 60  # for a token from an issuer whose clock is ahead; expiry gets no allowance

_CLAIMS_ONLY: Options = {
    "verify_signature": False,  # which turns off each check that is not named here
    "verify_exp": True,
    "verify_nbf": True,
    "verify_iat": True,
    "verify_aud": True,
    "require": ["exp", "aud"],
}


class BadToken(Exception):
    """Says why, and never quotes the token."""


class Verified(NamedTuple):
    issuer: Issuer
    claims: dict[str, Any]
    local_kid: str | None


class TokenVerifier:
    def __init__(self, workspace: Workspace, kind: Kind) -> None:
        settings = workspace.config.issuers
        self._workspace = workspace
        self._kind = kind
        self._key_sets = {issuer.issuer: KeySet(issuer, workspace.path) for issuer in settings.outside(kind)}
        self._issuers: dict[str | None, Issuer] = {issuer.issuer: issuer for issuer in settings.outside(kind)}
        for issuer in settings.workloads if kind == "workloads" else ():
            if issuer.spiffe:  # a JWT-SVID need not name its issuer
                self._issuers[None] = issuer
        if kind in settings.local:
            self._issuers[LOCAL_ISSUER] = _local_issuer(kind)
        # Agents hold these, so a token that is also for one of them is no person's.
        held_by_agents = settings.audiences("users") | settings.audiences("workloads")
        self._barred = held_by_agents if kind == "people" else frozenset()

    async def verify(self, token: str) -> Verified:
        # 1. Read just enough to choose the issuer and its keys.
        if not token:
            raise BadToken("no token was given")
        if len(token) > MAX_TOKEN_BYTES:
            raise BadToken(f"the token is longer than {MAX_TOKEN_BYTES} bytes")
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
        except jwt.PyJWTError, ValueError, RecursionError:
            raise BadToken("the token is not a JWT") from None
        if any(b"\0" in base64url_decode(part) for part in token.split(".")[:2]):  # PyJWT reads UTF-16 and -32 too
            raise BadToken("the token's JSON is not UTF-8")
        header, named = unverified["header"], unverified["payload"].get("iss")
        issuer = self._issuers.get(named) if isinstance(named, str | None) else None
        if issuer is None:
            raise BadToken(f"the token's issuer is not one that this broker accepts for {self._kind}")
        algorithm, kid = header.get("alg"), header.get("kid")
        if not is_allowed(algorithm, issuer.algorithms):
            raise BadToken("the token's algorithm is not among those pinned for its issuer")
        if "crit" in header or "b64" in header:
            raise BadToken("the token's header asks for an extension")

        # 2. Signature, audience and times.
        if not any(is_signed_by(token, key) for key in await self._keys(issuer, kid, algorithm)):
            raise BadToken("the token is not signed by a current key of its issuer")
        claims = self._checked_claims(token, issuer)
        expires = claims["exp"]
        if not isinstance(expires, int | float) or not time.time() < expires < math.inf:
            raise BadToken("the token has expired")

        # 3. One token, one kind of caller.
        if isinstance(claims.get("events"), dict):  # RFC 8417: these share an ID token's issuer, audience and keys
            raise BadToken("the token reports a logout or another event, and signs nobody in")
        audiences = [claims["aud"]] if isinstance(claims["aud"], str) else claims["aud"]
        if issuer.issuer != LOCAL_ISSUER and not self._barred.isdisjoint(audiences):
            raise BadToken("the token is also for an audience that agents hold")
        return Verified(issuer, claims, kid if issuer.issuer == LOCAL_ISSUER else None)

    def retired(self, local_kid: str | None) -> bool:
        return local_kid is not None and self._workspace.keyring("issuer").public(local_kid) is None

    async def aclose(self) -> None:
        for key_set in self._key_sets.values():
            await key_set.aclose()

    async def _keys(self, issuer: Issuer, kid: str | None, algorithm: str) -> Sequence[jwt.PyJWK | jwt.Key]:
        if issuer.issuer != LOCAL_ISSUER:
            return await self._key_sets[issuer.issuer].find(kid, algorithm)
        key = self._workspace.keyring("issuer").public(kid or "")
        return [jwt.Key.load(key, "EdDSA")] if key else []

    def _checked_claims(self, token: str, issuer: Issuer) -> dict[str, Any]:
        try:
            return jwt.decode(token, options=_CLAIMS_ONLY, audience=issuer.audience, leeway=CLOCK_SKEW_SECONDS)
        except jwt.ExpiredSignatureError:
            raise BadToken("the token has expired") from None
        except jwt.ImmatureSignatureError:
            raise BadToken("the token is not valid yet: compare the clocks of its issuer and the broker") from None
        except jwt.InvalidAudienceError:
            raise BadToken(f"the token's audience is not the one for {self._kind}") from None
        except jwt.MissingRequiredClaimError as error:
            raise BadToken(f"the token has no {error.claim!r} claim") from None
        except jwt.PyJWTError, TypeError, ValueError, OverflowError:
            raise BadToken("the token's claims are malformed") from None


def _local_issuer(kind: Kind) -> Issuer:
    """Built without validation, since its keys come from the keyring and not from a URL or file."""
    fields: dict[str, Any] = {"issuer": LOCAL_ISSUER, "audience": (LOCAL_AUDIENCES[kind],), "algorithms": ("EdDSA",)}
    if kind == "workloads":
        return WorkloadIssuer.model_construct(spiffe=True, **fields)
    return HumanIssuer.model_construct(**fields)
