"""`broker keys`: see and rotate the folder's keys. A running broker follows without a restart."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from broker.cli.options import DEFAULT_DIR, DirOption, seconds
from broker.cli.output import JsonOption, command_group, print_json, print_table
from broker.errors import InputError
from broker.identity import enrolment, rotation
from broker.workspace import Workspace

app = command_group("List and rotate signing keys, certificates and the local CA.")

Name = Annotated[str, typer.Argument(help=f"One of: {', '.join(rotation.ROTATABLE)}.")]


@app.command("list")
def list_keys(folder: DirOption = DEFAULT_DIR, as_json: JsonOption = False) -> None:
    """Show each key, and each enrolled agent's credentials."""
    workspace = Workspace.open(folder)
    keys = rotation.inventory(workspace)
    for agent, terms in enrolment.enrolled(workspace).items():
        issued, expires = (datetime.fromtimestamp(int(moment), UTC) for moment in (terms.issued, terms.expires))
        kind, state = "token" if terms.jwt else "certificate", "renews" if terms.renews else "ends"
        keys.append(rotation.KeyInfo(f"agents/{agent}", kind, state, issued, expires))
    _show(keys, [], as_json)


@app.command()
def rotate(
    name: Name,
    after: Annotated[
        str | None, typer.Option(help="Sign with it only after this time, so that it reaches other brokers first.")
    ] = None,
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Start to use a new key. Whatever the earlier ones signed stays valid."""
    workspace = Workspace.open(folder)
    agents = rotation.rotate(workspace, name, seconds(after) if after else 0)
    _show([key for key in rotation.inventory(workspace) if key.name == name], agents, as_json)


@app.command()
def retire(name: Name, folder: DirOption = DEFAULT_DIR, as_json: JsonOption = False) -> None:
    """Stop trusting the earlier keys. Grants, tokens or certificates that they signed no longer work."""
    workspace = Workspace.open(folder)
    states = {key.state: key for key in rotation.inventory(workspace) if key.name == name}
    if "waits" in states and "verifies" not in states:
        raise InputError(f"nothing was retired: the earlier key signs until {_day(states['waits'].since)} UTC")
    agents = rotation.retire(workspace, name)
    _show([key for key in rotation.inventory(workspace) if key.name == name], agents, as_json)


@app.command()
def renew(folder: DirOption = DEFAULT_DIR, as_json: JsonOption = False) -> None:
    """Give every enrolled agent new credentials now. A running broker does this by itself as each comes due."""
    _show([], enrolment.renew(Workspace.open(folder), lambda *_: True), as_json)


def _show(keys: list[rotation.KeyInfo], agents: list[str], as_json: bool) -> None:
    if as_json:
        print_json({"keys": [key._asdict() for key in keys], "reissued": agents})
        return
    if keys:
        rows = [[key.name, key.id, key.state, _day(key.since), _day(key.expires)] for key in keys]
        print_table(["KEY", "ID", "STATE", "SINCE (UTC)", "EXPIRES"], rows)
    if agents:
        print(f"New credentials for {', '.join(agents)}. Replace any copy that is kept elsewhere.")
    elif not keys:
        print("Nothing to show.")


def _day(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else ""
