"""Durable decisions over gRPC, as a share of the throughput of an empty call.

One client process keeps 64 requests in flight over mTLS, and takes short turns at three things: an empty grpc.aio call
to a server with the broker's TLS and event loop; Delegate; and Admit, for a side effect one hop down. The broker is
`broker serve` as shipped, with every commit synced. Each of the 64 callers has its own task, and every request is new:
none is a repeat, and a refusal stops the run. A ratio is the median of the rounds, each against its own echo.
"""

import asyncio
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path

import grpc

from benchmarks import harness
from broker import Credentials
from broker.eventloop import new_event_loop
from broker.v1 import broker_pb2 as pb
from broker.workspace import Workspace

CONCURRENT = 64
TURN_SECONDS = 1.0


def run(quick: bool) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        workspace = harness.make_workspace(Path(folder), harness.policy())
        with (
            harness.served(workspace) as address,
            harness.echo_served(workspace) as echo_address,
            asyncio.Runner(loop_factory=new_event_loop) as runner,
        ):
            rounds = runner.run(_measure(workspace, address, echo_address, 3 if quick else 11))
    figures = {f"{name}_per_second": round(statistics.median(each[name] for each in rounds)) for name in rounds[0]}
    for name in ("delegate", "admit"):
        ratios = [round(each[name] / each["echo"], 3) for each in rounds]
        figures |= {f"{name}_vs_echo": statistics.median(ratios), f"{name}_vs_echo_range": [min(ratios), max(ratios)]}
    return figures | {"concurrent": CONCURRENT, "rounds": len(rounds)}


def connect(workspace: Workspace, agent: str, address: str) -> grpc.aio.Channel:
    own = Credentials.load(workspace.enroll(agent))
    return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(own.ca, own.key, own.certificate))


def stub(channel: grpc.aio.Channel, method: str, answer: type):
    path = method if method.startswith("/") else f"/broker.v1.Broker/{method}"
    return channel.unary_unary(path, lambda request: request.SerializeToString(), answer.FromString)


class Load:
    """The requests that are timed, and the tasks that they go to."""

    def __init__(self, workspace: Workspace, orchestrator: grpc.aio.Channel, tickets: grpc.aio.Channel) -> None:
        self._user = workspace.issuer.user_token("alice", ["employee"], "42")
        self._start = stub(orchestrator, "StartTask", pb.Grant)
        self._delegate = stub(orchestrator, "Delegate", pb.Job)
        self._admit = stub(tickets, "Admit", pb.Admission)
        self._ids = (f"request-{number}-{id(self)}" for number in itertools.count())

    async def new_task(self) -> tuple[str, str]:
        """The root's grant, and its child's."""
        request = pb.StartTaskRequest(id=next(self._ids), user_token=self._user, request="Help", conversation="")
        root = (await self._start(request)).token
        return root, (await self.delegate((root, ""))).grant

    def delegate(self, task: tuple[str, str]):
        handoff = pb.Handoff(
            goal="File a ticket about the laptop",
            user="alice",
            constraints_json='["be brief"]',
            budget=pb.Budget(tokens=10_000),
            input_json='{"topic": "laptop"}',
        )
        return self._delegate(pb.DelegateRequest(grant=task[0], id=next(self._ids), agent="tickets", handoff=handoff))

    def admit(self, task: tuple[str, str]):
        attempt = next(self._ids)
        args = json.dumps({"title": f"Laptop will not boot ({attempt})", "queue": "it"})
        return self._admit(pb.AdmitRequest(grant=task[1], tool="create_ticket", args_json=args, attempt=attempt))


async def per_second(send, tasks: list, seconds: float = TURN_SECONDS) -> float:
    """One caller for each of `tasks`."""
    started = time.perf_counter()

    async def caller(task) -> int:
        done = 0
        while time.perf_counter() < started + seconds:
            await send(task)
            done += 1
        return done

    return sum(await asyncio.gather(*map(caller, tasks))) / (time.perf_counter() - started)


async def _measure(workspace: Workspace, address: str, echo_address: str, rounds: int) -> list[dict[str, float]]:
    async with (
        connect(workspace, "orchestrator", address) as orchestrator,
        connect(workspace, "tickets", address) as tickets,
        connect(workspace, "orchestrator", echo_address) as bare,
    ):
        load, echo = Load(workspace, orchestrator, tickets), stub(bare, harness.ECHO_METHOD, pb.Empty)
        turns = {"delegate": load.delegate, "echo": lambda task: echo(pb.Empty()), "admit": load.admit}
        results = []
        for _ in range(rounds + 1):
            tasks = [await load.new_task() for _ in range(CONCURRENT)]
            results.append({name: await per_second(send, tasks) for name, send in turns.items()})
        return results[1:]  # the first warms up
