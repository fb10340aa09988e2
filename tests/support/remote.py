"""A broker whose `travel` agent is a running vendor."""

import time

from tests.support.fleet import PATIENCE_SECONDS, merged, policy_with

TOKEN = "the-vendors-token"


def policy_for(vendor, travel=None, **changes):
    remote = {"card": vendor.card_url, "allow_loopback": True}
    return merged(policy_with(agents={"travel": merged({"remote": remote}, travel or {})}), changes)


def approve(fleet, agent="travel"):
    operator = fleet.operator
    return operator.approve_card(agent, operator.fetch_card(agent).hash)


def eventually(condition):
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(0.02)
    return value
