"""Writes the PostgreSQL role, column grants and row-level security that hold even with the guard switched off."""

from typing import Final

from broker.errors import InputError
from broker.sql.catalog import Catalog, Table
from broker.sql.dialects import POSTGRES

TENANT_SETTING: Final = "broker.tenant"
NO_TENANT = "broker.no_tenant_was_given"
# Without a tenant this fails, where no rows would look like an answer.
_SET_TENANT = (
    f"current_setting(CASE WHEN current_setting('{TENANT_SETTING}', true) <> '' THEN '{TENANT_SETTING}'"
    f" ELSE '{NO_TENANT}' END)"
)

_quote, _literal = POSTGRES.quote, POSTGRES.literal


def grants_script(catalog: Catalog, role: str, *, tenant: str | None = None, timeout_ms: int = 10_000) -> str:
    """Run it as a superuser, again after each change: it first takes back all that the role was granted here.

    Rows are chosen by the setting that the executor makes in each transaction or, given `tenant`, fixed for the role.
    """
    if catalog.dialect is not POSTGRES:
        raise InputError(f"grants are written for PostgreSQL only, and this dialect is {catalog.dialect.name}")
    if not role.isprintable() or not 0 < len(role.encode()) <= 48 or tenant == "":
        raise InputError("the role's name must be 1 to 48 printable characters, and a tenant cannot be empty")
    name = _quote(role)
    schemas = ", ".join(dict.fromkeys(_quote(table.path[-2]) for table in catalog.tables.values()))
    lines = [
        "BEGIN;",
        "-- The role. Give it a password or a certificate yourself.",
        _block(_reset(role)),
        f"ALTER ROLE {name} LOGIN NOINHERIT NOSUPERUSER NOCREATEDB NOCREATEROLE NOREPLICATION NOBYPASSRLS;",
        f"ALTER ROLE {name} SET default_transaction_read_only = on;",
        f"ALTER ROLE {name} SET statement_timeout = {timeout_ms:d};",
        "",
        "-- Every role has these through PUBLIC, and set_config would let a query choose its tenant.",
        "-- Roles that exist now keep them by name. Grant them to later roles that need them, such as pg_dump's.",
        _block(_take_from_public(role)),
        "",
        "-- Columns",
        *([f"GRANT USAGE ON SCHEMA {schemas} TO {name};"] if schemas else []),
    ]
    for table in catalog.tables.values():
        columns = [column for column in table.columns if column not in table.masked]
        columns += [table.tenant_column] if table.tenant_column and table.tenant_column not in columns else []
        if columns:
            lines.append(f"GRANT SELECT ({', '.join(map(_quote, columns))}) ON {catalog.qualified(table)} TO {name};")
    chosen = _SET_TENANT if tenant is None else _literal(tenant)
    for table in catalog.tables.values():
        if table.tenant_column:
            lines += ["", "-- Rows", _block(_row_security(catalog.qualified(table), table, role, chosen))]
    return "\n".join([*lines, "COMMIT;", ""])


def _block(body: str) -> str:
    tag = "$do$"
    while tag in body:  # a name could hold it
        tag = tag[:-1] + "o$"
    return f"DO {tag}\n{body.strip()}\n{tag};"


def _reset(role: str) -> str:
    name, text = _quote(role), _literal(role)
    return f"""
DECLARE item record;
BEGIN
  IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = {text}) THEN
    CREATE ROLE {name};
    COMMENT ON ROLE {name} IS 'Made by broker sql grants';
  ELSIF shobj_description({_literal(name)}::regrole, 'pg_authid') IS DISTINCT FROM 'Made by broker sql grants' THEN
    RAISE 'role % was made for something else; choose another name', {text};
  END IF;
  FOR item IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' LOOP
    EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA %1$I FROM %2$I; REVOKE ALL ON SCHEMA %1$I FROM %2$I',
                   item.nspname, {text});
  END LOOP;
  FOR item IN SELECT polname, polrelid::regclass AS relation FROM pg_policy
              WHERE polname IN ({_literal(role + "_reads")}, {_literal(role + "_tenant")}) LOOP
    EXECUTE format('DROP POLICY %I ON %s', item.polname, item.relation);
  END LOOP;
  EXECUTE format('GRANT CONNECT ON DATABASE %I TO %I', current_database(), {text});
END"""


def _take_from_public(role: str) -> str:
    return f"""
DECLARE privilege text; other name;
BEGIN
  FOR privilege IN
    SELECT 'EXECUTE ON FUNCTION pg_catalog.set_config(text, text, boolean)'
      WHERE has_function_privilege('public', 'pg_catalog.set_config(text, text, boolean)', 'EXECUTE')
    UNION ALL SELECT format('TEMPORARY ON DATABASE %I', current_database())
      WHERE has_database_privilege('public', current_database(), 'TEMPORARY')
    UNION ALL SELECT format('CREATE ON SCHEMA %I', nspname) FROM pg_namespace
      WHERE nspname = 'public' AND has_schema_privilege('public', oid, 'CREATE')
  LOOP
    FOR other IN SELECT rolname FROM pg_roles WHERE rolname !~ '^pg_' AND NOT rolsuper AND rolname <> {_literal(role)}
                 AND shobj_description(oid, 'pg_authid') IS DISTINCT FROM 'Made by broker sql grants' LOOP
      EXECUTE format('GRANT %s TO %I', privilege, other);
    END LOOP;
    EXECUTE format('REVOKE %s FROM PUBLIC', privilege);
  END LOOP;
END"""


def _row_security(relation: str, table: Table, role: str, chosen: str) -> str:
    column, name = table.tenant_column or "", _quote(role)
    return f"""
DECLARE tenant_type text := (SELECT format_type(atttypid, -1) FROM pg_attribute
                             WHERE attrelid = {_literal(relation)}::regclass AND attname = {_literal(column)});
BEGIN
  IF NOT (SELECT relrowsecurity FROM pg_class WHERE oid = {_literal(relation)}::regclass) THEN
    -- Other roles keep the rows that they see now.
    DROP POLICY IF EXISTS broker_others ON {relation};
    CREATE POLICY broker_others ON {relation} USING (true);
    ALTER TABLE {relation} ENABLE ROW LEVEL SECURITY;
  END IF;
  CREATE POLICY {_quote(role + "_reads")} ON {relation} FOR SELECT TO {name} USING (true);
  -- Restrictive, so that no other policy can widen it.
  EXECUTE format('CREATE POLICY %I ON %s AS RESTRICTIVE TO %I USING (%I = CAST(%s AS %s))',
                 {_literal(role + "_tenant")}, {_literal(relation)}, {_literal(role)}, {_literal(column)},
                 {_literal(chosen)}, tenant_type);
END"""
