"""broker.yaml: where the broker listens, what it stores to, and whom it believes. Every key has a default."""

import ipaddress
import json
import re
import textwrap
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from broker.config.audit import AuditSettings
from broker.config.console import Console
from broker.config.issuers import Issuers
from broker.config.telemetry import Telemetry
from broker.errors import InputError
from broker.files import FileModel
from broker.loopback import is_loopback
from broker.policy.remote import EgressModel, Url

_HOST_NAME = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*", re.IGNORECASE | re.ASCII)


def split_address(address: str) -> tuple[str, int]:
    """The host, without an IPv6 address's brackets, and the port."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{address!r} is not host:port, such as 127.0.0.1:7443 or [::1]:7443")
    return match[1] or match[2], int(match[3])


def with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"


def _address(address: str) -> str:
    split_address(address)
    return address


def _server_name(name: str) -> str:
    try:
        return str(ipaddress.ip_address(name))
    except ValueError:
        if not _HOST_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a host name or an IP address; leave out scheme and port") from None
        return name.lower()


def _trust_domain(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9._-]{1,255}", name.lower()):
        raise ValueError("a trust domain holds letters, digits, dots, dashes and underscores, such as acme.example")
    return name.lower()


Address = Annotated[str, AfterValidator(_address)]


class Listen(FileModel):
    mtls: Address | None = Field(default="127.0.0.1:7443", description="gRPC, for workloads with a certificate.")
    tokens: Address | None = Field(
        default="127.0.0.1:7444", description="gRPC, for workloads with a JWT and for people."
    )
    http: Address | None = Field(default="127.0.0.1:7445", description="The console, and the A2A and MCP gateways.")
    console: Address | None = Field(
        default=None, description="The console alone, without TLS and on loopback: for a browser or a proxy here."
    )

    def addresses(self) -> dict[str, str]:
        """The listeners that are on, by name."""
        return {name: address for name, address in self if address}


def _base_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^/?#@\s]+(/[^?#\s]*)?", url):
        raise ValueError("expected a URL such as https://broker.acme.example")
    return url.rstrip("/")


class Public(FileModel):
    url: Annotated[str, AfterValidator(_base_url)] | None = Field(default=None, description="Of the HTTP listener.")
    grpc: Address | None = Field(default=None, description="Of the token port, as host:port.")


class Tls(FileModel):
    enabled: bool = Field(default=True, description="May be false only when every listener is on loopback.")
    server_names: tuple[Annotated[str, AfterValidator(_server_name)], ...] = Field(
        default=("localhost", "127.0.0.1", "::1"),
        min_length=1,
        description="What clients call this broker. The local CA puts these in the broker's certificate.",
    )
    certificate: str | None = Field(
        default=None, description="Your own certificate chain (PEM), in place of the local CA's."
    )
    key: str | None = Field(default=None, description="Its private key.")
    ca: str | None = Field(default=None, description="The CA behind your own certificate, unless that is a public one.")
    client_ca: str | None = Field(
        default=None,
        description="The CA that issues workload certificates, such as SPIRE's bundle, in place of the local CA.",
    )

    @model_validator(mode="after")
    def _whole_pair(self) -> Self:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("`certificate` and `key` go together")
        if self.ca and not self.certificate:
            raise ValueError("`ca` is for your own `certificate`; the CA of workloads is `client_ca`")
        return self


class Webhook(EgressModel):
    url: Url
    secret_env: str | None = None
    secret_file: str | None = None

    @model_validator(mode="after")
    def _is_signed(self) -> Self:
        self.require_https(url=self.url)
        if bool(self.secret_env) == bool(self.secret_file):
            raise ValueError("give either `secret_env` or `secret_file`, for the key that signs each request")
        return self


def file_or_url(store: str) -> str:
    """Taken for a file's name, a mistyped database would give each broker a store, and so budgets, of its own."""
    if re.match(r"\s*(\w+\s*=|\$|postgres(ql)?(:(?!//)|//))", store, re.IGNORECASE):
        raise InputError("name a database as postgresql://user@host/database; variables and key=value are not read")
    return store


class Config(FileModel):
    trust_domain: Annotated[str, AfterValidator(_trust_domain)] = Field(
        default="broker.local", description="Agents are spiffe://<trust domain>/agent/<name>."
    )
    policy: str = Field(default="policy.yaml", min_length=1, description="Paths in this file start from its folder.")
    store: Annotated[str, AfterValidator(file_or_url)] = Field(
        default="broker.db", min_length=1, description="An SQLite file, or a postgresql:// URL."
    )
    listen: Listen = Field(default=Listen(), description="Each is host:port, or null for off. Port 0 picks a free one.")
    public: Public = Field(
        default=Public(), description="The addresses that the broker publishes, if a proxy stands in front of it."
    )
    tls: Tls = Tls()
    issuers: Issuers = Field(default=Issuers(), description="Whose tokens are accepted. See docs/identity.md.")
    console: Console = Field(default=Console(), description="See docs/console.md.")
    telemetry: Telemetry = Field(default=Telemetry(), description="See docs/telemetry.md.")
    webhook: Webhook | None = Field(
        default=None, description="Announces approvals: {url, secret_env or secret_file}. See docs/approvals.md."
    )

    audit: AuditSettings = AuditSettings()

    @model_validator(mode="after")
    def _console_has_its_issuer(self) -> Self:
        self.console.check_against(self.issuers)
        return self

    @model_validator(mode="after")
    def _plain_text_stays_on_loopback(self) -> Self:
        if self.listen.console and not is_loopback(split_address(self.listen.console)[0]):
            raise ValueError("listen.console has no TLS, so it must be on loopback; listen.http serves the console too")
        for name, address in self.listen.addresses().items():
            if not self.tls.enabled and not is_loopback(split_address(address)[0]):
                raise ValueError(f"tls.enabled is false, but listen.{name} ({address}) is not on loopback")
        return self


def commented_yaml(section: FileModel, indent: str = "") -> str:
    """The text of a config file, with each key's description above it."""
    values = section.model_dump(mode="json")
    entries = []
    for name, field in type(section).model_fields.items():
        lines = [f"{indent}# {line}" for line in textwrap.wrap(field.description or "", 110)]
        value = getattr(section, name)
        if isinstance(value, FileModel):
            lines += [f"{indent}{name}:", commented_yaml(value, indent + "  ")]
        else:
            lines.append(f"{indent}{name}: {json.dumps(values[name], ensure_ascii=False)}")
        entries.append("\n".join(lines))
    return "\n".join(entries) if indent else "\n\n".join(entries) + "\n"
