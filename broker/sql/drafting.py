"""Drafts an allowlist from a live database, for a person to cut down."""

import re
import sqlite3
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field

from broker.errors import InputError
from broker.sql import sqlite
lazy from broker.sql.postgres import connect

Column = tuple[str, str, str, str]  # schema, table, name, type

_SENSITIVE = re.compile(
    r"passw|passwd|secret|token|credential|api_?key|private_?key|salary|birth|passport|e_?mail|phone|address"
    r"|(?:card|account|routing)_?(?:num|no\b)|credit_?card|tax_?id|(?:\b|_)(?:ssn|iban|dob|pwd|cvv|pin|hash|salt)(?:\b|_)",
    re.IGNORECASE,
)
_TENANT = re.compile(r"(?:tenant|org|organi[sz]ation|workspace)(?:_?id)?", re.IGNORECASE)

_POSTGRES_COLUMNS = """
SELECT nspname, relname, attname, upper(format_type(atttypid, NULL))
FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm') AND NOT relispartition AND attnum > 0 AND NOT attisdropped
  AND nspname !~ '^pg_' AND nspname <> 'information_schema' AND has_column_privilege(c.oid, attnum, 'SELECT')
ORDER BY nspname, relname, attnum"""
# Not virtual tables, nor those behind them: a full-text index keeps a copy of `email` as `c0`.
_SQLITE_COLUMNS = """
SELECT 'main', t.name, c.name, upper(c.type) FROM pragma_table_list t, pragma_table_xinfo(t.name) c
WHERE t.type IN ('table', 'view') AND t.name NOT GLOB 'sqlite_*' ORDER BY t.name, c.cid"""


@dataclass
class Draft:
    dialect: str
    schema: dict[str, dict[str, dict[str, str]]] = field(default_factory=dict)
    tenant_columns: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)  # columns whose names suggest personal data or secrets


def draft(database: str, schemas: Collection[str] = ()) -> Draft:
    """`database` is a PostgreSQL connection string or an SQLite file."""
    is_postgres = re.match(r"postgres(ql)?://|\w+\s*=", database)
    result = Draft("postgres" if is_postgres else "sqlite")
    columns = _postgres_columns(database) if is_postgres else _sqlite_columns(database)
    if absent := set(schemas) - {column[0] for column in columns}:
        raise InputError(f"no readable table in the schema {min(absent)!r}")
    for schema, table, name, kind in columns:
        if schemas and schema not in schemas:
            continue
        visible = result.schema.setdefault(schema, {}).setdefault(table, {})
        if _SENSITIVE.search(name):
            result.left_out.append(f"{schema}.{table}.{name}")
        else:
            visible[name] = kind
        if _TENANT.fullmatch(name) and (f"{schema}.{table}" not in result.tenant_columns or "tenant" in name.lower()):
            result.tenant_columns[f"{schema}.{table}"] = name
    return result


def _postgres_columns(dsn: str) -> list[Column]:
    with connect(dsn) as connection:
        return [(schema, table, name, kind) for schema, table, name, kind in connection.execute(_POSTGRES_COLUMNS)]


def _sqlite_columns(path: str) -> list[Column]:
    with closing(sqlite.connect(path)) as connection:
        try:
            return connection.execute(_SQLITE_COLUMNS).fetchall()
        except sqlite3.Error as error:
            raise InputError(f"cannot read {path}: {error}") from None
