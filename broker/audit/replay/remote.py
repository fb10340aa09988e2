"""Replays what was sent to remote agents."""

from typing import Any

import msgspec

from broker.audit.replay import consent, reaches
from broker.audit.replay.run import Run, require, unmasked_members
from broker.core import approvals, budget, endings, flow, handoffs, labels, remote_requests
from broker.core.amounts import Amounts
from broker.core.chain import Chain
from broker.core.delegation import Terms
from broker.core.destinations import Reach
from broker.core.handoffs import Content
from broker.core.policy import AgentPolicy, Tier
from broker.core.state import TRACE_ID_LENGTH

# Stand in for a hand-off, of which only the reach matters to the question.
_WITH_A_LINK = Content("https://unknown.invalid/")
_WITHOUT_A_LINK = Content("-")


def terms(run: Run, callee: AgentPolicy) -> Terms:
    require(callee.remote is not None and bool(run.facts.get("card")), "it names no approved card of a remote agent")
    return Terms(remote_requests.price_of(callee))


def content_of(run: Run) -> Content:
    text = run.text or {}
    return Content(text["goal"], text["constraints"], text["input"])


def clear(run: Run, caller: Chain, callee: AgentPolicy, content: Content) -> tuple[Content, dict[str, Any]]:
    """Stands in for `delegation.clear_for_egress`."""
    current_labels = run.labels(caller)
    if run.readable(f"what was sent to {callee.name}", run.authority.redacted_names) and run.knows_request:
        content = content_of(run)
        goes_further = reaches.of_handoff(run, caller, callee.name, content.as_arguments()) is Reach.OTHER
    else:
        goes_further = run.facts["reach"] == "other"
        if not goes_further and run.text is not None and run.knows_request:  # hiding one part excuses no other
            visible = unmasked_members(content_of(run).as_arguments())
            goes_further = reaches.of_handoff(run, caller, callee.name, visible) is Reach.OTHER
    question = handoffs.question(caller, callee, _WITH_A_LINK if goes_further else _WITHOUT_A_LINK, current_labels)
    sent = None if run.text is None else content_of(run).as_arguments()
    return content, approvals.use(caller, consent.cover(run, caller, question, sent, current_labels))


def message(run: Run) -> None:
    job, sender = run.chain, run.facts["from"]
    callee = run.policy.agents[job.grant.agent]
    endings.require_open(job)
    price = terms(run, callee).price + remote_requests.ONE_STEP
    require(run.amounts("price") == price, "its price is not the policy's")
    budget.check(job, price)
    if sender.startswith(job.task.id):
        clear(run, _caller(run, sender, callee.name), callee, _WITHOUT_A_LINK)
    else:
        _from_another_task(run, callee)
    budget.charge(job, price)


def _from_another_task(run: Run, callee: AgentPolicy) -> None:
    """That task's labels and approval are not in this one's records. Whether one was needed can still be told."""
    facts = run.facts
    reach = max(Reach.NAMED, Reach[facts["reach"].upper()])
    must_ask = callee.approval.required or flow.why_ask(run.policy, Tier.EXTERNAL, True, reach, facts["labels"])
    require(not must_ask or "approval" in facts, "it needed a person's approval, and had none")
    run.cannot(f"what was sent to {callee.name}: task {facts['from'][:TRACE_ID_LENGTH]} sent it, on its own authority")


def read(run: Run) -> None:
    callee = run.policy.agents[run.facts["peer"]]
    terms(run, callee)
    labels.add(_caller(run, run.record.grant, callee.name), callee.returns)


def cost(run: Run) -> None:
    """What the vendor says that it used, or a refund for a message that never left."""
    grant, change = run.chain.grant, msgspec.convert(run.facts["change"], Amounts)
    price = remote_requests.price_of(run.policy.agents[grant.agent]).cost_micros if change.cost_micros < 0 else 0
    refundable = min(price, grant.used.cost_micros)
    is_possible = change.steps == change.tool_calls == 0 <= change.tokens and change.cost_micros >= -refundable
    require(grant.remote and is_possible, "it refunds more than was paid, or is not of a remote agent")
    budget.charge(run.chain, change)


def _caller(run: Run, grant_id: str, peer: str) -> Chain:
    caller = run.at(grant_id)
    endings.require_open(caller)
    run.authority.for_child(caller.permissions(), peer, None)
    return caller
