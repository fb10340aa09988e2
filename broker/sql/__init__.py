"""Lets a model query a database, and read only what its caller may see. See docs/sql.md."""

from broker.sql.guard import SqlGuard, Verdict

__all__ = ["SqlGuard", "Verdict"]
