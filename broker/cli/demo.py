"""`broker demo`."""

import os
import shlex
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from broker.audit.drawing import tree_lines
from broker.cli.output import JsonOption, command_group, print_json
from broker.demo.narrator import Narrator
from broker.demo.stage import set_up
from broker.demo.story import Story

app = command_group("Run Acme's agents against a real broker.")


@app.command()
def demo(
    kept: Annotated[Path | None, typer.Option("--dir", help="Keep the working folder here.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run one request across Acme's agents and a vendor, and then attack them. Needs no key and no network."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the child processes are stopped
    os.environ |= dict.fromkeys(("no_proxy", "NO_PROXY", "no_grpc_proxy"), "127.0.0.1")
    narrator = Narrator(quiet=as_json)
    narrator.plain("Acme's assistant, behind a trust broker")
    narrator.aside(
        "The broker, mutual TLS, the five agent processes and their tools are real.",
        "Acme is invented, and its agents are scripted: no model runs, so token counts are made up.",
    )
    with ExitStack() as stack:
        folder = kept or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="broker-demo-")))
        stage = stack.enter_context(set_up(folder))
        operator = stack.enter_context(stage.person("olga", "admin"))
        tree = Story(stage, narrator, operator).play()

        narrator.scene("What the audit log says", "This tree is drawn from the broker's stored records.", "")
        narrator.tree(tree_lines(tree, brief=True))
        refusals = [event.reason for event in tree.events if event.kind == "refused"]
        if as_json:
            print_json({"trace_id": tree.trace_id, "refusals": refusals})
        if kept:
            narrator.plain("", "Look around:", f"  broker audit show {tree.trace_id} --dir {shlex.quote(str(kept))}")
        else:
            narrator.plain("", "To keep the records and look around: broker demo --dir DIR")
