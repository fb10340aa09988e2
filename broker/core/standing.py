"""Standing tasks, for stock clients that know no grants: one at a time for each entry agent and user."""

from functools import lru_cache

from broker.core import endings, jsontext, tasks
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger, Row
from broker.core.principals import User
from broker.core.reasons import Reason
from broker.core.state import Grant, Task

RETRY_MS = 10 * 60_000


class Standing(Row, kw_only=True):
    kind = "standing:"
    task: str


def just_before(caller: Chain) -> list[Chain]:
    """The standing tasks that a message could have first gone to, if it is being retried within RETRY_MS."""
    roots = [caller]
    while roots[-1].task.follows and caller.ledger.now - roots[-1].task.started_at < RETRY_MS:
        roots.append(caller.at(roots[-1].task.follows))
    return roots[1:]


def conversation(agent: str, user_id: str) -> str:
    """Each task follows the last in this conversation: budgets renew, labels stay."""
    return f"standing:{agent}:{user_id}"


@lru_cache(maxsize=4096)
def _key(agent: str, user: User) -> str:
    return jsontext.digest(jsontext.encode((agent, user)))


def join(ledger: Ledger, authority: Authority, agent: str, user: User, traceparent: str) -> Chain:
    """The root grant, which may have ended: one that was revoked is not replaced before its time is up.

    A task fixes its user's roles, so a token with other roles gets a task of its own.
    """
    key = _key(agent, user)
    standing = ledger.get(Standing, key)
    if standing and (root := ledger.get(Grant, standing.task)):
        chain = Chain(ledger, authority, ledger.need(Task, root.id), [root])
        if chain.time_left_ms() > 0 and chain.grant.ending is not Reason.DEADLINE_EXCEEDED:
            return chain
        endings.expire_if_overdue(chain)
    request = tasks.TaskRequest(ledger.random(), "", conversation(agent, user.id), traceparent=traceparent)
    chain = tasks.start(ledger, authority, agent, user, request)
    chain.task.follows = standing.task if standing else ""
    ledger.put(Standing(id=key, task=chain.task.id))
    return chain
