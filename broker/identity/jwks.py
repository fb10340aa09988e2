"""An outside issuer's public keys: fetched once, shared by all who wait, and refreshed as the issuer rotates them."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jwt import PyJWK

from broker.config.issuers import Issuer
from broker.core.reasons import Reason, Refusal
from broker.files import read_file
from broker.identity.discovery import MAX_BYTES, json_object, talking_to
from broker.public_keys import Usable, read_key_set

FRESH_SECONDS = 300  # then the keys are fetched again, behind the requests that use them
STALE_SECONDS = 3600  # the longest that keys are used without hearing from their issuer
RETRY_SECONDS = 5  # between fetches, however many unknown key ids arrive

log = logging.getLogger(__name__)


class KeySet:
    def __init__(self, issuer: Issuer, locate: Callable[[str], Path]) -> None:
        self._issuer = issuer
        self._locate = locate
        self._keys: list[PyJWK] = []
        self._fetched = self._tried = -math.inf
        self._failed = False
        self.answered_at = ""  # the Date header of the last answer, by which to compare clocks
        self._refreshing: asyncio.Task[None] | None = None

    async def find(self, kid: str | None, algorithm: str) -> list[PyJWK]:
        """The keys that may have signed such a token. Raises Refusal(unavailable) if that cannot be known."""
        now = time.monotonic()
        keys = self._matching(kid, algorithm)
        wanted = not keys or now - self._fetched > FRESH_SECONDS
        if wanted and not self._refreshing and now - self._tried >= RETRY_SECONDS:
            self._refreshing = asyncio.create_task(self._refresh())
        if not keys and self._refreshing:
            await asyncio.shield(self._refreshing)  # one caller's deadline must not end everyone's fetch
            keys = self._matching(kid, algorithm)
        if not keys and self._failed:
            raise Refusal(Reason.UNAVAILABLE, "the keys of the token's issuer cannot be fetched")
        return keys

    async def aclose(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
            await asyncio.wait([self._refreshing])

    async def fetch(self) -> Usable:
        """Ask the issuer now. Raises ValueError with the cause."""
        return read_key_set(await self._document(), self._issuer.algorithms)

    def _matching(self, kid: str | None, algorithm: str) -> list[PyJWK]:
        if time.monotonic() - self._fetched > STALE_SECONDS:
            return []
        return [key for key in self._keys if key.algorithm_name == algorithm and kid in (key.key_id, None)]

    async def _refresh(self) -> None:
        try:
            self._failed = True
            usable = await self.fetch()
            self._keys = [key for variants in usable.keys for key in variants]
            if not self._keys:
                log.warning("%s has no key to verify with: %s", self._issuer.issuer, usable.why_none)
            self._fetched, self._failed = time.monotonic(), False
        except ValueError as error:
            log.warning("cannot fetch the keys of %s: %s", self._issuer.issuer, error)
        finally:
            self._tried, self._refreshing = time.monotonic(), None

    async def _document(self) -> dict[str, Any]:
        issuer = self._issuer
        if issuer.jwks_file:
            path = self._locate(issuer.jwks_file)
            return json_object(await asyncio.to_thread(read_file, path, MAX_BYTES), str(path))
        async with talking_to(issuer, self._locate) as server:
            document = await server.ask(issuer.jwks_url or server.endpoint(await server.discover(), "jwks_uri"))
        self.answered_at = server.answered_at
        return document
