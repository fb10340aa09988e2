"""Durable state. Decisions that arrive together share one transaction and one disk sync."""

from broker.errors import InputError
from broker.extras import needing
from broker.store.backend import Backend
from broker.store.batching import Store
from broker.store.sqlite import Sqlite

__all__ = ["Backend", "Store", "open_backend"]


def open_backend(url: str) -> Backend:
    """A path is an SQLite file."""
    scheme, is_url, rest = url.strip().partition("://")
    if not is_url:
        return Sqlite(url)
    if scheme.lower() not in ("postgresql", "postgres"):
        raise InputError(f"a store is a file's path or a postgresql:// URL, not {scheme}://")
    with needing("postgres"):
        from broker.store.postgres import Postgres
    return Postgres(f"postgresql://{rest}")
