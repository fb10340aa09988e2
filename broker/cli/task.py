"""`broker task`."""

from typing import Annotated

import typer

from broker.cli.options import json_value
from broker.cli.output import JsonOption, command_group, print_done, print_json, print_table
from broker.cli.session import plain, with_admin
from broker.core.amounts import MICROS
from broker.gate.blocking import Admin
from broker.text import visible

app = command_group("Inspect and revoke tasks, settle unknown outcomes, and clear labels.")

Note = Annotated[str, typer.Option(help="For the audit record.")]


@app.command()
@with_admin
def show(admin: Admin, trace: str, as_json: JsonOption = False) -> None:
    """Show a task's grants as they stand, and its calls that have no known outcome."""
    task = admin.task(trace.strip().lower())
    if as_json:
        print_json(plain(task))
        return
    print(
        visible(f"Task of {task.user}, tenant {task.tenant}. Labels: {', '.join(task.labels) or 'none'}."), end="\n\n"
    )
    rows = [
        [
            each.agent,
            each.state,
            *(f"{getattr(each.used, name)}/{getattr(each.cap, name)}" for name in ("steps", "tool_calls", "tokens")),
            f"{each.used.cost_micros / MICROS:g}/{each.cap.cost_micros / MICROS:g}",
            each.grant_id,
        ]
        for each in task.grants
    ]
    print_table(["AGENT", "STATE", "STEPS", "CALLS", "TOKENS", "USD", "GRANT"], rows)
    if task.unsettled_calls:
        print()
        print_table(
            ["AGENT", "TOOL", "OUTCOME", "RUN", "CALL"],
            [[each.agent, each.tool, each.state, str(each.run), each.call_id] for each in task.unsettled_calls],
        )


@app.command()
@with_admin
def revoke(
    admin: Admin,
    grant: Annotated[str, typer.Argument(help="A grant's ID, or a trace ID for the whole task.")],
    note: Note = "",
    as_json: JsonOption = False,
) -> None:
    """End a grant and everything below it, at once."""
    admin.revoke(grant.strip().lower(), note=note)
    print_done(f"{grant} has ended.", as_json, revoked=grant)


@app.command()
@with_admin
def settle(
    admin: Admin,
    call: str,
    happened: Annotated[bool, typer.Option("--happened/--did-not-happen", help="What the system of record shows.")],
    result: Annotated[str, typer.Option(help="JSON that repeats of the call will receive.")] = "null",
    run: Annotated[int, typer.Option(min=1, max=2**31, help="The run that did not happen, from `task show`.")] = 1,
    note: Note = "",
    as_json: JsonOption = False,
) -> None:
    """Say what became of a call whose outcome is unknown. If it did not happen, it may run again."""
    admin.settle(call.strip().lower(), happened=happened, result=json_value(result, "--result"), note=note, run=run)
    print_done(
        f"Recorded that {call} {'happened' if happened else 'did not happen'}.", as_json, call=call, happened=happened
    )


@app.command("clear-labels")
@with_admin
def clear_labels(
    admin: Admin,
    conversation: str,
    tenant: Annotated[str, typer.Option(help="If not your own.")] = "",
    note: Note = "",
    as_json: JsonOption = False,
) -> None:
    """Let a conversation's later tasks start clean. Do it only once the model's context has been cleared too."""
    admin.clear_labels(conversation, tenant=tenant, note=note)
    print_done(f"Cleared the labels of {conversation}.", as_json, cleared=conversation)
