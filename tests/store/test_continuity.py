"""A folder whose store has gone refuses to start, and does not come back with nobody disabled."""

import json
import shutil
from pathlib import Path

import psycopg
import pytest

from broker import Broker, InputError
from broker.cli import main
from broker.config import Config
from broker.workspace import Workspace
from tests.support.fleet import refused, write_policy
from tests.support.postgres import new_store

POLICY = {"version": 1, "roles": {"staff": {"agents": ["assistant"]}}, "agents": {"assistant": {"entry": True}}}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_policy(Path("policy.yaml"), POLICY)

    def run(line):
        name, *arguments = line.split()
        return main.run(name, [*arguments, "--json"]), json.loads(capsys.readouterr().out)

    return run


def start_task():
    with Broker.embedded("policy.yaml", "state") as hub:
        hub.agent("assistant").start_task(hub.user("mallory", ["staff"]), "Hello", conversation=None)


def remove(pattern):
    for path in Path("state").glob(pattern):
        path.unlink()


def drop_schema(url):
    with psycopg.connect(url) as db:
        db.execute("DROP SCHEMA broker CASCADE")


LOSSES = {
    "every file": lambda _: remove("broker.db*"),
    "truncated": lambda _: Path("state/broker.db").write_bytes(b""),
    "one file, and the folder has no note": lambda _: (remove("broker.db"), shutil.rmtree("state/keys/stores")),
    "postgres": drop_schema,
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_store_stops_everything_until_it_is_forgotten(cli, loss):
    store = new_store() if loss == "postgres" else "broker.db"
    Workspace.create("state", Path("policy.yaml"), Config(store=store))
    assert cli("user disable mallory --tenant default")[0] == 0
    assert cli("store forget") == (2, {"error": "the store is not lost, so nothing was changed"})
    LOSSES[loss](store)

    with pytest.raises(InputError, match=r"(?s)broker store restore.*broker store forget"):
        start_task()
    for line in ("user disabled", "policy diff policy.yaml policy.yaml"):
        status, answer = cli(line)
        assert status == 2 and "though this folder has used it" in answer["error"]

    assert cli("store forget")[0] == 0
    start_task()


def test_a_note_that_is_out_of_reach_does_not_mean_that_the_store_is_new(cli):
    start_task()
    remove("broker.db*")
    shutil.rmtree("state/keys/stores")
    Path("state/keys/stores").symlink_to("stores")
    with pytest.raises(OSError, match="symbolic links"):
        start_task()
    assert not Path("state/broker.db").exists()


def test_a_restore_brings_back_who_was_disabled(cli):
    Workspace.create("state", Path("policy.yaml"), Config(listen={"mtls": None, "tokens": "127.0.0.1:0", "http": None}))
    assert cli("user disable mallory --tenant default")[0] == cli("store backup monday")[0] == 0
    remove("broker.db*")
    status, answer = cli("doctor")
    [fault] = [finding for finding in answer["findings"] if finding["status"] == "fail"]
    assert status == 1 and "broker store restore" in fault["fix"]
    assert "is missing" in cli("store backup tuesday")[1]["error"]

    assert cli("store restore monday")[0] == 0
    with refused("invalid_user"):
        start_task()


def test_comparing_policies_makes_no_store(cli):
    Workspace.create("state", Path("policy.yaml"))
    assert cli("policy diff policy.yaml policy.yaml")[1]["recorded"]["tasks"] == 0
    assert not list(Path("state").glob("broker.db*"))
