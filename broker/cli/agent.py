"""`broker agent`: credentials for workloads."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from broker.cli.options import DEFAULT_DIR, DirOption, seconds
from broker.cli.output import JsonOption, command_group, print_json
from broker.errors import InputError
from broker.identity import enrolment, spiffe
from broker.policy import load_policy
from broker.workspace import ENROLLED_LIFETIME, Workspace

app = command_group("Issue workload credentials.")


@app.callback()
def group() -> None:
    """Issue workload credentials."""


@app.command()
def enroll(
    name: Annotated[str, typer.Argument(help="An agent of the policy.")],
    jwt: Annotated[bool, typer.Option("--jwt", help="Write a token instead of a certificate.")] = False,
    csr: Annotated[
        Path | None, typer.Option(help="Certify the key in this request, and print the chain. Writes nothing.")
    ] = None,
    ttl: Annotated[str, typer.Option(help="How long it lasts, such as 12h.")] = f"{ENROLLED_LIFETIME.days}d",
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Write an agent's credentials to agents/NAME in the working folder, in place of any that are there."""
    if jwt and csr:
        raise InputError("give --jwt or --csr, not both")
    workspace, lasts = Workspace.open(folder), timedelta(seconds=seconds(ttl))
    spiffe_id = spiffe.issuable_id(load_policy(workspace.policy_path), name, workspace.config.trust_domain)
    answer = {"agent": name, "spiffe_id": spiffe_id}
    if csr:
        chain = enrolment.sign_request(workspace, csr, spiffe_id, lasts).decode()
        answer |= {"certificate": chain, "ca": workspace.ca_path.read_text()}
        text = chain.rstrip()
    else:
        credentials = workspace.enroll(name, jwt, spiffe_id=spiffe_id, lifetime=lasts)
        answer["credentials"] = str(credentials)
        text = f"Enrolled {spiffe_id} for {ttl}.\nGive that agent, and no other, the folder {credentials}"
    if as_json:
        print_json(answer)
    else:
        print(text)
