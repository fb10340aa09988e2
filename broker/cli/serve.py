"""`broker serve`."""

import asyncio
import gc
import signal
import sys

from broker.cli.options import DEFAULT_DIR, DirOption
from broker.cli.output import JsonOption, command_group, print_json
from broker.console.links import console_url
from broker.eventloop import new_event_loop
from broker.server import serving
from broker.service.runtime import Service
from broker.telemetry.logs import log_records, logging_to_standard_error
from broker.workspace import Workspace

app = command_group("Run the broker.")


@app.command()
def serve(folder: DirOption = DEFAULT_DIR, as_json: JsonOption = False) -> None:
    """Run the broker until SIGTERM or Ctrl-C, and then finish the requests under way.

    The first line of output gives the addresses, once they accept connections. The policy file is reloaded when it
    changes; a faulty one is reported and leaves the old in force.
    """
    workspace = Workspace.open(folder)
    with logging_to_standard_error(workspace.config.telemetry), asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_serve(workspace, as_json))


async def _serve(workspace: Workspace, as_json: bool) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with Service.running(workspace, workspace.policy_path) as service, serving(service) as bound:
        service.store.listeners.append(log_records)
        gc.freeze()  # so that collections do not walk every imported module
        if as_json:
            print_json({"listening": bound})
        else:
            print("Listening: " + ", ".join(f"{name} on {address}" for name, address in bound.items()))
            if bound.keys() & {"http", "console"}:
                print(f"Console: {console_url(workspace, bound)} (`broker console` prints a link to sign in)")
        sys.stdout.flush()
        await stop.wait()
