"""The `audit` section of broker.yaml."""

from typing import Self

from pydantic import Field, field_serializer, model_validator

from broker.files import DurationMs, Fault, FileModel
from broker.policy.remote import CredentialModel, EgressModel, File, Url


class Witness(EgressModel):
    """Somewhere outside the broker that keeps its checkpoints."""

    folder: File | None = None
    url: Url | None = None
    credential: CredentialModel | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if bool(self.folder) == bool(self.url):
            raise Fault((), "give either `folder` or `url`")
        self.require_https(url=self.url)
        return self


class AuditSettings(FileModel):
    witnesses: tuple[Witness, ...] = Field(
        default=(), description="Where checkpoints go: each is {folder: PATH} or {url: URL}. See docs/audit.md."
    )
    witness_every: DurationMs = Field(default=60_000, description="How often, while there are new records.")
    retention: DurationMs | None = Field(
        default=None, description="Erase a task's text this long after it closes, such as 90d. null keeps it."
    )

    @field_serializer("witness_every", "retention")
    def _as_duration(self, milliseconds: int | None) -> str | None:
        if milliseconds is None:
            return None
        return f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"
