"""A throwaway PostgreSQL, started from the installed binaries on first use and removed when the process ends.

    dsn = new_database()                      # an empty database, as its superuser
    other = with_user(dsn, "analyst")         # the same database as another role; no passwords

The server listens only on a socket in a private folder. Roles belong to the whole server, so give them unique names.
"""

import atexit
import functools
import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

_numbers = itertools.count(1)


def new_database() -> str:
    name = f"test_{next(_numbers)}"
    with psycopg.connect(_server(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return make_conninfo(_server(), dbname=name)


def with_user(dsn: str, user: str) -> str:
    return make_conninfo(dsn, user=user)


def _binaries() -> Path:
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if on_path or debian:
        return Path(on_path or debian[-1]).resolve().parent
    message = "PostgreSQL's server binaries are not installed (on Debian: apt-get install postgresql)"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


@functools.cache
def _server() -> str:
    binaries = _binaries()
    folder = Path(tempfile.mkdtemp(prefix="broker-pg-", dir="/tmp"))  # short, since a socket's path is limited
    account = {}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        nobody = pwd.getpwnam("nobody")
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def run(program, *arguments):
        command = [binaries / program, "-D", folder / "data", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **account)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")

    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
    options = f"-c listen_addresses='' -c unix_socket_directories={folder} -c shared_buffers=32MB"
    run("pg_ctl", "start", "--wait", "--log", folder / "log", "--options", options)
    atexit.register(run, "pg_ctl", "stop", "--wait", "--mode=immediate")
    return make_conninfo(host=str(folder), user="postgres", dbname="postgres")
