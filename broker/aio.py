"""The async API: the names of `broker`, with `await` before whatever asks the broker."""

from broker.embedded import AsyncBroker as Broker
from broker.errors import InputError
from broker.gate.admin import Admin
from broker.gate.agents import Agent
from broker.gate.calling import current_call
from broker.gate.credentials import Credentials
from broker.gate.decorator import gated
from broker.gate.errors import ApprovalRequired, Denied, StillRunning, ToolFailed
from broker.gate.gates import Gate, current_gate
from broker.gate.jobs import Job
from broker.gate.values import Claim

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
