import asyncio
from contextlib import closing

import psycopg
import pytest

from broker import InputError
from broker.core.reasons import Refusal
from broker.store import open_backend, postgres, postgres_link, postgres_schema
from tests.store.rows import Counter, add_one, value_of
from tests.support.cable import Cable
from tests.support.postgres import new_store, shared_server


@pytest.fixture
def url():
    return new_store()


@pytest.fixture
def sql(url):
    with psycopg.connect(url, autocommit=True) as db:
        yield db.execute


@pytest.fixture
def cable():
    with closing(Cable(shared_server())) as relay:
        yield relay


def unavailable():
    return pytest.raises(Refusal, match="unavailable")


async def test_a_batch_costs_two_round_trips_and_keeps_the_cache(open_store, monkeypatch):
    one, other = open_store(), open_store()
    await one.run(lambda ledger: [add_one(ledger, "mine"), add_one(ledger, "shared")])
    await other.run(lambda ledger: [add_one(ledger, "shared"), add_one(ledger, "theirs")])
    asked, ask = [], one.backend._ask
    monkeypatch.setattr(one.backend, "_ask", lambda text, **how: (asked.append(text), ask(text, **how))[1])
    ids = ["mine", "shared", "theirs", *map(str, range(50))]
    answers = await asyncio.gather(*(one.run(lambda ledger, id=id: add_one(ledger, id)) for id in ids))
    assert (answers[:4], len(asked)) == ([2, 3, 2, 1], 2)


async def test_a_broker_that_has_missed_news_reads_afresh(open_store, sql):
    one, other = open_store(), open_store()
    await one.run(add_one)
    await other.run(add_one)
    sql("DELETE FROM broker.news")
    await other.run(lambda ledger: add_one(ledger, "b"))
    assert await one.run(value_of) == 2


async def test_the_databases_own_defaults_cannot_weaken_a_commit(open_store, url, sql):
    for setting in (
        "synchronous_commit = off",
        "default_transaction_isolation = serializable",
        "bytea_output = escape",
    ):
        sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")
    store = open_store()
    sql("""
        CREATE TABLE seen (setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN INSERT INTO public.seen SELECT current_setting('synchronous_commit'); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER INSERT ON broker.state EXECUTE FUNCTION note()
    """)
    assert await asyncio.gather(store.run(add_one), open_store().run(add_one)) in ([1, 2], [2, 1])
    assert sql("SELECT DISTINCT setting FROM seen").fetchall() == [("on",)]


async def test_a_commit_whose_answer_is_lost_is_found_afterwards(open_store, url, cable):
    store = open_store(through=cable.url(url))
    await store.run(add_one)
    cable.lose_answer_to = b"end_turn"
    with unavailable():
        await store.run(add_one)
    assert await store.run(value_of) == 2


async def test_a_connection_that_died_while_idle_costs_no_request(open_store, url, cable):
    store = open_store(through=cable.url(url))
    await store.run(add_one)
    await store.backend.log(lambda log: log.head())
    cable.cut()
    assert await store.run(add_one) == 2
    assert (await store.backend.log(lambda log: log.head())).size == 0


async def test_a_broker_cut_off_in_its_turn_loses_the_lock_and_keeps_its_loop(open_store, url, cable, monkeypatch):
    monkeypatch.setattr(postgres_link, "HOLD_SECONDS", 0.5)
    lost = open_store(through=cable.url(url))
    monkeypatch.undo()
    other, silent = open_store(), asyncio.Event()

    def go_silent(ledger):
        add_one(ledger)
        cable.flowing.clear()
        silent.set()
        ledger.scan(Counter)

    stuck = lost.run(go_silent)
    await silent.wait()
    assert await other.run(add_one) == 1
    assert not stuck.done()
    cable.flowing.set()
    with unavailable():
        await stuck
    assert await lost.run(add_one) == 2


async def test_a_silent_database_is_a_refusal(open_store, url, cable, monkeypatch):
    store = open_store(through=cable.url(url))
    monkeypatch.setattr(postgres_link, "ANSWER_SECONDS", 0.1)
    cable.flowing.clear()
    with unavailable():
        await store.run(add_one)
    assert not store.healthy


async def test_decisions_go_by_the_databases_clock_and_a_broker_far_from_it_stops(store, monkeypatch):
    true_clock = postgres.wall_clock_ms
    monkeypatch.setattr(postgres, "wall_clock_ms", lambda: true_clock() + 45_000)
    assert await store.run(lambda ledger: ledger.now) <= true_clock()
    for skew in (-600_000, 600_000):
        monkeypatch.setattr(postgres, "wall_clock_ms", lambda skew=skew: true_clock() + skew)
        with unavailable():
            await store.run(add_one)


async def test_a_newer_format_is_refused_on_opening_and_by_brokers_that_are_running(store, url, sql):
    sql("UPDATE broker.store SET format = 99")
    with unavailable():
        await store.run(add_one)
    with pytest.raises(InputError, match=r"format 99.*upgrade the broker"):
        open_backend(url)


async def test_a_migration_is_whole_or_not_at_all(store, open_store, monkeypatch):
    await store.run(add_one)
    released = postgres_schema.MIGRATIONS
    monkeypatch.setattr(postgres_schema, "MIGRATIONS", [*released, "DELETE FROM state; SELECT broken;"])
    with pytest.raises(InputError):
        open_store()
    monkeypatch.setattr(postgres_schema, "MIGRATIONS", [*released, "UPDATE state SET key = key || '!';"])
    for _ in range(2):
        assert await open_store().run(lambda ledger: value_of(ledger, "a!")) == 1


async def test_brokers_may_start_together_on_an_empty_database(url, sql):
    for backend in await asyncio.gather(*(asyncio.to_thread(open_backend, url) for _ in range(4))):
        backend.close()
    assert sql("SELECT format FROM broker.store").fetchall() == [(len(postgres_schema.MIGRATIONS),)]


def test_another_programs_schema_is_left_alone(url, sql):
    sql("CREATE SCHEMA broker; CREATE TABLE broker.orders ()")
    with pytest.raises(InputError, match="another program"):
        open_backend(url)


@pytest.mark.parametrize(
    "rest",
    ["me:hunter2@%2Fno-such-folder/db", "me:hunter2%zz@%2Fno/db", "me:x@hunter2@%2Fno/db", "me:hunter2/x@%2Fno/db"],
)
def test_no_message_shows_the_password(rest, monkeypatch):
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("a part of the URL was taken for a host"))
    with pytest.raises(InputError) as caught:
        open_backend(f"PostgreSQL://{rest}")
    assert "hunter2" not in str(caught.value)


async def test_a_broker_that_has_missed_much_reads_afresh_rather_than_hold_everyone_up(open_store):
    one, other = open_store(), open_store()
    await one.run(add_one)
    for rows, catches_up in ((2, True), (250, False)):
        for _ in range(10):
            await other.run(
                lambda ledger, rows=rows: [ledger.put(Counter(id=str(n), padding="x" * 4000)) for n in range(rows)]
            )
        await other.run(add_one)
        assert await one.run(value_of) == await other.run(value_of)
        assert ("counter:0" in one.backend._mirror) == catches_up


def test_libpqs_variables_count_where_the_url_is_silent(url, monkeypatch):
    monkeypatch.setenv("PGAPPNAME", "shard-1")
    with postgres_link.connect(url) as db:
        assert db.execute("SHOW application_name").fetchone() == ("shard-1",)
