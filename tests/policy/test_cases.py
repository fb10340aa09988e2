"""`broker policy test`."""

import json

import pytest

from broker.policy import acme_policy_path

REFUND = {"roles": ["support_agent"], "chain": ["orchestrator", "tickets"], "tool": "issue_refund"}


@pytest.fixture
def run_case(command, write, example_path):
    def run(case):
        path = write({"cases": {"one": case}}, "cases.yaml")
        status, output = command("test", example_path, "--cases", path, "--json")
        return status, json.loads(output)

    return run


def test_acmes_examples_hold_and_notice_a_loosened_policy(command, write):
    status, output = command("test", acme_policy_path())
    assert status == 0 and output.endswith(" 0 failed\n")
    write(acme_policy_path().with_name("acme.tests.yaml").read_bytes(), "policy.tests.yaml")
    status, output = command("test", write(acme_policy_path().read_text().replace("{max: 30}", "{max: 45}")))
    assert status == 1
    assert "FAIL the ticket agent refunds at most 30 dollars: expected deny (argument_not_allowed), got ask" in output


def test_totals_count_earlier_calls(run_case):
    call = {"tool": "issue_refund", "args": {"amount_usd": 30}}
    case = REFUND | call | {"before": [call] * 3, "expect": "deny", "reason": "tool_limit_exceeded"}
    assert run_case(case)[0] == 0
    assert run_case(case | {"before": [call] * 2})[1]["cases"][0]["got"] == "ask"


def test_the_request_names_destinations(run_case):
    case = {
        "roles": ["employee"],
        "chain": ["orchestrator", "search"],
        "before": [{"tool": "search_docs"}],
        "tool": "fetch_url",
        "args": {"url": "https://api.example.com/a"},
    }
    assert run_case(case | {"expect": "ask"})[0] == 0
    assert run_case(case | {"request": "Look at https://api.example.com/a", "expect": "allow"})[0] == 0


@pytest.mark.parametrize(
    ("change", "got"),
    [
        ({"expect": "deny", "reason": "tool_not_allowed", "args": {}}, "deny (argument_not_allowed)"),
        ({"expect": "deny", "chain": ["tickets"]}, "at an earlier step, starting tickets"),
        ({"expect": "deny", "before": [{"tool": "send_email"}]}, "at an earlier step, calling send_email"),
        ({"expect": "allow", "args": {"amount_usd": 1}, "receives": {"amount_usd": True}}, "allow"),
    ],
)
def test_a_case_passes_only_for_the_stated_cause(run_case, change, got):
    status, report = run_case(REFUND | change)
    assert status == 1 and report["failed"] == 1 and report["cases"][0]["got"].endswith(got)


def test_a_misspelt_name_is_an_error_and_not_a_denial(run_case):
    status, report = run_case(REFUND | {"tool": "issue_refunds", "expect": "deny"})
    assert status == 2 and "did you mean 'issue_refund'?" in report["error"]


def test_no_examples_is_no_success(command, write, example_path):
    assert command("test", example_path)[0] == 2
    assert command("test", example_path, "--cases", write("cases: {}"))[0] == 2
