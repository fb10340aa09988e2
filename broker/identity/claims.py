"""Reads a human's id, roles and tenant from verified claims, within what their issuer may say."""

from typing import Any

from broker.config.issuers import HumanIssuer
from broker.identity.tokens import BadToken

MAX_NAME_LENGTH = 256


def read_human(issuer: HumanIssuer, claims: dict[str, Any]) -> tuple[str, tuple[str, ...], str]:
    """The id, the sorted roles and the tenant."""
    if issuer.claims.id == "email" and claims.get("email_verified", True) not in (True, "true"):
        raise BadToken("the token's email address is not verified")
    return issuer.id_prefix + read_name(claims, issuer.claims.id), _roles(issuer, claims), _tenant(issuer, claims)


def read_name(claims: dict[str, Any], claim: str) -> str:
    value = _lookup(claims, claim)
    if value is None:
        raise BadToken(f"the token has no {claim!r} claim")
    name = str(value) if type(value) is int else value
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise BadToken(f"the token's {claim!r} claim is not printable text of 1 to {MAX_NAME_LENGTH} characters")
    return name


def _roles(issuer: HumanIssuer, claims: dict[str, Any]) -> tuple[str, ...]:
    value = _lookup(claims, issuer.claims.roles)
    # A string is one role, never split: a group named "not admin" must not give "admin".
    names = [] if value is None else [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise BadToken(f"the token's {issuer.claims.roles!r} claim is not a list of names")
    if issuer.roles is not None:
        names = [issuer.roles[name] for name in names if name in issuer.roles]
    return tuple(sorted({name for name in names if name.isprintable()}))


def _tenant(issuer: HumanIssuer, claims: dict[str, Any]) -> str:
    allowed = issuer.tenants
    if allowed is None or "*" in allowed:
        return read_name(claims, issuer.claims.tenant)
    if len(allowed) == 1 and _lookup(claims, issuer.claims.tenant) is None:
        return allowed[0]
    tenant = read_name(claims, issuer.claims.tenant)
    if tenant not in allowed:
        raise BadToken("the token's issuer may not speak for its tenant")
    return tenant


def _lookup(claims: dict[str, Any], claim: str) -> Any:
    """A claim by its exact name, which may be a URL, or else by a dotted path."""
    if claim in claims:
        return claims[claim]
    for name, value in claims.items():
        if isinstance(value, dict) and claim.startswith(f"{name}."):
            return _lookup(value, claim[len(name) + 1 :])
    return None
