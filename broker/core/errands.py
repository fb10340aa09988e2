"""What is to be done about a remote agent's task later, so that it outlives a request or a restart."""

from broker.core.ledger import Ledger, Row
from broker.core.state import Grant


class Errand(Row, kw_only=True):
    """Look at a remote task, or cancel it if its job has ended. The ID begins with the time that this is due."""

    kind = "errand:"
    at: int
    job: str


def schedule(ledger: Ledger, job: Grant, at: int) -> None:
    """Move the job's one errand, or with 0 drop it."""
    remote = job.known_remote_job
    if remote.errand_at:
        ledger.delete(Errand, f"{remote.errand_at:016}-{job.id}")
    remote.errand_at = at
    if at:
        ledger.put(Errand(id=f"{at:016}-{job.id}", at=at, job=job.id))
    ledger.put(job)
