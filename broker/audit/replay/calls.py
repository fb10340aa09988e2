"""Replays calls, claims and spending."""

from broker.audit.replay import consent, hidden, queries, reaches
from broker.audit.replay.run import Run, is_masked, require
from broker.core import budget, calls, endings, jsontext, labels, mcp_resources, outcomes, proposals, tallies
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
        proposal, assessment = hidden.assess(run, tool, current_labels)
    if run.knows_request and tool.channels is not None:
        require(chain.task.channel in tool.channels, "the tool is not for this task's channel")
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
    proposal = queries.propose(run, tool, asked, text["args"])
    is_same = jsontext.fingerprint(proposal.args) == jsontext.fingerprint(text["args"])
    require(is_same, "the arguments that ran are not those that the checks give")
    broken = proposals.broken_rules(run.chain, proposal, run.policy.rules)
    totals, reach = tallies.amounts_in(tool, proposal.args), reaches.of_call(run, tool, proposal.args)
    return proposal, proposals.weigh(run.chain, proposal, current_labels, broken, totals, reach)


def report(run: Run) -> None:
    facts = run.facts
    require(facts["run"] == outcomes.find(run.chain, facts["call"]).run, "it is not of the call's latest run")
    outcomes.report(run.chain, facts["call"], facts["run"], outcomes.Report(facts["outcome"]))
    if run.ledger.entries or run.ledger.need(Call, facts["call"]).state != "unknown":
        run.agree("tool", "outcome", "run")


def repeat(run: Run) -> None:
    """A stored result is handed out only where the call itself would be allowed."""
    chain = run.chain
    endings.require_open(chain)
    call = outcomes.find(chain, run.facts["call"])
    tool = chain.authority.rulebook(chain.permissions()).tools.get(call.tool)
    require(tool is not None and call.state == "done", "the grant does not have this tool, or the call has no result")
    require(run.facts["tool"] == call.tool, "the stored result is another tool's")
    call.replayed_to.append(chain.grant.id)
    labels.add(chain, run.policy.tools[call.tool].returns)


def list_resources(run: Run) -> None:
    endings.require_open(run.chain)
    mcp_resources.admit_listing(run.chain, run.facts["tool"])
    run.agree("adds_labels")


def claim(run: Run) -> None:
    facts = run.facts
    if "checked_by" not in facts:
        run.claimants.add(run.record.grant)
    if facts["verdict"] == "verified":
        call = outcomes.find(run.chain, facts["call"])
        require(call.state == "done", "it is verified by a call that was not done")
        if "checked_by" not in facts:
            tool = (run.text or {}).get("tool", call.tool)
            is_its_own = any(map(run.chain.covers, (call.grant, *call.replayed_to)))
            require(is_its_own and (tool == call.tool or is_masked(tool)), "it is verified by some other call")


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
