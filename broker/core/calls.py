"""Leave to run a tool. It is given once for each ID: a repeat gets the stored result, or `outcome_unknown`."""

from collections.abc import Callable
from typing import Any

import msgspec

from broker.core import approvals, budget, labels, loops, proposals, rates, tallies
from broker.core.approvals import Approval
from broker.core.chain import Chain
from broker.core.policy import Secret, Tier, Tool
from broker.core.proposals import Assessment, Proposal
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.redaction import hidden_in, masked
from broker.core.state import QUIET_AFTER_MS, Call

RECORDED_REPLAYS = 3
REMEMBERED_ATTEMPTS = 32


class CallRequest(msgspec.Struct):
    tool: str
    args: str
    id: str = ""
    attempt: str = ""
    rules_digest: str = ""
    local_refusal: Refusal | None = None
    parsed: dict[str, Any] | None = None  # if the broker itself wrote `args` from this, within the limits on JSON


class Admission(msgspec.Struct):
    call_id: str
    run: int  # 0: do not run it; here is the result
    args: bytes = b""
    result: str = ""
    secret: str = ""
    flags: list[str] = []


def admit(chain: Chain, request: CallRequest, read_secret: Callable[[Secret], str]) -> Admission:
    # 1. Allowlist, schema, argument limits, injection and channel, by the same rules as the gate has.
    rulebook = chain.authority.rulebook(chain.permissions())
    if request.rules_digest and request.rules_digest != rulebook.digest:
        raise Refusal(Reason.STALE_RULES, "the policy has changed")
    if request.local_refusal and not request.args and request.tool in rulebook.tools:
        raise request.local_refusal  # the gate could not send the arguments, and knows why
    asked = proposal = proposals.propose(chain, request.tool, request.parsed or proposals.parse_arguments(request.args))
    tool = asked.tool
    # 2. What only the agent's machine can check.
    if request.local_refusal:
        raise request.local_refusal
    # 3. A repeat is answered from the first time, and costs nothing.
    call_id = asked_id = _call_id(chain, request, asked)
    if repeat := _repeat(chain, request, asked, call_id, read_secret):
        return repeat
    signature = loops.signature(tool.name, asked.text)
    loops.check_call(chain, signature)
    # 4. An approver's edit takes the place of what was asked, and is checked from the start.
    current_labels = labels.current(chain)
    approval = approvals.standing(chain, asked.fingerprint, current_labels, tool.approval)
    if approval and approval.edit and approval.state == "approved":
        proposal = proposals.propose(chain, tool.name, proposals.parse_arguments(approval.edit))
        call_id = asked_id if _runs_each_time(tool) else _call_id(chain, request, proposal)
        if call_id != asked_id and (repeat := _repeat(chain, request, proposal, call_id, read_secret)):
            return repeat
    # 5. Rules, limits, budget and flow; then the person, if one is needed.
    assessment = proposals.assess(chain, proposal, current_labels)
    approvals.require(chain, assessment.question, current_labels, approval)
    secret = read_secret(tool.secret) if tool.secret else ""

    # Nothing refuses from here on.
    earlier = chain.ledger.get(Call, call_id)
    call = Call(
        id=call_id,
        grant=chain.grant.id,
        agent=chain.grant.agent,
        tool=tool.name,
        fingerprint=asked.fingerprint,
        ran_as="" if proposal is asked else proposal.fingerprint,
        argument_digests=proposal.argument_digests,
        loop_signature=signature,
        totals=assessment.amounts,
        run=earlier.run + 1 if earlier else 1,
        attempt=request.attempt,
        earlier_attempts=[*earlier.earlier_attempts, earlier.attempt][-REMEMBERED_ATTEMPTS:] if earlier else [],
        approval=approval.id if approval else "",
        admitted_at=chain.ledger.now,
        quiet_at=chain.ledger.now + max(QUIET_AFTER_MS, 2 * tool.timeout_ms) if tool.timeout_ms else None,
    )
    chain.ledger.put(call)
    if call_id != asked_id:
        chain.ledger.put(msgspec.structs.replace(call, id=asked_id, same_as=call_id))
    charge_and_record(chain, call, proposal, assessment, current_labels, approval)
    flags = [rule.name for rule in assessment.broken_rules if rule.mode == "flag"]
    return Admission(call_id, call.run, proposal.text, secret=secret, flags=flags)


def ask_ahead(chain: Chain, request: CallRequest) -> None:
    """Raise APPROVAL_REQUIRED where `admit` would, without giving leave or charging for it."""
    proposal = proposals.propose(chain, request.tool, proposals.parse_arguments(request.args))
    earlier = chain.ledger.get(Call, _call_id(chain, request, proposal))
    if earlier and chain.ledger.need(Call, earlier.same_as or earlier.id).state != "failed":
        return
    current_labels = labels.current(chain)
    approval = approvals.standing(chain, proposal.fingerprint, current_labels, proposal.tool.approval)
    if approval is None or approval.state == "pending":
        approvals.require(chain, proposals.assess(chain, proposal, current_labels).question, current_labels, approval)


def _runs_each_time(tool: Tool) -> bool:
    return tool.tier is Tier.READ or tool.repeatable


def _call_id(chain: Chain, request: CallRequest, proposal: Proposal) -> str:
    if request.id:
        return chain.row_id("id", chain.grant.id, request.id)
    if _runs_each_time(proposal.tool):
        return chain.row_id("attempt", chain.grant.id, request.attempt or chain.ledger.random())
    return chain.row_id("effect", proposal.fingerprint)


def _repeat(
    chain: Chain, request: CallRequest, proposal: Proposal, call_id: str, read_secret: Callable[[Secret], str]
) -> Admission | None:
    call = chain.ledger.get_new(Call, call_id)
    if call is None:
        return None
    if proposal.fingerprint not in (call.fingerprint, call.ran_as):
        raise Refusal(Reason.ID_REUSED, "this ID was used for another call")
    if call.same_as:
        call = chain.ledger.need(Call, call.same_as)
    if call.state == "failed":
        # A copy that was held up on the way must not start a run that nobody is waiting for.
        if request.attempt and request.attempt in (call.attempt, *call.earlier_attempts):
            raise Refusal(Reason.ID_REUSED, "this attempt has had its run; another run needs a new `attempt`")
        return None
    if call.state == "done":
        if not request.id:  # a caller that names its call is retrying on purpose
            loops.count_replay(chain, call.id)
        return _replay(chain, call, proposal)
    if call.state == "running" and call.attempt and (call.attempt, call.grant) == (request.attempt, chain.grant.id):
        # The first answer was lost on the way, so the tool has not started.
        args = chain.ledger.need(Approval, call.approval).args.encode() if call.ran_as else proposal.text
        return Admission(
            call.id, call.run, args, secret=read_secret(proposal.tool.secret) if proposal.tool.secret else ""
        )
    hint = "This was already started, and may have happened. Do not try again."
    detail = f"call {call.id} has no known outcome"
    stopped_run = str(call.run) if call.has_stopped(chain.ledger) else ""
    raise Refusal(Reason.OUTCOME_UNKNOWN, detail, hint=hint, call_id=call.id, stopped_run=stopped_run)


def _replay(chain: Chain, call: Call, proposal: Proposal) -> Admission:
    if call.result_withheld:
        raise Refusal(
            Reason.INVALID_RESULT, "the call was made, and its result was withheld", hint="This was already done."
        )
    if call.replayed_to.count(chain.grant.id) < RECORDED_REPLAYS:  # repeats are free, so they must not fill the log
        call.replayed_to.append(chain.grant.id)
        chain.ledger.put(call)
        labels.add(chain, proposal.tool.returns)
        facts = {"call": call.id, "tool": call.tool, "adds_labels": sorted(proposal.tool.returns)}
        chain.record(Kind.CALL_REPLAYED, facts)
    return Admission(call.id, 0, result=call.result)


def charge_and_record(
    chain: Chain,
    call: Call,
    proposal: Proposal,
    assessment: Assessment,
    current_labels: list[str],
    approval: Approval | None,
) -> None:
    tool = proposal.tool
    budget.charge(chain, proposals.ONE_CALL)
    tallies.add(chain, assessment.tally, 1, assessment.amounts)
    if tool.rate:
        rates.count(chain.ledger, proposals.rate_key(chain, tool.name), tool.rate)
    labels.add(chain, tool.returns)
    loops.note_action(chain)

    facts: dict[str, Any] = {
        "call": call.id,
        "run": call.run,
        "tool": tool.name,
        "tier": tool.tier,
        "policy": chain.authority.policy.digest,
        "labels": current_labels,
        "adds_labels": sorted(tool.returns),
        **approvals.use(chain, approval),
    }
    if tool.destinations:
        facts["reach"] = assessment.question.reach.name.lower()
    if tool.sql:
        facts["guard"] = tool.sql.revision()
    if assessment.amounts:
        facts["totals"] = assessment.amounts
    if assessment.broken_rules:
        facts["broke"] = {rule.name: rule.mode for rule in assessment.broken_rules}
    shown = masked(proposal.args, tool.redact) if tool.redact else msgspec.Raw(proposal.text)
    text = {"args": shown}
    if proposal.as_written:
        text["as_written"] = masked(proposal.as_written, tool.redact, hidden_in(proposal.args, tool.redact))
    chain.record(Kind.CALL_AUTHORIZED, facts, text)
