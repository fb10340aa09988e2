"""`broker console`."""

import json
from typing import Annotated

import typer

from broker.cli.options import DEFAULT_DIR, DirOption, seconds
from broker.cli.output import JsonOption, command_group, print_done
from broker.cli.token import Id, Roles, Tenant, known_roles, open_issuer
from broker.config import split_address
from broker.console.links import ADDRESSES_FILE, LINK_SECONDS, sign_in_link
from broker.core.principals import Person
from broker.errors import InputError
from broker.workspace import Workspace

app = command_group("Print a link that signs a person in to the console, once.")


@app.command()
def console(
    id: Id,
    roles: Roles,
    tenant: Tenant = "default",
    ttl: Annotated[str, typer.Option(help="How long the link waits to be used.")] = f"{LINK_SECONDS // 60}m",
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Print a link that signs a person in to the console, once. Whoever opens it first is that person."""
    workspace = open_issuer(folder, "people")
    person = Person(id, tuple(known_roles(workspace, roles)), tenant)
    link = sign_in_link(workspace, person, _addresses(workspace), seconds(ttl))
    print_done(link, as_json, url=link)


def _addresses(workspace: Workspace) -> dict[str, str]:
    addresses = workspace.config.listen.addresses()
    address = addresses.get("console") or addresses.get("http")
    if address is None:
        raise InputError("the console is off: give `listen.http` or `listen.console` an address in broker.yaml")
    if split_address(address)[1] or workspace.config.public.url:
        return addresses
    try:
        return dict(json.loads((workspace.folder / ADDRESSES_FILE).read_bytes()))
    except FileNotFoundError:
        raise InputError("this broker picks its port when it starts: run `broker serve` first") from None
