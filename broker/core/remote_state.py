"""The rows that tie a job to a remote agent's task, and the errands that outlive a request or a restart."""

from typing import Literal

from broker.core.amounts import Amounts
from broker.core.ledger import Ledger, Row

State = Literal["working", "input_required", "auth_required", "completed", "failed", "rejected", "canceled"]
ENDED: frozenset[State] = frozenset({"completed", "failed", "rejected", "canceled"})


class RemoteJob(Row, kw_only=True):
    """Under its grant's ID. It exists once the first message has been answered, or has failed."""

    kind = "remote-job:"
    state: State = "working"
    task_id: str = ""
    context_id: str = ""
    updated: str = ""  # as the peer dates its status
    reply: str = ""  # an answer that came with no task, for a caller that lost it
    reported: Amounts = Amounts()
    turn: int = 0  # messages after the first
    sending_until: int = 0
    has_waited: bool = False  # for input, on a deadline that was the peer's own
    spent: bool = False  # the same first message again is a new request: it never arrived, or its answer did
    successors: int = 0  # later jobs that were made by that same message
    errand_at: int = 0
    cancel_attempts: int = 0


class Errand(Row, kw_only=True):
    """Look at a remote task, or cancel it if its job has ended. The ID begins with the time that this is due."""

    kind = "errand:"
    at: int
    job: str


class CardCheck(Row, kw_only=True):
    """When an agent's card is next fetched."""

    kind = "card-check:"
    at: int = 0
    settings: str = ""  # a digest of those that it was last fetched under
    failing_since: int = 0
    fault: str = ""


def schedule(ledger: Ledger, row: RemoteJob, at: int) -> None:
    """Move the job's one errand, or with 0 drop it."""
    if row.errand_at:
        ledger.delete(Errand, f"{row.errand_at:016}-{row.id}")
    row.errand_at = at
    if at:
        ledger.put(Errand(id=f"{at:016}-{row.id}", at=at, job=row.id))
    ledger.put(row)


def note_ended(ledger: Ledger, job_id: str) -> None:
    """The job's grant has ended, so a task that still runs is to be cancelled now."""
    row = ledger.get(RemoteJob, job_id)
    if row and row.errand_at:
        schedule(ledger, row, ledger.now)
