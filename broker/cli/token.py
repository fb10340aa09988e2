"""`broker token`: tokens from the working folder's own issuer."""

import secrets
from pathlib import Path
from typing import Annotated

import typer

from broker.cli.options import DEFAULT_DIR, DirOption, seconds, split_names
from broker.cli.output import JsonOption, command_group, print_json
from broker.config.issuers import Kind
from broker.errors import InputError
from broker.files import unknown
from broker.identity import private_files, spiffe
from broker.policy import load_policy, role_names
from broker.workspace import Workspace

app = command_group("Issue a token from the working folder's own issuer, and print it.")

Id = Annotated[str, typer.Argument(metavar="ID", help="Such as alice.")]
Roles = Annotated[list[str], typer.Option("--role", "--roles", help="A role of the policy. Repeat it, or use commas.")]
Tenant = Annotated[str, typer.Option(help="The tenant that they belong to.")]
Ttl = Annotated[str, typer.Option(help="How long it lasts, such as 15m.")]


@app.command()
def user(
    id: Id,
    roles: Roles,
    tenant: Tenant = "default",
    ttl: Ttl = "1h",
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """For someone whom agents work for. An entry agent starts tasks with it; it can approve nothing."""
    workspace = open_issuer(folder, "users")
    _print(workspace.issuer.user_token(id, known_roles(workspace, roles), tenant, seconds(ttl)), as_json)


@app.command()
def person(
    id: Id,
    roles: Roles,
    tenant: Tenant = "default",
    ttl: Ttl = "1h",
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """For an approver, auditor or operator. Never give it to an agent."""
    workspace = open_issuer(folder, "people")
    _print(workspace.issuer.person_token(id, known_roles(workspace, roles), tenant, seconds(ttl)), as_json)


@app.command()
def workload(
    name: Annotated[str, typer.Argument(help="An agent of the policy.")],
    ttl: Ttl = "1h",
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """For an agent that has no certificate, such as a stock A2A or MCP client."""
    workspace = open_issuer(folder, "workloads")
    spiffe_id = spiffe.issuable_id(load_policy(workspace.policy_path), name, workspace.config.trust_domain)
    _print(workspace.issuer.workload_token(name, seconds(ttl), spiffe_id), as_json)


@app.command()
def metrics(folder: DirOption = DEFAULT_DIR, as_json: JsonOption = False) -> None:
    """For Prometheus. It opens /metrics and nothing else, until its file is deleted."""
    workspace = Workspace.open(folder)
    path = workspace.path(workspace.config.telemetry.metrics_token_file)
    _print(
        private_files.read_or_create(path, lambda: secrets.token_urlsafe().encode()).decode("utf-8-sig").strip(),
        as_json,
    )


def open_issuer(folder: Path, kind: Kind) -> Workspace:
    workspace = Workspace.open(folder)
    if kind not in workspace.config.issuers.local:
        raise InputError(f"this broker would refuse the token: issuers.local does not list {kind}")
    return workspace


def known_roles(workspace: Workspace, options: list[str]) -> list[str]:
    """The roles that were asked for. A mistyped one would only show later, as a puzzling refusal."""
    if not private_files.exists(workspace.policy_path):
        return split_names(options)
    known = role_names(workspace.policy_path)
    roles = split_names(options, known)
    for role in roles:
        if role not in known:
            raise InputError(unknown("role", role, known))
    return roles


def _print(token: str, as_json: bool) -> None:
    if as_json:
        print_json({"token": token})
    else:
        print(token)
