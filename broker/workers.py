"""Several broker processes behind the same ports. The kernel spreads connections over them."""

import asyncio
import logging
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from broker.config import split_address, with_port
from broker.errors import InputError
from broker.service.worker import Worker
from broker.workspace import Workspace

RESTART_PAUSE_SECONDS = 1

log = logging.getLogger("broker")


@asynccontextmanager
async def supervising(workspace: Workspace, count: int) -> AsyncIterator[dict[str, str]]:
    """Gives the addresses once every worker listens. A worker that dies is replaced. Leaving the block drains all."""
    if sys.platform != "linux":
        raise InputError("--workers needs Linux, which spreads connections over processes; run several brokers instead")
    wanted = workspace.config.listen.addresses()
    if not workspace.config.tls.enabled:
        wanted.pop("mtls", None)
    async with AsyncExitStack() as stack:
        bound = {
            name: with_port(address, stack.enter_context(_reserve(address)).getsockname()[1])
            for name, address in wanted.items()
        }
        sockets = stack.enter_context(TemporaryDirectory(prefix="broker-"))
        workers = [_Process(workspace.folder, Worker(number, bound, sockets)) for number in range(count)]
        stack.push_async_callback(lambda: asyncio.gather(*(worker.stop() for worker in workers)))
        # One goes first, so that a fault in the folder is reported once.
        if not await workers[0].start() or not all(await asyncio.gather(*(each.start() for each in workers[1:]))):
            raise InputError("a worker could not start; its own message says why")
        for worker in workers:
            stack.callback(asyncio.create_task(worker.keep_running()).cancel)
        yield bound


def _reserve(address: str) -> socket.socket:
    """Workers share a port with anyone who asks to, so first make sure that nobody has it."""
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            place = probe.getsockname()
        holder = socket.socket(family)
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            holder.setsockopt(socket.SOL_SOCKET, option, 1)
        holder.bind(place)
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}. `listen` in broker.yaml sets it") from None
    return holder


class _Process:
    """It stops when its standard input closes, so it does not outlive a supervisor that was killed."""

    def __init__(self, folder: Path, worker: Worker) -> None:
        self._arguments = ["serve", "--dir", str(folder), "--json", "--worker", msgspec.json.encode(worker).decode()]
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> bool:
        pipe = asyncio.subprocess.PIPE
        # In a session of its own, so that Ctrl-C reaches only the supervisor, which then stops it.
        # With -P, so that nothing is imported from the current folder.
        self._process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", "broker", *self._arguments, stdin=pipe, stdout=pipe, start_new_session=True
        )
        return bool(self._process.stdout and b'"listening"' in await self._process.stdout.readline())

    async def keep_running(self) -> None:
        while self._process:
            log.error("a worker ended with status %s, and is being replaced", await self._process.wait())
            await asyncio.sleep(RESTART_PAUSE_SECONDS)
            try:
                await self.start()
            except OSError as error:  # such as the lack of memory that ended it
                log.error("cannot start a worker: %s", error)

    async def stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            await self._process.wait()
