"""Brokers in processes of their own, each reached through cables and, on PostgreSQL, with a cable to the database."""

import json
import select
import shutil
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import yaml

from broker.config import Config, Listen
from broker.workspace import Workspace
from tests.support.cable import Cable
from tests.support.fleet import PATIENCE_SECONDS
from tests.support.postgres import Server
from tests.support.remote import eventually

POLICY = Path(__file__).with_name("policy.yaml")
AGENTS = ("lead", "first", "second", "third")
LISTEN = Listen(mtls="127.0.0.1:0", tokens="127.0.0.1:0", http=None)


class Node:
    """Clients keep the addresses of its cables, while the broker behind them comes and goes."""

    def __init__(self, folder, database_cable=None):
        self.folder, self.database_cable = folder, database_cable
        self.cables = {"mtls": Cable(), "tokens": Cable()}
        self.process = None
        self.log = []
        self._offset = folder.with_suffix(".offset")
        self._offset.write_bytes(bytes(8))

    def start(self):
        """A broker that cannot open its store exits. It is started again, as a service manager would."""
        eventually(self._try_to_start, "a broker to start")

    def stop(self, *, kill):
        for cable in self.cables.values():
            cable.target = None  # the port may go to any other process
        self.process.kill() if kill else self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def skew(self, seconds):
        with self._offset.open("r+b") as file:
            file.write(struct.pack("d", seconds))

    def close(self):
        if self.process:
            self.stop(kill=True)
        for cable in filter(None, (*self.cables.values(), self.database_cable)):
            cable.close()

    def _try_to_start(self):
        command = [sys.executable, "-m", "tests.faults.skewable", self._offset, "serve", "--dir", self.folder, "--json"]
        # The log goes to a pipe, which a limit on the size of files does not touch.
        self.process = process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]
        )
        threading.Thread(target=self._keep_log, args=(process.stderr,), daemon=True).start()
        with process.stdout:
            spoke, _, _ = select.select([process.stdout], [], [], 2 * PATIENCE_SECONDS)
            assert spoke, f"a broker neither listened nor exited: {self.log[-5:]}"
            line = process.stdout.readline()
            if "listening" not in line:
                self.log.append(line + process.stdout.read())
                process.wait(PATIENCE_SECONDS)
                return False
        for name, address in json.loads(line)["listening"].items():
            self.cables[name].target = int(address.rpartition(":")[2])
        return True

    def _keep_log(self, stream):
        with stream:
            for line in stream:
                if '"level":"info"' not in line.lower():
                    self.log.append(line)


class Cluster(ExitStack):
    """Three brokers on a PostgreSQL server of their own, or one on SQLite. `workspace` reaches the store directly."""

    def __init__(self, folder, store):
        super().__init__()
        self.folder, self.database, self.nodes = folder, None, []
        with ExitStack() as stack:
            if store == "postgres":
                self.database = Server()
                stack.callback(self.database.remove)
            url = self.database.new_store() if self.database else "broker.db"
            self.workspace = Workspace.create(folder / "state", POLICY, Config(listen=LISTEN, store=url))
            self.credentials = {agent: self.workspace.enroll(agent) for agent in AGENTS}
            for number in range(3 if self.database else 1):
                self.nodes.append(self._cabled(number) if self.database else Node(self.workspace.folder))
                stack.callback(self.nodes[-1].close)
            with ThreadPoolExecutor() as starters:
                list(starters.map(Node.start, self.nodes))
            self.push(stack.pop_all())

    def _cabled(self, number):
        folder, cable = shutil.copytree(self.workspace.folder, self.folder / f"broker{number}"), Cable(self.database)
        settings = folder / "broker.yaml"
        url = cable.url(self.workspace.store_url)
        settings.write_text(yaml.safe_dump(yaml.safe_load(settings.read_bytes()) | {"store": url}))
        return Node(folder, cable)
