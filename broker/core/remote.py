"""How the broker reaches an agent that someone else runs. All of it is the operator's word, none of it a card's."""

import msgspec


class Secret(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where the broker reads a credential when it is needed. A policy never holds the value."""

    env: str = ""
    file: str = ""


class Egress(msgspec.Struct, frozen=True, omit_defaults=True):
    """What may be connected to beyond HTTPS on a public address."""

    allow_loopback: bool = False  # over plain HTTP too
    allow_networks: tuple[str, ...] = ()
    ca_file: str = ""


class OAuthClient(msgspec.Struct, frozen=True, omit_defaults=True):
    token_url: str
    client_id: str
    client_secret: Secret | None = None
    scopes: tuple[str, ...] = ()
    resource: str = ""  # RFC 8707
    send_resource: bool = True
    secret_in_body: bool = False


class Credential(msgspec.Struct, frozen=True, omit_defaults=True):
    bearer: Secret | None = None
    api_key: Secret | None = None
    api_key_header: str = "X-API-Key"
    oauth: OAuthClient | None = None
    certificate_file: str = ""
    key_file: str = ""


class Remote(msgspec.Struct, frozen=True, omit_defaults=True):
    owner: str
    card: str  # a URL or a file, as is `keys`
    keys: str = ""  # without them the card counts as unsigned
    strict: bool = False
    card_needs_credential: bool = False
    endpoint: str = ""
    binding: str = ""
    version: str = ""
    credential: Credential = Credential()
    egress: Egress = Egress()
    price_micros: int | None = None  # for each message; without one, the vendor's own report is taken
    extensions: frozenset[str] = frozenset()
    url_hosts: tuple[str, ...] = ()
    refresh_ms: int = 5 * 60_000
    max_stale_ms: int = 24 * 3_600_000


class Approved(msgspec.Struct):
    """A remote agent whose card is in order."""

    name: str
    remote: Remote
    card_hash: str
    card: str


def is_url(source: str) -> bool:
    return source.lower().startswith(("https://", "http://"))
