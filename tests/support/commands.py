"""Every command of the CLI, under the words that call it, such as "audit why"."""

import importlib

import typer

from broker.cli import main


def _commands():
    for name in main.COMMANDS:
        command = typer.main.get_command(importlib.import_module(f"broker.cli.{name}").app)
        for sub, each in getattr(command, "commands", {"": command}).items():
            yield f"{name} {sub}".strip(), each


COMMANDS = dict(_commands())
