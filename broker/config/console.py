"""The `console` section of broker.yaml."""

from typing import Annotated

from pydantic import Field, PlainSerializer

from broker.config.issuers import Issuers, Text, Texts
from broker.files import DurationMs, FileModel

HOUR_MS = 3_600_000


class Oidc(FileModel):
    issuer: Text
    client_id: Text
    client_secret_env: Text | None = None  # with neither, the console is a public client
    client_secret_file: Text | None = None
    scopes: Texts = ("openid", "profile", "email")


class Console(FileModel):
    session: Annotated[DurationMs, PlainSerializer(lambda ms: f"{ms // 1000}s"), Field(ge=1000, le=24 * HOUR_MS)] = (
        Field(default=HOUR_MS, description="How long a sign-in lasts. Roles are read when it begins.")
    )
    oidc: Oidc | None = Field(
        default=None,
        description="Single sign-on, such as {issuer: https://id.acme.example, client_id: broker-console}.",
    )

    def check_against(self, issuers: Issuers) -> None:
        """ID tokens come in by the same door as every person's token."""
        oidc = self.oidc
        if oidc and not any(each.issuer == oidc.issuer and oidc.client_id in each.audience for each in issuers.people):
            raise ValueError(f"console.oidc needs {oidc.issuer} in issuers.people, with the audience {oidc.client_id}")
