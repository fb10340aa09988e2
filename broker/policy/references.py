"""Faults that show only across sections: names that point at nothing, and agents that share an identity."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from itertools import islice

from broker.core.arguments import NameTree, name_tree
from broker.core.schemas import OTHER_MEMBERS, property_names
from broker.files import Fault, Place, unknown
from broker.policy.arguments import LimitModel, ToolEntry
from broker.policy.model import PolicyModel
from broker.policy.sql import SqlModel, table_faults

_MAX_FAULTS = 100  # finding the nearest name takes time


def faults_in(policy: PolicyModel) -> Iterator[Fault]:
    return islice(_References(policy).faults(), _MAX_FAULTS)


class _References:
    def __init__(self, policy: PolicyModel) -> None:
        self._policy = policy
        self._listed_arguments = cache(self._schema_names)

    def faults(self) -> Iterator[Fault]:
        policy = self._policy
        for duty, people in policy.people.items():
            yield from _known("role", people.roles, policy.roles, ("people", duty, "roles"))
        for name, tool in policy.tools.items():
            for key in ("args", "destinations", "max_total"):
                yield from self._arguments(name, getattr(tool, key), ("tools", name, key))
            if tool.mcp and tool.mcp.server not in policy.mcp_servers:
                yield Fault(("tools", name, "mcp"), unknown("MCP server", tool.mcp.server, policy.mcp_servers))
            yield from _tables(tool.sql, tool.args, ("tools", name, "args"))
            if tool.sql:
                yield from self._arguments(name, [tool.sql.argument], ("tools", name, "sql"))
            if tool.approval and tool.approval.unless:
                yield from _tables(None, tool.approval.unless, ("tools", name, "approval", "unless"))
                yield from self._arguments(name, tool.approval.unless, ("tools", name, "approval", "unless"))
        for name, rule in policy.rules.items():
            yield from _known("tool", rule.tools, policy.tools, ("rules", name, "tools"))
            yield from _known("agent", rule.agents or (), policy.agents, ("rules", name, "agents"))
            yield from _known("role", rule.roles or (), policy.roles, ("rules", name, "roles"))
            yield from _tables(None, rule.args or {}, ("rules", name, "args"))
            for tool_name in filter(policy.tools.__contains__, rule.tools):
                yield from self._arguments(tool_name, rule.args or (), ("rules", name, "args"))
        for name, role in policy.roles.items():
            yield from self._entries(role.tools, ("roles", name, "tools"))
            yield from _known("agent", role.agents, policy.agents, ("roles", name, "agents"))
        for name, agent in policy.agents.items():
            yield from self._entries(agent.tools, ("agents", name, "tools"))
            yield from self._entries(agent.passes, ("agents", name, "passes"))
            yield from _known("agent", agent.delegates_to, policy.agents, ("agents", name, "delegates_to"))
            if agent.acts_as:
                yield from _known("role", agent.acts_as.roles, policy.roles, ("agents", name, "acts_as", "roles"))
        yield from self._shared_identities()

    def _entries(self, entries: tuple[ToolEntry, ...], place: Place) -> Iterator[Fault]:
        for index, entry in enumerate(entries):
            for name, arguments in entry.items():
                if name not in self._policy.tools:
                    yield Fault((*place, index), unknown("tool", name, self._policy.tools))
                elif arguments:
                    yield from self._arguments(name, arguments, (*place, index, name))
                    yield from _tables(self._policy.tools[name].sql, arguments, (*place, index, name))

    def _arguments(self, tool: str, names: Iterable[str], place: Place) -> Iterator[Fault]:
        """A limit on a misspelt argument would leave the real one free. A closed schema lets us see that."""
        for name in names:
            listed = self._listed_arguments(tool)
            if listed and (head := name.partition(".")[0]) not in listed:
                yield Fault((*place, name), f"in the schema of {tool}: {unknown('argument', head, listed)}")

    def _schema_names(self, name: str) -> NameTree:
        tool = self._policy.tools[name]
        schema = tool.schema_ or {}
        if any(schema.get(key, False) is not False for key in OTHER_MEMBERS) or not (names := property_names(schema)):
            return {}
        return name_tree([*names, *tool.inject])

    def _shared_identities(self) -> Iterator[Fault]:
        owners: dict[object, str] = {}
        for name, agent in self._policy.agents.items():
            if agent.identity is None:
                continue
            owner = owners.setdefault(agent.identity, name)
            if isinstance(agent.identity, str):
                # The trust domain is not known here, so any ID that could be another agent's default counts.
                default_of = agent.identity.split("/", 3)[3].removeprefix("agent/")
                other = self._policy.agents.get(default_of) if agent.identity.endswith(f"/agent/{default_of}") else None
                if other and other.identity is None and other.remote is None:
                    owner = default_of
            if owner != name:
                yield Fault(("agents", name, "identity"), f"agent {owner!r} has this identity too; each needs its own")


def _tables(sql: SqlModel | None, arguments: Mapping[str, LimitModel], place: Place) -> Iterator[Fault]:
    for name, limit in arguments.items():
        if limit.tables:
            yield from table_faults(sql, name, limit.tables, (*place, name, "tables"))


def _known(kind: str, names: Iterable[str], defined: Collection[str], place: Place) -> Iterator[Fault]:
    for index, name in enumerate(names):
        if name not in defined:
            yield Fault((*place, index), unknown(kind, name, defined))
