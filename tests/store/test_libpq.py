import socket
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from broker import InputError, libpq
from broker.sql import postgres as sql_postgres
from broker.store import postgres_link


@pytest.mark.parametrize(
    ("settings", "variables", "is_verified"),
    [
        ({"host": "db"}, {}, True),
        ({"host": "localhost,db"}, {}, True),
        ({"host": "localhost", "hostaddr": "10.0.0.1"}, {}, True),
        ({}, {"PGHOST": "db"}, True),
        ({"service": "shop"}, {}, True),
        ({}, {}, False),
        ({"host": "/run/postgresql,::1,127.0.0.1"}, {"PGHOST": "db"}, False),
        ({"host": "db", "sslmode": "require"}, {}, False),
        ({"host": "db"}, {"PGSSLMODE": "disable"}, False),
    ],
)
def test_another_machine_is_verified_unless_a_mode_is_chosen(settings, variables, is_verified, monkeypatch):
    monkeypatch.setattr(libpq.os, "environ", variables)
    assert libpq.tls_default(settings) == ({"sslmode": "verify-full"} if is_verified else {})


@pytest.mark.parametrize(
    ("url", "name"), [("carol:hush@db:5433/shop", "db:5433/shop"), ("db:5432/shop?password=hush", "db/shop")]
)
def test_a_stores_name_tells_servers_apart_and_holds_no_password(url, name):
    assert postgres_link.name_of(f"postgresql://{url}") == f"postgresql://{name}"


@pytest.mark.parametrize("connect", [postgres_link.connect, sql_postgres.connect])
@pytest.mark.parametrize("is_local", [False, True])
def test_a_distant_server_without_tls_is_told_nothing(connect, is_local, monkeypatch):
    def decline_tls():
        with listener.accept()[0] as line:
            line.recv(8)
            line.sendall(b"N")
            return line.recv(1000)

    monkeypatch.setattr(libpq, "is_loopback", lambda host: is_local)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        heard = threads.submit(decline_tls)
        with pytest.raises((psycopg.OperationalError, InputError)):
            connect(f"postgresql://carol@127.0.0.1:{listener.getsockname()[1]}/shop?gssencmode=disable")
    assert (b"carol" in heard.result()) == is_local
