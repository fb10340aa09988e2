"""`broker policy check` and `explain`."""

import json

import pytest
import yaml

from broker.policy import acme_policy_path, load_policy
from broker.policy.chains import widest_chains
from broker.workspace import Workspace


@pytest.fixture
def check(command, write):
    def run(document):
        status, output = command("check", write({"version": 1, **document}), "--json")
        assert status == 0
        return json.loads(output)

    return run


def test_acme_has_what_it_promises_and_no_warning(command):
    policy = load_policy(acme_policy_path())
    assert len(policy.roles) == 7 and len({tool.tier for tool in policy.tools.values()}) == 4
    status, output = command("check", acme_policy_path(), "--strict")
    assert status == 0
    assert "orchestrator -> search" in output and "way out:           fetch_url (external)" in output


def test_a_faulty_policy_is_bad_input(command, write):
    status, output = command("check", write("version: 1\ntool: {}"), "--json")
    assert status == 2 and "policy.yaml:2: tool: unknown key" in json.loads(output)["error"]


def test_the_file_is_found_in_the_current_or_the_working_folder(command, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("check")[0] == 2
    write("version: 1")
    assert json.loads(command("check", "--json")[1])["roles"] == 0
    assert command("check", "--strict")[0] == 1
    Workspace.create(tmp_path / "state", acme_policy_path())
    assert json.loads(command("check", "--json")[1])["roles"] == 7


def team(reader=None, **sender):
    """A lead that sends mail, with one sub-agent that reads the web and one that reads the CRM."""
    tools = {
        "web": {"tier": "read", "returns": ["untrusted"]},
        "crm": {"tier": "read", "returns": ["sensitive"]},
        "mail": {"tier": "external", "returns": [], "destinations": {"to": "email"}, **sender},
    }
    agents = {
        "lead": {"entry": True, "tools": ["mail"], "passes": ["web", "crm"], "delegates_to": ["reader", "clerk"]},
        "reader": {"tools": ["web"], **(reader or {})},
        "clerk": {"tools": ["crm"], "returns": []},
    }
    roles = {"r": {"tools": ["web", "mail"], "agents": list(agents)}, "q": {"tools": ["crm"]}}
    return {"tools": tools, "roles": roles, "agents": agents, "people": {"approver": {"roles": ["q"]}}}


def test_the_three_may_come_from_different_agents_and_roles(check):
    report = check(team(max_calls=2) | {"trifecta": "deny"})
    guards = ["refused, unless every destination is trusted", "at most 2 calls in a task"]
    assert report["warnings"] == []
    assert report["trifecta"] == [
        {
            "agent": "lead",
            "chain": ["lead"],
            "alone": False,
            "private_data": ["crm"],
            "untrusted_content": ["the result of reader", "web"],
            "ways_out": [{"name": "mail", "kind": "external", "guards": guards}],
        }
    ]


def test_isolation_keeps_untrusted_content_to_its_subtree(check):
    isolated = {"isolated": True, "result": {"type": "boolean"}}
    assert check(team(isolated))["trifecta"] == []
    (inside,) = check(team(isolated | {"tools": ["web", "mail"]}))["trifecta"]
    assert inside["chain"] == ["lead", "reader"]


def test_a_private_write_is_no_way_out(check):
    assert check(team(tier="write", shared=False))["trifecta"] == []
    assert check(team(tier="write"))["trifecta"][0]["ways_out"][0]["kind"] == "shared write"


def test_warnings(check):
    document = team(destinations={}) | {"people": {}}
    document["tools"]["web"]["args"] = {"n": {"max": 5}}
    document["agents"]["lead"]["delegates_to"] = ["reader"]
    warnings = "\n".join(check(document)["warnings"])
    for expected in ("clerk: no chain", "crm: nobody", "no `destinations`", "none is named", "no `min`", "approver"):
        assert expected in warnings


def test_a_warning_for_an_argument_that_a_sub_agent_cannot_open(check):
    (warning,) = check(team({"tools": ["web", {"mail": {"bcc": {"optional": True}}}]}))["warnings"]
    assert "lead -> reader is refused bcc" in warning


def test_too_many_chains_is_said_and_not_taken_for_safety(check, monkeypatch):
    monkeypatch.setattr("broker.policy.chains.MAX_CHAINS", 2)
    report = check(team())
    assert report["trifecta"] is None and "no exposure report" in report["warnings"][0]


def test_a_mesh_of_agents_is_not_walked_path_by_path(write):
    names = [f"a{number}" for number in range(30)]
    agents = {name: {"entry": name == "a0", "delegates_to": names} for name in names}
    document = {"version": 1, "limits": {"max_depth": 20}, "roles": {"r": {"agents": names}}, "agents": agents}
    assert len(widest_chains(load_policy(write(document)))["a0"]) == 30


def test_explain_shows_who_removed_and_narrowed_what(command, example_path):
    options = ("--role", "support_agent", "--chain", "orchestrator, tickets")
    status, output = command("explain", example_path, *options, "--json")
    user, orchestrator, tickets = json.loads(output)["hops"]
    assert status == 0
    assert user["removed"] == {"fetch_url": "no role of the user (support_agent) lists it"}
    assert not any(tool["narrowed"] for tool in orchestrator["tools"].values())
    assert [name for name, tool in tickets["tools"].items() if tool["narrowed"]] == ["issue_refund"]
    assert tickets["tools"]["issue_refund"]["limits"] == [{"amount_usd": {"min": 0, "max": 30}}]
    assert set(tickets["removed"]) == {"read_report", "send_email"}
    assert "amount_usd: min 0, max 30  (narrowed here)" in command("explain", "--policy", example_path, *options)[1]


@pytest.mark.parametrize(
    ("role", "chain", "tool", "status", "verdict"),
    [
        ("employee,support_agent", "orchestrator,tickets", "issue_refund", 0, "tickets may call issue_refund"),
        ("employee", "orchestrator,tickets", "issue_refund", 1, "no role of the user"),
        ("employee", "orchestrator", "search_docs", 1, "pass search_docs on, but not call it"),
        ("employee", "orchestrator,tickets,search", "fetch_url", 1, "tickets lists it under neither"),
        ("employee", "orchestrator,travel", "send_email", 1, "a remote agent"),
        ("employee", "search", "search_docs", 1, "not an entry agent"),
        ("employee", "orchestrator,search,tickets", "create_ticket", 1, "search does not list it"),
        ("employee", "orchestrator,orchestrator", "send_email", 1, "already in the chain"),
        ("support_agent", "orchestrator,travel", "send_email", 1, "no role of the user lists it under `agents`"),
        ("employe", "orchestrator", "send_email", 2, "did you mean 'employee'?"),
    ],
)
def test_explain_one_tool(command, example_path, role, chain, tool, status, verdict):
    result = command("explain", example_path, "--role", role, "--chain", chain, "--tool", tool, "--json")
    assert result[0] == status and verdict in result[1]


def test_explain_knows_the_depth_limit(command, example_path, write):
    document = yaml.safe_load(example_path.read_bytes())
    document["agents"]["orchestrator"]["limits"] = {"max_depth": 1}
    status, output = command("explain", write(document), "--role", "employee", "--chain", "orchestrator,tickets,search")
    assert status == 1 and "max_depth is 1" in output
