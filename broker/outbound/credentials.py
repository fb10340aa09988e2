"""The headers that prove the broker to a peer. They come from the operator's settings, never from a card."""

import asyncio
import base64
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import quote_plus, urlencode

import msgspec

from broker.core.policy import Secret
from broker.core.remote import Credential, OAuthClient
from broker.outbound.guard import OutboundError
from broker.text import bare_token

MAX_TOKEN_RESPONSE_BYTES = 64 * 1024
REREAD_AFTER_S = 5  # a secret that was rotated on disk is picked up this soon
RETRY_AFTER_S = 1  # so that a queue of requests does not hammer a token endpoint that is down
MIN_CONCEALED_CHARS = 12  # a shorter one could be an ordinary word of an answer
_OAUTH_ERRORS = {
    "invalid_client": "invalid_client: check `client_id` and the secret, or try `secret_in_body`",
    "invalid_scope": "invalid_scope: check `scopes`",
    "invalid_target": "invalid_target: check `resource`, or set `send_resource: false`",
    **{code: code for code in ("invalid_request", "invalid_grant", "unauthorized_client", "unsupported_grant_type")},
}

PostForm = Callable[[str, bytes, dict[str, str], int], Awaitable[tuple[int, bytes]]]


class _Token(msgspec.Struct):
    access_token: str
    token_type: str = "bearer"
    expires_in: float | None = None


def read_secret(secret: Secret, folder: Path) -> str:
    source, path = f"${secret.env}" if secret.env else secret.file, folder / os.path.expanduser(secret.file)
    try:
        text = os.environ.get(secret.env, "") if secret.env else path.read_text("utf-8")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
        raise OutboundError(f"cannot read the credential in {source}: {cause}", sent=False) from None
    value = bare_token(text)  # a variable that was filled from a file has the file's mark too
    if not value or not value.isprintable():
        raise OutboundError(f"the credential in {source} is missing, or is not one line of text", sent=False)
    return value


def _oauth_error(answer: bytes) -> str:
    """Only a code that the RFCs define: the rest of the answer may quote our secret."""
    return next((f" ({advice})" for code, advice in _OAUTH_ERRORS.items() if f'"{code}"'.encode() in answer), "")


def _spellings(header_values: list[str]) -> set[bytes]:
    secrets = [value.removeprefix("Bearer ") for value in header_values]
    long_enough = [secret.encode() for secret in secrets if len(secret) >= MIN_CONCEALED_CHARS]
    return {*long_enough, *(secret.replace(b"/", b"\\/") for secret in long_enough)}  # some JSON writers escape slashes


class Credentials:
    def __init__(self, credential: Credential, folder: Path, post_form: PostForm) -> None:
        self._folder = folder
        self._credential = credential
        self._post_form = post_form
        self._cached: dict[str, str] | OutboundError = {}
        self._fresh_until = 0.0
        self._renewing = asyncio.Lock()
        self._spellings: set[bytes] = set()

    async def headers(self) -> dict[str, str]:
        if time.monotonic() >= self._fresh_until:
            async with self._renewing:
                if time.monotonic() >= self._fresh_until:
                    await self._renew()
        if isinstance(self._cached, OutboundError):
            raise OutboundError(str(self._cached), sent=False)
        return self._cached

    def forget(self, rejected: dict[str, str]) -> None:
        if rejected is self._cached:
            self._fresh_until = 0

    def concealed(self, answer: bytes) -> bytes:
        """Servers quote a key in their errors. The length stays, so protobuf still parses."""
        for secret in self._spellings:
            answer = answer.replace(secret, b"*" * len(secret))
        return answer

    async def _renew(self) -> None:
        credential, headers, lifetime_s = self._credential, {}, float(REREAD_AFTER_S)
        try:
            if credential.api_key:
                headers[credential.api_key_header] = read_secret(credential.api_key, self._folder)
            if credential.bearer:
                bearer = read_secret(credential.bearer, self._folder).removeprefix("Bearer ")  # as vendors show it
                headers["Authorization"] = f"Bearer {bearer}"
            if credential.oauth:
                token = await self._new_token(credential.oauth)
                headers["Authorization"] = f"Bearer {token.access_token}"
                stated_s = 300 if token.expires_in is None else token.expires_in
                lifetime_s = max(stated_s / 2, stated_s - 60)
            # Requests that are under way carry the ones before.
            earlier = self._cached if isinstance(self._cached, dict) else {}
            self._cached, self._spellings = headers, _spellings([*earlier.values(), *headers.values()])
        except OutboundError as error:
            self._cached, lifetime_s = error, RETRY_AFTER_S
        self._fresh_until = time.monotonic() + lifetime_s

    async def _new_token(self, client: OAuthClient) -> _Token:
        """RFC 6749 section 4.4, with RFC 8707's `resource`, so that the token is of no use at another service."""
        resource = client.resource if client.send_resource else ""
        form = {"grant_type": "client_credentials", "resource": resource, "scope": " ".join(client.scopes)}
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        secret = read_secret(client.client_secret, self._folder) if client.client_secret else ""
        if secret and not client.secret_in_body:
            pair = f"{quote_plus(client.client_id)}:{quote_plus(secret)}"
            headers["Authorization"] = "Basic " + base64.b64encode(pair.encode()).decode()
        else:
            form |= {"client_id": client.client_id, "client_secret": secret}
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        try:
            status, answer = await self._post_form(client.token_url, body, headers, MAX_TOKEN_RESPONSE_BYTES)
            if status != 200:
                raise OutboundError(f"HTTP {status}{_oauth_error(answer)}")
            token = msgspec.json.decode(answer, type=_Token, strict=False)
            if token.token_type.lower() != "bearer" or not (token.access_token and token.access_token.isprintable()):
                raise OutboundError("the answer is no bearer token")
        except (OutboundError, ValueError) as error:
            raise OutboundError(f"no token from {client.token_url}: {error}") from None
        return token
