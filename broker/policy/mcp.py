"""The `mcp_servers` section, and a tool's `mcp` key."""

from typing import Annotated, Any, Self

from msgspec.structs import replace
from pydantic import BeforeValidator, Field, model_validator

from broker.core.mcp import Served, Server
from broker.core.remote import Credential
from broker.files import DurationMs, Fault
from broker.policy.arguments import AbsolutePath
from broker.policy.fields import Name, SecretModel, Section, VariableName, given
from broker.policy.remote import CredentialModel, EgressModel, Url
from broker.policy.sandbox import SandboxModel, Text

_ONLY_WITH = {
    "url": ("credential", "allow_loopback", "allow_networks", "ca_file"),
    "command": ("cwd", "env", "secrets", "sandbox"),
}


class ServerModel(EgressModel):
    owner: Name
    """Who answers for this server."""
    source: str = ""
    """Where it comes from, such as a package or a repository."""
    version: str = ""
    scopes: tuple[Name, ...] = ()
    """What its credential may do. With OAuth, the broker asks for just these."""
    url: Url | None = None
    credential: CredentialModel = CredentialModel()
    command: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    """The program, then each argument."""
    cwd: AbsolutePath | None = None
    """By default, an empty folder."""
    env: dict[VariableName, Text] = Field(default_factory=dict)
    secrets: dict[VariableName, SecretModel] = Field(default_factory=dict)
    """Variables whose values the broker reads when it starts the server."""
    sandbox: SandboxModel | None = None
    start_timeout: DurationMs | None = None
    recheck: DurationMs | None = None
    """A call reads the server's definitions again if they are older than this."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either `url` or `command`")
        for needed, keys in _ONLY_WITH.items():
            for key in self.model_fields_set.intersection(() if getattr(self, needed) else keys):
                raise Fault((key,), f"is for a server with `{needed}`")
        oauth = self.credential.oauth
        self.require_https(url=self.url, credential=oauth.token_url if oauth else None)
        if oauth and oauth.scopes:
            raise Fault(("credential", "oauth", "scopes"), "give these as the server's own `scopes`")
        if self.sandbox and self.cwd:
            raise Fault(("cwd",), "a server in the sandbox starts in its `workspace`")
        return self

    def _credential(self) -> Credential:
        credential = self.credential.build()
        if not (oauth := credential.oauth):
            return credential
        resource = oauth.resource or (self.url or "").partition("#")[0]
        return replace(credential, oauth=replace(oauth, resource=resource, scopes=self.scopes))

    def build(self, name: str) -> Server:
        return Server(
            name=name,
            credential=self._credential(),
            egress=self.egress(),
            secrets={variable: secret.build() for variable, secret in self.secrets.items()},
            sandbox=self.sandbox.settings() if self.sandbox else None,
            **given(self, "owner", "source", "version", "scopes", "url", "command", "cwd", "env"),
            **given(self, start_timeout_ms="start_timeout", recheck_ms="recheck"),
        )


class ServedModel(Section):
    server: str
    tool: Name | None = None
    """Its name on the server, if that is not its name here."""
    prompt: Name | None = None
    """It is this prompt, and not a tool."""
    resources: bool = False
    """It stands for reading the server's resources. Its one argument is `uri`."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.tool, self.prompt, self.resources))) > 1:
            raise ValueError("give only one of `tool`, `prompt` and `resources`")
        return self

    def build(self, name: str) -> Served:
        if self.resources:
            return Served(self.server, "resources", "")
        return Served(self.server, "prompt" if self.prompt else "tool", self.prompt or self.tool or name)


def _named_server(value: Any) -> Any:
    return {"server": value} if isinstance(value, str) else value


ServedField = Annotated[ServedModel, BeforeValidator(_named_server, json_schema_input_type=str | ServedModel)]
