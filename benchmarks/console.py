"""The console's pages over a store of a million records (100,000 with --quick), one task of which has 10,000 calls.

An auditor who is signed in asks `broker serve` over HTTP on loopback. `first_ms` is a page's first showing after the
broker starts, and `again_ms` the median of five more. `vs_an_empty_page` divides the latter by the time of the empty
inbox, which has only the session and the frame to pay for. All records are of the last day, so the figures cover them
all. The files are in the system's cache.
"""

import re
import statistics
import tempfile
from pathlib import Path

import httpx

from benchmarks import harness
from broker.config import Listen
from broker.console.links import sign_in_link
from broker.core.principals import Person
from broker.workspace import Workspace

LONG_TASK_CALLS = 10_000
PEOPLE = {duty: {"roles": ["employee"], "all_tenants": True} for duty in ("auditor", "approver")}
LISTEN = Listen(mtls=None, tokens=None, http=None, console="127.0.0.1:0")


def run(quick: bool) -> dict:
    records = 100_000 if quick else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        return {"records": records} | measure(*prepare(Path(folder), records))


def prepare(folder: Path, records: int) -> tuple[Workspace, str, str]:
    """The store, a task of the usual size, and the long one."""
    workspace = harness.make_workspace(folder, harness.policy() | {"people": PEOPLE}, listen=LISTEN)
    traces = harness.fill(workspace, records - 2 * LONG_TASK_CALLS)
    return workspace, traces[len(traces) // 2], harness.add_long_task(workspace, LONG_TASK_CALLS)


def measure(workspace: Workspace, usual: str, long: str) -> dict:
    # What starts a replay in the background comes last, so that the others are timed alone.
    pages = {
        "empty_inbox": "/approvals",
        "usual_task": f"/tasks/{usual}",
        "latest_tasks": "/tasks",
        "tasks_of_a_user": "/tasks?user=user-7",
        "tasks_by_tool": "/tasks?tool=create_ticket",
        "tasks_no_match": "/tasks?agent=orchestrator&tool=create_ticket",
        "latest_records": "/records",
        "long_task": f"/tasks/{long}",
        "long_task_last_records": f"/tasks/{long}?at={2 * LONG_TASK_CALLS}",
        "overview": "/overview",
    }
    with (
        harness.serving(workspace) as (_, addresses),
        httpx.Client(base_url=f"http://{addresses['console']}/console", timeout=600, trust_env=False) as client,
    ):
        invitation = client.get(sign_in_link(workspace, Person("fran", ("employee",), "tenant-0"), addresses))
        client.post("/link", data=dict(re.findall(r'name="(\w+)" value="([^"]*)"', invitation.text)))
        client.get("/records?user=nobody").raise_for_status()  # returns once the log is sealed
        timed = {name: _time(client, path) for name, path in pages.items()}
    floor = timed["empty_inbox"]["again_ms"]
    return {
        "pages": {name: page | {"vs_an_empty_page": round(page["again_ms"] / floor, 1)} for name, page in timed.items()}
    }


def _time(client: httpx.Client, path: str) -> dict:
    first, *again = (client.get(path).raise_for_status() for _ in range(6))
    return {
        "first_ms": round(first.elapsed.total_seconds() * 1000, 1),
        "again_ms": round(statistics.median(each.elapsed.total_seconds() for each in again) * 1000, 1),
        "kilobytes": len(first.content) // 1000,
    }
