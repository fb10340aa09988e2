"""A primary with a synchronous standby, and a broker whose URL names both."""

import asyncio
from contextlib import suppress
from urllib.parse import quote

import psycopg
import pytest

from broker.core.reasons import Refusal
from broker.store import Store, open_backend
from tests.store.rows import add_one, value_of
from tests.support.postgres import Server
from tests.support.remote import eventually


@pytest.fixture
def servers():
    primary = Server()
    standby = Server(standby_of=primary)
    with psycopg.connect(primary.url(), autocommit=True) as db:
        db.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        db.execute("SELECT pg_reload_conf()")
        # Commits begin to wait only once the checkpointer has read that too, which it does before a checkpoint.
        eventually(lambda: db.execute("SELECT sync_state FROM pg_stat_replication").fetchall() == [("sync",)])
        db.execute("CHECKPOINT")
    yield primary, standby
    primary.remove()
    standby.remove()


async def test_nothing_acknowledged_is_lost_when_the_standby_is_promoted(servers):
    primary, standby = servers
    hosts = ",".join(quote(str(server.folder), safe="") for server in (standby, primary))
    store, told = Store(open_backend(f"postgresql://postgres@{hosts}/postgres")), []

    def fail_over():
        primary.stop()
        standby._run("pg_ctl", "promote", "--wait")

    async def count_on(more):
        enough = len(told) + more
        while len(told) < enough:
            with suppress(Refusal):
                told.append(await store.run(add_one))
            await asyncio.sleep(0.002)

    await count_on(10)
    failing_over = asyncio.create_task(asyncio.to_thread(fail_over))
    while not failing_over.done():
        await count_on(1)
    await failing_over
    await count_on(10)
    assert told == sorted(set(told))
    assert await store.run(value_of) == told[-1]
    await store.close()
