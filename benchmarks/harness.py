"""What the benchmarks of the broker itself share: a policy, a served broker, and an empty gRPC server beside it."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import yaml

from broker.config import Config, Listen
from broker.core import calls, delegation, endings, outcomes, tasks
from broker.core.amounts import Cap
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.principals import User
from broker.eventloop import new_event_loop
from broker.rpc.server import OPTIONS, server_credentials
from broker.service.runtime import Service
from broker.v1 import broker_pb2 as pb
from broker.workspace import Workspace

ECHO_METHOD = "/benchmark.Echo/Echo"
PLENTY = 1_000_000_000
TICKET_SCHEMA = {
    "type": "object",
    "required": ["title", "queue"],
    "properties": {
        "title": {"type": "string", "minLength": 5, "maxLength": 200},
        "queue": {"enum": ["it", "facilities", "payroll"]},
        "body": {"type": "string"},
    },
}


def policy() -> dict[str, Any]:
    """Ordinary rules, with limits that a benchmark will not reach. They are checked all the same."""
    return {
        "version": 1,
        "limits": {
            "max_fan_out": PLENTY,
            "max_delegations": PLENTY,
            "task_rate": f"{PLENTY}/m",
            "budget": {"steps": PLENTY, "tool_calls": PLENTY, "tokens": PLENTY, "cost_usd": 1000, "time": "2h"},
        },
        "tools": {
            "search_docs": {"tier": "read", "returns": ["untrusted"]},
            "create_ticket": {
                "tier": "write",
                "returns": [],
                "inject": {"reporter": "user.id"},
                "schema": TICKET_SCHEMA,
            },
        },
        "roles": {
            "employee": {
                "tools": ["search_docs", {"create_ticket": {"queue": {"one_of": ["it", "facilities"]}}}],
                "agents": ["orchestrator", "tickets"],
            }
        },
        "agents": {
            "orchestrator": {"entry": True, "passes": ["search_docs", "create_ticket"], "delegates_to": ["tickets"]},
            "tickets": {
                "tools": ["search_docs", "create_ticket"],
                "input": {"type": "object", "properties": {"topic": {"type": "string"}}},
            },
        },
    }


def make_workspace(folder: Path, document: dict[str, Any], **config: Any) -> Workspace:
    folder.mkdir(exist_ok=True)
    (folder / "policy.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(document))))
    listen = Listen(mtls="127.0.0.1:0", tokens="127.0.0.1:0", http=None)
    return Workspace.create(folder / "state", folder / "policy.yaml", Config(**{"listen": listen} | config))


@contextmanager
def listening(*arguments: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Run Python with these arguments. Gives its process ID, and the addresses that it printed."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        try:
            yield process.pid, json.loads(process.stdout.readline())["listening"]
        finally:
            process.terminate()


def serving(workspace: Workspace) -> AbstractContextManager[tuple[int, dict[str, str]]]:
    return listening("-m", "broker", "serve", "--dir", str(workspace.folder), "--json")


def peak_mb(pid: int) -> float:
    """The most memory that a process has held. Zero once it has ended, and on any system but Linux."""
    with suppress(OSError, KeyError):
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        return round(int(status["VmHWM"].split()[0]) / 1024, 1)
    return 0


def open_task(number: int, ledger: Ledger, authority: Authority) -> Chain:
    """Starts a task and delegates. Returns the child."""
    user = User(f"user-{number % 1000}", ("employee",), f"tenant-{number % 10}")
    root = tasks.start(ledger, authority, "orchestrator", user, tasks.TaskRequest(ledger.random(), "Help me"))
    request = delegation.DelegationRequest("1", "tickets", "File tickets", user.id, "[]", "", Cap(), None)
    return delegation.delegate(root, request, None).job


def _whole_task(number: int, call_count: int, ledger: Ledger, authority: Authority) -> tuple[str, int]:
    job = open_task(number, ledger, authority)
    root = job.parent()
    for count in range(call_count):
        args = json.dumps({"title": f"Ticket {count} of task {number}", "queue": "it"})
        leave = calls.admit(job, calls.CallRequest("create_ticket", args), None)
        outcomes.report(job, leave.call_id, leave.run, outcomes.Report("done", f'"INC-{count}"'))
    endings.complete(job, '"Filed"', [])
    endings.complete(root, '"Done"', [])
    return root.task.id, root.task.records


def add_long_task(workspace: Workspace, call_count: int) -> str:
    """Add one finished task of that many calls. Returns its trace ID."""

    async def add() -> tuple[str, int]:
        async with Service.running(workspace, workspace.policy_path) as service:
            return await service.decide(partial(_whole_task, 0, call_count))

    return asyncio.run(add())[0]


def fill(workspace: Workspace, records: int) -> list[str]:
    """Add finished tasks of about twenty records each, made by the real decisions. Returns their trace IDs."""

    async def add_tasks() -> list[str]:
        made: list[tuple[str, int]] = []
        async with Service.running(workspace, workspace.policy_path) as service:
            while sum(count for _, count in made) < records:
                numbers = range(len(made), len(made) + 200)
                made += await asyncio.gather(*(service.decide(partial(_whole_task, number, 8)) for number in numbers))
        return [trace_id for trace_id, _ in made]

    return asyncio.run(add_tasks())


@contextmanager
def served(workspace: Workspace) -> Iterator[str]:
    """The mTLS address of `broker serve`."""
    with serving(workspace) as (_, addresses):
        yield addresses["mtls"]


@contextmanager
def echo_served(workspace: Workspace) -> Iterator[str]:
    """The address of a grpc.aio server that does nothing, with the broker's TLS, options and event loop."""
    with listening("-m", "benchmarks.harness", str(workspace.folder)) as (_, addresses):
        yield addresses["mtls"]


async def _serve_echo(workspace: Workspace) -> None:
    async def echo(request: pb.Empty, context: object) -> pb.Empty:
        return request

    server = grpc.aio.server(options=OPTIONS)
    methods = {"Echo": grpc.unary_unary_rpc_method_handler(echo, pb.Empty.FromString, pb.Empty.SerializeToString)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("benchmark.Echo", methods)])
    server.add_registered_method_handlers("benchmark.Echo", methods)
    port = server.add_secure_port("127.0.0.1:0", server_credentials(workspace, by_certificate=True))
    await server.start()
    print(json.dumps({"listening": {"mtls": f"127.0.0.1:{port}"}}), flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_serve_echo(Workspace.open(sys.argv[1])))
