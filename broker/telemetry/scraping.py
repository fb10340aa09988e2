"""GET /metrics. Metrics name the policy's agents and tools and span all tenants, so they are not for just anyone."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from broker.core import disabled
from broker.core.people import require_all_tenants
from broker.core.policy import Secret
from broker.core.reasons import Reason, Refusal
from broker.service.runtime import Service
from broker.telemetry.metrics import Metrics
from broker.telemetry.workers import of_all_workers

PATH = "/metrics"
CONTENT_TYPE = "text/plain; version=0.0.4"


@asynccontextmanager
async def edge(service: Service) -> AsyncIterator[ASGIApp]:
    metrics = Metrics(service)

    async def scrape(request: Request) -> Response:
        try:
            await _admit(service, request.headers.get("authorization", ""))
        except Refusal as refusal:
            if refusal.reason is not Reason.UNAUTHENTICATED:
                return PlainTextResponse(refusal.detail, 403 if refusal.reason is Reason.FORBIDDEN else 503)
            hint = "Send the token from `broker token metrics` as `Authorization: Bearer`."
            return PlainTextResponse(hint, 401, {"www-authenticate": "Bearer"})
        return Response(await read(), media_type=CONTENT_TYPE, headers={"cache-control": "no-store"})

    async with of_all_workers(service.worker, metrics.text) as read:
        yield Route(PATH, scrape)


async def _admit(service: Service, authorization: str) -> None:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise Refusal(Reason.UNAUTHENTICATED)
    with suppress(Refusal):  # there is none until somebody makes one
        expected = service.read_secret(Secret(file=service.workspace.config.telemetry.metrics_token_file))
        if hmac.compare_digest(token.strip().encode(), expected.encode()):
            return
    person = await service.authenticator.person(token.strip())
    require_all_tenants(service.policy, person, "/metrics")
    await service.store.run(lambda ledger: disabled.require_person(ledger, person))
