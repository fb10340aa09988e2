"""The `telemetry` section of broker.yaml."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from broker.files import FileModel

_AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


def _traces_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
        raise ValueError("expected a URL such as http://localhost:4318; credentials go in OTEL_EXPORTER_OTLP_HEADERS")
    return parts.geturl().rstrip("/").removesuffix("/v1/traces") + "/v1/traces"


class Telemetry(FileModel):
    otlp_endpoint: Annotated[str, AfterValidator(_traces_url)] | None = Field(
        default=None,
        description="Where spans go, by OTLP over HTTP. With null and no OTEL_EXPORTER_OTLP_ENDPOINT, none are made.",
    )
    sample: float = Field(default=1.0, ge=0, le=1, description="The share of tasks that get spans.")
    metrics_token_file: str = Field(
        default="keys/metrics.token", min_length=1, description="Opens /metrics. `broker token metrics` creates it."
    )
    log_format: Annotated[Literal["auto", "json", "text"], _AnyCase] = Field(
        default="auto", description="json, text, or auto: text on a terminal only."
    )
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _AnyCase] = Field(
        default="info", description="debug also logs every call and delegation."
    )
