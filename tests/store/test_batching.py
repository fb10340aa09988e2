import asyncio

import pytest

from broker.core.ledger import Row
from broker.core.reasons import Reason, Refusal
from broker.store import Store, batching, open_backend


class Counter(Row, kw_only=True):
    kind = "counter:"
    value: int = 0


def add_one(ledger, id="a"):
    row = ledger.get(Counter, id) or Counter(id=id)
    row.value += 1
    ledger.put(row)
    return row.value


@pytest.fixture
async def store(tmp_path):
    opened = Store(open_backend(str(tmp_path / "broker.db")))
    yield opened
    await opened.close()


async def test_concurrent_decisions_share_a_commit(store):
    commits = []
    store.listeners.append(commits.append)
    await asyncio.gather(*(store.run(lambda ledger: ledger.record_system("note", {})) for _ in range(10)))
    assert [[entry.record.seq for entry in entries] for entries in commits] == [list(range(10))]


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
    monkeypatch.setattr(batching, "MAX_QUEUED", 2)
    queued = [store.run(add_one), store.run(add_one)]
    with pytest.raises(Refusal, match="overloaded"):
        store.run(add_one)
    assert await asyncio.gather(*queued) == [1, 2]


async def test_a_scan_sees_its_own_transaction(store):
    await store.run(lambda ledger: [add_one(ledger, id) for id in ("p", "p1", "p2", "p4", "p5", "q1")])

    def change_and_scan(ledger):
        ledger.delete(Counter, "p1")
        add_one(ledger, "p3")
        return [
            [row.id for row in ledger.scan(Counter, "p", **options)] for options in ({}, {"limit": 3}, {"after": "p3"})
        ]

    assert await store.run(change_and_scan) == [["p2", "p3", "p4", "p5"], ["p2", "p3", "p4"], ["p4", "p5"]]
