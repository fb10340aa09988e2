"""Announces pending approvals, at least once, signed as the Standard Webhooks specification describes.

An announcement says who asks for what, but carries no arguments and nothing that could decide it.
"""

import asyncio
import base64
import hmac
import logging
import time
from datetime import UTC, datetime
from functools import partial

import msgspec

from broker.config import Webhook
from broker.core.approvals import Announcement, Approval
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.policy import Secret
from broker.errors import InputError
from broker.outbound.credentials import read_secret
from broker.outbound.guard import OutboundError
from broker.outbound.http import GuardedClient
lazy from broker.service.runtime import Service

AT_ONCE = 16
READ_AT_ONCE = 256
TIMEOUT_SECONDS = 10
MAX_PAUSE_MS = 5 * 60_000
MIN_KEY_BYTES = 16

log = logging.getLogger("broker.webhook")


class Announcer:
    def __init__(self, service: Service, settings: Webhook) -> None:
        self._service = service
        self._url = settings.url
        self._secret = Secret(env=settings.secret_env or "", file=settings.secret_file or "")
        try:
            self._key()
        except OutboundError as error:
            raise InputError(f"webhook: {error}") from None
        self.client = GuardedClient(settings.egress(), folder=service.workspace.folder)

    async def announce_due(self) -> None:
        after: str | None = ""
        while after is not None:
            due, after = await self._service.decide(partial(_take_due, after=after))
            await asyncio.gather(*(self._send(approval_id, body) for approval_id, body in due))

    async def _send(self, approval_id: str, body: bytes) -> None:
        sent_at = str(int(time.time()))
        try:
            signature = hmac.digest(self._key(), f"{approval_id}.{sent_at}.".encode() + body, "sha256")
            headers = {
                "content-type": "application/json",
                "webhook-id": approval_id,
                "webhook-timestamp": sent_at,
                "webhook-signature": "v1," + base64.b64encode(signature).decode(),
            }
            async with self.client.request("POST", self._url, body, headers, timeout_s=TIMEOUT_SECONDS) as response:
                if response.status >= 400:
                    raise OutboundError(f"HTTP {response.status}")
        except OutboundError as error:
            log.warning("approval %s was not announced, and will be tried again: %s", approval_id, error)
        else:
            await self._service.store.run(lambda ledger: ledger.delete(Announcement, approval_id))

    def _key(self) -> bytes:
        secret = read_secret(self._secret, self._service.workspace.folder)
        try:
            key = base64.b64decode(secret[6:], padded=False) if secret.startswith("whsec_") else secret.encode()
        except ValueError:
            raise OutboundError("a secret that begins with whsec_ must go on in base64") from None
        if len(key) < MIN_KEY_BYTES:
            raise OutboundError(f"the secret must have at least {MIN_KEY_BYTES} bytes")
        return key


def _take_due(ledger: Ledger, authority: Authority, after: str) -> tuple[list[tuple[str, bytes]], str | None]:
    """The next few, and where to go on if there may be more.

    Each is put off before it is sent, so that other brokers leave it alone and a crash loses nothing.
    """
    rows = ledger.scan(Announcement, after=after, limit=READ_AT_ONCE)
    due = [row for row in rows if row.next_try_at <= ledger.now][:AT_ONCE]
    last = due[-1].id if len(due) == AT_ONCE else rows[-1].id if len(rows) == READ_AT_ONCE else None
    for row in due:
        row.next_try_at = ledger.now + min(MAX_PAUSE_MS, (TIMEOUT_SECONDS + 2) * 1000 << min(row.tries, 8))
        row.tries += 1
        ledger.put(row)
    return [(row.id, _body(ledger, authority, ledger.need(Approval, row.id))) for row in due], last


def _body(ledger: Ledger, authority: Authority, approval: Approval) -> bytes:
    chain = Chain.load(ledger, authority, approval.grant)
    data = {
        "approval_id": approval.id,
        "trace_id": chain.task.id,
        "tenant": chain.task.user.tenant,
        "user": chain.task.user.id,
        "chain": chain.agents,
        "action": approval.action,
        "why": approval.why,
        "risks": approval.risks,
        "expires_at": datetime.fromtimestamp(approval.expires_at / 1000, UTC),
    }
    asked_at = datetime.fromtimestamp(approval.created_at / 1000, UTC)
    return msgspec.json.encode({"type": "approval.requested", "timestamp": asked_at, "data": data})
