"""Every check on a call that an agent, or an approver's edit, proposes. Nothing here changes state."""

from collections.abc import Iterable
from typing import Any

import msgspec

from broker.core import budget, flow, jsontext, rates, tallies
from broker.core.amounts import Amounts
from broker.core.approvals import Question
from broker.core.chain import Chain
from broker.core.destinations import Reach, destinations_of, reach_of_call
from broker.core.policy import Rule, Tier, Tool
from broker.core.reasons import Reason, Refusal

ONE_CALL = Amounts(tool_calls=1)


class Proposal(msgspec.Struct):
    """A call that has passed the stateless checks."""

    tool: Tool
    args: dict[str, Any]
    text: bytes
    fingerprint: str
    as_written: dict[str, Any] = {}  # a query, before it was rewritten
    argument_digests: list[str] = []


class Assessment(msgspec.Struct):
    question: Question  # nobody need be asked if its `why` is empty
    tally: tallies.Tally
    amounts: dict[str, int]
    broken_rules: list[Rule]  # in any mode


def parse_arguments(text: str) -> dict[str, Any]:
    args = jsontext.decode(text.encode() or b"{}", "arguments", Reason.INVALID_ARGUMENTS)
    if not isinstance(args, dict):
        raise Refusal(Reason.INVALID_ARGUMENTS, "arguments must be an object", hint="Arguments must be an object.")
    return args


def without_injected(chain: Chain, tool: str, args: dict[str, Any]) -> dict[str, Any]:
    """An approver edits the arguments as shown, injected ones included. Changing one of those is still refused."""
    definition, facts = chain.authority.policy.tools.get(tool), chain.facts()
    injected = {name: facts[fact] for name, fact in definition.inject.items()} if definition else {}
    return {name: value for name, value in args.items() if name not in injected or injected[name] != value}


def propose(chain: Chain, tool: str, args: dict[str, Any]) -> Proposal:
    checked = chain.authority.rulebook(chain.permissions()).check(tool, args, chain.facts())
    definition = chain.authority.policy.tools[tool]
    if definition.channels is not None and chain.task.channel not in definition.channels:
        raise Refusal(Reason.CHANNEL_NOT_ALLOWED, f"{tool} is for these channels only: {sorted(definition.channels)}")
    text = jsontext.encode(checked)
    as_written = {definition.sql.argument: args.get(definition.sql.argument)} if definition.sql else {}
    digests = argument_digests(chain, checked)
    fingerprint = f"{tool}:{jsontext.digest(''.join(digests).encode())}"
    if checked is not args:  # an honest claim may spell an address, a path or a query as it was asked for
        digests += argument_digests(chain, {name: value for name, value in args.items() if value != checked.get(name)})
    return Proposal(definition, checked, text, fingerprint, as_written, digests)


def argument_digests(chain: Chain, args: dict[str, Any]) -> list[str]:
    """Enough to check a claim about the call later, without keeping its arguments."""
    return sorted(jsontext.fingerprint((chain.task.salt, *argument))[:24] for argument in args.items())


def rate_key(chain: Chain, tool: str) -> str:
    user = chain.task.user
    return f"{tool}:{len(user.tenant)}:{user.tenant}:{user.id}"


def assess(chain: Chain, proposal: Proposal, labels: list[str], *, for_a_person: bool = False) -> Assessment:
    """Whatever would refuse the call comes first: nobody is asked about something that could not run."""
    tool, args, policy = proposal.tool, proposal.args, chain.authority.policy
    broken, reach = broken_rules(chain, proposal, policy.rules), Reach.OTHER
    if tool.destinations:
        reach = reach_of_call(tool, args, policy.trusted, flow.named_by_user(chain))
    return weigh(chain, proposal, labels, broken, tallies.amounts_in(tool, args), reach, for_a_person=for_a_person)


def broken_rules(chain: Chain, proposal: Proposal, rules: Iterable[Rule]) -> list[Rule]:
    broken = [rule for rule in rules if _breaks(rule, chain, proposal)]
    for rule in broken:
        if rule.mode == "block" and rule.then == "deny":
            raise Refusal(Reason.RULE_VIOLATED, f"rule {rule.name}", cause=rule.name)
    return broken


def weigh(
    chain: Chain,
    proposal: Proposal,
    labels: list[str],
    broken: list[Rule],
    amounts: dict[str, int],
    reach: Reach,
    *,
    for_a_person: bool = False,
) -> Assessment:
    """The half of `assess` that a replay can still do, from a record's facts, when the arguments were erased."""
    tool, args, policy = proposal.tool, proposal.args, chain.authority.policy
    tally = tallies.of(chain, tool.name)
    tallies.check(tally, tool, amounts)
    if tool.rate and not rates.has_room(chain.ledger, rate_key(chain, tool.name), tool.rate):
        raise Refusal(Reason.RATE_LIMITED, f"this user has reached the rate of {tool.name}", cause="rate")
    budget.check(chain, ONE_CALL)

    why = [] if tool.tier is Tier.READ else flow.why_ask(policy, tool.tier, tool.shared, reach, labels)
    if tool.approval.required and not _waived(tool, args, tally, amounts):
        why.append("The policy requires approval for this call")
    why += [f"The rule {rule.name} requires approval" for rule in broken if rule.mode == "block"]
    risks = flow.risks(tool.tier, reach, labels, args, len(destinations_of(tool, args))) if why or for_a_person else []
    question = Question(tool.name, args, proposal.fingerprint, reach, why, risks, tool.approval, tool.redact)
    return Assessment(question, tally, amounts, broken)


def _breaks(rule: Rule, chain: Chain, proposal: Proposal) -> bool:
    return (
        proposal.tool.name in rule.tools
        and (rule.agents is None or not rule.agents.isdisjoint(chain.agents))  # delegating is no way around a rule
        and (rule.roles is None or not rule.roles.isdisjoint(chain.task.user.roles))
        and (rule.args is None or not rule.args.allows(proposal.args))
    )


def _waived(tool: Tool, args: dict[str, Any], tally: tallies.Tally, amounts: dict[str, int]) -> bool:
    rule = tool.approval
    if rule.unless_args is None and not rule.unless_total_micros:
        return False
    within_limits = rule.unless_args is None or rule.unless_args.allows(args)
    return within_limits and not tallies.exceeded(tally, amounts, rule.unless_total_micros)
