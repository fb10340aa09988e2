"""One run: clients, faults, and then all that the checker needs."""

import asyncio
import itertools
import json
import random
import threading
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing

import msgspec

from broker import Admin, Denied
from broker.audit import evidence
from broker.service.audit_sealer import public_keys
from broker.store import open_backend
from tests.faults.checker import Outcome
from tests.faults.faults import Faults
from tests.faults.history import NO_VERDICT, History
from tests.faults.workload import Client, Workload
from tests.support.fleet import PATIENCE_SECONDS, cli
from tests.support.remote import eventually


def run(cluster, *, seed, operations, faults=0, clients=16, seconds):
    """At least so many operations and faults, and each kind of fault once, unless `seconds` run out first."""
    history, ending = History(), threading.Event()
    lanes = Faults(cluster, history).lanes
    kinds = sum(map(len, lanes))

    def inject(lane, dice):
        count = max(len(lane), -(-faults * len(lane) // kinds))
        rounds = itertools.chain.from_iterable(dice.sample(lane, len(lane)) for _ in itertools.count())
        for number, fault in enumerate(itertools.islice(rounds, count), 1):
            reach(operations * number // (count + 1))
            if ending.is_set():
                return
            fault(dice)
            history.faults[fault.__name__] += 1
        reach(max(operations, len(history.operations) + 50))

    def reach(count):
        while len(history.operations) < count and not ending.wait(0.02):
            pass

    with Workload(cluster, history, clients // 4) as workload, ThreadPoolExecutor(clients + len(lanes)) as threads:
        workers = [threads.submit(Client(workload, f"{seed} client {n}").run) for n in range(clients)]
        injectors = [threads.submit(inject, lane, random.Random(f"{seed} lane {n}")) for n, lane in enumerate(lanes)]
        for worker in workers:
            worker.add_done_callback(lambda _: ending.set())
        try:
            wait(injectors, seconds, FIRST_EXCEPTION)
        finally:
            ending.set()
            wait(injectors)  # a fault that is under way needs traffic to bite on
            workload.stopping = True
        for thread in workers + injectors:
            thread.result()
    return _aftermath(cluster, history)


def _aftermath(cluster, history):
    """Every broker must serve again. Open tasks are then closed, so that their evidence is whole."""
    workspace = cluster.workspace
    token = workspace.issuer.person_token("carol", ["manager"], "42")
    addresses = [node.cables["tokens"].address for node in cluster.nodes]
    for address in addresses:
        with Admin.connect(address, token, ca=workspace.ca_path) as person:
            eventually(lambda: _serves(person), "a broker to recover")
    with Admin.connect(addresses[0], token, ca=workspace.ca_path, timeout=PATIENCE_SECONDS) as person:
        ends = {record["task"]: record["kind"] for record in read_log(workspace) if record["task"] != "system"}
        keys, verdicts = public_keys(workspace), {}
        for task in (task for task, last in ends.items() if last != "task_closed"):
            person.revoke(task)
        history.checkpoints.append(person.audit.checkpoint().note)
        for task in ends:
            verdicts[task] = msgspec.to_builtins(evidence.verify(person.audit.evidence(task), keys))
    for node in cluster.nodes:
        assert node.stop(kill=False) == 0, node.log[-5:]
    verdicts["the whole log"] = verify_log(workspace, history.checkpoints)
    return Outcome(history, read_log(workspace), verdicts, [line for node in cluster.nodes for line in node.log])


def _serves(person):
    try:
        person.breakers()
    except Denied:
        return False
    return True


def read_log(workspace):
    with closing(open_backend(workspace.store_url)) as backend:
        rows = asyncio.run(backend.log(lambda log: list(log.records(0, 2**31 - 1))))
    return [json.loads(body) | {"text": json.loads(text or "{}")} for *_, body, text in rows]


def verify_log(workspace, checkpoints):
    """Against every checkpoint that a client was given along the way."""
    folder = workspace.folder.with_name("checkpoints")
    folder.mkdir(exist_ok=True)
    for number, note in enumerate(checkpoints):
        (folder / f"{number}.checkpoint").write_text(note, encoding="utf-8")
    return json.loads(cli("audit", "verify", "--dir", workspace.folder, "--checkpoint", folder, "--json").stdout)


def counts(outcome):
    history = outcome.history
    told = {
        (each.answer.call_id, each.answer.run) for each in history.exchanges if each.method == "Admit" and each.answer
    }
    leaves = [record["facts"] for record in outcome.of_kind("call_authorized")]
    return {
        "faults": history.faults.total(),
        "operations": len(history.operations),
        "requests": history.requests,
        "requests_without_a_verdict": sum(each.reason in NO_VERDICT for each in history.exchanges),
        "records": len(outcome.records),
        "tasks": len(outcome.of_kind("task_started")),
        "side_effects": len(history.effects),
        "approvals_used": sum("approval" in facts for facts in leaves),
        "leaves_that_never_arrived": sum((facts["call"], facts["run"]) not in told for facts in leaves),
        "checkpoints": len(set(history.checkpoints)),
        "faults_by_kind": dict(sorted(history.faults.items())),
        "operations_by_kind": dict(Counter(name for name, _ in history.operations).most_common()),
        "operations_by_verdict": dict(Counter(verdict for _, verdict in history.operations).most_common()),
    }
