"""A tool's `sql` section, and the `tables` limit."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from broker.core.sql import Columns, SqlSettings
from broker.files import Fault, Place, unknown
from broker.policy.fields import NOT_BOOLEAN, ArgumentName, Count, Name, Section, given
from broker.sql.vocabulary import FUNCTION_NAME


def _plain(name: str) -> str:
    if "." in name or name == "*":
        raise ValueError("a table's or a column's name cannot hold a dot, or be *")
    return name


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    if _lower(value) == "all":
        return ["*"]
    if not isinstance(value, list) or not value:
        raise ValueError("expected a list of columns, or `all`")
    return value


def _whole_tables(value: Any) -> Any:
    is_names = isinstance(value, list) and all(isinstance(name, str) for name in value)
    return dict.fromkeys(value, "all") if is_names else value


PlainName = Annotated[Name, AfterValidator(_plain)]
_ColumnsInput = Literal["all"] | list[str]
TablesModel = Annotated[
    dict[Name, Annotated[tuple[Name, ...], BeforeValidator(_listed)]],
    Field(min_length=1),
    BeforeValidator(_whole_tables, json_schema_input_type=list[str] | dict[str, _ColumnsInput]),
]


def build_columns(tables: Mapping[str, tuple[str, ...]]) -> Columns:
    return tuple(sorted({f"{table}.{name}" for table, names in tables.items() for name in names}))


class SqlModel(Section):
    """Makes an argument a query, which is checked and rewritten. See docs/sql.md."""

    argument: ArgumentName = "query"
    dialect: Annotated[Literal["postgres", "sqlite", "mysql", "bigquery", "snowflake"], BeforeValidator(_lower)]
    schema_: dict[Name, dict[PlainName, dict[PlainName, str]]] = Field(alias="schema")
    """{schema: {table: {column: type}}}: all that any role may read."""
    default_schema: Name | None = None
    tenant_columns: dict[Name, Name] = Field(default_factory=dict)
    """{schema.table: column}. A query reads only the rows of the user's tenant."""
    masked_columns: tuple[Name, ...] = ()
    """schema.table.column. These read as '***'."""
    functions: tuple[Annotated[str, Field(pattern=f"^{FUNCTION_NAME}$")], ...] = ()
    """Allowed beside the built-in list."""
    max_rows: Annotated[int, Field(ge=1, le=10**9), NOT_BOOLEAN] | None = None
    max_offset: Count | None = None
    row_security: bool = False
    """The database itself keeps tenants apart, so the tenant filter need not be fenced off from the planner."""

    @property
    def tables(self) -> dict[str, dict[str, str]]:
        return {f"{schema}.{name}": types for schema, each in self.schema_.items() for name, types in each.items()}

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        tables, settings = self.tables, self.build()
        if "." in self.argument:
            raise Fault(("argument",), "only a top-level argument can be a query")
        if not (columns := settings.all_columns()):
            raise Fault(("schema",), "lists no column")
        if self.default_schema and self.default_schema not in self.schema_:
            raise Fault(("default_schema",), unknown("schema", self.default_schema, self.schema_))
        for table in self.tenant_columns.keys() - tables.keys():
            raise Fault(("tenant_columns", table), unknown("table", table, tables))
        for index, column in enumerate(self.masked_columns):
            if column not in columns:
                raise Fault(("masked_columns", index), unknown("column", column, columns))
        dialect = settings.catalog().dialect  # the catalog refuses two names that the engine would take for one
        if self.row_security and not dialect.has_row_security:
            raise Fault(("row_security",), f"{dialect.name} has no row-level security")
        return self

    def build(self) -> SqlSettings:
        return SqlSettings(
            # In one order, so that the file and its canonical document rewrite a query alike.
            schema={
                schema: {table: dict(sorted(types.items())) for table, types in each.items()}
                for schema, each in self.schema_.items()
            },
            **given(self, "argument", "dialect", "default_schema", "tenant_columns", "masked_columns", "functions"),
            **given(self, "max_rows", "max_offset", "row_security"),
        )


def table_faults(
    sql: SqlModel | None, argument: str, tables: Mapping[str, tuple[str, ...]], place: Place
) -> Iterator[Fault]:
    if sql is None or sql.argument != argument:
        yield Fault(place, "`tables` limits only the query of a tool that has `sql`, in the tool, a role or an agent")
        return
    known = sql.tables
    for table, names in tables.items():
        if table not in known:
            yield Fault((*place, table), unknown("table", table, known))
            continue
        for name in names:
            if name != "*" and name not in known[table]:
                yield Fault((*place, table), unknown("column", name, known[table]))
