"""Durable state. Decisions that arrive together share one transaction and one disk sync."""

from broker.store.backend import Backend
from broker.store.batching import Store
from broker.store.sqlite import Sqlite

__all__ = ["Backend", "Store", "open_backend"]


def open_backend(url: str) -> Backend:
    return Sqlite(url)
