"""The working folder's own token issuer, so that nothing else is needed to start."""

import secrets
import time
from collections.abc import Iterable
from typing import Any

import jwt

from broker.config.issuers import LOCAL_AUDIENCES, Kind
from broker.errors import InputError
from broker.identity import spiffe
from broker.identity.keyring import Keyring

LOCAL_ISSUER = "urn:broker:local"


class LocalIssuer:
    def __init__(self, keyring: Keyring, trust_domain: str) -> None:
        self._keyring = keyring
        self._trust_domain = trust_domain

    def user_token(self, id: str, roles: Iterable[str], tenant: str, ttl_seconds: int = 3600) -> str:
        return self._human("users", id, roles, tenant, ttl_seconds)

    def person_token(self, id: str, roles: Iterable[str], tenant: str, ttl_seconds: int = 3600) -> str:
        return self._human("people", id, roles, tenant, ttl_seconds)

    def workload_token(self, agent: str, ttl_seconds: int = 3600, spiffe_id: str | None = None) -> str:
        subject = spiffe_id or spiffe.default_id(self._trust_domain, spiffe.checked_name(agent))
        return self._sign("workloads", ttl_seconds, sub=subject)

    def _human(self, kind: Kind, id: str, roles: Iterable[str], tenant: str, ttl_seconds: int) -> str:
        if id == "" or tenant == "":
            raise InputError("a token needs an id and a tenant")
        listed = [roles] if isinstance(roles, str) else list(roles)
        return self._sign(kind, ttl_seconds, sub=id, roles=listed, tenant=tenant)

    def _sign(self, kind: Kind, ttl_seconds: int, **claims: Any) -> str:
        kid, key = self._keyring.current
        now = int(time.time())
        claims |= {"iss": LOCAL_ISSUER, "aud": LOCAL_AUDIENCES[kind], "jti": secrets.token_urlsafe(12)}
        return jwt.encode(
            {**claims, "iat": now, "exp": now + ttl_seconds}, jwt.Key.load(key, "EdDSA"), headers={"kid": kid}
        )
