"""One request to the console: its cookies, its form, and the page that answers it."""

import asyncio
import hmac
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from broker.console.links import ROOT, public_origin
from broker.console.rendering import templates
from broker.core.people import tenant_scope
from broker.core.policy import Duty
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.service.runtime import Service

SESSION = "broker-session"
MAX_FIELDS = 1000
FORM_SECONDS = 30
DUTIES: tuple[Duty, ...] = ("approver", "auditor", "operator")
_STATUSES = {
    Reason.UNAUTHENTICATED: 401,
    Reason.FORBIDDEN: 403,
    Reason.NOT_FOUND: 404,
    Reason.APPROVAL_CLOSED: 409,
    Reason.CARD_NOT_APPROVED: 409,
    Reason.TOO_LARGE: 413,
    Reason.INTERNAL: 500,
    Reason.OVERLOADED: 503,
    Reason.UNAVAILABLE: 503,
}


def status_of(refusal: Refusal) -> int:
    return _STATUSES.get(refusal.reason, 400)


class Visit:
    """A stranger's, unless it is a `SignedIn`."""

    bound_to = "broker-visitor"  # the cookie that its forms are tied to
    max_form_bytes = 16 * 1024

    def __init__(self, service: Service, request: Request) -> None:
        self.service, self.request = service, request
        self.query, self.path = request.query_params, request.path_params
        self.form: dict[str, str] = {}
        self._own_origin = f"{request.scope['scheme']}://{request.headers.get('host', '')}".lower()
        self.origin = public_origin(service.workspace.config) or self._own_origin
        self._secure = "https" in (request.scope["scheme"], self.origin.partition(":")[0])

    def cookie(self, name: str) -> str:
        return self.request.cookies.get(self._cookie_name(name), "")

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> None:
        # Lax, so that a link in a chat message opens its approval. No GET changes anything.
        # A browser gives a cookie to every port of a host, so on loopback the path keeps it from other programs' logs.
        path = "/" if self._secure else ROOT
        response.set_cookie(
            self._cookie_name(name), value, seconds, path=path, secure=self._secure, httponly=True, samesite="lax"
        )

    def csrf_token(self, cookie: str) -> str:
        return hmac.digest(self.service.workspace.secret("console-csrf"), cookie.encode(), "sha256").hex()

    async def read_form(self) -> None:
        """Raises Refusal unless the form came from one of our own pages, in this browser."""
        headers, cookie = self.request.headers, self.cookie(self.bound_to)
        foreign = Refusal(Reason.FORBIDDEN, "this form is out of date, or not the console's own: reload the page")
        if not cookie or headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise foreign
        if headers.get("origin", self.origin).lower() not in (self.origin, self._own_origin):
            raise foreign
        try:
            self.form = dict(parse_qsl((await self._body()).decode(), errors="strict", max_num_fields=MAX_FIELDS))
        except ValueError, TimeoutError:
            raise Refusal(Reason.INVALID_REQUEST, "the form cannot be read") from None
        if not hmac.compare_digest(self.form.get("csrf", "").encode(), self.csrf_token(cookie).encode()):
            raise foreign

    async def page(self, name: str, status: int = 200, **values: Any) -> Response:
        values = self._frame() | values
        template = templates.get_template(f"{name}.html")
        return HTMLResponse(await asyncio.to_thread(template.render, values), status)

    def redirect(self, path: str) -> Response:
        return RedirectResponse(ROOT + path, 303)

    def _frame(self) -> dict[str, Any]:
        return {"now": self.service.store.clock(), "person": None, "problem": None}

    def _cookie_name(self, name: str) -> str:
        return f"__Host-{name}" if self._secure else name

    async def _body(self) -> bytes:
        body = bytearray()
        async with asyncio.timeout(FORM_SECONDS):
            async for chunk in self.request.stream():
                body += chunk
                if len(body) > self.max_form_bytes:
                    raise Refusal(Reason.TOO_LARGE, f"the form is larger than {self.max_form_bytes} bytes")
        return bytes(body)


class SignedIn(Visit):
    bound_to = SESSION
    max_form_bytes = 4 * 1024 * 1024

    def __init__(self, service: Service, request: Request, person: Person) -> None:
        super().__init__(service, request)
        self.person = person

    @property
    def duties(self) -> dict[Duty, str | None]:
        """Each with its tenant, or None for all. For showing links and buttons only: the use cases decide."""
        held = {}
        for duty in DUTIES:
            with suppress(Refusal):
                held[duty] = tenant_scope(self.service.policy, self.person, duty)
        return held

    def _frame(self) -> dict[str, Any]:
        return super()._frame() | {
            "person": self.person,
            "duties": self.duties,
            "csrf": self.csrf_token(self.cookie(SESSION)),
            "section": self.request.scope["path"].removeprefix(f"{ROOT}/").partition("/")[0],
        }
