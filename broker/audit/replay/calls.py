"""Replays calls, claims and spending."""

from typing import Any

import msgspec

from broker.audit.replay import consent
from broker.audit.replay.run import Run, is_masked, require
from broker.core import budget, calls, endings, jsontext, labels, outcomes, proposals
from broker.core.destinations import Reach
from broker.core.limits import ArgumentLimits
from broker.core.policy import Tool
from broker.core.proposals import Assessment, Proposal
from broker.core.state import Call


def authorize(run: Run) -> None:
    chain, facts = run.chain, run.facts
    endings.require_open(chain)
    earlier = run.ledger.get(Call, facts["call"])
    require(earlier is None or earlier.state == "failed", "the call had been given leave, and had not failed")
    require(facts["tool"] in chain.authority.rulebook(chain.permissions()).tools, "the grant does not have this tool")
    tool, current_labels = run.policy.tools[facts["tool"]], run.labels(chain)
    args = None if run.text is None else run.text["args"]
    if run.readable(f"the arguments of {tool.name}", tool.redact) and run.knows_request:
        proposal, assessment = _with_arguments(run, tool, current_labels)
    else:
        proposal, assessment = _without_arguments(run, tool, args, current_labels)
    approval = consent.cover(run, chain, assessment.question, args, current_labels)
    call = Call(
        id=facts["call"],
        grant=chain.grant.id,
        agent=chain.grant.agent,
        tool=tool.name,
        fingerprint="",
        totals=assessment.amounts,
        run=earlier.run + 1 if earlier else 1,
    )
    run.ledger.put(call)
    calls.charge_and_record(chain, call, proposal, assessment, current_labels, approval)
    run.agree("run", "tier", "adds_labels", "reach", "totals", "broke")


def _with_arguments(run: Run, tool: Tool, current_labels: list[str]) -> tuple[Proposal, Assessment]:
    text = run.text or {}
    asked = proposals.without_injected(run.chain, tool.name, text["args"] | text.get("as_written", {}))
    proposal = proposals.propose(run.chain, tool.name, asked)
    is_same = jsontext.fingerprint(proposal.args) == jsontext.fingerprint(text["args"])
    require(is_same, "the arguments that ran are not those that the checks give")
    return proposal, proposals.assess(run.chain, proposal, current_labels)


def _without_arguments(
    run: Run, tool: Tool, partly: dict[str, Any] | None, current_labels: list[str]
) -> tuple[Proposal, Assessment]:
    """What depends on hidden values is taken from the record's facts. All the rest is still checked."""
    chain, facts = run.chain, run.facts
    if partly is not None:
        alternatives = chain.authority.rulebook(chain.permissions()).access[tool.name]
        fits = any(_where_visible(limits, partly).allows(partly) for limits in alternatives)
        require(fits, "an argument that is not redacted breaks its limit")
    rule = tool.approval
    if rule.unless_args is not None:
        visible = ArgumentLimits() if partly is None else _where_visible(rule.unless_args, partly)
        tool = msgspec.structs.replace(tool, approval=msgspec.structs.replace(rule, unless_args=visible))
    proposal = Proposal(tool, partly or {}, b"{}", "")
    rules = [
        msgspec.structs.replace(each, args=None)
        for each in run.policy.rules
        if each.args is None or each.name in facts.get("broke", ())
    ]
    totals = {name: facts["totals"][name] for name in (*tool.max_total_micros, *rule.unless_total_micros)}
    require(min(totals.values(), default=0) >= 0, "one of its totals is negative")
    reach = Reach[facts["reach"].upper()] if tool.destinations else Reach.OTHER
    broken = proposals.broken_rules(chain, proposal, rules)
    return proposal, proposals.weigh(chain, proposal, current_labels, broken, totals, reach)


def _where_visible(limits: ArgumentLimits, args: dict[str, Any]) -> ArgumentLimits:
    hidden = {name for name, value in args.items() if is_masked(value)}
    return ArgumentLimits({name: each for name, each in limits.by_name.items() if name.partition(".")[0] not in hidden})


def report(run: Run) -> None:
    facts = run.facts
    outcomes.report(run.chain, facts["call"], facts["run"], outcomes.Report(facts["outcome"]))
    if run.ledger.entries or run.ledger.need(Call, facts["call"]).state != "unknown":
        run.agree("tool", "outcome")


def repeat(run: Run) -> None:
    """A stored result is handed out only where the call itself would be allowed."""
    chain = run.chain
    endings.require_open(chain)
    call = outcomes.find(chain, run.facts["call"])
    tool = chain.authority.rulebook(chain.permissions()).tools.get(call.tool)
    require(tool is not None and call.state == "done", "the grant does not have this tool, or the call has no result")
    labels.add(chain, run.policy.tools[call.tool].returns)


def claim(run: Run) -> None:
    facts = run.facts
    if "checked_by" not in facts:
        run.claimants.add(run.record.grant)
    if facts["verdict"] == "verified":
        require(outcomes.find(run.chain, facts["call"]).state == "done", "it is verified by a call that was not done")


def reserve(run: Run) -> None:
    chain, wanted = run.chain, run.amounts("amounts")
    endings.require_open(chain)
    hold = budget.Hold(id=chain.row_id(chain.grant.id, run.facts["hold"]), reserved=wanted)
    require(wanted.steps == 1 and not run.ledger.get(budget.Hold, hold.id), "a reservation is one step, made once")
    # Not `budget.reserve`: its loop detection rests on warnings and results that a replay does not have.
    budget.check(chain, wanted)
    budget.charge(chain, wanted)
    run.ledger.put(hold)


def settle(run: Run) -> None:
    used = run.amounts("amounts")
    budget.settle(run.chain, run.facts["hold"], used.tokens, used.cost_micros)
    run.agree("amounts", "change")
