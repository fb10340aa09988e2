"""Finds the command that was asked for and imports only that, so that `broker --help` is quick."""

import gc
import importlib
import io
import os
import sys
from typing import Any
lazy from importlib.metadata import version

lazy import typer

from broker.errors import InputError
lazy from broker.cli.output import report_error
lazy from broker.core.reasons import Refusal
lazy from broker.files import unknown

# Name to summary. Each is the module of that name in this package, whose `app` is a Typer.
COMMANDS = {
    "demo": "Run Acme's agents against a real broker, and then attack them.",
    "init": "Create a working folder: config, policy, local CA and token issuer.",
    "serve": "Run the broker.",
    "doctor": "Check a working folder, and say how to fix each fault.",
    "console": "Print a one-time link that signs a person in to the web console.",
    "agent": "Issue workload credentials, and disable agents.",
    "user": "Disable and enable users.",
    "token": "Issue a token for a user, a person or a workload.",
    "keys": "List and rotate signing keys, certificates and the local CA.",
    "policy": "Check, explain, test and compare policies.",
    "card": "Verify Agent Cards, and manage the registry of remote agents.",
    "task": "Inspect and revoke tasks, settle unknown outcomes, clear labels.",
    "approvals": "Review what is waiting for a person.",
    "breaker": "List and reset circuit breakers.",
    "audit": "Read, export and verify the audit log.",
    "store": "Back up, restore and move the store.",
    "sql": "Check queries, and set up a database for the SQL guard.",
    "mcp": "Put the gate in front of MCP servers.",
}


def usage() -> str:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    return (
        "Usage: broker COMMAND [OPTIONS]\n\nA trust broker for multi-agent systems.\n\n"
        f"Commands:\n{commands}\n\nEach takes --help and --json. `broker --version` prints the version.\n"
        "Exit status: 0 if done, 1 if refused or a check failed, 2 if a file or an option needs fixing."
    )


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name == "help":
        name, *arguments = [*arguments, "--help"]
    if name in ("--help", "-h"):
        print(usage())
    elif name == "--version":
        number = version("a2a-trust-broker")
        print(f'{{"version": "{number}"}}' if "--json" in arguments else number)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a redirect on Windows cannot take every character
            sys.stdout.reconfigure(errors="backslashreplace")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's own chatter would bury our messages
        gc.set_threshold(100_000)  # nearly all that a command builds is kept to its end
        sys.exit(run(name, arguments))


def run(name: str, arguments: list[str]) -> int:
    as_json = "--json" in (name, *arguments)
    try:
        if name not in COMMANDS:
            raise InputError(_no_command(name))
        app = importlib.import_module(f"broker.cli.{name}").app
        return int(app(arguments, prog_name=f"broker {name}", standalone_mode=False) or 0)
    except Refusal as refusal:
        report_error(str(refusal), as_json, reason=refusal.reason)
        return 1
    except InputError as error:
        report_error(str(error), as_json)
    except OSError as error:
        report_error(f"{error.filename}: {error.strerror}" if error.filename else str(error), as_json)
    except Exception as error:
        if not isinstance(error, typer.BadParameter.__bases__):  # UsageError, which not every Typer exports
            raise
        misuse: Any = error
        command = misuse.ctx.command_path if misuse.ctx else f"broker {name}"
        report_error(f"{misuse.format_message()}\nSee `{command} --help`.", as_json)
    return 2


def _no_command(name: str) -> str:
    if name.startswith("-"):
        return f"{name} goes after a command, and `broker --help` lists those"
    return unknown("command", name, COMMANDS)
