"""`broker demo`."""

import os
import shlex
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from broker.cli.output import JsonOption, command_group, print_json
from broker.demo.narrator import Narrator
from broker.demo.stage import EVIDENCE_FILE, KEY_FILE, TENANT, set_up
from broker.demo.story import Story

app = command_group("Run Acme's agents against a real broker.")


@app.command()
def demo(
    kept: Annotated[
        Path | None, typer.Option("--dir", help=f"Keep the working folder here, with {EVIDENCE_FILE} and {KEY_FILE}.")
    ] = None,
    serve: Annotated[
        bool, typer.Option("--serve", help="Then leave the broker and its console running, until Ctrl-C.")
    ] = False,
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
        story = Story(stage, narrator, stack.enter_context(stage.person("olga", "admin")))
        tree = story.play()
        refusals = [event.reason for event in tree.events if event.kind == "refused"]
        answer = {"trace_id": tree.trace_id, "refusals": refusals}
        if kept or serve:
            narrator.plain(
                "",
                "Look around:",
                "  " + _command("audit", "show", tree.trace_id, "--dir", folder),
                "  " + _command("audit", "verify", folder / EVIDENCE_FILE, "--key", folder / KEY_FILE),
            )
        else:
            narrator.plain(
                "", "To keep the records: broker demo --dir DIR", "To be the approver yourself: broker demo --serve"
            )
        if serve:
            answer |= {"approval": story.ask_the_viewer(), "url": stage.sign_in_link("carol", "manager", "admin")}
            another = _command(*f"console carol --role manager --role admin --tenant {TENANT} --dir".split(), folder)
            narrator.plain("", "Sign in to the console as Carol, and decide. Ctrl-C stops everything.", "")
            narrator.plain(f"  {answer['url']}", "")
            narrator.aside(f"The link works once. For another: {another}", "")
        if as_json:
            print_json(answer)
        if serve:
            with suppress(KeyboardInterrupt):
                sys.stdout.flush()
                story.await_the_viewer()
                stage.broker.receive()  # it says no more, so this waits, and reports a broker that dies


def _command(*arguments: object) -> str:
    return shlex.join(["broker", *map(str, arguments)])
