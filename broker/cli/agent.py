"""`broker agent`: credentials for workloads."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from broker.cli import switches
from broker.cli.options import DEFAULT_DIR, DirOption, seconds
from broker.cli.output import JsonOption, command_group, print_json
from broker.errors import InputError
from broker.identity import enrolment, spiffe
from broker.policy import load_policy
from broker.workspace import ENROLLED_LIFETIME, Workspace

app = command_group("Issue workload credentials, and disable agents.")
switches.add_commands(app, "agent")


@app.command()
def enroll(
    name: Annotated[str, typer.Argument(help="An agent of the policy.")],
    jwt: Annotated[bool, typer.Option("--jwt", help="Write a token instead of a certificate.")] = False,
    csr: Annotated[
        Path | None, typer.Option(help="Certify the key in this request, and print the chain. Writes nothing.")
    ] = None,
    ttl: Annotated[
        str | None,
        typer.Option(help=f"End after this time, such as 12h. Without it: {ENROLLED_LIFETIME.days}d, and renewed."),
    ] = None,
    renew: Annotated[bool, typer.Option("--renew", help="With --ttl: have a running broker renew it.")] = False,
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Write an agent's credentials to agents/NAME in the working folder, in place of any that are there."""
    if csr and (jwt or renew):
        raise InputError("--csr goes with neither --jwt nor --renew")
    workspace, lasts = Workspace.open(folder), timedelta(seconds=seconds(ttl)) if ttl else ENROLLED_LIFETIME
    spiffe_id = spiffe.issuable_id(load_policy(workspace.policy_path), name, workspace.config.trust_domain)
    answer = {"agent": name, "spiffe_id": spiffe_id}
    if csr:
        chain = enrolment.sign_request(workspace, csr, spiffe_id, lasts).decode()
        answer |= {"certificate": chain, "ca": workspace.ca_path.read_text()}
        text = chain.rstrip()
    else:
        credentials = workspace.enroll(name, jwt, spiffe_id=spiffe_id, lifetime=lasts, renews=renew or not ttl)
        answer["credentials"] = str(credentials)
        text = f"Enrolled {spiffe_id}.\nGive that agent, and no other, the folder {credentials}"
    if as_json:
        print_json(answer)
    else:
        print(text)
