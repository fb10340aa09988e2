"""A task that does a little of everything, for tests of the audit log."""

import pytest

from broker import ApprovalRequired
from tests.support.fleet import echo, must_not_run, refused

TICKET = {"title": "Laptop will not boot", "queue": "it"}


def auditor(hub, tenant="42"):
    return hub.person("fran", ["finance"], tenant).audit


def asks(gate, tool, args):
    with pytest.raises(ApprovalRequired) as pending:
        gate.call(tool, args, must_not_run)
    return pending.value.approval_id


def busy_task(hub, request="My laptop will not boot", **who):
    root = hub.start(request=request, **who)
    manager = hub.person("carol", ["manager"], who.get("tenant", "42"))
    with root.spend(tokens=500, cost_usd=0.02) as step:
        step.settle(tokens=120, cost_usd=0.01)
    tools = ["create_ticket", "issue_refund", "delete_document", "search_docs", "fetch_url"]
    job, tickets = hub.child(root, "tickets", goal="File a ticket", tools=tools, budget={"tool_calls": 6})
    tickets.call("create_ticket", TICKET, echo)
    tickets.call("create_ticket", TICKET, must_not_run)
    tickets.call("issue_refund", {"amount_usd": 15}, echo)
    with refused("argument_not_allowed"):
        tickets.call("issue_refund", {"amount_usd": 45}, must_not_run)
    manager.approve(asks(tickets, "issue_refund", {"amount_usd": 25}), note="Fine by me")
    tickets.call("issue_refund", {"amount_usd": 25}, echo)
    manager.edit(asks(tickets, "delete_document", {"id": "DOC-1"}), {"id": "DOC-2"})
    tickets.call("delete_document", {"id": "DOC-1"}, echo)
    _, search = hub.child(tickets, "search", goal="Look it up")
    search.call("search_docs", {"query": "boot"}, echo)
    with refused("wrong_holder"):
        hub.agent("search").accept(job.grant)
    search.finish("Hold the power button")
    tickets.finish({"ticket": 7})
    root.call("send_email", {"to": "alice@acme.example", "subject": "Filed", "body": "Ticket 7"}, echo)
    asks(root, "send_email", {"to": "eve@partner.example", "subject": "Hello", "body": "There"})
    root.finish("Done")
    return root.trace_id
