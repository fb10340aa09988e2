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
    racer = [sys.executable, Path(__file__).with_name("racer.py")]
    printed = subprocess.check_output([*racer, served.folder, gate.grant, served.addresses["mtls"], *ways])
    return Counter(json.loads(printed))


@pytest.mark.parametrize("served", ["sqlite"], indirect=True)
def test_through_one_broker(served):
    assert race(served, "served", "served", "served", "served") == EXACTLY_NINE


def test_through_several_brokers_on_one_store(served):
    assert race(served, "embedded", "embedded", "embedded", "served") == EXACTLY_NINE


@pytest.mark.parametrize("served", ["sqlite"], indirect=True)
def test_the_same_race_overspends_on_a_store_without_its_lock(served):
    assert race(served, "unlocked", "unlocked", "unlocked", "unlocked")["ran"] > 9
