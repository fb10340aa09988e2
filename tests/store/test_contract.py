"""What every store must do."""

import asyncio
import json
import os
from functools import partial

import pytest

from broker.core.reasons import Reason, Refusal
from broker.core.records import SYSTEM
from broker.store import batching, mirror
from tests.store.rows import Counter, add_one, value_of
from tests.support.fleet import Clock


async def test_concurrent_decisions_share_a_commit(store):
    commits = []
    store.listeners.append(commits.append)
    await asyncio.gather(*(store.run(lambda ledger: ledger.record_system("note", {})) for _ in range(10)))
    assert [[entry.record.seq for entry in entries] for entries in commits] == [list(range(10))]


@pytest.mark.parametrize(("patience_s", "sizes"), [(3600, [5]), (0, [2, 3])])
async def test_a_batch_takes_in_what_a_busy_loop_brings_until_its_patience_ends(store, monkeypatch, patience_s, sizes):
    monkeypatch.setattr(batching, "IDLE_TURN_SECONDS", 0)
    monkeypatch.setattr(batching, "MAX_CATCH_UP_SECONDS", patience_s)
    monkeypatch.setattr(batching, "MAX_BATCH", 5)
    commits = []
    store.listeners.append(commits.append)
    note = partial(store.run, lambda ledger: ledger.record_system("note", {}))
    early = [note(), note()]
    while not (patience_s or commits):  # noqa: ASYNC110
        await asyncio.sleep(0)
    for _ in range(10):
        await asyncio.sleep(0)
    monkeypatch.setattr(batching, "IDLE_TURN_SECONDS", 3600)
    await asyncio.gather(*early, note(), note(), note())
    assert [len(entries) for entries in commits] == sizes


async def test_a_decision_that_breaks_takes_nothing_with_it(store):
    def broken(ledger):
        add_one(ledger)
        raise KeyError

    def refusing(ledger):
        add_one(ledger)
        raise Refusal(Reason.CYCLE)

    answers = await asyncio.gather(*map(store.run, [add_one, broken, refusing, add_one]), return_exceptions=True)
    assert [getattr(answer, "reason", answer) for answer in answers] == [1, "internal", "cycle", 3]


async def test_a_request_whose_caller_has_gone_is_dropped(store):
    store.run(add_one).cancel()
    assert await store.run(add_one) == 1


async def test_a_full_queue_refuses_at_once(store, monkeypatch):
    monkeypatch.setattr(batching, "MAX_QUEUED", 4)
    queued = [store.run(add_one), store.run(add_one)]
    with pytest.raises(Refusal, match="overloaded"):
        store.run(add_one)
    assert await asyncio.gather(*queued) == [1, 2]


@pytest.mark.parametrize("then", ["nothing", "put", "delete"])
async def test_a_row_that_was_expected_to_be_new_is_found_if_it_is_not(store, open_store, then):
    def look(ledger, id):
        found = ledger.get_new(Counter, id)
        if found is None and then == "put":
            ledger.put(Counter(id=id, value=-1))
        elif found is None and then == "delete":
            ledger.delete(Counter, id)
        return found and found.value

    await store.run(lambda ledger: add_one(ledger, "old\0"))
    other = open_store()
    await other.run(add_one)
    looks = [other.run(partial(look, id=id)) for id in ("new", "old\0")]
    assert await asyncio.gather(*looks) == [None, 1]
    assert await store.run(lambda ledger: value_of(ledger, "old\0")) == 1
    assert await store.run(lambda ledger: value_of(ledger, "new")) == (-1 if then == "put" else None)


async def test_a_scan_sees_its_own_transaction(store):
    await store.run(lambda ledger: [add_one(ledger, id) for id in ("p", "p1", "p2", "p4", "p5", "q1")])

    def change_and_scan(ledger):
        ledger.delete(Counter, "p1")
        add_one(ledger, "p3")
        return [
            [row.id for row in ledger.scan(Counter, "p", **options)] for options in ({}, {"limit": 3}, {"after": "p3"})
        ]

    assert await store.run(change_and_scan) == [["p2", "p3", "p4", "p5"], ["p2", "p3", "p4"], ["p4", "p5"]]


async def test_a_noisy_tenant_neither_fills_the_queue_nor_comes_first(store, monkeypatch):
    monkeypatch.setattr(batching, "MAX_QUEUED", 100)
    noise = []
    with pytest.raises(Refusal, match="overloaded"):
        while True:
            noise.append(store.run(add_one, "noisy"))
    assert await asyncio.gather(store.run(add_one, "quiet"), store.run(add_one, "other")) == [2, 3]
    assert len(await asyncio.gather(*noise)) == 50


async def test_keys_hold_any_character_and_sort_by_their_bytes(open_store):
    ids = ["a", "a\0", "a\0b", "a b", "a$$", "a'", "a,}", "aB", "a\\x", "ab", "a\xe9", "a\uffff", "a\U0001f600"]
    await open_store().run(lambda ledger: [add_one(ledger, id) for id in reversed(ids)])
    assert await open_store().run(lambda ledger: [row.id for row in ledger.scan(Counter)]) == ids
    assert await open_store().run(lambda ledger: [value_of(ledger, id) for id in ids]) == [1] * len(ids)


async def test_a_key_that_is_too_long_fails_alone(store):
    fits, too_long = os.urandom(1290).hex(), os.urandom(1400).hex()
    answers = await asyncio.gather(
        *(store.run(partial(add_one, id=id)) for id in (too_long, fits)), return_exceptions=True
    )
    assert [getattr(answer, "reason", answer) for answer in answers] == ["internal", 1]


@pytest.mark.parametrize("padding", ["", "large" * 2000], ids=["small", "large"])
async def test_each_broker_sees_what_another_added_changed_or_deleted(open_store, padding):
    one, other = open_store(), open_store()
    assert await one.run(value_of) is None
    for value in (1, 2):
        await other.run(lambda ledger, value=value: ledger.put(Counter(id="a", value=value, padding=padding)))
        assert await one.run(value_of) == value
    await other.run(lambda ledger: ledger.delete(Counter, "a"))
    assert await one.run(value_of) is None


async def test_rows_that_have_left_every_cache_are_found_again(store, monkeypatch, caplog):
    monkeypatch.setattr(batching, "MAX_CACHE_BYTES", 0)
    monkeypatch.setattr(mirror, "MAX_BYTES", 0)
    for turn in range(1, 4):
        assert await asyncio.gather(*(store.run(partial(add_one, id=id)) for id in "abcdef")) == [turn] * 6
        assert await store.run(lambda ledger: ledger.need(Counter, "a").value) == turn
    assert not caplog.records


async def test_brokers_are_serial_over_rows_absent_keys_and_ranges(open_store):
    def take_a_place(ledger, name):
        if len(ledger.scan(Counter, "place")) < 7:
            ledger.put(Counter(id=f"place{name}"))
        if value_of(ledger, "left") is None and value_of(ledger, "right") is None:
            ledger.put(Counter(id="left" if name[0] == "0" else "right"))
        ledger.record_system("note", {})
        return add_one(ledger)

    async def client(store, name):
        return [await store.run(partial(take_a_place, name=f"{name}-{turn}")) for turn in range(10)]

    stores = [open_store() for _ in range(3)]
    counts = await asyncio.gather(*(client(stores[n % 3], f"{n % 3}{n}") for n in range(9)))
    assert sorted(count for some in counts for count in some) == list(range(1, 91))
    assert await stores[0].run(lambda ledger: len(ledger.scan(Counter))) == 1 + 7 + 1
    in_the_log = await stores[1].backend.log(lambda log: list(log.records(0, 100)))
    assert [seq for _, _, seq, _, _ in in_the_log] == list(range(90))


async def test_text_is_kept_exactly_until_it_is_erased(store):
    await store.run(lambda ledger: [ledger.record_system("note", {}, {"said": "\0'$$\\"}) for _ in range(2)])
    await store.run(lambda ledger: (ledger.erased.append((SYSTEM, 0)), ledger.record_system("erased", {})))
    first, second, _ = await store.backend.entries(SYSTEM, 0, 10)
    assert (first.text, json.loads(second.text)["said"]) == (None, "\0'$$\\")
    assert await store.backend.entries("no\0such", 0, 10) == []


async def test_time_neither_goes_back_nor_stands_still_over_a_restart(open_store):
    clock = Clock()
    store = open_store(clock)
    await store.run(add_one)
    clock.advance(5)
    reached = await store.run(lambda ledger: ledger.now, "tenant")  # it writes nothing of its own
    await store.close()

    clock.advance(-3600)
    store = open_store(clock)
    assert reached <= await store.run(lambda ledger: ledger.now) < reached + 600_000
    await asyncio.sleep(0.02)
    assert await store.run(lambda ledger: ledger.now) > reached
    clock.advance(7200)
    assert await store.run(lambda ledger: ledger.now) == clock.now


async def test_the_first_answer_after_opening_follows_a_write(open_store, monkeypatch):
    """What a crashed process left in the system's cache can be read, and only the next sync makes it durable."""
    await open_store().run(add_one)
    store, written = open_store(), []
    commit = store.backend.commit
    monkeypatch.setattr(store.backend, "commit", lambda *parts: (written.append(bool(parts[0])), commit(*parts))[1])
    assert [await store.run(value_of), await store.run(value_of)] == [1, 1]
    assert written == [True, False]
