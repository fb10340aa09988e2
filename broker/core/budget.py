"""One budget for the task. A child's is a cap, not a carve-out: whatever it spends, every ancestor has spent."""

from broker.core import loops
from broker.core.amounts import Amounts, Cap
from broker.core.chain import Chain
from broker.core.ledger import Row
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind

_NO_CAP = Cap()


class Hold(Row, kw_only=True):
    """Charged when it is made, so one that is abandoned has been spent in full: the work may have happened."""

    kind = "hold:"
    reserved: Amounts
    settled: Amounts | None = None


def remaining(chain: Chain) -> Amounts:
    """Negative where more was used than reserved."""
    left, policy = chain.limits.budget - chain.grants[0].used, chain.authority.policy
    for grant in chain.grants:
        cap = grant.cap
        if grant.policy != policy.digest and grant.agent in policy.agents:
            cap = capped(cap, policy.agents[grant.agent].budget)
        left = left.least(cap - grant.used)
    return left


def capped(available: Amounts, cap: Cap) -> Amounts:
    if cap == _NO_CAP:
        return available
    return Amounts(
        available.steps if cap.steps is None else min(available.steps, cap.steps),
        available.tool_calls if cap.tool_calls is None else min(available.tool_calls, cap.tool_calls),
        available.tokens if cap.tokens is None else min(available.tokens, cap.tokens),
        available.cost_micros if cap.cost_micros is None else min(available.cost_micros, cap.cost_micros),
    )


def check(chain: Chain, wanted: Amounts) -> Amounts:
    """Returns what would be left."""
    return require(remaining(chain) - wanted)


def require(left: Amounts) -> Amounts:
    if left.steps < 0 or left.tool_calls < 0 or left.tokens < 0 or left.cost_micros < 0:
        short = next(name for name in Amounts.__struct_fields__ if getattr(left, name) < 0)
        raise Refusal(Reason.BUDGET_EXCEEDED, f"not enough {short} left", cause=short)
    return left


def charge(chain: Chain, amounts: Amounts) -> None:
    for grant in chain.grants:
        grant.used += amounts
        chain.ledger.put(grant)


def reserve(chain: Chain, request_id: str, tokens: int, cost_micros: int) -> None:
    wanted = Amounts(steps=1, tokens=tokens, cost_micros=cost_micros)
    hold_id = chain.row_id(chain.grant.id, request_id)
    if hold := chain.ledger.get_new(Hold, hold_id):
        if hold.reserved != wanted:
            raise Refusal(Reason.ID_REUSED, "this ID reserved other amounts")
        return
    check(chain, wanted)
    loops.check_step(chain)
    charge(chain, wanted)
    chain.ledger.put(Hold(id=hold_id, reserved=wanted))
    chain.record(Kind.RESERVED, {"hold": hold_id, "amounts": wanted})


def settle(chain: Chain, request_id: str, tokens: int, cost_micros: int) -> None:
    hold = chain.ledger.get(Hold, chain.row_id(chain.grant.id, request_id))
    if hold is None:
        raise Refusal(Reason.NOT_FOUND, "this grant has no reservation with that ID")
    used = Amounts(steps=1, tokens=tokens, cost_micros=cost_micros)
    if hold.settled is not None:
        if hold.settled != used:
            raise Refusal(Reason.ID_REUSED, "this reservation was settled with other amounts")
        return
    hold.settled = used
    chain.ledger.put(hold)
    change = used - hold.reserved
    if not chain.grant.open:  # the hold was spent in full when the grant ended; only an overrun is news
        change = Amounts(tokens=max(0, change.tokens), cost_micros=max(0, change.cost_micros))
    charge(chain, change)
    loops.note_step(chain)
    chain.record(Kind.SETTLED, {"hold": hold.id, "amounts": used, "change": change})
