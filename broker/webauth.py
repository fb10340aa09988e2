"""Who is calling one of the HTTP gateways."""

from starlette.types import Scope

from broker.core.reasons import Reason, Refusal
from broker.protocol import extension
from broker.service.runtime import Service
from broker.service.standing import Caller

_GRANT, _USER = extension.GRANT_HEADER.lower().encode(), extension.USER_HEADER.lower().encode()


def headers_of(scope: Scope) -> dict[bytes, str]:
    """A repeated header becomes a list, which no credential is: it fails, and neither copy wins."""
    pairs = scope["headers"]
    headers = {name: value.decode("latin-1") for name, value in pairs}
    if len(headers) < len(pairs):
        copies: dict[bytes, list[bytes]] = {}
        for name, value in pairs:
            copies.setdefault(name, []).append(value)
        headers = {name: b",".join(values).decode("latin-1") for name, values in copies.items()}
    return headers


def client_certificate(scope: Scope) -> bytes | None:
    """The PEM certificate that TLS verified against the workloads' CA, if the client sent one."""
    certificate: bytes | None = scope["state"].get("client_certificate")
    return certificate


async def caller_of(service: Service, scope: Scope, headers: dict[bytes, str]) -> Caller:
    """The workload is authenticated here, by its token or else its certificate. Raises Refusal."""
    scheme, _, token = headers.get(b"authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        agent = await service.authenticator.workload_from_token(service.policy, token.strip())
    elif not scheme and (certificate := client_certificate(scope)):
        agent = service.authenticator.workload_from_certificate(service.policy, certificate)
    else:
        hint = "Send a workload's token as `Authorization: Bearer`, or its client certificate."
        raise Refusal(Reason.UNAUTHENTICATED, "no workload credential", hint=hint)
    return Caller(agent, headers.get(_GRANT, ""), headers.get(_USER, ""), headers.get(b"traceparent", "")[:256])
