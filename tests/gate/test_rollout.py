import pytest

from tests.support.fleet import echo, must_not_run, policy_with, refused, write_policy
from tests.support.remote import eventually

RULE = {"tools": ["issue_refund"], "args": {"amount_usd": {"max": 5}}}


@pytest.mark.parametrize("mode", ["shadow", "flag"])
def test_a_rule_can_be_tried_before_it_bites(hub_with, caplog, mode):
    hub = hub_with(rules={"small": RULE | {"mode": mode}})
    _, gate = hub.child(hub.start(), "tickets")
    gate.call("issue_refund", {"amount_usd": 5}, echo)
    gate.call("issue_refund", {"amount_usd": 6}, echo)
    assert [record.facts.get("broke") for record in hub.records(gate.trace_id, "call_authorized")] == [
        None,
        {"small": mode},
    ]
    assert ("breaks the rule small" in caplog.text) == (mode == "flag")
    with refused("argument_not_allowed"):
        gate.call("issue_refund", {"amount_usd": 31}, must_not_run)  # the rules from before are not shadowed


@pytest.mark.parametrize(
    ("rule", "reason"),
    [({}, "rule_violated"), ({"then": "ask"}, "approval_required"), ({"agents": ["orchestrator"]}, "rule_violated")],
)
def test_the_default_is_to_block(hub_with, rule, reason):
    hub = hub_with(rules={"small": RULE | rule, "elsewhere": {"tools": ["issue_refund"], "roles": ["employee"]}})
    _, gate = hub.child(hub.start(), "tickets")
    with refused(reason):
        gate.call("issue_refund", {"amount_usd": 6}, must_not_run)
    assert gate.call("issue_refund", {"amount_usd": 5}, echo) == {"amount_usd": 5}


def test_the_policy_reloads_and_a_bad_one_leaves_the_old_in_force(hub, caplog):
    _, gate = hub.child(hub.start(), "tickets")
    hub.policy_path.write_text("version: 1\ntoolz: {}\n")
    eventually(lambda: "toolz" in caplog.text)
    gate.call("issue_refund", {"amount_usd": 6}, echo)
    write_policy(hub.policy_path, policy_with(rules={"small": RULE}))
    eventually(lambda: len(hub.records("system", "policy_loaded")) == 2)
    with refused("rule_violated"):
        gate.call("issue_refund", {"amount_usd": 7}, must_not_run)
