"""`broker init`: a working folder that needs nothing else."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from broker.cli.options import DEFAULT_DIR, DirOption
from broker.cli.output import JsonOption, command_group, print_json
from broker.workspace import CONFIG_FILE, Workspace

app = command_group("Create a working folder.")


@app.command()
def init(
    named: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="The same as --dir.")] = None,
    folder: DirOption = DEFAULT_DIR,
    policy: Annotated[Path | None, typer.Option(help="Start from a copy of this policy.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Create a working folder: config, policy, local CA and token issuer. Overwrites nothing."""
    folder = named or folder
    workspace = Workspace.create(folder, policy)
    if as_json:
        paths = {"config": workspace.folder / CONFIG_FILE, "policy": workspace.policy_path, "ca": workspace.ca_path}
        print_json({name: str(path) for name, path in {"dir": workspace.folder, **paths}.items()})
        return
    where = "" if folder == DEFAULT_DIR else f" --dir {shlex.quote(str(folder))}"
    print(
        f"Created {folder}\n"
        f"  {CONFIG_FILE}   listeners, store and token issuers\n"
        f"  policy.yaml   who may do what{f'; the broker reads this copy, not {policy}' if policy else ''}\n"
        "  tls/, keys/   the local CA and the signing keys: keep them private, and back them up\n\n"
        f"Next:\n  broker agent enroll NAME{where}\n  broker serve{where}"
    )
