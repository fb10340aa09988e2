"""A policy file as a whole. To add a key: a field on its section's model, a field on the core object, and `build`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from broker.core import jsontext
from broker.core.policy import Duty, People, Policy, Role, TaskLimits, TrustedDestinations
from broker.policy.agents import AgentModel
from broker.policy.arguments import ToolEntry, build_access
from broker.policy.budgets import BreakerModel, LimitsModel
from broker.policy.fields import AgentName, EmailDomain, Name, Section, ToolName, UrlHost
from broker.policy.mcp import ServerModel
from broker.policy.tools import RuleModel, ToolModel

# A role or an agent with nothing after its name holds nothing.
_MAY_BE_BLANK = BeforeValidator(lambda value: {} if value is None else value)


class PeopleModel(Section):
    roles: tuple[str, ...] = ()
    all_tenants: bool = False


class TrustedModel(Section):
    """Inside the trust boundary: sending here is not sending out."""

    email_domains: frozenset[EmailDomain] = frozenset()
    url_hosts: frozenset[UrlHost] = frozenset()
    names: frozenset[Name] = frozenset()
    """Other destinations, such as channels and accounts."""

    def build(self) -> TrustedDestinations:
        return TrustedDestinations(tuple(sorted(self.email_domains)), tuple(sorted(self.url_hosts)), self.names)


class RoleModel(Section):
    tools: tuple[ToolEntry, ...] = ()
    agents: tuple[str, ...] = ()


class PolicyModel(Section):
    """A trust broker policy."""

    version: Literal[1]
    limits: LimitsModel | None = None
    breaker: BreakerModel | None = None
    trifecta: Literal["ask", "deny"] = "ask"
    """What happens to a way out once a task holds both private data and untrusted content."""
    people: dict[Duty, PeopleModel] = Field(default_factory=dict)
    trusted_destinations: TrustedModel | None = None
    mcp_servers: dict[AgentName, ServerModel] = Field(default_factory=dict)
    tools: dict[ToolName, ToolModel] = Field(default_factory=dict)
    rules: dict[Name, RuleModel] = Field(default_factory=dict)
    roles: dict[Name, Annotated[RoleModel, _MAY_BE_BLANK]] = Field(default_factory=dict)
    agents: dict[AgentName, Annotated[AgentModel, _MAY_BE_BLANK]] = Field(default_factory=dict)

    def build(self, document: bytes) -> Policy:
        limits = (self.limits or LimitsModel()).over(TaskLimits())
        return Policy(
            digest=jsontext.digest(document),
            document=document,
            limits=limits,
            breaker=(self.breaker or BreakerModel()).build(),
            trifecta=self.trifecta,
            people={duty: People(frozenset(each.roles), each.all_tenants) for duty, each in self.people.items()},
            trusted=(self.trusted_destinations or TrustedModel()).build(),
            tools={name: tool.build(name) for name, tool in self.tools.items()},
            servers={name: server.build(name) for name, server in self.mcp_servers.items()},
            served={name: tool.mcp.build(name) for name, tool in self.tools.items() if tool.mcp},
            sandboxed={name: tool.sandbox.build(tool.timeout) for name, tool in self.tools.items() if tool.sandbox},
            rules=tuple(self.rules[name].build(name) for name in sorted(self.rules)),
            roles={name: Role(build_access(role.tools), frozenset(role.agents)) for name, role in self.roles.items()},
            agents={name: agent.build(name, limits) for name, agent in self.agents.items()},
            ungated={name: sorted(agent.ungated) for name, agent in self.agents.items() if agent.ungated},
        )
