"""Signing in and out."""

import re
import secrets

from starlette.responses import RedirectResponse, Response

from broker.console import links, oidc
from broker.console.visits import SESSION, SignedIn, Visit
from broker.core.reasons import Reason, Refusal
from broker.service import sessions
from broker.service.runtime import Service

FLOW = "broker-flow"
_OWN_PAGE = re.compile(r"(/\w[\w.-]*)+(\?[\w%&=+.-]*)?", re.ASCII)
MAX_DESTINATION_CHARS = 1000


class SignIn:
    def __init__(self, service: Service) -> None:
        settings = service.workspace.config.console.oidc
        self._provider = oidc.Provider(service, settings) if settings else None

    async def choices(self, visit: Visit, problem: Refusal | None = None, status: int = 200) -> Response:
        return await visit.page(
            "sign_in",
            status,
            problem=problem,
            oidc=self._provider is not None,
            links="people" in visit.service.workspace.config.issuers.local,
            destination=_destination(visit),
            unsent="unsent" in visit.query,
        )

    async def show_link(self, visit: Visit) -> Response:
        """Only asks. Chat and mail programs fetch the links that they see, and must not use one up."""
        token = visit.query.get("token", "")
        invited = links.read_link(visit.service.workspace, token).person
        cookie = visit.cookie(visit.bound_to) or secrets.token_urlsafe(32)
        response = await visit.page("link", invited=invited, token=token, csrf=visit.csrf_token(cookie))
        visit.set_cookie(response, visit.bound_to, cookie, 24 * 3600)
        return response

    async def use_link(self, visit: Visit) -> Response:
        return await _enter(visit, links.read_link(visit.service.workspace, visit.form.get("token", "")), "/")

    async def leave_for_provider(self, visit: Visit) -> Response:
        url, cookie = await self._configured().start(f"{visit.origin}{links.ROOT}/oidc/callback", _destination(visit))
        response = RedirectResponse(url, 303)
        visit.set_cookie(response, FLOW, cookie, oidc.FLOW_SECONDS)
        return response

    async def return_from_provider(self, visit: Visit) -> Response:
        response = await _enter(visit, *await self._configured().finish(visit.cookie(FLOW), visit.query))
        visit.set_cookie(response, FLOW, "", 0)
        return response

    def _configured(self) -> oidc.Provider:
        if self._provider is None:
            raise Refusal(Reason.NOT_FOUND, "single sign-on is not set up: see `console.oidc` in broker.yaml")
        return self._provider


async def sign_out(visit: SignedIn) -> Response:
    await sessions.end(visit.service, visit.cookie(SESSION))
    response = visit.redirect("/sign-in")
    visit.set_cookie(response, SESSION, "", 0)
    return response


async def _enter(visit: Visit, voucher: sessions.Voucher, destination: str) -> Response:
    cookie = await sessions.begin(visit.service, voucher)
    if earlier := visit.cookie(SESSION):
        await sessions.end(visit.service, earlier)
    response = visit.redirect(destination)
    visit.set_cookie(response, SESSION, cookie, visit.service.workspace.config.console.session // 1000)
    return response


def _destination(visit: Visit) -> str:
    wanted = visit.query.get("next", "")
    return wanted if len(wanted) <= MAX_DESTINATION_CHARS and _OWN_PAGE.fullmatch(wanted) else "/"
