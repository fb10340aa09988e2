"""The chains of agents that a policy lets form."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

from broker.core import jsontext
from broker.core.permissions import Permissions, narrow, user_permissions
from broker.core.policy import Policy, ToolAccess
from broker.errors import InputError
from broker.policy.explain import chain_fault

MAX_CHAINS = 20_000


class TooManyChains(InputError):
    pass


class Reached(NamedTuple):
    chain: tuple[str, ...]
    permissions: Permissions
    isolated_in: frozenset[str]  # the isolated agents in the chain


def chains_by_entry(policy: Policy, roles_by_entry: Mapping[str, Iterable[str]]) -> dict[str, list[Reached]]:
    user_with = cache(partial(user_permissions, policy))
    return {
        entry: list(_chains_from(policy, entry, user_with(frozenset(roles)))) for entry, roles in roles_by_entry.items()
    }


def _chains_from(policy: Policy, entry: str, user: Permissions) -> Iterator[Reached]:
    """Shortest first. Of the chains that leave one agent with the same permissions, only the first is given."""
    pending = deque([(Reached((), user, frozenset()), "", entry)])
    seen = set()
    steps = set()
    while pending:
        parent, held, name = pending.popleft()
        chain = (*parent.chain, name)
        isolated_in = parent.isolated_in | ({name} if policy.agents[name].isolated and parent.chain else set())
        step = (name, held, isolated_in)  # what the parent may call itself makes no difference below it
        if step in steps or chain_fault(policy, parent.permissions, chain):
            continue
        steps.add(step)
        reached = Reached(chain, narrow(policy, parent.permissions, name, None), isolated_in)
        # Not by the permissions' digest, which would sort the names of all the user's agents each time.
        held = _digest(reached.permissions.holds)
        if (state := (name, _digest(reached.permissions.calls), held, isolated_in)) not in seen:
            seen.add(state)
            if len(seen) > MAX_CHAINS:
                raise TooManyChains(f"{entry} starts more than {MAX_CHAINS} different chains, too many to list")
            yield reached
            pending.extend((reached, held, child) for child in sorted(reached.permissions.delegates_to))


def _digest(access: ToolAccess) -> str:
    return jsontext.digest(jsontext.encode(access))


def widest_chains(policy: Policy) -> dict[str, list[Reached]]:
    """By entry agent, for a user who holds every role, or with the roles that the agent acts as."""
    entries = [agent for agent in policy.agents.values() if agent.entry]
    roles = {agent.name: agent.acts_as.roles if agent.acts_as else policy.roles for agent in entries}
    return chains_by_entry(policy, roles)
