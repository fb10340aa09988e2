"""What a signed-in person may do, and in which tenants."""

from typing import Protocol

from broker.core.policy import Duty, People
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal


class Staffed(Protocol):
    """A policy, or an Authority, which need not load its policy for the owner of the folder."""

    @property
    def people(self) -> dict[Duty, People]: ...


def tenant_scope(policy: Staffed, person: Person, duty: Duty) -> str | None:
    """The one tenant in which the person has this duty, or None for all. Raises Refusal if they do not have it."""
    if person.owns_folder:
        return None
    people = policy.people.get(duty)
    if people is None or people.roles.isdisjoint(person.roles):
        raise Refusal(Reason.FORBIDDEN, f"this needs one of the roles under `people.{duty}` in the policy")
    return None if people.all_tenants else person.tenant


def require_duty(policy: Staffed, person: Person, duty: Duty, tenant: str, missing: str) -> None:
    """`missing` is what would be said if the thing did not exist, which is all that another tenant learns."""
    if tenant_scope(policy, person, duty) not in (None, tenant):
        raise Refusal(Reason.NOT_FOUND, missing)


def require_all_tenants(policy: Staffed, person: Person, shared: str) -> None:
    if tenant_scope(policy, person, "operator") is not None:
        raise Refusal(Reason.FORBIDDEN, f"{shared} serves every tenant, so this needs an operator with `all_tenants`")
