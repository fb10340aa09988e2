"""Checks what a result says was done against what its subtree executed."""

from collections import defaultdict
from functools import cached_property
from typing import Any, Literal

import msgspec

from broker.core import breaker, jsontext, outcomes
from broker.core.chain import Chain
from broker.core.policy import Tier
from broker.core.proposals import argument_digests
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.redaction import masked
from broker.core.state import Call, Claim, Outcome

MAX_CLAIMS = 100


class _Executed:
    """Reads a call's arguments and result once, however many claims are held against it."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.arguments = set(call.argument_digests)

    @cached_property
    def result(self) -> Any:
        return msgspec.json.decode(self.call.result)


def judge(chain: Chain, claims: list[Claim]) -> None:
    """Set each verdict, and record it."""
    if not claims:
        return
    if len(claims) > MAX_CLAIMS:
        raise Refusal(Reason.TOO_LARGE, f"a result may make at most {MAX_CLAIMS} claims")
    parsed = [(_parse(claim.args or "{}"), _parse(claim.result or "null")) for claim in claims]
    if not all(isinstance(args, dict) for args, _ in parsed):
        raise Refusal(Reason.INVALID_REQUEST, "a claim's arguments must be an object")
    executed = defaultdict(list)
    for call in chain.ledger.scan(Call, chain.task.id) if any(claim.tool for claim in claims) else ():
        if not call.same_as and any(map(chain.covers, (call.grant, *call.replayed_to))):
            executed[call.tool].append(_Executed(call))
    for index, (claim, (args, result)) in enumerate(zip(claims, parsed, strict=True)):
        call_id = ""
        claim.verdict = "unverified"
        if claim.tool and not chain.grant.remote:  # what a vendor does, we do not see
            claim.verdict, call_id = _verdict(executed[claim.tool], set(argument_digests(chain, args)), result)
        text = {"text": claim.text, "tool": claim.tool, "args": args, "result": result}
        facts = {"claim": index, "verdict": claim.verdict, "call": call_id}
        chain.record(Kind.CLAIMED, facts, masked(text, chain.authority.redacted_names))


def check_by_parent(job: Chain, index: int, call_id: str, holds: bool) -> None:
    parent, outcome = job.parent(), job.ledger.get(Outcome, job.grant.id)
    if outcome is None or index >= len(outcome.claims):
        raise Refusal(Reason.NOT_FOUND, "the job made no such claim")
    call = outcomes.find(parent, call_id)
    tool = job.authority.policy.tools.get(call.tool)
    is_read = tool is not None and tool.tier is Tier.READ
    if not is_read or call.grant != parent.grant.id or call.state != "done" or call.admitted_at < outcome.at:
        raise Refusal(Reason.INVALID_REQUEST, "a claim is checked by a read that the parent made after the job ended")
    claim = outcome.claims[index]
    verdict: Literal["verified", "contradicted"] = "verified" if holds else "contradicted"
    if claim.verdict in (verdict, "contradicted"):
        return
    already_counted = any(other.verdict == "contradicted" for other in outcome.claims)
    claim.verdict = verdict
    job.ledger.put(outcome)
    job.record(Kind.CLAIMED, {"claim": index, "verdict": verdict, "call": call_id, "checked_by": parent.grant.id})
    if not holds and not already_counted:
        breaker.report(job, job.grant.agent, job.grant.breaker_generation, failed=True)


def _parse(text: str) -> Any:
    return jsontext.decode(text.encode(), "claim", Reason.INVALID_REQUEST)


def _verdict(
    executed: list[_Executed], args: set[str], result: Any
) -> tuple[Literal["verified", "contradicted", "unverified"], str]:
    undecided = ""
    for each in executed:
        call = each.call
        if call.state == "failed" or not args <= each.arguments:
            continue
        if call.state != "done" or (result is not None and not call.result):
            undecided = call.id
        elif result is None or _contains(each.result, result):
            return "verified", call.id
    return ("unverified", undecided) if undecided else ("contradicted", "")


def _contains(actual: Any, claimed: Any) -> bool:
    if isinstance(claimed, dict):
        return isinstance(actual, dict) and all(
            key in actual and _contains(actual[key], claimed[key]) for key in claimed
        )
    return bool(actual == claimed) and jsontext.fingerprint(actual) == jsontext.fingerprint(claimed)  # true is not 1
