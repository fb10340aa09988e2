"""The allowlist, and the subquery that stands in for each table.

A query never names a real table. It reads a projection, which holds only the visible columns and the tenant's rows, so
no trick of syntax outside the projection can reach anything else.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count

from broker.errors import InputError
from broker.sql.dialects import Dialect
from broker.sql.tokens import Rejected

Schema = Mapping[str, Mapping[str, Mapping[str, str]]]
"""{schema: {table: {column: type}}}"""
Tenant = str | int | None


MASK = "***"
_INTEGER_TYPE = re.compile(r"(?:(?:tiny|small|medium|big)?(?:int|integer|serial)|int[248]|int64)\b", re.IGNORECASE)
_DECIMAL_TYPE = re.compile(r"(?:(?:big)?(?:numeric|decimal)|number)\b", re.IGNORECASE)
_EXACT_TYPE = re.compile(r"(?:text|string|n?varchar|character varying|uuid)\b", re.IGNORECASE)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,37}")


@dataclass(eq=False)
class Table:
    path: tuple[str, ...]  # as the engine spells it: schema (in one or two parts), then table
    columns: dict[str, str]  # key to name
    types: dict[str, str]
    masked: set[str] = field(default_factory=set)
    tenant_column: str | None = None


class Catalog:
    def __init__(
        self,
        schema: Schema,
        dialect: Dialect,
        default_schema: str | None = None,
        tenant_columns: Mapping[str, str] | None = None,
        masked_columns: Iterable[str] = (),
    ) -> None:
        self.dialect = dialect
        self.tables: dict[tuple[str, ...], Table] = {}
        for schema_name, tables in _entries(schema, "the schema"):
            for table_name, columns in _entries(tables, schema_name):
                self._add(schema_name, table_name, columns)
        if default_schema is None and len(schema) == 1:
            (default_schema,) = schema
        self.default_schema = self._keys(default_schema) if default_schema else ()
        # A misspelt entry would leave a table unfiltered, so it is an error.
        for name, column in (tenant_columns or {}).items():
            self._declared_table(name, "tenant_columns").tenant_column = dialect.declared(column)
        for name in masked_columns:
            table_name, _, column = name.rpartition(".")
            table, (key,) = self._declared_table(table_name, "masked_columns"), self._keys(column)
            if key not in table.columns:
                raise InputError(f"masked_columns names {name}, which is not in the schema")
            table.masked.add(key)
        declared_types = " ".join(kind for table in self.tables.values() for kind in table.types.values())
        self.struct_fields = frozenset(map(dialect.key, re.findall(r"[<,]\s*(\w+)\s+\w", declared_types)))

    def _add(self, schema_name: str, table_name: str, columns: Mapping[str, str]) -> None:
        dialect = self.dialect
        path = tuple(map(dialect.declared, (*schema_name.split("."), table_name)))
        table = Table(path, {}, {})
        for column, kind in _entries(columns, f"{schema_name}.{table_name}"):
            name = dialect.declared(column)
            table.columns[dialect.key(name)], table.types[dialect.key(name)] = name, str(kind or "")
        if len(table.columns) < len(columns) or self.tables.setdefault(tuple(map(dialect.key, path)), table) != table:
            raise InputError(f"{schema_name}.{table_name} repeats a name, as {dialect.name} reads names")

    def _keys(self, dotted: str) -> tuple[str, ...]:
        return tuple(self.dialect.key(self.dialect.declared(part)) for part in dotted.split("."))

    def _declared_table(self, name: str, setting: str) -> Table:
        if table := self.find(self._keys(name)):
            return table
        raise InputError(f"{setting} names the table {name}, which is not in the schema")

    def find(self, keys: tuple[str, ...]) -> Table | None:
        if len(keys) == 1:
            return self.tables.get((*self.default_schema, *keys))
        return self.tables.get(keys) or self.tables.get((*self.default_schema[:-1], *keys))

    def qualified(self, table: Table) -> str:
        return ".".join(map(self.dialect.quote, table.path))

    def projection(
        self,
        table: Table,
        wanted: Collection[str],
        tenant: Tenant,
        fenced: bool,
        prefix: str = "",
        *,
        unsafe_bare_namesake: bool = False,
    ) -> str:
        """A subquery of the table's wanted columns and the tenant's rows.

        A planner may run the caller's conditions before the tenant filter, or on its own statistics, and an error
        would then tell of another tenant's row. The fence stops the first. CASE stops both, but would cost a column
        its affinity in SQLite and its key in MySQL, which have no use of statistics that could fail.

        A table's own name is its whole row, hidden columns included: to BigQuery always, and to PostgreSQL if the table
        lacks a column of that name. So BigQuery's column is qualified. PostgreSQL would take `t.name` for a call, so
        there the table gets another name. `unsafe_bare_namesake` does neither, to recognise what earlier guards gave.
        """
        dialect, source, owner = self.dialect, self.qualified(table), self.dialect.quote(table.path[-1])
        namesake = dialect.key(table.path[-1])
        is_row = namesake in table.columns and namesake in wanted and namesake not in table.masked
        is_row = is_row and not unsafe_bare_namesake
        if is_row and dialect.name == "postgres":
            owner = dialect.quote(next(name for number in count(1) if (name := f"_t{number}") not in table.columns))
            source += f" AS {owner}"
        elif dialect.name in ("sqlite", "mysql"):
            owner = source
        mine = self._tenant_filter(table, owner, tenant) if table.tenant_column else ""
        blinded = mine and fenced and dialect.name not in ("sqlite", "mysql")
        items = []
        for key, name in table.columns.items():
            if key in wanted:
                column = dialect.quote(name)
                value = f"{owner}.{column}" if is_row and key == namesake and dialect.name == "bigquery" else column
                if key in table.masked:
                    items.append(f"'{MASK}' AS {column}")
                else:
                    items.append(f"CASE WHEN {mine} THEN {value} END AS {column}" if blinded else value)
        rows = f" WHERE {mine}{dialect.fence if fenced else ''}" if mine else ""
        listed = ", ".join(items) or f"1 AS {dialect.quote('_row')}"
        return f"({prefix}SELECT {listed} FROM {source}{rows})"

    def _tenant_filter(self, table: Table, owner: str, tenant: Tenant) -> str:
        """Engines convert freely, so that '042' or '42x' can equal 42. Only the exact spelling may match."""
        dialect, text = self.dialect, str(tenant)
        if tenant is None or not text or not text.isprintable():
            raise Rejected(f"{table.path[-1]} can be read only on behalf of a tenant")
        name = table.tenant_column or ""
        # Qualified, or else a table that lacks the column would be filtered by an outer query's column of that name.
        column, kind = f"{owner}.{dialect.quote(name)}", table.types.get(dialect.key(name), "")
        if _INTEGER_TYPE.match(kind) or _DECIMAL_TYPE.match(kind):
            if not _INTEGER.fullmatch(text):
                raise Rejected(f"{table.path[-1]} cannot be read on behalf of this tenant")
            return f"{column} = {text}"
        value = dialect.literal(text)
        if dialect.name == "mysql":  # whose default collations also ignore case and accents
            return f"{column} = {value} AND CAST(CAST({column} AS CHAR) AS BINARY) = {value}"
        if dialect.name == "sqlite":  # where any column may convert, or ignore case, whatever its declared type
            return f"{column} = {value} AND CAST({column} AS TEXT) = {value} COLLATE BINARY"
        if _EXACT_TYPE.match(kind):
            return f"{column} = {value}"
        exact = f"CAST({column} AS {dialect.text_type}) = {value}"
        return exact if dialect.name == "bigquery" else f"{column} = {value} AND {exact}"


def _entries[V](mapping: Mapping[str, V], where: str) -> Iterable[tuple[str, V]]:
    if not isinstance(mapping, Mapping) or not all(isinstance(name, str) and name for name in mapping):
        raise InputError(f"{where} is not of the form {{schema: {{table: {{column: type}}}}}}")
    return mapping.items()
