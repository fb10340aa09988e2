"""Speaks A2A to a remote agent over HTTP: 1.x on JSON-RPC and HTTP+JSON, and 0.3 on JSON-RPC."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, suppress
from urllib.parse import quote

import msgspec
from yarl import URL

from broker.cards.reading import Endpoint
from broker.core import strictjson
from broker.outbound.exchanges import Response
from broker.outbound.guard import OutboundError, Throttled
from broker.outbound.http import GuardedClient, read_body, read_events
from broker.outbound.peers import Exchange, checked_answer, invalid_answer
from broker.protocol import legacy, messages
from broker.protocol.faults import Fault, peer_fault
from broker.protocol.messages import MAX_MESSAGE_BYTES, Malformed
from broker.protocol.schema import Json

_encode = msgspec.json.Encoder().encode


class HttpPeer:
    def __init__(self, client: GuardedClient, endpoint: Endpoint) -> None:
        self._client = client
        self._endpoint = endpoint
        self._legacy = endpoint.version == "0.3"
        self._rest = endpoint.binding == "HTTP+JSON"
        self._extensions_header = "X-A2A-Extensions" if self._legacy else "A2A-Extensions"
        self._headers = {"Content-Type": "application/json", "A2A-Version": endpoint.version}

    async def call(self, exchange: Exchange) -> Json:
        async with self._request(exchange, "application/json") as response:
            exchange.activated = response.header(self._extensions_header)
            return self._read(exchange, response.status, await read_body(response, MAX_MESSAGE_BYTES))

    async def events(self, exchange: Exchange) -> AsyncGenerator[Json]:
        async with self._request(exchange, "text/event-stream") as response:
            exchange.activated = response.header(self._extensions_header)
            if response.content_type != "text/event-stream":  # an error before the first event is plain JSON
                yield self._read(exchange, response.status, await read_body(response, MAX_MESSAGE_BYTES))
                return
            async for data in read_events(response, MAX_MESSAGE_BYTES):
                yield self._read(exchange, response.status, data)

    async def close(self) -> None:
        """The connections are the client's."""

    def _request(self, exchange: Exchange, accept: str) -> AbstractAsyncContextManager[Response]:
        headers = {**self._headers, **exchange.headers, "Accept": accept}
        if exchange.extensions:
            headers[self._extensions_header] = ",".join(exchange.extensions)
        verb, url, body = self._as_rest(exchange) if self._rest else self._as_jsonrpc(exchange)
        return self._client.request(verb, url, body, headers, timeout_s=exchange.timeout_s)

    def _as_jsonrpc(self, exchange: Exchange) -> tuple[str, str | URL, bytes | None]:
        method, params = exchange.method, exchange.params
        if self._legacy:
            method, params = legacy.METHOD_NAMES[method], legacy.write_request(params)
        elif self._endpoint.tenant:
            params = {**params, "tenant": self._endpoint.tenant}
        return "POST", self._endpoint.url, _encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    def _as_rest(self, exchange: Exchange) -> tuple[str, str | URL, bytes | None]:
        params, tenant = exchange.params, self._endpoint.tenant
        verb, path = messages.REST_ROUTES[exchange.method]
        path = path.format(id=quote(params.get("id", ""), safe=""))
        try:
            base = URL(self._endpoint.url)
            prefix = base.raw_path.rstrip("/") + (f"/{quote(tenant, safe='')}" if tenant else "")
            url = base.with_path(prefix + path, encoded=True, keep_query=True)
        except ValueError as error:
            raise OutboundError(f"not a URL: {error}", sent=False) from None
        if verb == "GET":
            return verb, url.extend_query({name: value for name, value in params.items() if name != "id"}), None
        return verb, url, _encode(params)

    def _read(self, exchange: Exchange, status: int, raw: bytes) -> Json:
        raw = self._client.credentials.concealed(raw)
        if status != 200:
            if status == 429 and exchange.method == messages.GET:
                raise Throttled("HTTP 429")
            fault = None
            with suppress(ValueError, AttributeError):
                fault = peer_fault(strictjson.parse(raw, MAX_MESSAGE_BYTES).get("error"))
            # 401 and 403 are about our credential, whatever the body blames.
            raise fault if fault and status not in (401, 403) else OutboundError(f"HTTP {status}")
        try:
            body = strictjson.parse(raw, MAX_MESSAGE_BYTES)
            if not isinstance(body, dict):
                raise Malformed("expected an object")
            if body.get("error") is not None:
                raise peer_fault(body["error"]) or Fault("INTERNAL_ERROR")
            result = body if self._rest else body.get("result")
            if self._legacy and exchange.method != messages.EXTENDED_CARD:
                result = legacy.read_result(exchange.method, result)
            return checked_answer(exchange.method, result)
        except (Malformed, strictjson.BadJson) as error:
            raise invalid_answer(error) from None
