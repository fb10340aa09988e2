"""The whole path, through each way of reaching the broker."""

import json

import pytest

from broker import ApprovalRequired, aio
from tests.support.fleet import POLICY, Embedded, Served, cli, echo, must_not_run, refused

TICKET = {"title": "Laptop will not boot", "queue": "it"}


@pytest.fixture(scope="module", params=[Embedded, Served])
def fleet(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("fleet")) as started:
        yield started


def test_a_delegated_call_runs_with_the_checked_arguments(fleet):
    root = fleet.start(["employee"], conversation="chat-17")
    job, gate = fleet.child(root, "tickets", goal="File a ticket", tools=["create_ticket"], budget={"tool_calls": 3})
    assert (gate.trace_id, gate.chain, gate.tools) == (root.trace_id, ["orchestrator", "tickets"], ["create_ticket"])
    assert (gate.handoff.goal, gate.handoff.user, gate.handoff.budget.tool_calls) == ("File a ticket", "alice", 3)
    ticket = gate.call("create_ticket", TICKET, echo)
    assert ticket == TICKET | {"reporter": "alice"}
    with refused("argument_not_allowed") as caught:
        gate.call("create_ticket", TICKET | {"queue": "payroll"}, must_not_run)
    assert caught.value.for_model() == {"error": "argument_not_allowed", "hint": "Change queue."}
    gate.finish({"ticket": ticket})
    assert job.result() == root.job(job.id).result() == {"ticket": ticket}
    assert root.status().remaining.tool_calls == 29


def test_a_person_approves_from_the_command_line(fleet):
    _, gate = fleet.child(fleet.start(), "tickets")
    with pytest.raises(ApprovalRequired) as pending:
        gate.call("delete_document", {"id": "DOC-1"}, must_not_run, preview=lambda id: f"Would delete {id}\x1b[2J")
    approval_id, where = pending.value.approval_id, ("--dir", fleet.folder)
    assert [each["args"] for each in json.loads(cli("approvals", "list", *where, "--json").stdout)["approvals"]] == [
        {"id": "DOC-1"}
    ]
    assert "Would delete DOC-1<U+001B>[2J" in cli("approvals", "show", approval_id, *where).stdout
    assert cli("approvals", "approve", approval_id, *where).returncode == 1
    manager = ("--as", "carol", "--role", "manager", "--in-tenant", "42")
    assert cli("approvals", "edit", approval_id, "--args", '{"id": "DOC-2"}', *where, *manager).returncode == 0
    assert gate.call("delete_document", {"id": "DOC-1"}, echo) == {"id": "DOC-2"}


async def test_the_async_gate(tmp_path):
    async def search(query):
        return [query]

    async with aio.Broker.embedded(POLICY, tmp_path) as hub:
        root = await hub.agent("orchestrator").start_task(hub.user("alice", ["employee"]), "Hi", conversation=None)
        job = await root.delegate("search", goal="Look")
        gate = await hub.agent("search").accept(job.grant)
        async with gate.spend(tokens=500) as step:
            await step.settle(tokens=120)
        await gate.finish(await gate.call("search_docs", {"query": "vpn"}, search))
        assert await job.result() == ["vpn"]
        assert (await root.status()).remaining.tokens == 200_000 - 120
