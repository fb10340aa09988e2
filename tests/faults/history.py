"""What the clients saw, and what their tools really did. None of it is read from the broker's store."""

import itertools
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from broker.core.reasons import Reason, Refusal

NO_VERDICT = (Reason.UNAVAILABLE, Reason.OVERLOADED)


class Exchange(NamedTuple):
    """One request on the wire. The gate's own retries are exchanges of their own."""

    method: str
    request: Any
    answer: Any  # None after a refusal
    reason: str  # of the refusal
    approval: str  # that the refusal named
    sent: float
    answered: float


class Effect(NamedTuple):
    grant: str
    call: str
    tool: str
    args: dict
    receipt: int

    @property
    def task(self):
        return task_of(self.grant)


@dataclass
class History:
    exchanges: list[Exchange] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    returned: list[Effect] = field(default_factory=list)  # what `gate.call` gave back, be it fresh or stored
    operations: list[tuple[str, str]] = field(default_factory=list)  # each with "ok", or the reason against it
    grants: dict[str, str] = field(default_factory=dict)  # a grant's ID, by its token and by its job's ID
    checkpoints: list[str] = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    serials: itertools.count = field(default_factory=lambda: itertools.count(1))

    @property
    def requests(self):
        return len(self.exchanges)


class Tap:
    """A transport that notes each exchange."""

    def __init__(self, transport, history):
        self._transport, self._history = transport, history

    def call(self, method, request, seconds):
        kept, sent = type(request)(), time.monotonic()
        kept.CopyFrom(request)  # the gate reuses its messages
        try:
            answer = self._transport.call(method, request, seconds)
        except Refusal as refusal:
            self._note(method, kept, None, refusal.reason, refusal.approval_id, sent)
            raise
        self._note(method, kept, answer, "", "", sent)
        return answer

    def __getattr__(self, name):
        return getattr(self._transport, name)

    def _note(self, method, *rest):
        self._history.exchanges.append(Exchange(method.partition(".")[2], *rest, time.monotonic()))


def task_of(name):
    """The ID of a grant, a call or an approval begins with its task's."""
    return name[:32]
