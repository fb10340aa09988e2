"""`broker doctor`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from broker.cli.options import DEFAULT_DIR, DirOption
from broker.cli.output import JsonOption, command_group, print_json
from broker.doctor import examine
from broker.doctor.database import Database
from broker.text import visible

app = command_group("Check a working folder.")

INDENT = " " * 20


@app.command()
def doctor(
    folder: DirOption = DEFAULT_DIR,
    policy: Annotated[Path | None, typer.Option(help="The policy of an embedded broker.")] = None,
    database: Annotated[
        str | None, typer.Option(envvar="BROKER_SQL_DATABASE", help="Inspect the PostgreSQL behind a SQL tool.")
    ] = None,
    db_role: Annotated[str | None, typer.Option(help="The agent's role there, if you connect as another.")] = None,
    tool: Annotated[str | None, typer.Option(help="That SQL tool, if the policy has several.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Check config, keys, certificates, clock, store, registry and reachability. Exits 1 on a fault, not a warning."""
    findings = asyncio.run(examine(folder, policy, Database(database, db_role, tool)))
    faults, warnings = (sum(finding.status == status for finding in findings) for status in ("fail", "warn"))
    if as_json:
        print_json({"ok": not faults, "findings": [finding._asdict() for finding in findings]})
    else:
        for check, status, message, fix in findings:
            lines = [*message.split("\n"), *([f"fix: {fix}"] if fix else [])]
            print(
                f"{status if status == 'ok' else status.upper():<6}{check:<14}"
                + f"\n{INDENT}".join(map(visible, lines))
            )
        print(f"\nFaults: {faults}. Warnings: {warnings}.")
    raise typer.Exit(1 if faults else 0)
