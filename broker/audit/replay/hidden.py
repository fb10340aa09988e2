"""Replays a call whose arguments were erased, or redacted in part.

Only what rests on a hidden value is taken from the record's facts. Hiding one argument excuses no other.
"""

import msgspec

from broker.audit.replay import queries, reaches
from broker.audit.replay.run import Run, has_masked_name, is_masked, require, unmasked_members
from broker.core import flow, proposals, tallies
from broker.core.destinations import Reach, ReachOfLinks, destinations_of, reach_of_call, searched_for_links
from broker.core.limits import ArgumentLimits, Arguments, values_at
from broker.core.policy import Rule, Tool
from broker.core.proposals import Assessment, Proposal


def assess(run: Run, tool: Tool, current_labels: list[str]) -> tuple[Proposal, Assessment]:
    chain, rule = run.chain, tool.approval
    args = None if run.text is None or has_masked_name(run.text) else run.text["args"]
    if args is not None:
        _check_visible(run, tool, args)
    if rule.unless_args is not None:
        waiver = _where_visible(rule.unless_args, args)
        tool = msgspec.structs.replace(tool, approval=msgspec.structs.replace(rule, unless_args=waiver))
    proposal = Proposal(tool, args or {}, b"{}", "")
    broken = proposals.broken_rules(chain, proposal, [_rule(run, each, args) for each in run.policy.rules])
    totals, reach = _totals(run, tool, args), _reach(run, tool, args)
    return proposal, proposals.weigh(chain, proposal, current_labels, broken, totals, reach)


def _check_visible(run: Run, tool: Tool, args: Arguments) -> None:
    chain = run.chain
    asked = args | (run.text or {}).get("as_written", {}) if tool.sql else args
    alternatives = chain.authority.rulebook(chain.permissions()).access[tool.name]
    fitting = [limits for limits in alternatives if _where_visible(limits, asked).allows(asked)]
    require(bool(fitting), "an argument that is not redacted breaks its limit")
    for name, fact in tool.inject.items():
        is_known = not _is_hidden(args, name) and (run.knows_request or fact != "conversation")
        require(not is_known or args.get(name) == chain.facts()[fact], f"{name} is not the value that is injected")
    if tool.sql and not _is_hidden(args, name := tool.sql.argument) and not _is_hidden(asked, name):
        queries.compare(run, tool.sql, fitting, asked[name], args[name])


def _rule(run: Run, rule: Rule, args: Arguments | None) -> Rule:
    """A rule over hidden values is broken if the record says so, or if the visible ones break it."""
    if rule.args is None:
        return rule
    visible = _where_visible(rule.args, args)
    is_admitted = visible != rule.args and rule.name in run.facts.get("broke", ())
    return msgspec.structs.replace(rule, args=None if is_admitted else visible)


def _totals(run: Run, tool: Tool, args: Arguments | None) -> dict[str, int]:
    names = (*tool.max_total_micros, *tool.approval.unless_total_micros)
    if args is not None and not any(_is_hidden(args, name) for name in names):
        return tallies.amounts_in(tool, args)
    totals = msgspec.convert({name: run.facts["totals"][name] for name in names}, dict[str, int])
    require(min(totals.values(), default=0) >= 0, "one of its totals is negative")
    return totals


def _reach(run: Run, tool: Tool, args: Arguments | None) -> Reach:
    """As recorded, unless what is visible goes further."""
    if not tool.destinations:
        return Reach.OTHER
    recorded = Reach[run.facts["reach"].upper()]
    visible = unmasked_members(args or {})
    trusted, named = run.policy.trusted, flow.named_by_user(run.chain)

    def reach_by(of_links: ReachOfLinks) -> Reach:
        if destinations_of(tool, visible):
            seen = reach_of_call(tool, visible, trusted, named, of_links)
        else:
            seen = of_links(searched_for_links(tool, visible), trusted, named)
        return max(recorded, min(seen, Reach.OTHER if run.knows_request else Reach.NAMED))

    return reaches.judged(run, tool.name, reach_by)


def _where_visible(limits: ArgumentLimits, args: Arguments | None) -> ArgumentLimits:
    if args is None:
        return ArgumentLimits()
    visible = {name: limit for name, limit in limits.by_name.items() if not _is_hidden(args, name)}
    return msgspec.structs.replace(limits, by_name=visible)


def _is_hidden(args: Arguments, dotted_name: str) -> bool:
    """A name reaches nothing if the object that held it was masked whole."""
    values = values_at(args, dotted_name)
    return is_masked(values or args.get(dotted_name.partition(".")[0]))
