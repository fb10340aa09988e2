"""Real brokers for tests: embedded with a movable clock, or served by `broker serve` in a process of its own."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from broker import Admin, Agent, Broker, Denied
from broker.config import Config, Listen
from broker.embedded import Engine
from broker.policy import load_policy
from broker.store import Store, open_backend
from broker.store.clock import wall_clock_ms
from broker.workspace import Workspace

POLICY = Path(__file__).with_name("policy.yaml")
ANY_PORT = Listen(mtls="127.0.0.1:0", tokens="127.0.0.1:0", http="127.0.0.1:0")
PATIENCE_SECONDS = 60  # tests share two cores


def store_setting():
    """With BROKER_TEST_STORE=postgres, every broker that a test starts here gets a database of its own."""
    if os.environ.get("BROKER_TEST_STORE") != "postgres":
        return "broker.db"
    from tests.support.postgres import new_store

    return new_store()


def policy_with(**changes):
    """The test policy as a dict, with `changes` merged in at any depth."""
    return merged(yaml.safe_load(POLICY.read_bytes()), changes)


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {name: merged(base.get(name), value) for name, value in changes.items()}


def write_policy(path, policy):
    path.write_text(policy if isinstance(policy, str) else yaml.safe_dump(policy))
    return path


@contextmanager
def refused(reason):
    with pytest.raises(Denied) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value


def must_not_run(**args):
    pytest.fail(f"the tool ran, with {args}")


def echo(**args):
    return args


def cli(*arguments, **options):
    command = [sys.executable, "-m", "broker", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


class Clock:
    """Stands still until it is moved."""

    def __init__(self):
        self.now = wall_clock_ms()

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += round(seconds * 1000)


class Fleet:
    """What the two kinds of broker have in common. Subclasses give `agent`, `user` and `person`."""

    def start(self, roles=("support_agent",), user="alice", tenant="42", agent="orchestrator", **options):
        options = {"request": "Help me", "conversation": None} | options
        return self.agent(agent).start_task(self.user(user, roles, tenant), **options)

    def child(self, parent, agent, **options):
        """The job, and the gate that its callee gets."""
        job = parent.delegate(agent, **{"goal": "Do it"} | options)
        return job, self.agent(agent).accept(job.grant)

    @property
    def manager(self):
        return self.person("carol", ["manager"], "42")

    @property
    def operator(self):
        return self.person("olga", ["admin"], "ops")


class Embedded(Fleet, Broker):
    def __init__(self, folder, policy=None, clock=None, store=None):
        folder.mkdir(exist_ok=True)
        self.folder = folder / "state"
        self.policy_path = write_policy(folder / "policy.yaml", policy or policy_with())
        self.clock = clock or Clock()
        workspace = Workspace.ensure(self.folder)
        if (url := store or store_setting()) != "broker.db" and workspace.config.store == "broker.db":
            settings = self.folder / "broker.yaml"
            settings.write_text(yaml.safe_dump(yaml.safe_load(settings.read_bytes()) | {"store": url}))
            workspace = Workspace.open(self.folder)
        super().__init__(Engine(workspace, self.policy_path, Store(open_backend(workspace.store_url), self.clock)))

    def run(self, coroutine):
        """Run a coroutine on the broker's own loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.engine.loop).result()

    def set_policy(self, policy):
        self.run(
            self.engine.service.install(load_policy(write_policy(self.policy_path.with_name("next.yaml"), policy)))
        )

    def run_timers(self):
        self.run(self.engine.service.run_timers())

    def entries(self, trace_id):
        return self.run(self.engine.service.store.backend.entries(trace_id, 0, 1_000_000))

    def records(self, trace_id, kind=None):
        return [entry.record for entry in self.entries(trace_id) if kind in (None, entry.record.kind)]


class Served(Fleet):
    """`addresses` has "mtls", "tokens" and "http". They stay the same over a `stop` and a `serve`."""

    def __init__(self, folder, policy=None, env=None, **config):
        folder.mkdir(exist_ok=True)
        self.folder, self.env, self._agents = folder / "state", env, {}
        source = write_policy(folder / "policy.yaml", policy or policy_with())
        config["store"] = config.get("store") or store_setting()
        self.workspace = Workspace.create(self.folder, source, Config(**{"listen": ANY_PORT} | config))
        self.log = folder / "broker.log"
        self.serve()
        path = self.folder / "broker.yaml"
        path.write_text(
            yaml.safe_dump(
                yaml.safe_load(path.read_bytes()) | {"listen": dict.fromkeys(Listen.model_fields) | self.addresses}
            )
        )

    def serve(self):
        command = [sys.executable, "-m", "broker", "serve", "--dir", self.folder, "--json"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=self.env)
        line = self.process.stdout.readline()
        assert b"listening" in line, self.log.read_text()
        self.addresses = json.loads(line)["listening"]

    def stop(self, *, kill=False):
        self.process.kill() if kill else self.process.terminate()
        self.process.stdout.close()
        return self.process.wait(PATIENCE_SECONDS)

    def logged_errors(self):
        """The log's lines about faults that nobody foresaw."""
        return [line for line in self.log.read_text().splitlines() if '"stack":' in line or "Traceback" in line]

    def agent(self, name):
        if name not in self._agents:
            self._agents[name] = Agent.connect(
                self.addresses["mtls"], self.workspace.enroll(name), timeout=PATIENCE_SECONDS
            )
        return self._agents[name]

    def user(self, id, roles=(), tenant="42"):
        return self.workspace.issuer.user_token(id, roles, tenant)

    def person(self, id, roles=(), tenant="42"):
        token = self.workspace.issuer.person_token(id, roles, tenant)
        return Admin.connect(self.addresses["tokens"], token, ca=self.workspace.ca_path, timeout=PATIENCE_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for agent in self._agents.values():
            agent.close()
        self.stop()
