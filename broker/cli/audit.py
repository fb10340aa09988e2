"""`broker audit`."""

import typer

from broker.audit.drawing import tree_lines
from broker.cli.output import JsonOption, command_group, print_json
from broker.cli.session import with_admin
from broker.gate.blocking import Admin

app = command_group("Read, export and verify the audit log.")


@app.callback()
def _group(context: typer.Context) -> None:
    pass


@app.command()
@with_admin
def show(admin: Admin, trace: str, as_json: JsonOption = False) -> None:
    """Draw a task's delegation tree: what each hop asked for, got, lost, spent, called and was refused."""
    tree = admin.audit.tree(trace.strip().lower())
    if as_json:
        print_json(tree)
    else:
        print("\n".join(tree_lines(tree)))
