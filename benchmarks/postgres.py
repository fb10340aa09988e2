"""One and two brokers on PostgreSQL: on many tasks, on one hot task, and under a flood.

A throwaway server runs on the same machine, with fsync on. One client process keeps 64 Admit requests in flight over
mTLS, split evenly between the brokers. Every request is new, and a refusal stops the run. The set-ups take short turns,
with one broker on SQLite among them, and each figure is the median of the rounds. Brokers, database and client share
the cores, so with fewer than four, a second broker cannot add throughput.

`ceiling_per_second`: the same decision with no transport. That is the part which brokers do one at a time.
`flood`: one tenant keeps 3,000 requests in flight, while another process sends one at a time for another tenant.
`resident_mib`: the broker that served the load, after each round.
"""

import asyncio
import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from pathlib import Path

import grpc
import psycopg

from benchmarks import harness, rpc
from broker import Agent
from broker.core import calls
from broker.core.chain import Chain
from broker.eventloop import new_event_loop
from broker.service.runtime import Service
from broker.workspace import Workspace
from tests.support.postgres import Server

FLOOD = 3000


def run(quick: bool) -> dict:
    server = Server()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback(server.remove)
        stores = {"sqlite": "broker.db", "one_broker": server.new_store(), "two_brokers": server.new_store()}
        setups = {}
        for name, store in stores.items():
            workspace = harness.make_workspace(Path(folder, name), harness.policy(), store=store)
            count = 2 if name == "two_brokers" else 1
            setups[name] = workspace, [stack.enter_context(harness.serving(workspace)) for _ in range(count)]
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            figures = runner.run(_measure(setups, 3 if quick else 11))
        alone = harness.make_workspace(Path(folder, "alone"), harness.policy(), store=server.new_store())
        figures["bytes_per_record"] = _bytes_per_record(alone, 4000 if quick else 100_000)
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            figures["ceiling_per_second"] = runner.run(_ceiling(alone, 1 if quick else 5))
    return figures | {"concurrent": rpc.CONCURRENT, "cores": os.cpu_count()}


async def _measure(setups: dict, rounds: int) -> dict:
    async with AsyncExitStack() as stack:

        async def load(workspace: Workspace, address: str) -> rpc.Load:
            channels = [rpc.connect(workspace, agent, address) for agent in ("orchestrator", "tickets")]
            return rpc.Load(workspace, *[await stack.enter_async_context(each) for each in channels])

        loads = {
            name: [await load(workspace, addresses["mtls"]) for _, addresses in brokers]
            for name, (workspace, brokers) in setups.items()
        }
        workspace, [(pid, addresses)] = setups["one_broker"]
        results, resident = [], []
        for _ in range(rounds + 1):
            results.append({name: await _round(some) for name, some in loads.items()})
            resident.append(_resident_mib(pid))
        flood = await _flood(loads["one_broker"][0], workspace.folder, addresses["mtls"])
    results = results[1:]  # the first warms up
    figures = {
        name: {key: round(statistics.median(each[name][key] for each in results), 1) for key in results[0][name]}
        for name in loads
    }
    for name, key, base, base_key in (
        ("one_broker", "many_tasks", "sqlite", "many_tasks"),
        ("two_brokers", "many_tasks", "one_broker", "many_tasks"),
        ("two_brokers", "hot_task", "two_brokers", "many_tasks"),
    ):
        ratio = statistics.median(each[name][key] / each[base][base_key] for each in results)
        figures[f"{name}_{key}_vs_{base}_{base_key}"] = round(ratio, 2)
    return figures | {"flood": flood, "resident_mib": resident, "rounds": rounds}


async def _round(loads: list[rpc.Load]) -> dict[str, float]:
    def admit(caller: tuple[rpc.Load, tuple[str, str]]):
        return caller[0].admit(caller[1])

    brokers = list(itertools.islice(itertools.cycle(loads), rpc.CONCURRENT))
    callers = [(load, await load.new_task()) for load in brokers]
    return {
        "many_tasks": await rpc.per_second(admit, callers),
        "hot_task": await rpc.per_second(admit, [(load, callers[0][1]) for load in brokers]),
        "alone_ms": statistics.median([await _ms(loads[n % len(loads)].admit, callers[1][1]) for n in range(100)]),
    }


async def _ms(send, task) -> float:
    started = time.perf_counter()
    await send(task)
    return 1000 * (time.perf_counter() - started)


async def _flood(noisy: rpc.Load, folder: Path, address: str, seconds: float = 6) -> dict:
    loud, waits = await noisy.new_task(), defaultdict(list)

    async def shout(task: tuple[str, str]) -> None:
        started, code = time.perf_counter(), "OK"
        try:
            await noisy.admit(task)
        except grpc.aio.AioRpcError as error:
            code = error.code().name
        waits[code].append(1000 * (time.perf_counter() - started))

    async def quiet(after: float, lasts: float) -> list[float]:
        await asyncio.sleep(after)
        return await asyncio.wrap_future(pool.submit(_one_at_a_time, folder, address, lasts))

    # In a process of its own, or it would wait behind the flood before it even left the client.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        await quiet(0, 0)
        _, calm = await asyncio.gather(rpc.per_second(shout, [loud] * FLOOD, seconds), quiet(1, seconds - 1))
    return {"in_flight": FLOOD, "noisy": {code: _summary(ms) for code, ms in waits.items()}, "quiet": _summary(calm)}


def _one_at_a_time(folder: Path, address: str, seconds: float) -> list[float]:
    workspace, waits = Workspace.open(folder), []
    user = workspace.issuer.user_token("bob", ["employee"], "quiet")
    with Agent.connect(address, folder / "agents/orchestrator", timeout=60) as agent:
        root, stop_at = agent.start_task(user, "Help", conversation=None), time.perf_counter() + seconds
        while not waits or time.perf_counter() < stop_at:
            started = time.perf_counter()
            root.spend(tokens=1)
            waits.append(1000 * (time.perf_counter() - started))
    return waits


def _summary(waits: list[float]) -> dict:
    return {"count": len(waits), "median_ms": round(statistics.median(waits)), "worst_ms": round(max(waits))}


async def _ceiling(workspace: Workspace, seconds: float) -> int:
    numbers = itertools.count()

    def admit(grant_id: str, ledger, authority) -> None:
        args = json.dumps({"title": f"Laptop will not boot ({next(numbers)})", "queue": "it"})
        calls.admit(Chain.load(ledger, authority, grant_id), calls.CallRequest("create_ticket", args), None)

    async with Service.running(workspace, workspace.policy_path) as service:
        grants = [await service.decide(lambda *both: harness.open_task(0, *both).grant.id) for _ in range(256)]
        return round(await rpc.per_second(lambda grant_id: service.decide(partial(admit, grant_id)), grants, seconds))


def _bytes_per_record(workspace: Workspace, records: int) -> int:
    harness.fill(workspace, records)
    with psycopg.connect(workspace.store_url) as db:
        query = """
            SELECT sum(pg_total_relation_size('broker.' || tablename)) / (SELECT count(*) FROM broker.records)
            FROM pg_tables WHERE schemaname = 'broker' AND tablename != 'news'
        """
        return round(db.execute(query).fetchall()[0][0])


def _resident_mib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
