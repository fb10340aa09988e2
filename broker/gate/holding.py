"""A grant as its holder's process knows it."""

import os
import time
from collections.abc import Awaitable, Callable
from typing import Any

from broker.core.rulebook import Rulebook
from broker.gate.errors import ApprovalRequired
from broker.gate.link import Link
from broker.v1 import broker_pb2 as pb

Wait = float | bool | None
"""How long to wait for a person: seconds, True for as long as the approval is open, or None not to."""

MAX_RULEBOOKS = 256
_rulebooks: dict[str, Rulebook] = {}  # by digest; most grants of an agent share one


def new_id() -> str:
    return os.urandom(12).hex()


class Holding:
    def __init__(self, view: pb.Grant, rules: Rulebook, rules_digest: str) -> None:
        self.view = view
        self.token = view.token
        self.facts = dict(view.facts)
        self.rules = rules
        self.rules_and_digest = rules, rules_digest

    @classmethod
    async def of(cls, link: Link, view: pb.Grant) -> Holding:
        rules = _rulebooks.get(view.rules_digest)
        return cls(view, rules, view.rules_digest) if rules is not None else cls(view, *await _fetch(link, view.token))

    async def refresh_rules(self, link: Link) -> None:
        self.rules_and_digest = await _fetch(link, self.token)
        self.rules = self.rules_and_digest[0]

    async def with_approval[T](
        self,
        link: Link,
        request: Callable[[], Awaitable[T]],
        wait: Wait,
        preview: Callable[[], Awaitable[str]] | None = None,
    ) -> T:
        """Make a request that a person may have to approve, and make it again once they have decided."""
        give_up_at = time.monotonic() + (float("inf") if wait is True else wait or 0)
        while True:
            try:
                return await request()
            except ApprovalRequired as pending:
                follow = pb.FollowApprovalRequest(grant=self.token, approval_id=pending.approval_id)
                if preview:
                    follow.preview = await preview()
                elif not wait:
                    raise
                answer = await link.poll("Broker.FollowApproval", follow, give_up_at - time.monotonic(), _is_decided)
                if answer.state == "expired":
                    raise pending.expired() from None
                if answer.state == "pending" or not wait:
                    raise


def _is_decided(approval: Any) -> bool:
    return bool(approval.state != "pending")


async def _fetch(link: Link, token: str) -> tuple[Rulebook, str]:
    answer = await link.ask("Broker.GetRules", pb.GrantRequest(grant=token))
    if len(_rulebooks) >= MAX_RULEBOOKS:
        _rulebooks.clear()
    rules = _rulebooks[answer.digest] = Rulebook.decode(answer.rules)
    return rules, answer.digest
