"""A throwaway PostgreSQL, started from the installed binaries on first use and removed when the process ends.

    dsn = new_database()                      # an empty database, as its superuser
    other = with_user(dsn, "analyst")         # the same database as another role; no passwords
    url = new_store()                         # an empty database, as a URL for `store` in broker.yaml

The server listens only on a socket in a private folder. Roles belong to the whole server, so give them unique names.
A test that stops or harms a server makes a `Server` of its own.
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
from urllib.parse import quote

import psycopg
import pytest
from psycopg.conninfo import make_conninfo


class Server:
    def __init__(self, standby_of=None):
        self.binaries = _binaries()
        self.folder = Path(tempfile.mkdtemp(prefix="broker-pg-", dir="/tmp"))  # short, since a socket's path is limited
        self.socket = self.folder / ".s.PGSQL.5432"
        self._account, self._numbers = {}, itertools.count(1)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        atexit.register(self.remove)
        if standby_of:
            self._run("pg_basebackup", "-d", standby_of.url(), "-R", "--checkpoint=fast", "--no-sync")
        else:
            self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        self.start()

    def start(self):
        options = f"-c listen_addresses='' -c unix_socket_directories={self.folder} -c shared_buffers=32MB"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def stop(self, mode="immediate"):
        """Immediate is a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def remove(self):
        if (self.folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def url(self, database="postgres"):
        return f"postgresql://postgres@{quote(str(self.folder), safe='')}/{database}"

    def new_store(self):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *arguments):
        command = [self.binaries / program, "-D", self.folder / "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._account)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")


shared_server = functools.cache(Server)


def new_store() -> str:
    return shared_server().new_store()


def new_database() -> str:
    return make_conninfo(new_store(), connect_timeout=60)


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
