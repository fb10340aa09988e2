"""Runs code that a model wrote, on the assumption that it is hostile."""

from broker.core.sandbox import SandboxSettings
from broker.sandbox.jail import SandboxUnavailable
from broker.sandbox.selfcheck import isolation_fault
from broker.sandbox.tools import Sandbox

__all__ = ["Sandbox", "SandboxSettings", "SandboxUnavailable", "isolation_fault"]
