"""The PostgreSQL database behind a SQL tool, which is the real boundary around an agent's queries."""

from typing import NamedTuple

from broker.core.policy import Policy
from broker.doctor.findings import Finding, fail, ok, warn
from broker.errors import InputError


class Database(NamedTuple):
    dsn: str | None = None
    role: str | None = None  # by default, the one that connects
    tool: str | None = None


def examine(database: Database, policy: Policy | None) -> list[Finding]:
    tools = policy.tools.values() if policy else ()
    settings = {tool.name: tool.sql for tool in tools if tool.sql and tool.sql.dialect == "postgres"}
    if not database.dsn:
        fix = "Name it with --database or BROKER_SQL_DATABASE."
        return [warn("sql database", f"not inspected for {', '.join(settings)}", fix)] if settings else []
    if database.tool and database.tool not in settings:
        raise InputError(f"the policy has no tool {database.tool!r} with `sql` for postgres")
    try:
        from broker.sql.inspection import inspect_database
    except ImportError:
        return [fail("sql database", "psycopg is not installed", "Install this package with its `postgres` extra.")]

    chosen = [each for name, each in settings.items() if database.tool in (None, name)]
    try:
        faults = inspect_database(database.dsn, database.role, chosen[0].catalog() if len(chosen) == 1 else None)
    except InputError as error:
        return [fail("sql database", str(error), "Correct --database or --db-role.")]
    findings = [
        # A role that was made for one role of the policy reads less than the tool lists.
        (warn if fault.check == "missing_columns" else fail)("sql database", fault.problem, fault.fix)
        for fault in faults
    ]
    if len(chosen) > 1:
        findings.append(warn("sql database", "grants were not compared with the policy", "Choose a tool with --tool."))
    return findings or [ok("sql database", "the role can only read" + (" the policy's columns" if chosen else ""))]
