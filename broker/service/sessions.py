"""Console sessions. They are rows in the store, so that any broker serves them and signing out ends them everywhere."""

import re
import secrets
from typing import NamedTuple

from broker.core import disabled
from broker.core.jsontext import digest
from broker.core.ledger import Ledger, Row
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.identity.issuer import LOCAL_ISSUER
from broker.service.runtime import Service

SWEPT_AT_ONCE = 64
_LINE = "\0\0browsers"  # anyone can send a cookie, so these must not take the places of operators
_COOKIE = re.compile(r"[0-9]{16}\.[A-Za-z0-9_-]{43}")


class Voucher(NamedTuple):
    """A verified link or ID token. It opens one session."""

    person: Person
    issuer: str
    nonce: str
    expires_at: int
    local_kid: str = ""


class Session(Row, kw_only=True):
    """Its ID is its expiry, so that the old ones come first, and a digest: the store never holds the cookie."""

    kind = "session:"
    person: Person
    issuer: str
    local_kid: str = ""


class Spent(Row, kw_only=True):
    kind = "voucher:"


async def begin(service: Service, voucher: Voucher) -> str:
    """Returns the secret for the browser to keep."""
    person, secret = voucher.person, secrets.token_urlsafe(32)

    def redeem(ledger: Ledger) -> str:
        spent = Spent(id=_row_id(f"{_time(voucher.expires_at)}.{voucher.nonce}"))
        if ledger.now >= voucher.expires_at or ledger.get(Spent, spent.id):
            raise Refusal(Reason.UNAUTHENTICATED, "this sign-in has been used, or has expired")
        disabled.require_person(ledger, person)
        _sweep(ledger)
        cookie = f"{_time(ledger.now + service.workspace.config.console.session)}.{secret}"
        ledger.put(spent)
        ledger.put(Session(id=_row_id(cookie), person=person, issuer=voucher.issuer, local_kid=voucher.local_kid))
        facts = {"by": person.id, "by_roles": person.roles, "issuer": voucher.issuer}
        ledger.record_system(Kind.SIGNED_IN, facts, tenant=person.tenant)
        return cookie

    return await service.store.run(redeem, _LINE)


async def person_of(service: Service, cookie: str) -> Person | None:
    def find(ledger: Ledger) -> Session | None:
        session = ledger.get(Session, _row_id(cookie))
        is_live = session and _time(ledger.now) < session.id[:16] and not disabled.covers(ledger, session.person)
        return session if is_live else None

    session = await service.store.run(find, _LINE) if _COOKIE.fullmatch(cookie) else None
    return session.person if session and _still_trusted(service, session) else None


async def end(service: Service, cookie: str) -> None:
    if _COOKIE.fullmatch(cookie):
        await service.store.run(lambda ledger: ledger.delete(Session, _row_id(cookie)), _LINE)


def _still_trusted(service: Service, session: Session) -> bool:
    workspace = service.workspace
    if session.issuer == LOCAL_ISSUER:
        key = workspace.keyring("issuer").public(session.local_kid)
        return key is not None and "people" in workspace.config.issuers.local
    return any(issuer.issuer == session.issuer for issuer in workspace.config.issuers.people)


def _sweep(ledger: Ledger) -> None:
    long_ago = _time(ledger.now - 3_600_000)  # another broker's clock may be behind
    for row_type in (Session, Spent):
        for row in ledger.scan(row_type, limit=SWEPT_AT_ONCE):
            if row.id < long_ago:
                ledger.delete(row_type, row.id)


def _time(milliseconds: int) -> str:
    return f"{milliseconds:016}"


def _row_id(secret: str) -> str:
    return f"{secret[:16]}:{digest(secret.encode())}"
