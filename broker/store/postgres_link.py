"""Connections to PostgreSQL on which nothing waits without a limit, at either end."""

import asyncio
import os
import select
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from broker.errors import InputError
from broker.libpq import tls_default
from broker.store.backend import StoreError

HOLD_SECONDS = 3.0  # the database drops a broker that is silent for this long in a transaction
LOCK_WAIT_SECONDS = 4.0
ANSWER_SECONDS = 10.0
QUICK_ANSWER_SECONDS = 0.001
_NOT_A_URL = "the store's URL is not postgresql://user@host:port/database; percent-encode a password"
_DEFAULTS = {
    "application_name": "broker",
    "connect_timeout": 3,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
    "target_session_attrs": "read-write",
}
_VARIABLES = {"application_name": "PGAPPNAME", "connect_timeout": "PGCONNECT_TIMEOUT"}


def name_of(url: str) -> str:
    """For messages: a URL may hold a password, and so may what libpq says of a faulty one."""
    try:
        parts = conninfo_to_dict(url)
    except psycopg.Error:
        raise InputError(_NOT_A_URL) from None
    # An unescaped @ or / in a password puts the rest of it in one of these.
    host, port, database = (str(parts.get(name, "")) for name in ("host", "port", "dbname"))
    if "@" in host + database or port.strip("0123456789,"):
        raise InputError(_NOT_A_URL)
    # Two servers on one machine are two stores, and a move that was cut short knows its target by this name.
    return f"postgresql://{host}{'' if port.strip(',') in ('', '5432') else f':{port}'}/{database}"


def connect(url: str, *, idle_seconds: float = 0) -> psycopg.Connection[Any]:
    settings = conninfo_to_dict(url)
    given = {*settings, *(name for name, variable in _VARIABLES.items() if os.environ.get(variable))}
    options: dict[str, Any] = {name: value for name, value in _DEFAULTS.items() if name not in given}
    options |= tls_default(settings)
    db = psycopg.connect(url, autocommit=True, prepare_threshold=None, client_encoding="UTF8", **options)
    db.execute(
        f"""
        SET search_path = broker; SET default_transaction_isolation = 'read committed';
        SET lock_timeout = {LOCK_WAIT_SECONDS * 1000:.0f}; SET tcp_user_timeout = {HOLD_SECONDS * 1000:.0f};
        SET tcp_keepalives_idle = 10; SET idle_in_transaction_session_timeout = {idle_seconds * 1000:.0f};
        SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') != 'remote_apply'
        """.encode()
    )
    return db


class Link:
    """The decisions' connection, driven from the event loop.

    Each exchange is one message of the simple protocol. With the extended one, a broker that was cut off between two
    messages of a statement would keep its locks: the server counts that as neither idle nor running.
    """

    def __init__(self, db: psycopg.Connection[Any]) -> None:
        self._db, self._raw = db, db.pgconn
        self._warning = ""
        db.add_notice_handler(self._note)

    @property
    def in_transaction(self) -> bool:
        return self._raw.transaction_status != pq.TransactionStatus.IDLE

    def is_dead(self) -> bool:
        """Whether the server has hung up since the last exchange."""
        try:
            self._raw.consume_input()  # its last words
            self._raw.consume_input()
        except psycopg.Error:
            return True
        return False

    async def ask(self, statements: str, *, quick: bool = False) -> list[list[Any]]:
        """The rows, as text. A `quick` answer is waited for in place at first, since a busy loop is slow to return."""
        raw, loop, rows = self._raw, asyncio.get_running_loop(), []
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                raw.send_query(statements.encode())
                while raw.flush():
                    await self._ready(loop.add_writer, loop.remove_writer)
                while True:
                    while raw.is_busy():
                        if not (quick and self._answers_soon()):
                            await self._ready(loop.add_reader, loop.remove_reader)
                        raw.consume_input()
                    if (result := raw.get_result()) is None:
                        break
                    if result.status == pq.ExecStatus.FATAL_ERROR:
                        message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
                        raise StoreError(message.decode(errors="replace").strip())
                    for row in range(result.ntuples):
                        rows.append([result.get_value(row, column) for column in range(result.nfields)])
        except TimeoutError:
            raise StoreError(f"the database did not answer within {ANSWER_SECONDS:g} s") from None
        except (psycopg.Error, OSError) as error:
            raise StoreError(str(error)) from error
        if self._warning:
            raise StoreError(self._warning)
        return rows

    def close(self) -> None:
        self._db.close()

    def _note(self, notice: psycopg.errors.Diagnostic) -> None:
        """A commit whose wait for its standby was cancelled succeeds, with a warning."""
        if notice.source_function == "SyncRepWaitForLSN":
            self._warning = "the commit may not have reached the standby"

    def _answers_soon(self) -> bool:
        if not hasattr(select, "poll"):
            return False
        poller = select.poll()
        poller.register(self._raw.socket, select.POLLIN)
        return bool(poller.poll(QUICK_ANSWER_SECONDS * 1000))

    async def _ready(self, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
        ready, socket = asyncio.Event(), self._raw.socket
        watch(socket, ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(socket)
