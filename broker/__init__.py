"""A trust broker for multi-agent systems. The async twins of these names are in `broker.aio`."""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from broker.embedded import Broker as Broker
    from broker.errors import InputError as InputError
    from broker.gate.blocking import Admin as Admin
    from broker.gate.blocking import Agent as Agent
    from broker.gate.blocking import Gate as Gate
    from broker.gate.blocking import Job as Job
    from broker.gate.calling import current_call as current_call
    from broker.gate.credentials import Credentials as Credentials
    from broker.gate.decorator import gated as gated
    from broker.gate.errors import ApprovalRequired as ApprovalRequired
    from broker.gate.errors import Denied as Denied
    from broker.gate.errors import StillRunning as StillRunning
    from broker.gate.errors import ToolFailed as ToolFailed
    from broker.gate.gates import current_gate as current_gate
    from broker.gate.values import Claim as Claim

# Loaded on first use, so that the command line, which lives in this package, starts quickly.
_HOMES = {
    "Admin": "gate.blocking",
    "Agent": "gate.blocking",
    "ApprovalRequired": "gate.errors",
    "Broker": "embedded",
    "Claim": "gate.values",
    "Credentials": "gate.credentials",
    "Denied": "gate.errors",
    "Gate": "gate.blocking",
    "InputError": "errors",
    "Job": "gate.blocking",
    "StillRunning": "gate.errors",
    "ToolFailed": "gate.errors",
    "current_call": "gate.calling",
    "current_gate": "gate.gates",
    "gated": "gate.decorator",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'broker' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"broker.{_HOMES[name]}"), name)
    return value
