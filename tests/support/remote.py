"""A broker whose `travel` agent is a running vendor."""

import time

from broker.audit.events import Filter
from broker.audit.replay import replay
from tests.support.fleet import PATIENCE_SECONDS, Served, merged, policy_with

TOKEN = "the-vendors-token"


def policy_for(vendor, travel=None, **changes):
    remote = {"card": vendor.card_url, "allow_loopback": True}
    return merged(policy_with(agents={"travel": merged({"remote": remote}, travel or {})}), changes)


def approve(fleet, agent="travel"):
    operator = fleet.operator
    return operator.approve_card(agent, operator.fetch_card(agent).hash)


def assert_replays(fleet):
    """Whatever the broker let through, the auditor's replay agrees with."""
    audit = fleet.person("ida", ["admin"], "42").audit
    for event in audit.search(Filter(kind="task_started")).events:
        assert replay(audit.trace(event.trace_id)).violations == []


def eventually(condition, what="it"):
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"waited in vain for {what}"
        time.sleep(0.02)
    return value


# One name for each way of reaching the same vendor.
AGENTS = {
    "travel": {},
    "travel-rest": {"remote": {"binding": "HTTP+JSON"}},
    "travel-grpc": {"remote": {"binding": "GRPC"}},
    "travel-old": {"remote": {"version": "0.3"}},
}


class Gateway(Served):
    """A served broker with AGENTS approved. `token` is the orchestrator's."""

    def __init__(self, folder, vendor, agents=AGENTS, config=None, **changes):
        policy = policy_for(vendor)
        travel = policy["agents"]["travel"]
        policy["agents"] |= {name: merged(travel, more) for name, more in agents.items()}
        policy["agents"]["orchestrator"]["delegates_to"] = ["search", "tickets", *agents]
        policy["roles"]["employee"]["agents"] = ["orchestrator", "search", "tickets", *agents]
        super().__init__(folder, merged(policy, changes), **config or {})
        self.url = f"https://{self.addresses['http']}"
        self.token = self.workload_token("orchestrator")
        for name in agents:
            approve(self, name)

    def workload_token(self, agent):
        return self.workspace.issuer.workload_token(agent)
