"""Who owns a remote agent's task, context and message IDs.

The vendor sees one caller, the broker, so it cannot keep ours apart. An ID belongs to the workload and user that made
it, within one conversation, which is also as far as labels carry. To anybody else it does not exist.
"""

from functools import lru_cache

from broker.core import jsontext
from broker.core.chain import Chain
from broker.core.ledger import MAX_KEY_BYTES, Ledger, Row
from broker.core.reasons import Reason, Refusal
from broker.core.remote import Approved
from broker.core.state import Grant

_LAST_MS = 10**14


class OwnedTask(Row, kw_only=True):
    kind = "remote-task:"
    owner: str
    job: str


class OwnedContext(Row, kw_only=True):
    kind = "remote-context:"
    owner: str


class OwnedMessage(Row, kw_only=True):
    kind = "remote-sent:"
    owner: str


class Listed(Row, kw_only=True):
    """One owner's jobs, newest first."""

    kind = "remote-list:"
    job: str


_MAX_ID_BYTES = MAX_KEY_BYTES - len(OwnedContext.kind)


def owner_of(caller: Chain, peer: str) -> str:
    task = caller.task
    conversation = task.conversation
    return _name_of(peer, caller.grant.agent, task.user.tenant, task.user.id, conversation, conversation or task.id)


@lru_cache(maxsize=4096)
def _name_of(*scope: str) -> str:
    return jsontext.digest(jsontext.encode(scope))


def job_of(caller: Chain, peer: str, task_id: str) -> Chain:
    owned = caller.ledger.get(OwnedTask, _key(peer, task_id))
    if owned is None or owned.owner != owner_of(caller, peer):
        raise _not_found()
    return caller.at(owned.job)


def require_context(caller: Chain, peer: str, context_id: str) -> None:
    """A context that nobody has used is free: clients may name their own."""
    for name in _names_of_vendor(caller, peer):
        owned = caller.ledger.get(OwnedContext, _context_key(name, context_id))
        if owned and owned.owner != owner_of(caller, name):
            raise _not_found()


def _names_of_vendor(caller: Chain, peer: str) -> list[str]:
    """A policy may list one card under several names, and the vendor has one set of contexts for them all."""
    remote = caller.authority.policy.agents[peer].remote
    return caller.authority.names_by_card[remote.card] if remote else []


def _context_key(peer: str, context_id: str) -> str:
    """A vendor's database or UUID parser may well ignore letter case and outer spaces."""
    return _key(peer, context_id.strip().casefold())


def _key(peer: str, remote_id: str) -> str:
    key = f"{peer}:{remote_id}"
    return key if len(key.encode()) <= _MAX_ID_BYTES else jsontext.digest(key.encode())


def require_context_of(job: Chain, context_id: str) -> None:
    if context_id not in ("", job.grant.known_remote_job.context_id):
        raise Refusal(Reason.INVALID_REQUEST, "the context is not the task's", cause="remote_context")


def claim(caller: Chain, job: Chain, task_id: str, context_id: str) -> bool:
    """False if the task is somebody else's, as when a vendor answers two callers' equal message IDs with one task."""
    ledger, peer = job.ledger, job.grant.agent
    owner = owner_of(caller, peer)
    if task_id:
        owned = ledger.get_new(OwnedTask, key := _key(peer, task_id))
        if owned and owned.owner != owner:
            return False
        ledger.put(OwnedTask(id=key, owner=owner, job=job.grant.id))
        ledger.put(Listed(id=_listed_id(owner, job.grant), job=job.grant.id))
    if context_id:
        context = ledger.get_new(OwnedContext, key := _context_key(peer, context_id))
        if context is None or context.owner != owner:
            # One that a vendor gives to a second caller becomes nobody's: the first may have guessed it in advance.
            ledger.put(OwnedContext(id=key, owner="" if context else owner))
    return True


def claim_message(caller: Chain, peer: Approved, message_id: str) -> bool:
    """False if somebody else has used this ID. The vendor might take the message for a retry, and give their answer."""
    key = jsontext.digest(f"{peer.remote.card}\n{message_id.strip().casefold()}".encode())
    owner, owned = owner_of(caller, peer.name), caller.ledger.get_new(OwnedMessage, key)
    if owned is None:
        caller.ledger.put(OwnedMessage(id=key, owner=owner))
    return owned is None or owned.owner == owner


def release(ledger: Ledger, job: Grant) -> None:
    """Forget a task of long ago. Its context stays owned, since the vendor may still hold what was said in it."""
    owned = ledger.get(OwnedTask, _key(job.agent, job.known_remote_job.task_id))
    if owned:
        ledger.delete(Listed, _listed_id(owned.owner, job))
        if owned.job == job.id:
            ledger.delete(OwnedTask, owned.id)


def newest(caller: Chain, peer: str, limit: int) -> list[Grant]:
    ledger, by_task = caller.ledger, dict[str, Grant]()
    for listed in ledger.scan(Listed, f"{owner_of(caller, peer)}:", limit=limit):
        if (job := ledger.get(Grant, listed.job)) and job.remote_job:
            by_task.setdefault(job.remote_job.task_id, job)
    return list(by_task.values())


def _listed_id(owner: str, job: Grant) -> str:
    return f"{owner}:{_LAST_MS - job.issued_at}:{job.id[-12:]}"


def _not_found() -> Refusal:
    return Refusal(Reason.NOT_FOUND, "the caller has no remote task or context with that ID", cause="remote_id")
