"""Doing an admitted call at its server, and saying truly how it ended."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from mcp import MCPError, types
from pydantic import ValidationError

from broker.core.mcp import Served
from broker.core.outcomes import How
from broker.core.policy import Tool
from broker.core.reasons import Reason, Refusal
from broker.mcp import progress
from broker.mcp.catalog import Watched
from broker.mcp.channel import Json
from broker.mcp.http_channel import RequestRefused
from broker.mcp.results import text_block
from broker.mcp.upstream import Connection, describe, plain
from broker.outbound.guard import OutboundError

MAX_ROUNDS = 10
ROUND_PAUSE_S = 0.05  # longer each time
_NOT_STARTED = (
    types.PARSE_ERROR,
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)
_MAY_HAVE_HAPPENED = "It may or may not have been done."


class Ending(NamedTuple):
    how: How
    answer: Json | Refusal
    server_failed: bool | None = False
    secrets: Sequence[str] = ()


class Client:
    """Whoever waits for one call."""

    def __init__(self, report: progress.Report | None) -> None:
        self.report = report
        self.has_cancelled = False
        self.waits_on: asyncio.Task[Any] | None = None  # only while at the server: a decision is never interrupted

    def cancel(self) -> None:
        self.has_cancelled = True
        if self.waits_on:
            self.waits_on.cancel()


def cancelled(*, started: bool) -> Ending:
    """A server need not stop when it is told to, and does not say whether it did."""
    return Ending(
        "cancelled" if started else "failed", Refusal(Reason.CANCELLED, "the client cancelled the call"), None
    )


class Invocation(NamedTuple):
    tool: Tool
    served: Served
    pinned: str  # the hash of the definition that the call was admitted under
    args: Json
    meta: Any


async def invoke(server: Watched, call: Invocation, client: Client) -> Ending:
    timeout_ms, started = call.tool.timeout_ms or 0, False

    async def ask(connection: Connection) -> Ending:
        nonlocal started
        await server.require_serving(connection, call.served, call.pinned)
        started = True
        return await _ask(call, client.report, connection)

    client.waits_on = asyncio.current_task()
    try:
        return await server.upstream.ask(ask, timeout_ms / 1000)
    except asyncio.CancelledError:
        if not (client.has_cancelled and client.waits_on) or client.waits_on.uncancel():
            raise
        return cancelled(started=started)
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
    finally:
        client.waits_on = None


def invalid_result(problem: str) -> Refusal:
    return Refusal(Reason.INVALID_RESULT, problem, hint="The tool ran, but its result was withheld.")


async def _ask(call: Invocation, report: progress.Report | None, connection: Connection) -> Ending:
    tool, served, _, args, meta = call
    session, known, state = connection.session, set(await connection.channel.secrets()), None

    async def secrets() -> list[str]:
        """An OAuth token may have been renewed on the way. A failure to renew it must not pass for the call's."""
        with suppress(OutboundError):
            known.update(await connection.channel.secrets())
        return list(known)

    ask: Any = partial(session.get_prompt if served.kind == "prompt" else session.call_tool, served.name, args)
    if served.kind == "resources":
        ask = partial(session.read_resource, args["uri"])
    elif report and served.kind == "tool":
        # What `redact` hides is known only from the result, and no message is checked against `result`.
        is_free_text = not tool.redact and tool.result is None
        ask = partial(ask, progress_callback=progress.screened(report, secrets if is_free_text else None))
    for round in range(MAX_ROUNDS):
        try:
            result = await ask(meta=meta, request_state=state, allow_input_required=True)
        except MCPError as error:
            how: How = "failed" if error.code in _NOT_STARTED and not round else "unknown"
            return Ending(how, {"content": [text_block(error.message)], "isError": True}, False, await secrets())
        except OutboundError as error:
            if round:  # whether or not this one was sent, an earlier one was
                raise OutboundError(str(error)) from None
            raise
        if not isinstance(result, types.InputRequiredResult):
            answer = plain(result)
            return Ending("unknown" if answer.get("isError") else "done", answer, False, await secrets())
        if result.input_requests:
            break
        state = result.request_state  # it only asks to be asked again
        await asyncio.sleep(ROUND_PAUSE_S * round)
    hint = "The tool's server asked for more input, which the gateway does not give."
    return Ending("unknown", Refusal(Reason.INPUT_REQUIRED, "the server asked for sampling, roots or input", hint=hint))
