"""Talks to an outside issuer: small JSON answers, soon, with no redirects."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

lazy import httpx

from broker.config.issuers import Issuer, key_url
from broker.core import strictjson
from broker.identity import client_tls

TIMEOUT_SECONDS = 5
MAX_BYTES = 1024 * 1024


class Conversation:
    def __init__(self, issuer: Issuer, client: httpx.AsyncClient) -> None:
        self._issuer, self._client = issuer, client
        self.answered_at = ""  # the Date header of the last answer, by which to compare clocks

    async def discover(self) -> dict[str, Any]:
        name = self._issuer.issuer
        discovered = await self.ask(key_url(name).rstrip("/") + "/.well-known/openid-configuration")
        if discovered.get("issuer") != name:
            raise ValueError(f"its discovery document names the issuer {discovered.get('issuer')!r}")
        return discovered

    def endpoint(self, discovered: dict[str, Any], name: str) -> str:
        url = key_url(str(discovered.get(name)))
        if self._issuer.issuer.startswith("https:") and not url.startswith("https:"):
            raise ValueError("its discovery document points from https to plain http")
        return url

    async def ask(self, url: str, method: str = "GET", **options: Any) -> dict[str, Any]:
        # Raw bytes, since a compressed body could grow past the limit before it is counted.
        async with self._client.stream(method, url, headers={"accept-encoding": "identity"}, **options) as response:
            if response.status_code != 200:
                raise ValueError(f"{url} answered {response.status_code}")
            self.answered_at = "" if "age" in response.headers else response.headers.get("date", "")
            body = bytearray()
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise ValueError(f"{url} sent more than {MAX_BYTES} bytes")
        return json_object(bytes(body), url)


@asynccontextmanager
async def talking_to(issuer: Issuer, locate: Callable[[str], Path]) -> AsyncIterator[Conversation]:
    """Whatever goes wrong in the block is raised as ValueError, with the cause."""

    def client() -> httpx.AsyncClient:
        # Plain http is for loopback, and must not take a detour through a proxy.
        trust_env = (issuer.jwks_url or issuer.issuer).startswith("https:")
        if not issuer.ca:
            public = client_tls.tolerant(httpx.create_ssl_context(trust_env=trust_env))
            return httpx.AsyncClient(verify=public, trust_env=trust_env)
        try:
            return httpx.AsyncClient(verify=client_tls.trusting(locate(issuer.ca)), trust_env=trust_env)
        except OSError as error:
            raise ValueError(f"cannot load {issuer.ca} as PEM certificates in UTF-8: {error.strerror}") from None

    try:
        # Loading the trusted roots takes long enough to stall other requests.
        async with asyncio.timeout(TIMEOUT_SECONDS), await asyncio.to_thread(client) as opened:
            yield Conversation(issuer, opened)
    except (OSError, httpx.HTTPError, httpx.InvalidURL) as error:
        raise ValueError(str(error) or type(error).__name__) from None


def json_object(content: bytes, source: str) -> dict[str, Any]:
    try:
        document = strictjson.parse(content, MAX_BYTES)
    except strictjson.BadJson as error:
        raise ValueError(f"{source}: {error}") from None
    if not isinstance(document, dict):
        raise ValueError(f"{source}: not a JSON object")
    return document
