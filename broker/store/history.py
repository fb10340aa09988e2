"""Reads whole tasks back from a store."""

import heapq
from collections.abc import AsyncIterator
from functools import partial

from broker.core.ledger import Ledger
from broker.core.records import Entry
from broker.core.state import Task
from broker.store.batching import Store

PAGE_SIZE = 500  # a page holds up other decisions while it is read


async def latest_tasks(store: Store, count: int) -> AsyncIterator[list[Entry]]:
    """The records of each of the tasks that started last, oldest first."""
    latest: list[tuple[int, str, int]] = []
    after = ""
    while page := await store.run(partial(_page, after=after)):
        latest, after = heapq.nlargest(count, latest + page), page[-1][1]
    for _, task, records in reversed(latest):
        yield await store.backend.entries(task, 0, records)


def _page(ledger: Ledger, after: str) -> list[tuple[int, str, int]]:
    return [(task.started_at, task.id, task.records) for task in ledger.scan(Task, after=after, limit=PAGE_SIZE)]
