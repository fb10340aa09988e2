"""A trust broker for multi-agent systems. The async twins of these names are in `broker.aio`."""

# Lazy, so that the command line, which lives in this package, starts quickly.
lazy from broker.embedded import Broker
lazy from broker.errors import InputError
lazy from broker.gate.blocking import Admin, Agent, Gate, Job
lazy from broker.gate.calling import current_call
lazy from broker.gate.credentials import Credentials
lazy from broker.gate.decorator import gated
lazy from broker.gate.errors import ApprovalRequired, Denied, StillRunning, ToolFailed
lazy from broker.gate.gates import current_gate
lazy from broker.gate.values import Claim

__all__ = [
    "Admin",
    "Agent",
    "ApprovalRequired",
    "Broker",
    "Claim",
    "Credentials",
    "Denied",
    "Gate",
    "InputError",
    "Job",
    "StillRunning",
    "ToolFailed",
    "current_call",
    "current_gate",
    "gated",
]
