"""The names of workloads."""

import re

from broker.core.policy import AgentPolicy, Policy
from broker.errors import InputError
from broker.files import unknown


def checked_name(agent: str) -> str:
    """An agent's name, once it is known to be safe both in a SPIFFE ID and as the name of a folder."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}", agent):
        raise InputError(f"{agent!r} cannot name an agent: use letters, digits, dots, dashes and underscores")
    return agent


def default_id(trust_domain: str, agent: str) -> str:
    return f"spiffe://{trust_domain}/agent/{agent}"


def in_domain(spiffe_id: str, trust_domain: str) -> bool:
    return spiffe_id.startswith(f"spiffe://{trust_domain}/")


def id_of(agent: AgentPolicy, trust_domain: str) -> str | None:
    """None for a remote agent, and for one that the policy knows only by issuer and subject."""
    if agent.remote or (agent.issuer and not agent.spiffe_id):
        return None
    return agent.spiffe_id or default_id(trust_domain, agent.name)


def issuable_id(policy: Policy, name: str, trust_domain: str) -> str:
    """The ID for an agent's credentials. Raises InputError where the broker would refuse them."""
    agent = policy.agents.get(name)
    if agent is None:
        raise InputError(unknown("agent", name, policy.agents))
    if agent.remote:
        raise InputError(f"{name} is a remote agent: the broker calls it, so it has no credentials to call the broker")
    spiffe_id = id_of(agent, trust_domain)
    if spiffe_id is None:
        raise InputError(f"the policy knows {name} by a token from {agent.issuer}: get its credentials there")
    if not in_domain(spiffe_id, trust_domain):
        raise InputError(f"{name} is {spiffe_id} in the policy, but broker.yaml has the trust domain {trust_domain}")
    return spiffe_id
