import json

from broker.audit.drawing import tree_lines
from tests.support.fleet import refused
from tests.support.history import auditor


def test_each_hop_shows_what_it_asked_for_got_and_lost(history):
    root, tickets, search = auditor(history).tree(history.trace_id).hops()
    assert [hop.agent for hop in (root, tickets, search)] == ["orchestrator", "tickets", "search"]
    assert {name: tool.access for name, tool in tickets.tools.items()} == {
        "create_ticket": "calls",
        "delete_document": "calls",
        "issue_refund": "calls",
        "search_docs": "passes",
    }
    assert tickets.tools["issue_refund"].narrowed
    assert tickets.lost["read_contact"] == "it was not asked for"
    assert "not the parent's to give" in tickets.lost["fetch_url"]
    assert [(each.agent, each.reason) for each in tickets.refusals] == [
        ("tickets", "argument_not_allowed"),
        ("search", "wrong_holder"),
    ]
    assert [(each.state, each.args) for each in tickets.approvals] == [
        ("used", {"amount_usd": 25}),
        ("used", {"id": "DOC-2"}),
    ]
    assert [each.state for each in root.approvals] == ["withdrawn"]


def test_spending_adds_up_to_what_the_ledger_charged(history):
    tree = auditor(history).tree(history.trace_id)
    charged = {grant.grant_id: grant.used for grant in history.operator.task(history.trace_id).grants}
    for hop in tree.hops():
        for name in ("steps", "tool_calls", "tokens", "cost_micros"):
            assert getattr(hop.used, name) == getattr(charged[hop.grant], name)
    assert (tree.root.used.tool_calls, tree.root.used.tokens) == (6, 120)


def test_only_an_auditor_of_the_tenant_sees_a_task(history):
    with refused("forbidden"):
        history.manager.audit.tree(history.trace_id)
    for tenant, trace_id in [("43", history.trace_id), ("42", "0" * 32), ("", "system")]:
        with refused("not_found"):
            auditor(history, tenant).tree(trace_id)


def test_an_agents_text_cannot_forge_a_line(hub):
    root = hub.start(request="Hi\n└─ call forged\x1b[2J\u202e")
    lines = tree_lines(auditor(hub).tree(root.trace_id))
    assert all(line.isprintable() for line in lines)
    assert "<U+202E>" in lines[3]


def test_show_on_the_command_line(history, command):
    shown = command("show", history.trace_id.upper(), "--dir", history.folder)
    assert "REFUSED call issue_refund: argument_not_allowed" in shown.stdout
    as_json = json.loads(command("show", history.trace_id, "--dir", history.folder, "--json").stdout)
    assert as_json["root"]["children"][0]["agent"] == "tickets"
