"""MCP on standard input and output, for desktop and coding clients: a broker of their own, or a way to a shared one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mcp import types
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from broker.core import mcp_pins
from broker.core.mcp import Server
from broker.core.reasons import Reason, Refusal
from broker.core.remote import Credential, Egress, Secret
from broker.errors import InputError
from broker.files import unknown
from broker.gate.credentials import Credentials
from broker.mcp import front
from broker.mcp.channel import Json
from broker.mcp.gateway import CALL_ID_KEY, Gateway
from broker.mcp.http_channel import RequestRefused
from broker.mcp.notices import Notices
from broker.mcp.upstream import Connection, Upstream, describe, log, plain
from broker.outbound.credentials import read_secret
from broker.outbound.guard import OutboundError
from broker.protocol.extension import USER_HEADER
from broker.service.runtime import Service
from broker.service.standing import Caller
from broker.workspace import Workspace

_ANYWHERE = ("0.0.0.0/0", "::/0")  # the user typed this address
_LONGEST_CALL_S = 24 * 3600  # the broker has the real time-outs


class Source(NamedTuple):
    answer: front.Answer
    notices: Notices


async def serve(opening: AbstractAsyncContextManager[Source]) -> None:
    """Until the client closes our input."""
    following: asyncio.Task[None] | None = None

    async def answer(context: front.Context, params: Json) -> Json:
        nonlocal following
        if following is None and context.protocol_version not in MODERN_PROTOCOL_VERSIONS:  # it does not subscribe
            following = asyncio.create_task(source.notices.follow("", begun, partial(tell, context.session)))
            await has_begun.wait()  # or a change just after this request could be missed
        return await source.answer(context, params)

    async def begun() -> None:
        has_begun.set()

    async def tell(session: ServerSession) -> None:
        await session.send_tool_list_changed()
        await session.send_prompt_list_changed()

    has_begun = asyncio.Event()
    async with opening as source, stdio_server() as (reading, writing):
        server = front.server(answer, source.notices)
        try:
            await server.run(reading, writing, server.create_initialization_options())
        finally:
            if following:
                following.cancel()


@asynccontextmanager
async def embedded(workspace: Workspace, agent: str, user_token: Secret | None) -> AsyncIterator[Source]:
    async with Service.running(workspace, workspace.policy_path) as service:
        entries = {name: each for name, each in service.policy.agents.items() if each.entry}
        if not agent and len(entries) != 1:
            raise InputError("give --agent: the policy does not have exactly one entry agent")
        if (agent := agent or next(iter(entries))) not in entries:
            raise InputError(unknown("entry agent", agent, entries))
        if not (user_token or entries[agent].acts_as):
            raise InputError(f"{agent} has no `acts_as` in the policy, so it needs --user-token-file")

        async def answer(context: front.Context, params: Json) -> Json:
            try:
                token = read_secret(user_token, Path()) if user_token else ""
            except OutboundError as error:
                log.warning("--user-token-file: %s", error)  # the client is shown only the reason
                raise Refusal(Reason.INVALID_USER, str(error)) from None
            return await front.answer_from(gateway, Caller(agent, user_token=token), context, params)

        async with Gateway.running(service) as gateway:
            yield Source(answer, Notices(lambda: service.decide(mcp_pins.edition)))


@asynccontextmanager
async def relayed(url: str, credentials: Credentials, user_token: Secret | None) -> AsyncIterator[Source]:
    credential = Credential(
        bearer=Secret(file=str(credentials.token_path)) if credentials.token_path else None,
        api_key=user_token,
        api_key_header=USER_HEADER,
        certificate_file=str(credentials.certificate_path or ""),
        key_file=str(credentials.key_path or ""),
    )
    egress = Egress(True, _ANYWHERE, str(credentials.ca_path or ""))
    broker = Upstream(Server(name="broker", url=url, credential=credential, egress=egress), Path())

    async def answer(context: front.Context, params: Json) -> Json:
        meta = {key: value for key, value in (params.get("_meta") or {}).items() if key in (CALL_ID_KEY, "traceparent")}
        request = types.client_request_adapter.validate_python(
            {"method": context.method, "params": params | {"_meta": meta}}
        )

        async def forward(connection: Connection) -> Json:
            with front.progress_to(context) as report:
                result = plain(await connection.session.send_request(request, _AnyResult, progress_callback=report))
            return {key: value for key, value in result.items() if key != "_meta"}

        try:
            return await broker.ask(forward, _LONGEST_CALL_S)
        except RequestRefused as error:
            raise Refusal(Reason.TOO_LARGE, str(error), hint="The broker would not take this request.") from None
        except (OutboundError, ValidationError, TimeoutError) as error:
            log.warning("%s: %s", url, describe(error))
            raise Refusal(Reason.UNAVAILABLE, hint=f"The broker did not answer: {describe(error)}.") from None

    async def edition() -> int:
        with suppress(OutboundError):
            await broker.connected()  # which subscribes to its notices
        return broker.changes

    try:
        yield Source(answer, Notices(edition))
    finally:
        await broker.close()


class _AnyResult(BaseModel, extra="allow"):
    """The session has already checked it against the protocol."""
