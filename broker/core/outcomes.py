"""What became of an admitted call. Only a known failure lets it run again."""

from typing import Any, Literal

import msgspec

from broker.core import jsontext, loops, tallies
from broker.core.chain import Chain
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.core.redaction import masked
from broker.core.state import QUIET_AFTER_MS, Call, CallState

How = Literal["done", "failed", "unknown", "timed_out", "cancelled", "invalid_result"]
RECORDED_RESULT_CHARS = 4096
_STATES: dict[How, CallState] = {
    "done": "done",
    "invalid_result": "done",
    "failed": "failed",
    "unknown": "unknown",
    "timed_out": "unknown",
    "cancelled": "unknown",
}


class Report(msgspec.Struct):
    how: How
    result: str = ""
    result_digest: str = ""
    message: str = ""
    notes: str = ""
    is_own: bool = False  # the broker itself wrote `result`, within the limits on JSON


def find(chain: Chain, call_id: str) -> Call:
    call = chain.ledger.get(Call, call_id) if call_id.startswith(chain.task.id) else None
    if call is None or call.same_as:
        raise Refusal(Reason.NOT_FOUND, "no such call")
    return call


def report(chain: Chain, call_id: str, run: int, outcome: Report) -> None:
    """From the gate that was given leave."""
    call = find(chain, call_id)
    state = _STATES[outcome.how]
    if run < call.run and state != "done":  # a retry that the next run has overtaken; this one is known to have failed
        return
    if call.grant != chain.grant.id or call.run != run:
        raise Refusal(Reason.NOT_FOUND, "this grant was not given that run of the call")
    if call.state == state or call.state == "done":
        return
    if call.state == "failed" and state != "done":
        return
    _settle(chain, call, outcome, {})


def reconcile(chain: Chain, call_id: str, outcome: Report, stopped_run: int) -> None:
    """From an agent that has looked in the system of record.

    Finding nothing counts only if this very run had stopped before the look began, as `stopped_run` attests.
    """
    call = find(chain, call_id)
    if call.agent != chain.grant.agent:
        raise Refusal(Reason.NOT_FOUND, "no such call")
    if call.state in ("done", "failed"):
        return
    had_stopped = stopped_run == call.run and call.has_stopped(chain.ledger)
    if _STATES[outcome.how] != "done" and not (outcome.how == "failed" and had_stopped):
        raise Refusal(Reason.OUTCOME_UNKNOWN, "the tool may have been at work since the look began", call_id=call.id)
    _settle(chain.at(call.grant), call, outcome, {"reconciled_by": chain.grant.id})


def settle_by_operator(chain: Chain, call: Call, run: int, outcome: Report, operator: str) -> None:
    if call.state in ("done", "failed"):
        raise Refusal(Reason.INVALID_REQUEST, f"the call is already {call.state}")
    if outcome.how == "failed" and run != call.run:
        raise Refusal(
            Reason.INVALID_REQUEST, f"the call is at run {call.run}, not {run}: look again, and name that run"
        )
    _settle(chain.at(call.grant), call, outcome, {"by": operator})


def _settle(chain: Chain, call: Call, outcome: Report, source: dict[str, str]) -> None:
    redact = chain.authority.redacted_names
    text: dict[str, Any] = {}
    is_short = len(outcome.result) <= RECORDED_RESULT_CHARS
    if outcome.result and (is_short or not outcome.is_own):
        result = jsontext.decode(outcome.result.encode(), "result", Reason.INVALID_REQUEST)
        if is_short:
            text["result"] = masked(result, redact)
    if outcome.notes:
        text["notes"] = masked(jsontext.decode(outcome.notes.encode(), "notes", Reason.INVALID_REQUEST), redact)
    if outcome.message:
        text["message"] = outcome.message

    was_failed, call.state = call.state == "failed", _STATES[outcome.how]
    if call.totals and was_failed != (call.state == "failed"):  # what did not happen is in no total
        change = {name: amount if was_failed else -amount for name, amount in call.totals.items()}
        tallies.add(chain, tallies.of(chain, call.tool), 0, change)
    call.result = outcome.result if outcome.how == "done" else ""
    call.result_withheld = outcome.how == "invalid_result"
    if outcome.how == "unknown":
        call.quiet_at = call.admitted_at
    elif outcome.how in ("timed_out", "cancelled"):  # the tool may still be at work
        call.quiet_at = max(call.quiet_at or 0, chain.ledger.now + QUIET_AFTER_MS)
    chain.ledger.put(call)
    loops.note_result(chain, call.loop_signature, f"{outcome.how}:{outcome.result_digest or outcome.result}")
    facts = {"call": call.id, "run": call.run, "tool": call.tool, "outcome": outcome.how, **source}
    chain.record(Kind.CALL_REPORTED, facts, text)
