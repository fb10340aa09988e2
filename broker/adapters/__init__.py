"""Puts agents that were written for a framework behind the gate. Each framework has a module here."""

from broker.adapters.outlines import Ungated
from broker.adapters.teams import Task, Team

__all__ = ["Task", "Team", "Ungated"]
