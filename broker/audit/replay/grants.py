"""Replays how grants begin and end."""

import re
from functools import partial

import msgspec

from broker.audit.replay import remote
from broker.audit.replay.run import Run, require
from broker.core import delegation, endings, handoffs, jsontext, tasks
from broker.core.amounts import Cap
from broker.core.chain import ID_DIGEST_LENGTH, Chain
from broker.core.principals import User
from broker.core.reasons import Reason
from broker.core.state import Grant

_STEP = re.compile(f"[0-9a-f]{{{ID_DIGEST_LENGTH}}}")


class _Parent(Chain):
    """Gives its child the ID in the log, which the broker made with a salt that is never recorded."""

    def child_id(self, job_id: str) -> str:
        return job_id


def start(run: Run) -> None:
    record, facts, text = run.record, run.facts, run.text or {}
    run.knows_request = run.readable("the user's request", ())
    request = tasks.TaskRequest(
        id="",
        request=text.get("request", ""),
        conversation=text.get("conversation", ""),
        labels=facts["declared_labels"],
        channel=text.get("channel", ""),
        traceparent=f"00-{record.task}-{'1' * 16}-01",
        cap=_cap(run, 0),
    )
    user = User(record.user, msgspec.convert(facts["roles"], tuple[str, ...]), record.tenant)
    root = tasks.start(run.ledger, run.authority, record.agent, user, request)
    require(root.grant.id == record.grant == record.task, "the root grant's ID is not the trace ID")
    run.agree("permissions", "cap", "deadline_ms")
    run.labels(root)
    _note_ungated(run)


def delegate(run: Run) -> None:
    record, facts = run.record, run.facts
    parent_id, _, step = record.grant.rpartition(".")
    require(bool(_STEP.fullmatch(step)) and not run.ledger.get(Grant, record.grant), "the grant's ID is not a new one")
    parent = run.at(parent_id)
    endings.require_open(parent)
    asked = facts.get("asked")
    request = delegation.DelegationRequest(
        id=record.grant,
        agent=record.agent,
        goal="-",
        user=record.user,
        constraints="[]",
        input="",
        cap=_cap(run, parent.task.elapsed_ms(record.at)),
        tools=None if asked is None else frozenset(asked),
    )
    delegation.delegate(
        _Parent(run.ledger, run.authority, parent.task, parent.grants),
        request,
        lambda chain, callee, tools: remote.terms(run, callee),
        partial(remote.clear, run),
    )
    run.agree("permissions", "cap", "deadline_ms", "adds_labels", "isolated", "remote", "price")
    require("approval" not in facts or "remote" in facts, "only a hand-off to a remote agent has an approval")
    callee = run.policy.agents[record.agent]
    if callee.input is not None and run.readable("the hand-off's input", run.authority.redacted_names):
        handoffs.checked(callee, remote.content_of(run))
    _note_ungated(run)


def end(run: Run) -> None:
    chain, state = run.chain, run.facts["state"]
    require(not chain.grant.open_children, "the grant ended before the ones below it")
    if state == "completed":
        endings.require_open(chain)
        definition = run.policy.agents.get(chain.grant.agent)
        if definition and definition.result is not None:
            if not run.record.text:
                run.cannot("the result: too long to be recorded")
            elif run.readable("the result", run.authority.redacted_names):
                endings.checked_result(chain, jsontext.encode((run.text or {})["result"]).decode())
    endings.end(chain, None if state == "completed" else Reason(state), says_more=chain.grant.id in run.claimants)
    run.agree("state", "used", "adds_labels")


def refuse(run: Run) -> None:
    chain = run.chain
    if run.record.agent == chain.grant.agent:  # an intruder's attempts are not held against the holder
        chain.grant.refusals += 1
        if chain.grant.open and chain.grant.refusals >= chain.limits.max_refusals:
            run.refused_too_often = chain.grant


def close(run: Run) -> None:
    require_closed(run)
    require(run.amounts("used") == run.chain.grants[0].used, "its total is not what the records add up to")


def require_closed(run: Run) -> None:
    require(run.chain.task.closed, "the task's root grant has not ended")


def _cap(run: Run, elapsed_ms: int) -> Cap:
    """Asks for just what the log says was given. The core gives less if that was too much."""
    return Cap(**msgspec.structs.asdict(run.amounts("cap")), time_ms=run.facts["deadline_ms"] - elapsed_ms)


def _note_ungated(run: Run) -> None:
    if ungated := run.policy.agents[run.record.agent].ungated:
        run.cannot(f"{run.record.agent} may use these with no gate and no record: {', '.join(sorted(ungated))}")
