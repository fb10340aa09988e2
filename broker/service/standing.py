"""Deciding for a stock A2A or MCP client: under the grant that it sent, or else in its standing task."""

from collections.abc import Callable

import msgspec

from broker.core import endings, refusals, standing, tasks
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.reasons import Refusal
from broker.service.runtime import Service, line_of


class Caller(msgspec.Struct):
    agent: str  # authenticated
    grant: str = ""
    user_token: str = ""
    traceparent: str = ""


async def as_caller[T](
    service: Service, caller: Caller, action: str, decision: Callable[[Chain], T], *, target: str = "", args: str = ""
) -> T:
    """One transaction either way. Refusals are recorded, as by `Service.as_holder`."""
    if caller.grant:
        return await service.as_holder(caller.agent, caller.grant, action, decision, target=target, args=args)
    signed_in, failure = None, None
    try:
        signed_in = await service.authenticator.user(caller.user_token) if caller.user_token else None
    except Refusal as refusal:
        failure = refusal

    def in_standing_task(ledger: Ledger, authority: Authority) -> T:
        user = signed_in
        try:
            if failure:
                raise failure
            user = user or tasks.user_without_token(authority, caller.agent)
            chain = standing.join(ledger, authority, caller.agent, user, caller.traceparent)
        except Refusal as refusal:
            refusals.record_without_task(ledger, refusal, action, caller.agent, user)
            raise
        try:
            endings.require_open(chain)
            return decision(chain)
        except Refusal as refusal:
            refusals.record(chain, refusal, action, target, args)
            raise

    return await service.decide(in_standing_task, line_of(caller.agent, signed_in))
