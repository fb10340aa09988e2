"""A throwaway MySQL, if its `mysqld` is on the path. It listens only on a socket in a private folder."""

import getpass
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pymysql
import pytest


class Connection(pymysql.Connection):
    def execute(self, sql):
        """As psycopg's and sqlite3's connections have it."""
        cursor = self.cursor()
        cursor.execute(sql)
        return cursor


@contextmanager
def mysql_server():
    """Gives a connection as root. Each is a server of its own, so that two can hold a database of one name."""
    program = shutil.which("mysqld")
    if not program or b"MariaDB" in subprocess.check_output([program, "--version"]):
        pytest.skip("MySQL's mysqld is not on the path")
    with tempfile.TemporaryDirectory(prefix="broker-my-", dir="/tmp") as folder:
        socket, log = Path(folder, "socket"), Path(folder, "log")
        command = [program, "--no-defaults", f"--user={getpass.getuser()}", f"--datadir={folder}/data"]
        command += [f"--log-error={log}"]
        subprocess.run([*command, "--initialize-insecure"], check=True)
        with subprocess.Popen([*command, f"--socket={socket}", "--skip-networking", "--mysqlx=OFF"]) as server:
            try:
                while not socket.exists():
                    assert server.poll() is None, log.read_text()
                    time.sleep(0.05)
                with Connection(unix_socket=str(socket), user="root", autocommit=True) as connection:
                    yield connection
            finally:
                server.kill()
