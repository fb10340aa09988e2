"""Doing an admitted call at its server, and saying truly how it ended."""

import asyncio
from functools import partial
from typing import Any, NamedTuple

from mcp import MCPError, types
from pydantic import ValidationError

from broker.core.mcp import Served
from broker.core.outcomes import How
from broker.core.reasons import Reason, Refusal
from broker.mcp.catalog import Watched
from broker.mcp.channel import Json
from broker.mcp.http_channel import RequestRefused
from broker.mcp.results import text_block
from broker.mcp.upstream import Connection, describe, plain
from broker.outbound.guard import OutboundError

MAX_ROUNDS = 10
_NOT_STARTED = (types.PARSE_ERROR, types.INVALID_REQUEST, types.METHOD_NOT_FOUND, types.INVALID_PARAMS)
_MAY_HAVE_HAPPENED = "It may or may not have been done."


class Ending(NamedTuple):
    how: How
    answer: Json | Refusal
    server_failed: bool | None = False
    secrets: tuple[str, ...] = ()


async def invoke(server: Watched, served: Served, pinned: str, args: Json, meta: Json, timeout_ms: int) -> Ending:
    """`pinned` is the hash of the definition that the call was admitted under."""

    async def ask(connection: Connection) -> Ending:
        await server.require_serving(connection, served, pinned)
        return await _ask(served, args, meta, connection)

    try:
        return await server.upstream.ask(ask, timeout_ms / 1000)
    except Refusal as refusal:
        return Ending("failed", refusal, None)
    except RequestRefused as error:  # it says nothing of the server's health, or any caller could trip the breaker
        hint = "The tool's server would not take these arguments, which may be too large. Nothing was done."
        return Ending("failed", Refusal(Reason.INVALID_ARGUMENTS, str(error), hint=hint), None)
    except TimeoutError:
        hint = f"The tool took too long. {_MAY_HAVE_HAPPENED}"
        return Ending("timed_out", Refusal(Reason.TOOL_TIMEOUT, f"no answer in {timeout_ms} ms", hint=hint), True)
    except OutboundError as error:
        hint = f"The tool's server failed. {_MAY_HAVE_HAPPENED if error.sent else 'Nothing was done.'}"
        return Ending("unknown" if error.sent else "failed", Refusal(Reason.PEER_FAILED, str(error), hint=hint), True)
    except ValidationError as error:
        return Ending("invalid_result", invalid_result(describe(error)), True)


def invalid_result(problem: str) -> Refusal:
    return Refusal(Reason.INVALID_RESULT, problem, hint="The tool ran, but its result was withheld.")


async def _ask(served: Served, args: Json, meta: Any, connection: Connection) -> Ending:
    session, secrets, state = connection.session, await connection.channel.secrets(), None
    ask: Any = partial(session.get_prompt if served.kind == "prompt" else session.call_tool, served.name, args)
    if served.kind == "resources":
        ask = partial(session.read_resource, args["uri"])
    for round in range(MAX_ROUNDS):
        try:
            result = await ask(meta=meta, request_state=state, allow_input_required=True)
        except MCPError as error:
            how: How = "failed" if error.code in _NOT_STARTED and not round else "unknown"
            return Ending(how, {"content": [text_block(error.message)], "isError": True}, False, tuple(secrets))
        if not isinstance(result, types.InputRequiredResult):
            answer = plain(result)
            # An OAuth token may have been renewed on the way.
            known = tuple({*secrets, *await connection.channel.secrets()})
            return Ending("unknown" if answer.get("isError") else "done", answer, False, known)
        if result.input_requests:
            break
        state = result.request_state  # it only asks to be asked again
        await asyncio.sleep(0.05 * round)
    hint = "The tool's server asked for more input, which the gateway does not give."
    return Ending("unknown", Refusal(Reason.INPUT_REQUIRED, "the server asked for sampling, roots or input", hint=hint))
