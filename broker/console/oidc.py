"""OpenID Connect's authorization code flow, with PKCE. What is under way lives in a signed cookie, not in a broker."""

import asyncio
import hashlib
import hmac
import logging
import math
import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import jwt
from jwt.utils import base64url_encode
from starlette.datastructures import URL

from broker.config.console import Oidc
from broker.core.policy import Secret
from broker.core.reasons import Reason, Refusal
from broker.identity.discovery import talking_to
from broker.service.runtime import Service
from broker.service.sessions import Voucher

FLOW_SECONDS = 600
FRESH_SECONDS = 300
RETRY_SECONDS = 5

log = logging.getLogger("broker.console")


class _Endpoints(NamedTuple):
    authorization: str
    token: str
    takes_basic: bool
    names_itself: bool  # in every answer that it sends back with the browser (RFC 9207)


class Provider:
    def __init__(self, service: Service, settings: Oidc) -> None:
        self._service, self._settings = service, settings
        people = service.workspace.config.issuers.people
        self._issuer = next(issuer for issuer in people if issuer.issuer == settings.issuer)
        self._key = jwt.Key.from_secret(service.workspace.secret("console-oidc"), "HS256")
        self._known: _Endpoints | None = None
        self._known_at = -math.inf
        self._discovering = asyncio.Lock()

    async def start(self, redirect_uri: str, destination: str) -> tuple[str, str]:
        """Where to send the browser, and the cookie for it to bring back."""
        flow = {name: secrets.token_urlsafe(32) for name in ("state", "nonce", "verifier")}
        query = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": redirect_uri,
            "scope": " ".join(dict.fromkeys(("openid", *self._settings.scopes))),
            "state": flow["state"],
            "nonce": flow["nonce"],
            "code_challenge": base64url_encode(hashlib.sha256(flow["verifier"].encode()).digest()).decode(),
            "code_challenge_method": "S256",
        }
        url = URL((await self._endpoints()).authorization).include_query_params(**query)
        terms = {"redirect_uri": redirect_uri, "destination": destination, "exp": int(time.time()) + FLOW_SECONDS}
        return str(url), jwt.encode(flow | terms, self._key)

    async def finish(self, cookie: str, answer: Mapping[str, str]) -> tuple[Voucher, str]:
        """Who signed in, and the page that they were after."""
        issuer, client_id = self._settings.issuer, self._settings.client_id
        # 1. The answer belongs to a flow that this browser began.
        try:
            flow = jwt.decode(cookie, self._key)
        except jwt.PyJWTError, ValueError, RecursionError:
            raise _refused("this sign-in took too long, or began in another browser") from None
        if not hmac.compare_digest(answer.get("state", "").encode(), flow["state"].encode()):
            raise _refused("this is not the sign-in that this browser began last")
        if answer.get("iss", "" if (await self._endpoints()).names_itself else issuer) != issuer:
            raise _refused("this answer is not from your identity provider")
        if "error" in answer or not answer.get("code"):
            raise _refused(f"your identity provider did not sign you in ({answer.get('error', 'no code')[:80]})")

        # 2. The ID token passes as any person's token must.
        token = await self._exchange(answer["code"], flow)
        person = await self._service.authenticator.person(token)

        # 3. It was issued by this provider, to the console, for this flow.
        claims = jwt.decode(token, options={"verify_signature": False})
        audiences = [claims["aud"]] if isinstance(claims["aud"], str) else claims["aud"]
        if claims["iss"] != issuer or client_id not in audiences or claims.get("azp", client_id) != client_id:
            raise _refused("the ID token was not issued to the console")
        if not set(audiences) <= set(self._issuer.audience):  # OpenID Connect Core, section 3.1.3.7
            raise _refused("the ID token is also for an audience that `issuers.people` does not list")
        if not claims.keys() >= {"sub", "iat"}:
            raise _refused("the ID token lacks `sub` or `iat`")
        if claims.get("nonce") != flow["nonce"]:
            raise _refused("the ID token is from another sign-in")
        return Voucher(person, issuer, flow["nonce"], flow["exp"] * 1000), flow["destination"]

    async def _exchange(self, code: str, flow: dict[str, Any]) -> str:
        settings, endpoints, basic = self._settings, await self._endpoints(), None
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": flow["redirect_uri"],
            "code_verifier": flow["verifier"],
            "client_id": settings.client_id,
        }
        if settings.client_secret_env or settings.client_secret_file:
            source = Secret(env=settings.client_secret_env or "", file=settings.client_secret_file or "")
            secret = self._service.read_secret(source)
            if endpoints.takes_basic:
                basic = quote_plus(form.pop("client_id")), quote_plus(secret)  # RFC 6749, section 2.3.1
            else:
                form["client_secret"] = secret
        try:
            async with talking_to(self._issuer, self._service.workspace.path) as issuer:
                token = (await issuer.ask(endpoints.token, "POST", data=form, auth=basic)).get("id_token")
        except ValueError as error:
            log.warning("a sign-in at %s failed: %s", settings.issuer, error)
            raise _refused("your identity provider did not confirm the sign-in") from None
        return token.strip() if isinstance(token, str) else ""

    async def _endpoints(self) -> _Endpoints:
        """Strangers can set this off, so a failure is remembered too, and one fetch serves all who wait."""
        async with self._discovering:
            if time.monotonic() - self._known_at > (FRESH_SECONDS if self._known else RETRY_SECONDS):
                self._known, self._known_at = await self._discover(), time.monotonic()
        if self._known is None:
            raise Refusal(Reason.UNAVAILABLE, "your identity provider cannot be reached just now")
        return self._known

    async def _discover(self) -> _Endpoints | None:
        try:
            async with talking_to(self._issuer, self._service.workspace.path) as issuer:
                found = await issuer.discover()
                methods = found.get("token_endpoint_auth_methods_supported")
                return _Endpoints(
                    issuer.endpoint(found, "authorization_endpoint"),
                    issuer.endpoint(found, "token_endpoint"),
                    not isinstance(methods, list) or "client_secret_basic" in methods,
                    found.get("authorization_response_iss_parameter_supported") is True,
                )
        except ValueError as error:
            log.warning("cannot discover %s: %s", self._settings.issuer, error)
            return None


def _refused(why: str) -> Refusal:
    return Refusal(Reason.UNAUTHENTICATED, why)
