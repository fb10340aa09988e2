"""Agents and users that an operator has switched off. Every decision looks here, so it acts at once."""

from functools import lru_cache
from operator import attrgetter
from typing import Literal

from broker.core.chain import Chain
from broker.core.ledger import Ledger, Row
from broker.core.principals import Person, User
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind

What = Literal["agent", "user"]
_AGENT = attrgetter("agent")


class Disabled(Row, kw_only=True):
    kind = "disabled:"
    what: What
    name: str
    tenant: str  # empty for an agent that is disabled in every tenant
    by: str
    at: int


def row_id(tenant: str, what: str = "", name: str = "") -> str:
    return f"{len(tenant)}:{tenant}:{what}{name and ':'}{name}"


def disable(ledger: Ledger, what: What, name: str, tenant: str, operator: str, note: str) -> None:
    if ledger.get(Disabled, key := row_id(tenant, what, name)) is None:
        row = Disabled(id=key, what=what, name=name, tenant=tenant, by=operator, at=ledger.now)
        ledger.put(row)
        _record(ledger, Kind.DISABLED, row, operator, note)


def enable(ledger: Ledger, row: Disabled, operator: str, note: str) -> None:
    ledger.delete(Disabled, row.id)
    _record(ledger, Kind.ENABLED, row, operator, note)


def require_may_start(ledger: Ledger, user: User, agent: str) -> None:
    if ledger.get(Disabled, row_id(user.tenant, "user", user.id)):
        raise Refusal(Reason.INVALID_USER, "an operator has disabled this user", cause="disabled")
    require_agent(ledger, user.tenant, agent)


def require_agent(ledger: Ledger, tenant: str, agent: str) -> None:
    if _of_agent(ledger, tenant, agent):
        raise Refusal(Reason.AGENT_NOT_ALLOWED, f"an operator has disabled {agent}", cause="disabled")


def covers(ledger: Ledger, person: Person) -> bool:
    return not person.owns_folder and ledger.get(Disabled, row_id(person.tenant, "user", person.id)) is not None


def require_person(ledger: Ledger, person: Person) -> None:
    if covers(ledger, person):
        raise Refusal(Reason.FORBIDDEN, "an operator has disabled you", cause="disabled")


def first_affected(chain: Chain) -> tuple[str, Disabled] | None:
    """The highest grant of the chain that must end, and why."""
    ledger, user = chain.ledger, chain.task.user
    if ledger.knows_absent(_keys(user.tenant, user.id, *map(_AGENT, chain.grants))):
        return None
    if row := ledger.get(Disabled, row_id(user.tenant, "user", user.id)):
        return chain.task.id, row
    for grant in chain.grants:
        if row := _of_agent(ledger, user.tenant, grant.agent):
            return grant.id, row
    return None


def _of_agent(ledger: Ledger, tenant: str, agent: str) -> Disabled | None:
    everywhere, here = _ids_of_agent(tenant, agent)
    return ledger.get(Disabled, everywhere) or ledger.get(Disabled, here)


@lru_cache(maxsize=4096)
def _ids_of_agent(tenant: str, agent: str) -> tuple[str, str]:
    return row_id("", "agent", agent), row_id(tenant, "agent", agent)


@lru_cache(maxsize=4096)
def _keys(tenant: str, user_id: str, *agents: str) -> tuple[str, ...]:
    ids = [row_id(tenant, "user", user_id), *(each for agent in agents for each in _ids_of_agent(tenant, agent))]
    return tuple(Disabled.kind + each for each in ids)


def _record(ledger: Ledger, kind: Kind, row: Disabled, operator: str, note: str) -> None:
    user, agent = (row.name, "") if row.what == "user" else ("", row.name)
    ledger.record_system(kind, {"by": operator}, {"note": note}, tenant=row.tenant, user=user, agent=agent)
