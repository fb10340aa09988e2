"""The public names, used in the ways that first come to mind."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from uuid import UUID

import pytest

import broker
from broker import aio
from tests.support.fleet import Embedded, echo, refused


@dataclass
class Ticket:
    id: UUID
    due: date
    cost: Decimal


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("plain")) as hub:
        yield hub


def test_both_styles_have_the_same_names():
    assert sorted(aio.__all__) == sorted(broker.__all__)


@pytest.mark.parametrize("args", [{"path": Path("q3.csv")}, {"path": [Path("a")]}, MappingProxyType({"path": "a"})])
def test_precheck_passes_what_call_does(hub, args):
    root = hub.start()
    assert root.call("read_report", args, echo)
    assert not root.precheck("read_report", args).refused


@pytest.mark.parametrize("args", [{"path": Path("../a")}, {"path": object()}, None, MappingProxyType({})])
def test_precheck_refuses_what_call_does(hub, args):
    root = hub.start()
    with refused(root.precheck("read_report", args).reason):
        root.call("read_report", args, echo)


def test_a_job_can_finish_with_what_its_tool_returned(hub):
    job, gate = hub.child(hub.start(), "tickets")
    ticket = gate.call("read_contact", {}, lambda: Ticket(UUID(int=1), date(2027, 1, 4), Decimal("9.90")))
    gate.finish({"ticket": ticket}, claims="Filed it")
    assert job.result() == {"ticket": {"id": str(UUID(int=1)), "due": "2027-01-04", "cost": "9.90"}}
    assert [claim.text for claim in job.claims] == ["Filed it"]


def test_the_budget_that_arrived_can_be_passed_on(hub):
    _, gate = hub.child(hub.start(), "tickets", budget={"tool_calls": 3})
    assert hub.child(gate, "search", budget=gate.handoff.budget)[1].handoff.budget.tool_calls == 3


def test_a_grant_may_come_from_a_file(hub):
    job = hub.start().delegate("tickets", goal="Go")
    assert hub.agent("tickets").accept(f"\ufeff {job.grant}\r\n").grant == job.grant


@pytest.mark.parametrize("wrong", [{"budget": 5}, {"budget": "5m"}, {"budget": [1]}, {"tools": 5}, {"tools": [5]}])
def test_a_models_malformed_delegation_is_a_refusal(hub, wrong):
    with refused("invalid_request"):
        hub.start().delegate("tickets", goal="Go", **wrong)


@pytest.mark.parametrize("claims", [5, [5], [None], [{"said": "x"}]])
def test_a_models_malformed_claim_is_a_refusal(hub, claims):
    with refused("invalid_request"):
        hub.start().finish("Done", claims=claims)


@pytest.mark.parametrize("grant", ["W1tb" * 4000 + ".e30.e30", "é.é.é", "\0", "e30.e30."])
def test_text_that_is_no_grant_is_refused_as_such(hub, grant):
    with refused("invalid_grant"):
        hub.agent("tickets").accept(grant)
