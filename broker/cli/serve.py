"""`broker serve`."""

import asyncio
import gc
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Annotated

import msgspec
import typer

from broker.cli.options import DEFAULT_DIR, DirOption
from broker.cli.output import JsonOption, command_group, print_json
from broker.console.links import console_url
from broker.eventloop import new_event_loop
from broker.service.worker import Worker
from broker.telemetry.logs import log_records, logging_to_standard_error
from broker.workers import supervising
from broker.workspace import Workspace
lazy from broker.server import serving
lazy from broker.service.runtime import Service

app = command_group("Run the broker.")


@app.command()
def serve(
    folder: DirOption = DEFAULT_DIR,
    workers: Annotated[
        int, typer.Option(min=1, max=64, envvar="BROKER_WORKERS", help="Processes behind the same ports. Linux only.")
    ] = 1,
    worker: Annotated[str, typer.Option(hidden=True)] = "",
    as_json: JsonOption = False,
) -> None:
    """Run the broker until SIGTERM or Ctrl-C, and then finish the requests under way.

    The first line of output gives the addresses, once they accept connections. The policy file is reloaded when it
    changes; a faulty one is reported and leaves the old in force.
    """
    workspace = Workspace.open(folder)
    part = msgspec.json.decode(worker, type=Worker) if worker else None
    listening = supervising(workspace, workers) if workers > 1 and not part else _one_broker(workspace, part)
    with logging_to_standard_error(workspace.config.telemetry), asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_serve(workspace, listening, as_json, supervised=bool(part)))


@asynccontextmanager
async def _one_broker(workspace: Workspace, worker: Worker | None) -> AsyncIterator[dict[str, str]]:
    async with Service.running(workspace, workspace.policy_path) as service:
        service.worker = worker
        service.store.listeners.append(log_records)
        async with serving(service) as bound:
            gc.freeze()  # so that collections do not walk every imported module
            gc.set_threshold(20_000)  # by default they come so often that they find most requests still under way
            yield bound


async def _serve(
    workspace: Workspace, listening: AbstractAsyncContextManager[dict[str, str]], as_json: bool, *, supervised: bool
) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    if supervised:  # nothing is ever written there, so this means that it has closed
        loop.add_reader(sys.stdin, stop.set)
    async with listening as bound:
        if as_json:
            print_json({"listening": bound})
        else:
            print("Listening: " + ", ".join(f"{name} on {address}" for name, address in bound.items()))
            if bound.keys() & {"http", "console"}:
                print(f"Console: {console_url(workspace, bound)} (`broker console` prints a link to sign in)")
        sys.stdout.flush()
        await stop.wait()
        if supervised:
            loop.remove_reader(sys.stdin)
