"""A server that the broker runs itself: one JSON message a line, and an environment that holds only what is its own."""

import asyncio
import codecs
import contextlib
import logging
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Self

import msgspec
from mcp.client.stdio import get_default_environment

from broker.core.mcp import Server
from broker.core.reasons import Refusal
from broker.core.redaction import masked
from broker.errors import InputError
from broker.mcp.channel import MAX_MESSAGE_BYTES, Channel, Envelope, Json, Message, cancellation, encode, parse
from broker.outbound.credentials import read_secret
from broker.outbound.guard import OutboundError
from broker.sandbox import SandboxUnavailable, isolation_fault
from broker.sandbox.jail import Jail
from broker.sandbox.layout import keeping_out
from broker.text import visible

GRACE_S = 1  # after closing a server's input, and again after asking it to end
_LOG_TAIL_BYTES = 2000

log = logging.getLogger("broker.mcp")


class _Child:
    """A server's process, confined or not. Its methods block."""

    def __init__(self, server: Server, folder: Path, env: dict[str, str]) -> None:
        self._name, self._jail = server.name, None
        if server.sandbox is None:
            self._empty = tempfile.TemporaryDirectory(prefix="mcp-", ignore_cleanup_errors=True)
            pipe, env = subprocess.PIPE, get_default_environment() | env
            self.process = subprocess.Popen(
                server.command,
                0,
                None,
                pipe,
                pipe,
                pipe,
                cwd=server.cwd or self._empty.name,
                env=env,
                start_new_session=True,
            )
        elif (fault := isolation_fault()) is not None:
            raise SandboxUnavailable(fault)
        else:
            self._jail = Jail(keeping_out(server.sandbox, folder), server.command, env, {})
            self.process = self._jail.process

    def end(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(GRACE_S)
        if self._jail:
            self._jail.close()
            if self._jail.exceeded:
                log.warning("MCP server %s was stopped at its limit on %s", self._name, self._jail.exceeded)
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(self.process.pid, signal.SIGTERM)
                self.process.wait(GRACE_S)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self._empty.cleanup()


class StdioChannel(Channel):
    _child: _Child
    _input: asyncio.WriteTransport

    def __init__(self, server: Server, folder: Path, on_change: Callable[[], None]) -> None:
        super().__init__(on_change)
        self._server = server
        self._folder = folder
        self._secrets = {name: read_secret(secret, folder) for name, secret in server.secrets.items()}
        self._waiting: dict[int | str | None, asyncio.Future[Message | OutboundError]] = {}
        self._pipes: list[asyncio.BaseTransport] = []
        self._readers: list[asyncio.Task[None]] = []
        self._log_tail = b""

    async def start(self) -> Self:
        try:
            self._child = await asyncio.to_thread(_Child, self._server, self._folder, self._server.env | self._secrets)
        except (OSError, Refusal, InputError) as error:
            raise OutboundError(f"cannot start {self._server.command[0]}: {error}", sent=False) from None
        process = self._child.process
        assert process.stdin and process.stdout and process.stderr
        self._input, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, process.stdin)
        self._pipes.append(self._input)
        output, errors = await self._reader(process.stdout), await self._reader(process.stderr)
        self._readers = [asyncio.create_task(self._read_messages(output)), asyncio.create_task(self._read_log(errors))]
        return self

    async def _reader(self, pipe: IO[bytes]) -> asyncio.StreamReader:
        reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        self._pipes.append((await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe))[0])
        return reader

    async def _read_messages(self, output: asyncio.StreamReader) -> None:
        cause = "the server has stopped"
        try:
            while line := (await output.readline()).removeprefix(codecs.BOM_UTF8):
                if line.lstrip().startswith(b"{") and b'"jsonrpc"' in line:  # some servers print banners and logs
                    await self._take(line)
                await asyncio.sleep(0)  # a flood of lines must not hold the loop
        except ValueError:
            cause = f"the answer is larger than {MAX_MESSAGE_BYTES} bytes"
        except OutboundError as error:
            cause = str(error)
        finally:
            self.is_open = False
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_result(OutboundError(cause))

    async def _take(self, line: bytes) -> None:
        """A broken message fails only the request that it answers, if that can be told: others share this server."""
        said: Message | OutboundError
        try:
            envelope: Envelope = (said := parse(line))
        except OutboundError as error:
            try:  # half an escaped pair, as from text that was cut short, would stop this parser too
                envelope, said = msgspec.json.decode(line.replace(b"\\ud", b"\\u0"), type=Envelope), error
            except ValueError, RecursionError:
                raise error from None
        if envelope.method is None:
            if (answer := self._waiting.get(envelope.id)) and not answer.done():
                answer.set_result(said)
        elif isinstance(said, Message):
            await self._hear(said, {})

    async def _read_log(self, errors: asyncio.StreamReader) -> None:
        while chunk := await errors.read(65536):
            self._log_tail = (self._log_tail + chunk)[-2 * _LOG_TAIL_BYTES :]

    async def _exchange(self, request: Json, headers: Mapping[str, str]) -> Message:
        await self._send(request, headers)
        waiting = self._waiting[request["id"]] = asyncio.get_running_loop().create_future()
        try:
            answer: Message | OutboundError = await waiting
        except asyncio.CancelledError:
            if request["method"] != "initialize":  # which may not be cancelled
                with contextlib.suppress(OutboundError):
                    await self._send(cancellation(request), headers)
            raise
        finally:
            del self._waiting[request["id"]]
        if isinstance(answer, OutboundError):
            raise answer
        return answer

    async def _send(self, message: Json, headers: Mapping[str, str]) -> None:
        if not self.is_open or self._input.is_closing() or self._input.get_write_buffer_size() > MAX_MESSAGE_BYTES:
            raise OutboundError("the server is not reading", sent=False)
        self._input.write(encode(message) + b"\n")

    async def listen(self, version: str) -> None:
        """Its output is always being read."""

    async def secrets(self) -> list[str]:
        return list(self._secrets.values())

    async def close(self) -> None:
        failed, self.is_open = not self.is_open, False
        self._input.close()
        await asyncio.to_thread(self._child.end)
        for pipe in self._pipes:
            pipe.close()
        await asyncio.wait(self._readers)
        if failed and (tail := self._log_tail.decode(errors="replace")):
            tail = masked(tail, (), await self.secrets())
            log.warning("MCP server %s last wrote: %s", self._server.name, visible(tail[-_LOG_TAIL_BYTES:].strip()))
