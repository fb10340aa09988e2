"""A call that the broker runs itself: the decision of any other call, plus the server's pin and its breaker."""

from collections.abc import Callable
from typing import NoReturn

from broker.core import breaker, calls, outcomes, pins
from broker.core.chain import Chain
from broker.core.mcp import PEER_PREFIX, Served
from broker.core.pins import Pin
from broker.core.reasons import Reason, Refusal
from broker.core.remote import Secret


def withheld(detail: str) -> Refusal:
    hint = "This tool is withheld until an operator has reviewed it. Tell the user."
    return Refusal(Reason.CARD_NOT_APPROVED, detail, hint=hint)


def approved(chain: Chain, served: Served) -> Pin | None:
    """None for resources, which have no definition. Raises Refusal."""
    try:
        return None if served.kind == "resources" else pins.usable(chain.ledger, served.kind, served.pin)
    except Refusal as refusal:
        raise withheld(refusal.detail) from None


def check_breaker(chain: Chain, served: Served) -> None:
    breaker.check(chain, PEER_PREFIX + served.server)


def refuse_unreachable(chain: Chain, served: Served, cause: str) -> NoReturn:
    """It counts against the server, and costs the caller neither budget nor an approval."""
    check_breaker(chain, served)
    peer = PEER_PREFIX + served.server
    breaker.report(chain, peer, breaker.enter(chain, peer, 0), failed=True)
    hint = "The tool's server cannot be reached. Nothing was done."
    raise Refusal(Reason.PEER_FAILED, f"{peer}: {cause}", hint=hint)


def admit(
    chain: Chain,
    request: calls.CallRequest,
    served: Served | None,
    serves_hash: str,
    read_secret: Callable[[Secret], str],
) -> tuple[calls.Admission, int]:
    """Gives the breaker's generation too. `serves_hash` is of the definition that our own connection was last given."""
    if served is None:
        return calls.admit(chain, request, read_secret), 0
    if (pin := approved(chain, served)) and pin.approved_hash != serves_hash:
        raise withheld(f"{served.pin} is not offered with its approved definition")
    check_breaker(chain, served)
    leave = calls.admit(chain, request, read_secret)
    timeout_ms = chain.authority.policy.tools[request.tool].timeout_ms or 0
    return leave, breaker.enter(chain, PEER_PREFIX + served.server, timeout_ms) if leave.run else 0


def report(
    chain: Chain,
    leave: calls.Admission,
    outcome: outcomes.Report,
    served: Served | None,
    generation: int,
    failed: bool | None,
) -> None:
    """`failed` is the verdict on the server: an error that it answered with is none of its health."""
    outcomes.report(chain, leave.call_id, leave.run, outcome)
    if served:
        breaker.report(chain, PEER_PREFIX + served.server, generation, failed)
