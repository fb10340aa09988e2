"""100 concurrent calls from four processes, against a limit of 9."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.fleet import Served, policy_with
from tests.support.postgres import new_store

EXACTLY_NINE = {"ran": 9, "budget_exceeded": 91}


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def served(tmp_path_factory, request):
    store = new_store() if request.param == "postgres" else "broker.db"
    with Served(
        tmp_path_factory.mktemp("race"), policy_with(limits={"budget": {"tool_calls": 9}}), store=store
    ) as fleet:
        yield fleet


def race(served, *ways):
    _, gate = served.child(served.start(), "search")
    command = [sys.executable, Path(__file__).with_name("racer.py")]
    racers = [
        subprocess.Popen(
            [*command, how, served.folder, gate.grant, served.addresses["mtls"], str(number)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        for number, how in enumerate(ways)
    ]
    assert [racer.stdout.readline().strip() for racer in racers] == [b"ready"] * 4
    for racer in racers:
        racer.stdin.write(b"go\n")
    return Counter(outcome for racer in racers for outcome in json.loads(racer.communicate()[0]))


@pytest.mark.parametrize("served", ["sqlite"], indirect=True)
def test_through_one_broker(served):
    assert race(served, "served", "served", "served", "served") == EXACTLY_NINE


def test_through_several_brokers_on_one_store(served):
    assert race(served, "embedded", "embedded", "embedded", "served") == EXACTLY_NINE


@pytest.mark.parametrize("served", ["sqlite"], indirect=True)
def test_the_same_race_overspends_on_a_store_without_its_lock(served):
    assert race(served, "unlocked", "unlocked", "unlocked", "unlocked")["ran"] > 9
