"""An HTTP client for servers that we do not trust: HTTPS, no redirects or cookies, checked addresses, capped reads."""

import asyncio
import os
import re
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

from broker.core.remote import Credential, Egress
from broker.identity import client_tls
from broker.outbound.connections import Address, Pool, explained
from broker.outbound.credentials import Credentials
from broker.outbound.exchanges import Response
from broker.outbound.guard import Blocked, OutboundError, check_address, proxy_for, written_address

_LINE_END = re.compile(rb"\r\n|\r|\n")


class GuardedClient:
    """One peer's connections and credential. Use it on one event loop, and `close` it."""

    def __init__(
        self,
        egress: Egress,
        credential: Credential | None = None,
        *,
        folder: Path = Path(),
        resolver: AbstractResolver | None = None,
    ) -> None:
        """Relative file names in the settings start from `folder`."""
        self.folder = folder
        self.egress = egress
        self.credential = credential or Credential()
        self.credentials = Credentials(self.credential, folder, self._post_form)
        self._resolver = resolver
        self._pools: dict[str, Pool] = {}
        self._address = lru_cache(maxsize=64)(self._find_address)

    def request(
        self,
        method: str,
        url: str | URL,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        timeout_s: float | None,
        authenticate: bool = True,
    ) -> AbstractAsyncContextManager[Response]:
        """`timeout_s` covers reading the response too. Raises OutboundError, for faults while reading as well."""
        return _Request(self._send(method, url, body, headers or {}, timeout_s, authenticate))

    async def fetch(self, url: str, limit: int, *, timeout_s: float = 15, authenticate: bool = False) -> bytes:
        async with self.request("GET", url, timeout_s=timeout_s, authenticate=authenticate) as response:
            if response.status != 200:
                raise OutboundError(f"HTTP {response.status}")
            return await read_body(response, limit)

    async def addresses(self, host: str, port: int, *, encrypted: bool, proxied: bool) -> list[str]:
        """The allowed addresses of a host, for connections that `open_socket` does not see."""
        try:
            if written := written_address(host):  # a machine without IPv6 does not resolve an IPv6 address
                found = [written]
            else:
                resolver = self._resolver or aiohttp.ThreadedResolver()
                found = [entry["host"] for entry in await resolver.resolve(host, port, socket.AF_UNSPEC)]
        except (OSError, UnicodeError) as error:
            if proxied:
                return []  # behind a proxy there is often no outside DNS
            raise OutboundError(f"cannot resolve {host}: {error}", sent=False) from None
        try:
            for address in found:
                check_address(address, self.egress, encrypted=encrypted)
        except Blocked as error:
            raise OutboundError(str(error), sent=False) from None
        return found

    async def close(self) -> None:
        await asyncio.gather(*(pool.connector.close() for pool in self._pools.values()))

    async def _send(
        self,
        method: str,
        url: str | URL,
        body: bytes | None,
        headers: Mapping[str, str],
        timeout_s: float | None,
        authenticate: bool,
    ) -> Response:
        address, may_renew, may_repeat = self._address(url), authenticate and self.credential.oauth, method == "GET"
        if address.proxy:
            await self.addresses(address.url.raw_host or "", address.url.port or 443, encrypted=True, proxied=True)
        while True:
            secret = await self.credentials.headers() if authenticate else {}
            try:
                response = await address.ask(method, {**headers, **secret}, body, timeout_s)
            except OSError as error:
                if may_repeat and isinstance(error, ConnectionError):
                    may_repeat = False  # the server may have closed an idle connection just then
                    continue
                raise explained(error) from None
            if response.status == 401 and may_renew:
                # The peer did nothing with a request that it turned away, so a fresh token may repeat it.
                response.close()
                self.credentials.forget(secret)
                may_renew = False
            elif 300 <= response.status < 400:
                response.close()
                raise OutboundError(f"HTTP {response.status}: redirects are not followed")
            else:
                return response

    def _find_address(self, url: str | URL) -> Address:
        try:
            target = URL(url)
            (target.raw_host or "").encode("idna")  # as the resolver will, which fails on an empty or long label
        except ValueError as error:
            raise OutboundError(f"not a URL: {error}", sent=False) from None
        if not target.raw_host or target.user is not None or target.password is not None:
            raise OutboundError("a URL needs a host, and no user name or password", sent=False)
        if target.scheme != "https" and not (target.scheme == "http" and self.egress.allow_loopback):
            raise OutboundError("only HTTPS is allowed, or HTTP to loopback with allow_loopback", sent=False)
        proxy = proxy_for(target.raw_host) if target.scheme == "https" else None
        kind = "proxy" if proxy else target.scheme
        if kind not in self._pools:
            self._pools[kind] = self._new_pool(kind)
        try:
            return Address(target, self._pools[kind], proxy)
        except ValueError:  # its text would show the proxy's password
            raise OutboundError("HTTPS_PROXY is not a URL", sent=False) from None

    def _new_pool(self, kind: str) -> Pool:
        def open_socket(address_info: Any) -> socket.socket:
            family, socket_type, protocol, _, address = address_info
            if kind != "proxy":  # the operator chose the proxy, and it is usually on a private network
                check_address(address[0], self.egress, encrypted=kind == "https")
            return socket.socket(family, socket_type, protocol)

        return Pool(
            ssl=True if kind == "http" else self._tls,
            resolver=self._resolver,
            socket_factory=open_socket,
            limit=0,  # callers bound their own work; a queue here would let long streams starve short requests
        )

    @property
    def tls_files(self) -> tuple[str | None, str | None, str | None]:
        """The authorities to trust, if not the system's; our certificate; its key."""
        credential = self.credential
        names = self.egress.ca_file, credential.certificate_file, credential.key_file or credential.certificate_file
        authorities, certificate, key = (str(self.folder / name) if name else None for name in names)
        return authorities or os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE"), certificate, key

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        authorities, certificate, key = self.tls_files
        try:
            context = client_tls.trusting(authorities)
            if certificate:
                context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            files = ", ".join(filter(None, self.tls_files))
            raise OutboundError(f"cannot load {files}: {error}", sent=False) from None
        return context

    async def _post_form(self, url: str, form: bytes, headers: dict[str, str], limit: int) -> tuple[int, bytes]:
        async with self.request("POST", url, form, headers, timeout_s=15, authenticate=False) as response:
            return response.status, await read_body(response, limit)


class _Request:
    def __init__(self, sending: Awaitable[Response]) -> None:
        self._sending = sending

    async def __aenter__(self) -> Response:
        self._response = await self._sending
        return self._response

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._response.close()
        if isinstance(error, OSError):
            raise explained(error) from None


async def read_body(response: Response, limit: int) -> bytes:
    chunks, size = [], 0
    while chunk := await response.read():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise OutboundError(f"the answer is larger than {limit} bytes")
    return b"".join(chunks)


async def read_events(response: Response, limit: int) -> AsyncIterator[bytes]:
    """The data of each server-sent event, of at most `limit` bytes."""
    data: list[bytes] = []
    unfinished: list[bytes] = []
    size, ended_in_cr = 0, False
    while chunk := await response.read():
        *lines, rest = _LINE_END.split(chunk.removeprefix(b"\n") if ended_in_cr else chunk)
        ended_in_cr = chunk.endswith(b"\r")
        for end in lines:
            line = b"".join((*unfinished, end))
            unfinished.clear()
            size += len(end) + 1
            if size > limit:
                break
            if not line:
                if any(data):
                    yield b"\n".join(data)
                data, size = [], 0
            elif (field := line.removeprefix(b"\xef\xbb\xbf")).startswith(b"data:"):
                data.append(field[5:].removeprefix(b" "))
        unfinished.append(rest)
        if (size := size + len(rest)) > limit:
            raise OutboundError(f"an event is larger than {limit} bytes")
