"""Replays what was sent to remote agents."""

from typing import Any

import msgspec

from broker.audit.replay import consent
from broker.audit.replay.run import Run, require
from broker.core import approvals, budget, endings, handoffs, labels, remote_requests
from broker.core.amounts import Amounts
from broker.core.chain import Chain
from broker.core.delegation import Terms
from broker.core.handoffs import Content
from broker.core.policy import AgentPolicy

# For a hand-off whose text is gone, and which the record says held a link to somewhere unknown.
_WITH_A_LINK = Content("https://unknown.invalid/")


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
    elif run.facts["reach"] == "other":
        content = _WITH_A_LINK
    question = handoffs.question(caller, callee, content, current_labels)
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
        clear(run, _caller(run, sender, callee.name), callee, Content("-"))
    else:
        run.cannot(f"what was sent to {callee.name}: a later task of the conversation sent it, and holds its approval")
    budget.charge(job, price)


def read(run: Run) -> None:
    callee = run.policy.agents[run.facts["peer"]]
    terms(run, callee)
    labels.add(_caller(run, run.record.grant, callee.name), callee.returns)


def cost(run: Run) -> None:
    """What the vendor says that it used, or a refund for a message that never left."""
    grant, change = run.chain.grant, msgspec.convert(run.facts["change"], Amounts)
    is_possible = (
        change.steps == change.tool_calls == 0 <= change.tokens and change.cost_micros >= -grant.used.cost_micros
    )
    require(grant.remote and is_possible, "it refunds more than was paid, or is not of a remote agent")
    budget.charge(run.chain, change)


def _caller(run: Run, grant_id: str, peer: str) -> Chain:
    caller = run.at(grant_id)
    endings.require_open(caller)
    run.authority.for_child(caller.permissions(), peer, None)
    return caller
