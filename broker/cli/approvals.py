"""`broker approvals`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from broker.cli.options import json_value
from broker.cli.output import JsonOption, command_group, print_json, print_table
from broker.cli.session import plain, with_admin
from broker.errors import InputError
from broker.gate.blocking import Admin
from broker.text import moment, visible
from broker.v1.admin_pb2 import Approval

app = command_group("Review what is waiting for a person. To decide, sign in with --token, or --as and --role.")

Id = Annotated[str, typer.Argument(metavar="ID")]
Note = Annotated[str, typer.Option(help="For the audit record.")]
Payload = Annotated[str, typer.Option(help="The payload that `show` gave. Needed after another reviewer's edit.")]


@app.command("list")
@with_admin
def list_pending(admin: Admin, as_json: JsonOption = False) -> None:
    """List what is pending."""
    pending = admin.approvals()
    if as_json:
        print_json({"approvals": [plain(approval) for approval in pending]})
    elif not pending:
        print("Nothing is waiting.")
    else:
        rows = [
            [each.id, each.user, " > ".join(each.chain), each.action, ", ".join(each.risks), moment(each.expires_at)]
            for each in pending
        ]
        print_table(["ID", "USER", "CHAIN", "ACTION", "RISKS", "EXPIRES"], rows)


@app.command()
@with_admin
def show(admin: Admin, approval_id: Id, as_json: JsonOption = False) -> None:
    """Show exactly what would run, for whom, and why it asks."""
    approval = admin.approval(approval_id)
    if as_json:
        print_json(plain(approval))
        return
    sections = {
        "Action": [f"{approval.action} ({approval.state}{', edited by a reviewer' if approval.edited else ''})"],
        "For": [f"{approval.user}, tenant {approval.tenant}, by way of {' > '.join(approval.chain)}"],
        "Request": approval.request.split("\n"),
        "Arguments": json.dumps(json.loads(approval.args_json), indent=2, ensure_ascii=False).split("\n"),
        "Dry run": approval.preview.split("\n") if approval.preview else [],
        "Why": list(approval.why),
        "Risks": [risk.replace("_", " ") for risk in approval.risks],
        "Reviewers": [_reviewers(approval)],
        "Expires": [moment(approval.expires_at)],
        "Trace": [approval.trace_id],
        "Payload": [approval.payload],
    }
    for heading, lines in sections.items():
        for number, line in enumerate(lines):  # every line is indented, so an agent's text cannot pose as a heading
            print(f"{'' if number else heading:<11}{visible(line)}")


@app.command()
@with_admin
def approve(admin: Admin, approval_id: Id, payload: Payload = "", note: Note = "", as_json: JsonOption = False) -> None:
    """Let it run, once."""
    _print_decision(admin.approve(approval_id, payload=payload, note=note), as_json)


@app.command()
@with_admin
def edit(
    admin: Admin,
    approval_id: Id,
    args: Annotated[str, typer.Option(help="All the arguments, as a JSON object.")] = "",
    args_file: Annotated[Path | None, typer.Option(help="The same, in a file.")] = None,
    payload: Payload = "",
    note: Note = "",
    as_json: JsonOption = False,
) -> None:
    """Approve other arguments in place of those asked for. They pass every check again."""
    if bool(args) == bool(args_file):
        raise InputError("give either --args or --args-file")
    edited = json_value(args_file.read_bytes() if args_file else args, str(args_file or "--args"))
    _print_decision(admin.edit(approval_id, edited, payload=payload, note=note), as_json)


@app.command()
@with_admin
def reject(admin: Admin, approval_id: Id, note: Note = "", as_json: JsonOption = False) -> None:
    """Refuse it. This also takes back an approval that has not been used."""
    _print_decision(admin.reject(approval_id, note=note), as_json)


def _reviewers(approval: Approval) -> str:
    needed = f"{len(approval.approved_by)} of {approval.reviewers}" + (
        ", not the requester" if approval.not_requester else ""
    )
    return f"{needed}: {', '.join(approval.approved_by)}" if approval.approved_by else needed


def _print_decision(approval: Approval, as_json: bool) -> None:
    if as_json:
        print_json(plain(approval))
    else:
        print(visible(f"{approval.action} is {approval.state}. Reviewers: {_reviewers(approval)}"))
