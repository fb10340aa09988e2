"""What is kept of remote agents: the task behind a job, and when to fetch a card."""

from typing import Literal

import msgspec

from broker.core.amounts import Amounts
from broker.core.ledger import Row

State = Literal["working", "input_required", "auth_required", "completed", "failed", "rejected", "canceled"]
ENDED: frozenset[State] = frozenset({"completed", "failed", "rejected", "canceled"})


class RemoteJob(msgspec.Struct, omit_defaults=True, kw_only=True):
    """Part of its grant, once the first message has been answered or has failed. After a change, `put` the grant."""

    state: State = "working"
    task_id: str = ""
    context_id: str = ""
    updated: str = ""  # as the peer dates its status
    reported: Amounts = Amounts()
    turn: int = 0  # messages after the first
    sending_until: int = 0
    has_waited: bool = False  # for input, on a deadline that was the peer's own
    spent: bool = False  # the same first message again is a new request: it never arrived, or its answer did
    successors: int = 0  # later jobs that were made by that same message
    errand_at: int = 0
    cancel_attempts: int = 0


class Reply(Row, kw_only=True):
    """An answer that came with no task, for a caller that lost it. Under its grant's ID, since it may be large."""

    kind = "remote-reply:"
    reply: str


class CardCheck(Row, kw_only=True):
    """When an agent's card is next fetched."""

    kind = "card-check:"
    at: int = 0
    settings: str = ""  # a digest of those that it was last fetched under
    failing_since: int = 0
    fault: str = ""
