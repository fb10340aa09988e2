"""Looks at a live PostgreSQL for ways in which a role could do more than read its allowlist."""

from collections.abc import Iterator
from dataclasses import dataclass

from broker.errors import InputError
from broker.sql.catalog import Catalog
from broker.sql.postgres import Connection, connect


@dataclass(frozen=True)
class Finding:
    check: str
    problem: str
    fix: str


# `held` is every role that this one is or can become with SET ROLE, and `relations` every table and view of the users.
_CONTEXT = """
WITH held AS (SELECT * FROM pg_roles WHERE pg_has_role(%(role)s::name, oid, 'MEMBER')),
     relations AS (
       SELECT c.*, format('%%I.%%I', n.nspname, c.relname) AS name, n.nspname
       FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
       WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'),
     functions AS (
       SELECT p.*, n.nspname FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
       WHERE EXISTS (SELECT FROM held WHERE has_function_privilege(held.oid, p.oid, 'EXECUTE')
                                        AND has_schema_privilege(held.oid, n.oid, 'USAGE')))
"""
# Name, a query for the objects at fault, the problem, and the fix.
_CHECKS = (
    ("superuser", "SELECT rolname FROM held WHERE rolsuper", "is or can become a superuser", "use a role of its own"),
    (
        "bypassrls",
        "SELECT rolname FROM held WHERE rolbypassrls",
        "bypasses row-level security",
        "ALTER ROLE ... NOBYPASSRLS",
    ),
    (
        "role_powers",
        "SELECT rolname FROM held WHERE rolcreaterole OR rolcreatedb OR rolreplication",
        "can create roles or databases, or replicate",
        "ALTER ROLE ... NOCREATEROLE NOCREATEDB NOREPLICATION",
    ),
    (
        "owned_tables",
        "SELECT name FROM relations WHERE relowner IN (SELECT oid FROM held)",
        "owns tables or views, so grants and row-level security do not bind it",
        "ALTER TABLE ... OWNER TO another role",
    ),
    (
        "write_grants",
        """SELECT name FROM relations r, held WHERE has_any_column_privilege(held.oid, r.oid, 'INSERT, UPDATE')
                                               OR has_table_privilege(held.oid, r.oid, 'DELETE, TRUNCATE, TRIGGER')
           UNION SELECT 'schema ' || nspname FROM pg_namespace n, held
                 WHERE nspname !~ '^pg_' AND has_schema_privilege(held.oid, n.oid, 'CREATE')
           UNION SELECT 'database ' || current_database() FROM held
                 WHERE has_database_privilege(held.oid, current_database(), 'CREATE, TEMPORARY')""",
        "can write or create",
        "REVOKE these from the role, from its groups and from PUBLIC",
    ),
    (
        "set_config",
        "SELECT proname FROM functions WHERE proname = 'set_config' AND nspname = 'pg_catalog'",
        "can change settings from inside a query, its tenant among them",
        "REVOKE EXECUTE ON FUNCTION set_config(text, text, boolean) FROM PUBLIC",
    ),
    (
        "owner_rights_views",
        """SELECT name FROM relations r, held WHERE relkind = 'v'
           AND has_any_column_privilege(held.oid, r.oid, 'SELECT')
           AND NOT EXISTS (SELECT FROM pg_options_to_table(reloptions)
                           WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::boolean END)""",
        "can read views that run with their owner's rights",
        "ALTER VIEW ... SET (security_invoker = true)",
    ),
    (
        "owner_rights_functions",
        """SELECT nspname || '.' || proname FROM functions
           WHERE prosecdef AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)""",
        "can call functions that run with their owner's rights",
        "REVOKE EXECUTE ON FUNCTION ... FROM PUBLIC",
    ),
    (
        "file_roles",
        """SELECT rolname FROM held
           WHERE rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program')
           UNION SELECT proname FROM functions
           WHERE proname IN ('pg_read_file', 'pg_read_binary_file', 'pg_ls_dir', 'lo_import', 'lo_export')""",
        "can reach the server's files or programs",
        "REVOKE these from the role",
    ),
    (
        "dblink",
        "SELECT extname FROM pg_extension WHERE extname IN ('dblink', 'postgres_fdw', 'file_fdw', 'adminpack')",
        "shares its database with extensions that reach outside it",
        "DROP EXTENSION, or give the agent another database",
    ),
)
_READABLE = """
SELECT DISTINCT nspname, relname, attname FROM relations r JOIN pg_attribute a ON a.attrelid = r.oid, held
WHERE attnum > 0 AND NOT attisdropped AND has_column_privilege(held.oid, r.oid, attnum, 'SELECT')"""
_FILTERED = """
SELECT nspname, relname FROM relations r WHERE relrowsecurity AND (
  SELECT bool_or(NOT polpermissive AND pg_get_expr(polqual, polrelid) <> 'true')
         OR bool_and(pg_get_expr(polqual, polrelid) <> 'true')
  FROM pg_policy WHERE polrelid = r.oid AND polcmd IN ('r', '*')
   AND (0 = ANY (polroles) OR polroles && ARRAY(SELECT oid FROM held))) IS NOT FALSE"""


def inspect_database(dsn: str, role: str | None = None, catalog: Catalog | None = None) -> list[Finding]:
    """What is wrong for `role`, by default the one that connects. A catalog is compared with what the role can read."""
    with connect(dsn) as connection:
        role = role or connection.info.user
        if not connection.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [role]).fetchone():
            raise InputError(f"the database has no role {role!r}")
        findings = [
            Finding(check, f"{role} {problem}: {_listed(names)}", fix)
            for check, query, problem, fix in _CHECKS
            if (names := [name for (name,) in _ask(connection, role, query)])
        ]
        return findings + list(_compare(connection, role, catalog) if catalog else ())


def _compare(connection: Connection, role: str, catalog: Catalog) -> Iterator[Finding]:
    fix = "run the script from `broker sql grants`"
    tables = catalog.tables.values()
    allowed = {(*table.path, name) for table in tables for name in table.columns.keys() - table.masked}
    allowed |= {(*table.path, table.tenant_column) for table in tables if table.tenant_column}
    readable = _ask(connection, role, _READABLE)
    if extra := [".".join(column) for column in readable - allowed]:
        yield Finding("extra_columns", f"{role} can read columns that the policy hides: {_listed(extra)}", fix)
    if missing := [".".join(column) for column in allowed - readable]:
        yield Finding("missing_columns", f"{role} cannot read columns of the policy: {_listed(missing)}", fix)
    scoped = {table.path for table in tables if table.tenant_column}
    if unfiltered := [".".join(path) for path in scoped - _ask(connection, role, _FILTERED)]:
        yield Finding("row_security", f"no row-level security binds {role} on: {_listed(unfiltered)}", fix)


def _ask(connection: Connection, role: str, query: str) -> set[tuple[str, ...]]:
    return set(connection.execute((_CONTEXT + query).encode(), {"role": role}))


def _listed(names: list[str]) -> str:
    return ", ".join(sorted(names)[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
