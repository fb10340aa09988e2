"""Runs a checked query on PostgreSQL. Needs the `postgres` extra."""

import socket
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice
from typing import Any, Self, cast

from broker.extras import needing

with needing("postgres"):
    import psycopg
    from psycopg import sql as composed
    from psycopg.types.string import TextLoader

from broker.errors import InputError
from broker.libpq import tls_default
from broker.sql.catalog import Tenant
from broker.sql.grants import NO_TENANT, TENANT_SETTING
from broker.sql.results import QueryFailed, ResultFilter, Rows

Row = tuple[Any, ...]
Connection = psycopg.Connection[Row]

_MAX_IDLE = 8
_GRACE_SECONDS = 1.0  # for the server's own time-out, which keeps the connection
_TOO_LONG = "the query took too long"
_TOO_LARGE = "a row is larger than the byte cap"
# Classes of SQLSTATE. The others can tell of what lies behind a view: its functions' messages, servers and files.
_ABOUT_THE_QUERY = frozenset({"0A", "21", "22", "42", "54"})
# These must read alike, since a checked query can still have a name looked up, as in to_tsvector('hr.x', '').
_HIDDEN_OR_ABSENT = frozenset({"3F000", "42501", "42703", "42704", "42P01"})
# Python's types would round a month to 30 days, and have no place for 'infinity'.
_AS_TEXT = ("date", "time", "timetz", "timestamp", "timestamptz", "interval", "uuid", "bytea", "inet", "cidr")
_RANGES = ("daterange", "tsrange", "tstzrange", "int4range", "int8range", "numrange")
_MULTIRANGES = tuple(name.replace("range", "multirange") for name in _RANGES)


def connect(dsn: str) -> Connection:
    try:
        settings = {"connect_timeout": "10", **psycopg.conninfo.conninfo_to_dict(dsn), "client_encoding": "UTF8"}
    except psycopg.Error:  # whose message may quote the password
        raise InputError("not a PostgreSQL connection string, such as postgresql://user@host/database") from None
    settings |= tls_default(settings)
    try:
        return psycopg.connect(psycopg.conninfo.make_conninfo("", **settings), autocommit=True, prepare_threshold=None)
    except psycopg.Error as error:
        raise InputError(f"cannot connect to PostgreSQL: {error}") from None


def _safe_message(error: psycopg.Error) -> str:
    """Never the hint or the detail, which can name hidden columns."""
    code, message = error.sqlstate, error.diag.message_primary
    if not code or not message:
        return "the database is not available"
    if _TOO_LARGE in message:
        return _TOO_LARGE
    if NO_TENANT in message:
        return "no tenant was given"
    if code in _HIDDEN_OR_ABSENT:
        return "a name is not found or not allowed"
    return message if code[:2] in _ABOUT_THE_QUERY else f"the database could not run the query (SQLSTATE {code})"


@contextmanager
def _deadline(connection: Connection, seconds: float) -> Iterator[None]:
    """Hang up on a server that overruns its time-out, which it does not look at inside functions such as `ltrim`."""
    passed = threading.Event()

    def hang_up() -> None:
        passed.set()
        with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(connection.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)

    timer = threading.Timer(seconds + _GRACE_SECONDS, hang_up)
    timer.start()
    try:
        yield
    except psycopg.Error:
        if passed.is_set():
            raise QueryFailed(_TOO_LONG) from None
        raise
    finally:
        timer.cancel()
        timer.join()  # before the connection can go to another query


class PostgresExecutor:
    """Safe to share between threads. Connect as the role that `broker sql grants` creates."""

    def __init__(
        self,
        dsn: str,
        *,
        timeout_seconds: float = 10.0,
        max_cost: float = 1_000_000.0,
        results: ResultFilter | None = None,
    ) -> None:
        if not timeout_seconds >= 0.001:  # PostgreSQL reads 0 as no limit
            raise InputError("timeout_seconds must be at least 0.001")
        self._dsn, self._timeout_ms, self._max_cost = dsn, round(timeout_seconds * 1000), max_cost
        self._results = results or ResultFilter()
        self._idle = [self._connect()]

    def run(self, query: str, tenant: Tenant = None) -> Rows:
        """Run the `sql` of an allowing verdict. `tenant` is for row-level security. Raises QueryFailed."""
        try:
            with self._transaction(tenant) as connection, _deadline(connection, self._timeout_ms / 1000):
                cursor, statement = connection.cursor(), self._bounded(query)
                # Binary results need the extended protocol, which takes one statement only.
                ((plans,),) = cursor.execute(b"EXPLAIN (FORMAT JSON) " + statement, binary=True).fetchall()
                if not plans[0]["Plan"]["Total Cost"] <= self._max_cost:
                    raise QueryFailed("the query is too costly; filter or aggregate earlier, and join fewer rows")
                return self._collect(cursor, statement)
        except psycopg.errors.QueryCanceled:
            raise QueryFailed(_TOO_LONG) from None
        except psycopg.Error as error:
            raise self._results.failure(_safe_message(error)) from None
        except RecursionError, ValueError:  # valid to the server, such as JSON that is nested thousands deep
            raise QueryFailed("a value is nested too deeply, too long or not valid Unicode") from None

    def _collect(self, cursor: psycopg.Cursor[Row], statement: bytes) -> Rows:
        with closing(cast(Generator[Row], cursor.stream(statement))) as stream:
            first = list(islice(stream, 1))
            if not first:  # a stream describes its columns only with a row
                cursor.execute(statement + b" LIMIT 0", binary=True)
            return self._results.collect([column.name for column in cursor.description or ()], chain(first, stream))

    def _bounded(self, query: str) -> bytes:
        """The server checks each row's size, since the driver can refuse a row only once it holds all of it."""
        if "\0" in query:
            raise QueryFailed("the query holds a NUL character")
        fits = f"CASE WHEN octet_length(ROW(q.*)::text) <= {self._results.max_bytes:d} THEN '1' ELSE '{_TOO_LARGE}' END"
        capped = f"SELECT * FROM ({query}\n) q LIMIT {self._results.max_rows:d}"
        return f"SELECT * FROM ({capped}) q WHERE ({fits})::int = 1".encode()

    @contextmanager
    def _transaction(self, tenant: Tenant) -> Iterator[Connection]:
        begin = composed.SQL("BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SET LOCAL {} = {}").format(
            self._timeout_ms, composed.SQL(TENANT_SETTING), "" if tenant is None else str(tenant)
        )
        connection = self._begin(begin)
        try:
            yield connection
        finally:
            with suppress(psycopg.Error):
                connection.execute("ROLLBACK")  # never COMMIT: a read-only transaction still allows a few writes
            if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE and len(self._idle) < _MAX_IDLE:
                self._idle.append(connection)
            else:
                connection.close()

    def _begin(self, begin: composed.Composed) -> Connection:
        while True:
            try:
                connection, fresh = self._idle.pop(), False
            except IndexError:
                try:
                    connection, fresh = self._connect(), True
                except InputError as error:
                    raise QueryFailed("the database is not available") from error
            try:
                connection.execute(begin)
                return connection
            except psycopg.Error:  # an idle one may have outlived its server
                connection.close()
                if fresh:
                    raise

    def _connect(self) -> Connection:
        connection = connect(self._dsn)
        mighty = "SELECT 1 FROM pg_catalog.pg_roles WHERE rolname = session_user AND (rolsuper OR rolbypassrls)"
        if connection.execute(mighty).fetchone():
            connection.close()
            raise InputError("this role is a superuser or bypasses row security; `broker sql grants` makes a safe one")
        for name in _AS_TEXT + _RANGES + _MULTIRANGES:
            connection.adapters.register_loader(name, TextLoader)
        return connection

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
