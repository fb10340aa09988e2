"""The console's one door. Every page needs a session unless it is listed as open, and every POST a token."""

import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode, urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router, request_response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from broker.config import split_address
from broker.console import approvals, operations, signin, tasks
from broker.console.links import ADDRESSES_FILE, ROOT
from broker.console.overview import Overview
from broker.console.visits import SESSION, SignedIn, Visit, status_of
from broker.core.reasons import Reason, Refusal
from broker.identity import private_files
from broker.loopback import is_loopback
from broker.service import sessions
from broker.service.runtime import Service
from broker.service.task_views import TaskViews

Page = Callable[[Any], Awaitable[Response]]

POLICY = (
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
HEADERS = {
    "content-security-policy": POLICY,
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}
ASSETS = {"console.css": "text/css", "icon.svg": "image/svg+xml"}

log = logging.getLogger("broker.console")


def open_pages(door: signin.SignIn) -> dict[str, Page]:
    return {
        "GET /sign-in": door.choices,
        "GET /link": door.show_link,
        "POST /link": door.use_link,
        "GET /oidc/start": door.leave_for_provider,
        "GET /oidc/callback": door.return_from_provider,
    }


def private_pages(service: Service) -> dict[str, Page]:
    return {
        "GET ": _home,
        "GET /": _home,
        "POST /sign-out": signin.sign_out,
        "GET /overview": Overview(service).show,
        "GET /approvals": approvals.inbox,
        "GET /approvals/{id}": approvals.show,
        "POST /approvals/{id}": approvals.decide,
        "GET /tasks": tasks.search,
        "GET /tasks/{id}": partial(tasks.show, TaskViews(service)),
        "GET /tasks/{id}/evidence": tasks.evidence,
        "POST /tasks/{id}/review": tasks.review_block,
        "POST /tasks/{id}/revoke": tasks.revoke,
        "GET /records": tasks.records,
        "GET /cards": operations.cards,
        "GET /cards/{name}": operations.card,
        "POST /cards/{name}": operations.decide_card,
        "GET /cards/mcp/{name}": operations.server,
        "POST /cards/mcp/{name}": operations.decide_definition,
        "GET /breakers": operations.breakers,
        "POST /breakers": operations.reset_breaker,
    }


@asynccontextmanager
async def edge(service: Service) -> AsyncIterator[ASGIApp]:
    door = signin.SignIn(service)

    def guarded(page: Page, *, private: bool) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            visit = Visit(service, request)
            try:
                if private:
                    person = await sessions.person_of(service, visit.cookie(SESSION))
                    if person is None:
                        return _to_sign_in(visit)
                    visit = SignedIn(service, request, person)
                if request.method == "POST":
                    await visit.read_form()
                return await page(visit)
            except Refusal as refusal:
                problem = refusal
            except ClientDisconnect:
                return Response(status_code=400)
            except Exception:
                log.exception("a console page failed")
                problem = Refusal(Reason.INTERNAL, "the broker failed; its log says why")
            if private:
                return await visit.page("problem", status_of(problem), problem=problem)
            log.warning("a sign-in was refused: %s", problem.detail)
            return await door.choices(visit, problem, status_of(problem))

        return endpoint

    routes = [Route(f"{ROOT}/static/{name}", _asset(name, kind)) for name, kind in ASSETS.items()]
    for private, pages in ((False, open_pages(door)), (True, private_pages(service))):
        for line, page in pages.items():
            method, _, path = line.partition(" ")
            routes.append(Route(ROOT + path, guarded(page, private=private), methods=[method]))
    router = Router(routes, redirect_slashes=False, default=request_response(guarded(_missing, private=True)))
    headers = [(name.encode(), value.encode()) for name, value in _headers(service).items()]

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *headers]
            await send(message)

        await router(scope, receive, send_with_headers)

    _tell_the_command_line(service)
    yield app


def _headers(service: Service) -> dict[str, str]:
    public = urlsplit(service.workspace.config.public.url or "")
    # It binds every port of the host, which on a developer's machine are other programs'.
    pins_tls = public.scheme == "https" and not is_loopback(public.hostname or "")
    return HEADERS | {"strict-transport-security": "max-age=31536000"} if pins_tls else HEADERS


async def _home(visit: SignedIn) -> Response:
    duties = visit.duties
    if not duties:
        raise Refusal(Reason.FORBIDDEN, "none of your roles is listed under `people` in the policy")
    return visit.redirect("/overview" if "auditor" in duties else "/approvals" if "approver" in duties else "/cards")


async def _missing(visit: SignedIn) -> Response:
    raise Refusal(Reason.NOT_FOUND, "there is no such page")


def _to_sign_in(visit: Visit) -> Response:
    page = visit.request.scope["path"].removeprefix(ROOT)
    if visit.request.method == "POST":  # back to the page of the form, with word that it was not acted on
        query = {"next": "/".join(page.split("/")[:3]) if page.startswith("/tasks/") else page, "unsent": "1"}
    else:
        query = {"next": page + (f"?{visit.query}" if visit.query else "")}
    return visit.redirect("/sign-in" + ("" if page == "/sign-out" else f"?{urlencode(query)}"))


def _asset(name: str, kind: str) -> Response:
    return Response((files("broker.console") / "static" / name).read_bytes(), media_type=kind)


def _tell_the_command_line(service: Service) -> None:
    workspace = service.workspace
    if any(not split_address(address)[1] for address in workspace.config.listen.addresses().values()):
        with suppress(OSError):  # a folder may be read-only
            private_files.write(workspace.folder / ADDRESSES_FILE, json.dumps(service.addresses).encode())
