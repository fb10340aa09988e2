"""`broker sql`: try a query against a policy, and set up and inspect the database behind a SQL tool."""

import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import msgspec
import typer
import yaml

from broker.cli.options import DEFAULT_DIR, DirOption, FileArgument, FileOption, policy_path
from broker.cli.output import JsonOption, command_group, print_json
from broker.core.permissions import user_permissions
from broker.core.policy import Policy, Tool
from broker.core.sql import Columns, SqlSettings
from broker.errors import InputError
from broker.files import unknown
from broker.policy import load_policy
from broker.text import visible
lazy from broker.sql.drafting import draft
lazy from broker.sql.grants import grants_script

app = command_group("Check queries, and set up a database for the SQL guard.")

ToolOption = Annotated[str | None, typer.Option("--tool", help="Needed if the policy has several SQL tools.")]
RoleOption = Annotated[
    list[str] | None, typer.Option("--role", help="Only what this role of the policy may read. Repeat it to add more.")
]


@app.command()
def check(
    query: Annotated[str, typer.Argument(help="The SQL, or - to read it from standard input.")],
    file: FileOption = None,
    tool: ToolOption = None,
    roles: RoleOption = None,
    tenant: Annotated[str | None, typer.Option(help="The user's tenant.")] = None,
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Print the query that would run, or why it is refused."""
    _, settings, alternatives = _chosen(file, folder, tool, roles)
    if query == "-":
        query = sys.stdin.buffer.read().decode(errors="surrogateescape")
    verdicts = [settings.guard(columns).check(query, tenant) for columns in alternatives]
    verdict = next(filter(None, verdicts), verdicts[0])
    if as_json:
        print_json(verdict)
    else:
        _say(verdict.sql or "\n".join(f"refused: {reason}" for reason in verdict.reasons))
    if not verdict.allowed:
        raise typer.Exit(1)


@app.command()
def grants(
    file: FileArgument = None,
    named: FileOption = None,
    tool: ToolOption = None,
    roles: RoleOption = None,
    db_role: Annotated[str | None, typer.Option(help="The database role to create. By default broker_TOOL.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Tie the database role to this one tenant.")] = None,
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Print a PostgreSQL script: the role, its column grants and row-level security."""
    chosen, settings, alternatives = _chosen(file or named, folder, tool, roles)
    if settings.dialect == "sqlite":
        print("note: SQLite has no grants. This is for the same tables in PostgreSQL.", file=sys.stderr)
        settings = msgspec.structs.replace(settings, dialect="postgres")
    if db_role is None:
        db_role = re.sub(r"\W", "_", "_".join(filter(None, ["broker", chosen.name, *(roles or ()), tenant])))
    catalog = settings.catalog(tuple(column for columns in alternatives for column in columns))
    script = grants_script(catalog, db_role, tenant=tenant)
    if as_json:
        print_json({"role": db_role, "sql": script})
    else:
        print(script, end="")


@app.command()
def schema(
    database: Annotated[str, typer.Argument(help="A PostgreSQL connection string, or an SQLite file.")],
    schemas: Annotated[list[str] | None, typer.Option("--schema", help="Only this one. Repeat it for more.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Draft a tool's `sql` section from a live database, without columns that look sensitive."""
    section = asdict(draft(database, schemas or ()))
    if as_json:
        print_json(section)
        return
    left_out = section.pop("left_out")
    print("# A draft: remove what agents should not read, and check that each table with tenants is listed as such.")
    for column in left_out:
        print(f"# left out, by its name: {visible(column)}")
    print(yaml.safe_dump({"sql": section}, sort_keys=False), end="")


def _chosen(
    file: Path | None, folder: Path, name: str | None, roles: list[str] | None
) -> tuple[Tool, SqlSettings, list[Columns]]:
    """The tool, and each set of columns that one query may use."""
    policy = load_policy(policy_path(file, folder))
    tool, settings = sql_tool(policy, name)
    for role in roles or ():
        if role not in policy.roles:
            raise InputError(unknown("role", role, policy.roles))
    held = user_permissions(policy, roles).holds.get(tool.name, ()) if roles else (tool.args,)
    if not held:
        raise InputError(f"{', '.join(roles or ())} may not use {tool.name}")
    return tool, settings, [limits.by_name[settings.argument].tables or () for limits in held]


def sql_tool(policy: Policy, name: str | None) -> tuple[Tool, SqlSettings]:
    tools = {tool.name: (tool, tool.sql) for tool in policy.tools.values() if tool.sql}
    if name is not None and name not in tools:
        raise InputError(unknown("SQL tool", name, tools))
    if name is None and len(tools) != 1:
        raise InputError(f"choose one with --tool: {', '.join(tools)}" if tools else "no tool in the policy has `sql`")
    return tools[name or next(iter(tools))]


def _say(text: str) -> None:
    print("\n".join(map(visible, text.split("\n"))))
