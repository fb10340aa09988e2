"""Where the console is, and one-time links that sign a person in to it."""

import secrets
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

import jwt

from broker.config import Config
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.errors import InputError
from broker.identity.issuer import LOCAL_ISSUER
from broker.service.public import http_url
from broker.service.sessions import Voucher
from broker.workspace import Workspace

ROOT = "/console"
LINK_SECONDS = 15 * 60
MAX_LINK_SECONDS = 24 * 3600
ADDRESSES_FILE = "listening.json"  # written only by a broker that picks its own ports
_AUDIENCE = "broker-console-link"  # no RPC accepts it


def public_origin(config: Config) -> str | None:
    """As a browser writes it: in lower case, and without the scheme's own port."""
    if not config.public.url:
        return None
    scheme, host, *_ = urlsplit(config.public.url.lower())
    return f"{scheme}://{host.removesuffix(':443' if scheme == 'https' else ':80')}"


def console_url(workspace: Workspace, addresses: Mapping[str, str]) -> str:
    plain = f"http://{addresses['console']}" if "console" in addresses else None
    return (public_origin(workspace.config) or plain or http_url(workspace.config, addresses)) + ROOT


def sign_in_link(
    workspace: Workspace, person: Person, addresses: Mapping[str, str], seconds: int = LINK_SECONDS
) -> str:
    if not (person.id and person.tenant and (person.id + person.tenant).isprintable()):
        raise InputError("a link needs an id and a tenant, in printable characters")
    if seconds > MAX_LINK_SECONDS:
        raise InputError("a link may wait for 24h at most")
    kid, key = workspace.keyring("issuer").current
    claims = {"sub": person.id, "roles": sorted(set(person.roles)), "tenant": person.tenant}
    terms = {"aud": _AUDIENCE, "jti": secrets.token_urlsafe(12), "exp": int(time.time()) + seconds}
    token = jwt.encode(claims | terms, jwt.Key.load(key, "EdDSA"), headers={"kid": kid, "typ": None})
    return f"{console_url(workspace, addresses)}/link?token={token}"


def read_link(workspace: Workspace, token: str) -> Voucher:
    if "people" not in workspace.config.issuers.local:
        raise Refusal(Reason.UNAUTHENTICATED, "this broker takes no sign-in links")
    try:
        kid = jwt.get_unverified_header(token).get("kid", "")
        key = workspace.keyring("issuer").public(kid)
        if key is None:
            raise Refusal(Reason.UNAUTHENTICATED, "this link is not from this broker")
        claims = jwt.decode(token, jwt.Key.load(key, "EdDSA"), audience=_AUDIENCE)
    except jwt.ExpiredSignatureError:
        raise Refusal(Reason.UNAUTHENTICATED, "this link has expired") from None
    except jwt.PyJWTError, ValueError, RecursionError:
        raise Refusal(Reason.UNAUTHENTICATED, "this is not a whole sign-in link: copy all of it") from None
    person = Person(claims["sub"], tuple(claims["roles"]), claims["tenant"])
    return Voucher(person, LOCAL_ISSUER, claims["jti"], claims["exp"] * 1000, kid)
