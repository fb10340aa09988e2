"""Grants as EdDSA JWTs. A token only names a grant: the ledger says whether it is open, and who holds it."""

import base64
import hashlib
from typing import Any

import jwt
import msgspec
from jwt.types import Options

from broker.core.reasons import Reason, Refusal
from broker.identity.keyring import Keyring

TOKEN_TYPE = "grant+jwt"
MAX_TOKEN_CHARS = 16_384
MAX_REMEMBERED = 10_000
_Known = tuple[str, str, int, str]  # the grant's ID, its tenant, its expiry, and the key's ID


class GrantClaims(msgspec.Struct):
    iss: str
    sub: str  # the user
    aud: str  # the holder
    act: dict[str, Any]  # RFC 8693: the holder outermost, the entry agent innermost
    jti: str  # the grant's ID
    task: str
    trace: str
    permissions: str
    iat: int
    exp: int
    tenant: str


def actor_claim(agents: list[str]) -> dict[str, Any]:
    act: dict[str, Any] = {"sub": agents[0]}
    for agent in agents[1:]:
        act = {"sub": agent, "act": act}
    return act


def _segment(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()


class GrantTokens:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._known: dict[bytes, _Known] = {}  # by digest, since the tokens themselves would take megabytes

    def sign(self, claims: GrantClaims) -> str:
        """The same claims and key always give the same token. PyJWT would spend as long again on the framing."""
        kid, key = self._keyring.current
        header = msgspec.json.encode({"alg": "EdDSA", "kid": kid, "typ": TOKEN_TYPE})
        signed = _segment(header) + b"." + _segment(msgspec.json.encode(claims))
        token = (signed + b"." + _segment(key.sign(signed))).decode()
        self._remember(token, (claims.jti, claims.tenant, claims.exp, kid))
        return token

    def read(self, token: str, now_ms: int) -> tuple[str, str]:
        """The grant's ID, and its tenant."""
        grant_id, tenant, expiry, kid = self._known.get(_digest(token)) or self._verify(token)
        if self._keyring.public(kid) is None:
            raise Refusal(Reason.INVALID_GRANT, "the key that signed the grant has been retired")
        if now_ms >= expiry * 1000:
            raise Refusal(Reason.INVALID_GRANT, "the grant has expired")
        return grant_id, tenant

    def _verify(self, token: str) -> _Known:
        if len(token) > MAX_TOKEN_CHARS:
            raise Refusal(Reason.TOO_LARGE, "this is too long to be a grant")
        try:
            header = jwt.get_unverified_header(token)
            key = self._keyring.public(header.get("kid", ""))
            if key is None or header.get("typ") != TOKEN_TYPE:
                raise Refusal(Reason.INVALID_GRANT, "the grant was not issued by this broker")
            # The holder is compared with the ledger, and the expiry with the store's clock.
            unchecked: Options = {"verify_aud": False, "verify_exp": False, "verify_iat": False}
            claims = jwt.decode(token, jwt.Key.load(key, "EdDSA"), options=unchecked)
        except jwt.PyJWTError, ValueError, RecursionError:
            raise Refusal(Reason.INVALID_GRANT, "the grant is malformed, or its signature is wrong") from None
        return self._remember(token, (claims["jti"], claims["tenant"], claims["exp"], header["kid"]))

    def _remember(self, token: str, known: _Known) -> _Known:
        if len(self._known) >= MAX_REMEMBERED:
            self._known = dict(list(self._known.items())[MAX_REMEMBERED // 2 :])
        self._known[_digest(token)] = known
        return known
