"""The `issuers` section of broker.yaml, and the rules that keep one issuer or audience from standing in for another."""

from itertools import combinations, permutations
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from broker.files import FileModel
from broker.loopback import is_loopback

Kind = Literal["workloads", "users", "people"]
KINDS: tuple[Kind, ...] = get_args(Kind)
LOCAL_AUDIENCES: dict[Kind, str] = {"workloads": "broker", "users": "broker-users", "people": "broker-people"}

Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_ENTRA_HOSTS = ("login.microsoftonline.com", "login.microsoftonline.us", "sts.windows.net")


def key_url(url: str) -> str:
    """Raises ValueError unless keys fetched from `url` cannot be swapped on the way."""
    parts = urlsplit(url)
    if not parts.hostname or not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))):
        raise ValueError(f"{url!r} is not an https URL; http is for loopback only")
    return url


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_as_list), Field(min_length=1)]


class Issuer(FileModel):
    issuer: Text
    audience: Texts
    algorithms: Annotated[tuple[Algorithm, ...], BeforeValidator(_as_list), Field(min_length=1)] = ("RS256", "ES256")
    # With neither of these two, the keys are found by OIDC discovery under `issuer`.
    jwks_url: Annotated[str, AfterValidator(key_url)] | None = None
    jwks_file: Text | None = None
    ca: Text | None = None  # for an issuer whose TLS certificate is from a private CA

    @model_validator(mode="after")
    def _one_source_of_keys(self) -> Self:
        if self.jwks_url and self.jwks_file:
            raise ValueError("give `jwks_url` or `jwks_file`, not both")
        if not self.jwks_url and not self.jwks_file:
            try:
                key_url(self.issuer)
            except ValueError as error:
                raise ValueError(f"keys cannot be discovered: {error}. Give `jwks_url` or `jwks_file`") from None
        return self


class WorkloadIssuer(Issuer):
    spiffe: bool = False  # its tokens are JWT-SVIDs: it speaks for the SPIFFE IDs of the trust domain


class Claims(FileModel):
    id: Text = "sub"
    roles: Text = "roles"
    tenant: Text = "tenant"


class HumanIssuer(Issuer):
    claims: Claims = Claims()
    id_prefix: str = ""
    tenants: Texts | None = None  # those it may speak for, or "*"; a single one also serves tokens that name none
    roles: dict[Text, Text] | None = None  # the issuer's name for a role to the policy's; others are dropped


class Issuers(FileModel):
    local: Annotated[tuple[Kind, ...], BeforeValidator(_as_list)] = Field(
        default=KINDS,
        description="Who may use a token from `broker token`. Remove a kind once its own issuer is in place.",
    )
    workloads: tuple[WorkloadIssuer, ...] = Field(
        default=(), description="Such as [{issuer: https://oidc.cluster.example, audience: broker}]."
    )
    users: tuple[HumanIssuer, ...] = Field(
        default=(), description="Such as [{issuer: https://id.acme.example, audience: assistant, tenants: [acme]}]."
    )
    people: tuple[HumanIssuer, ...] = Field(
        default=(), description="Approvers, auditors and operators. Agents hold users' tokens, so use another audience."
    )

    def outside(self, kind: Kind) -> tuple[Issuer, ...]:
        issuers: tuple[Issuer, ...] = getattr(self, kind)
        return issuers

    def audiences(self, kind: Kind) -> frozenset[str]:
        return frozenset(audience for issuer in self.outside(kind) for audience in issuer.audience)

    @model_validator(mode="after")
    def _audiences_are_apart(self) -> Self:
        for one, other in combinations(KINDS, 2):
            if shared := self.audiences(one) & self.audiences(other):
                raise ValueError(f"{one} and {other} share the audience {min(shared)!r}; give each its own")
        return self

    @model_validator(mode="after")
    def _issuers_are_apart(self) -> Self:
        for kind in KINDS:
            names = [issuer.issuer for issuer in self.outside(kind)]
            if len(set(names)) < len(names):
                raise ValueError(f"{kind} lists an issuer twice; give one entry a list of audiences")
        if sum(issuer.spiffe for issuer in self.workloads) > 1:
            raise ValueError("only one issuer can speak for the trust domain with `spiffe: true`")
        for one, other in [*permutations(self.users, 2), *permutations(self.people, 2)]:
            if one.id_prefix.startswith(other.id_prefix):
                raise ValueError(
                    f"ids from {one.issuer} and {other.issuer} could collide: give each an `id_prefix`, "
                    "neither of which begins the other"
                )
            if one.tenants is None:
                raise ValueError(f'{one.issuer} is one of several issuers: list its `tenants`, or write "*"')
        if len(self.people) > 1 and any(issuer.roles is None for issuer in self.people):
            raise ValueError("with several issuers of people, each needs `roles`, or any could appoint an operator")
        return self

    @model_validator(mode="after")
    def _one_human_has_one_id(self) -> Self:
        """Otherwise `not_requester` would let people approve their own requests."""
        for users in self.users:
            for people in self.people:
                if users.issuer != people.issuer:
                    continue
                if (users.claims.id, users.id_prefix) != (people.claims.id, people.id_prefix):
                    raise ValueError(f"{users.issuer} needs the same `claims.id` and `id_prefix` for users and people")
                if users.claims.id == "sub" and urlsplit(users.issuer).hostname in _ENTRA_HOSTS:
                    raise ValueError("Entra ID gives one human another `sub` in each application: set `claims.id: oid`")
        return self
