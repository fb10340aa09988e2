"""Starts several processes that call at the same moment under one grant. Prints how each of their calls went."""

import json
import multiprocessing
import os
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from broker import Agent, Denied
from broker.embedded import Engine, InProcess
from broker.store import Sqlite, Store, open_backend
from broker.workspace import Workspace

CALLS = 25
PATIENCE_SECONDS = 60


class Unlocked(Sqlite):
    """Deliberately broken: it reads without the write lock, so the last writer wins."""

    BEGIN = "SELECT 1"
    others: Path | None = None

    async def commit(self, changes, *records):
        if changes and self.others:  # have every process decide once before any of them writes
            (self.others / str(os.getpid())).touch()
            while len(list(self.others.iterdir())) < 4:
                time.sleep(0.01)  # noqa: ASYNC251
        with sqlite3.connect(self.path, timeout=PATIENCE_SECONDS) as db:
            db.executemany("REPLACE INTO state VALUES (?, ?)", [change for change in changes if change[1]])


def race(how, folder, grant, address, name):
    workspace = Workspace.open(folder)
    if how == "served":
        agent = Agent.connect(address, workspace.folder / "agents/search", timeout=PATIENCE_SECONDS)
    else:
        backend = (Unlocked if how == "unlocked" else open_backend)(workspace.store_url)
        agent = Agent(InProcess(Engine(workspace, None, Store(backend)), "search"), PATIENCE_SECONDS)
    gate = agent.accept(grant)
    if how == "unlocked":
        backend.others = workspace.folder / "decided"
        backend.others.mkdir(exist_ok=True)

    def call(number):
        try:
            return gate.call("search_docs", {"query": f"{name}-{number}"}, lambda query: "ran")
        except Denied as refusal:
            return refusal.reason

    all_ready.wait(PATIENCE_SECONDS)
    with ThreadPoolExecutor(CALLS) as pool:
        outcomes.put(list(pool.map(call, range(CALLS))))


if __name__ == "__main__":
    folder, grant, address, *ways = sys.argv[1:]
    forking = multiprocessing.get_context("fork")  # nothing is open yet, and so the imports are paid for once
    all_ready, outcomes = forking.Barrier(len(ways)), forking.Queue()
    for name, how in enumerate(ways):
        forking.Process(target=race, args=(how, folder, grant, address, name), daemon=True).start()
    print(json.dumps([outcome for _ in ways for outcome in outcomes.get(timeout=2 * PATIENCE_SECONDS)]))
