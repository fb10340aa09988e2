"""`broker policy draft`: a starting policy from the agents that a team already has."""

import functools
import importlib
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from broker.cli.output import JsonOption, print_done, print_json
from broker.errors import InputError
lazy from broker.adapters import drafts


def draft(
    target: Annotated[str, typer.Argument(metavar="MODULE:AGENT", help="Such as app.agents:triage, or app.py:triage.")],
    out: Annotated[Path | None, typer.Option(help="Write this new file, and do not print the policy.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a starting policy for an agent and all below it. This imports the module, and so runs its code."""
    source, _, path = target.rpartition(":")
    if not (source and path):
        raise InputError(f"write {target!r} as MODULE:AGENT, such as app.agents:triage")
    if out and out.exists():
        raise InputError(f"{out} exists already, and a draft replaces nothing")
    with redirect_stdout(sys.stderr):  # what the module prints is no part of the policy
        module = _imported(source)
        try:
            root = functools.reduce(getattr, path.split("."), module)
        except AttributeError:
            raise InputError(f"{source} has no {path}") from None
        found = drafts.draft(root, vars(module))
    text = drafts.as_yaml(found)
    fields = {"policy": text, "tools": list(found.tools), "agents": found.agents}
    if out:
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
        print_done(
            f"Wrote {out}. Replace each {drafts.UNCLASSIFIED}, then run `broker policy check`.", as_json, **fields
        )
    elif as_json:
        print_json(fields)
    else:
        print(text, end="")


def _imported(source: str) -> ModuleType:
    file = Path(source)
    folder, name = (file.parent, file.stem) if file.suffix == ".py" else (Path(), source)
    sys.path[:0] = [str(folder.resolve()), str(Path.cwd())]
    sys.argv[1:] = []  # it may parse a command line of its own
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"{source} could not be imported: {type(error).__name__}: {error}") from error
