"""An agent's `remote` section."""

import ipaddress
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from broker.core.policy import Secret
from broker.core.remote import Credential, Egress, OAuthClient, Remote, is_url
from broker.files import DurationMs, Fault
from broker.policy.fields import Micros, Name, Section, UrlHost, VariableName, given


def _source(text: str) -> str:
    if "://" in text:
        url = urlsplit(text)
        if not is_url(text) or not url.hostname or url.port == 0 or url.username is not None or " " in text:
            raise ValueError("expected an https:// URL, with no user name or password in it")
    return text


def _url(text: str) -> str:
    if not is_url(text):
        raise ValueError("expected an https:// URL")
    return _source(text)


def _network(text: str) -> str:
    return str(ipaddress.ip_network(text.strip(), strict=False))


def _binding(value: Any) -> Any:
    return value.strip().upper().replace("JSON-RPC", "JSONRPC") if isinstance(value, str) else value


File = Annotated[str, Field(min_length=1)]
Source = Annotated[File, AfterValidator(_source)]
Url = Annotated[str, AfterValidator(_url)]


def _secret(model: Section, name: str) -> Secret | None:
    env, file = getattr(model, f"{name}_env"), getattr(model, f"{name}_file")
    if env and file:
        raise Fault((f"{name}_file",), f"give either `{name}_env` or `{name}_file`")
    return Secret(env=env or "", file=file or "") if env or file else None


class OAuthModel(Section):
    """The client credentials grant."""

    token_url: Url
    client_id: Name
    client_secret_env: VariableName | None = None
    client_secret_file: File | None = None
    scopes: tuple[Name, ...] = ()
    resource: str = ""
    """What the token is for (RFC 8707). By default, the endpoint that is called."""
    send_resource: bool = True
    """False for a token endpoint that refuses the `resource` parameter."""
    secret_in_body: bool = False
    """For a token endpoint that does not take HTTP Basic."""

    @model_validator(mode="after")
    def _builds(self) -> Self:
        self.build()
        return self

    def build(self) -> OAuthClient:
        settings = given(self, "token_url", "client_id", "scopes", "resource", "send_resource", "secret_in_body")
        return OAuthClient(client_secret=_secret(self, "client_secret"), **settings)


class CredentialModel(Section):
    """Where the broker finds what it shows this peer. No value stands in a policy."""

    bearer_env: VariableName | None = None
    bearer_file: File | None = None
    api_key_env: VariableName | None = None
    api_key_file: File | None = None
    api_key_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = "X-API-Key"
    oauth: OAuthModel | None = None
    certificate_file: File | None = None
    """A client certificate chain, for mTLS."""
    key_file: File | None = None
    """Its private key, unless that is in the same file."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        built = self.build()
        if built.bearer and built.oauth:
            raise Fault(("oauth",), "a bearer token and OAuth both use the Authorization header; give one")
        if self.key_file and not self.certificate_file:
            raise Fault(("key_file",), "needs `certificate_file`")
        if built.oauth and not (built.oauth.client_secret or self.certificate_file):
            raise Fault(("oauth",), "needs `client_secret_env`, `client_secret_file` or a client certificate")
        return self

    def build(self) -> Credential:
        return Credential(
            bearer=_secret(self, "bearer"),
            api_key=_secret(self, "api_key"),
            oauth=self.oauth.build() if self.oauth else None,
            **given(self, "api_key_header", "certificate_file", "key_file"),
        )


class EgressModel(Section):
    """The keys of any section that names a server to connect to."""

    allow_loopback: bool = False
    """Lets it be on this machine, over plain HTTP too."""
    allow_networks: tuple[Annotated[str, AfterValidator(_network)], ...] = ()
    """Private networks that it may be on, such as 10.20.0.0/16."""
    ca_file: File | None = None
    """The authorities to trust for it, in place of the system's."""

    def require_https(self, **sources: str | None) -> None:
        for key, source in sources.items():
            if source and source.lower().startswith("http://") and not self.allow_loopback:
                raise Fault((key,), "use https://; plain HTTP goes only to loopback, with `allow_loopback: true`")

    def egress(self) -> Egress:
        return Egress(**given(self, "allow_loopback", "allow_networks", "ca_file"))


class RemoteModel(EgressModel):
    owner: Name
    """Who answers for this vendor."""
    card: Source
    """The URL of its Agent Card, or a file."""
    keys: Source | None = None
    """The URL or file of the JWKS that signs the card. Without it, the card counts as unsigned."""
    strict: bool = False
    """Refuse a card with any member that its signature leaves out."""
    card_needs_credential: bool = False
    endpoint: str = ""
    """Use this one of the card's endpoints, and refuse a card that lacks it."""
    binding: Annotated[Literal["JSONRPC", "HTTP+JSON", "GRPC"], BeforeValidator(_binding)] | None = None
    """Prefer this binding; if the card lists no such thing, believe this over the card."""
    version: Annotated[Literal["1.0", "0.3"], BeforeValidator(str)] | None = None
    """The same for the protocol's version."""
    credential: CredentialModel = CredentialModel()
    price_usd: Micros | None = None
    """Charged for each message. Without it, what the vendor reports is charged, and labelled self-reported."""
    extensions: frozenset[Annotated[str, Field(pattern=r"^[!-+\--~]+$")]] = frozenset()
    """The URIs of the A2A extensions that may pass."""
    url_hosts: tuple[UrlHost, ...] = ()
    """The hosts that `url` parts may name, in either direction."""
    refresh: DurationMs | None = None
    """How often the card is fetched again."""
    max_stale: DurationMs | None = None
    """How long the agent stays in use while its card cannot be fetched."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        oauth = self.credential.oauth
        self.require_https(card=self.card, keys=self.keys, credential=oauth.token_url if oauth else None)
        if self.strict and not self.keys:
            raise Fault(("strict",), "needs `keys`")
        if self.version == "0.3" and self.binding not in (None, "JSONRPC"):
            raise Fault(("binding",), "0.3 is spoken on JSONRPC only")
        built = self.build()
        if built.max_stale_ms < 2 * built.refresh_ms:
            raise Fault(("max_stale" if self.max_stale else "refresh",), "`max_stale` must be twice `refresh` or more")
        return self

    def build(self) -> Remote:
        same = ("owner", "card", "keys", "strict", "card_needs_credential", "endpoint", "binding", "version")
        return Remote(
            credential=self.credential.build(),
            egress=self.egress(),
            **given(self, *same, "extensions", "url_hosts"),
            **given(self, price_micros="price_usd", refresh_ms="refresh", max_stale_ms="max_stale"),
        )
