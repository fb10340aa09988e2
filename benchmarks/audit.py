"""The audit log at a million records (100,000 with --quick), made by the real decisions and sealed as they came.

An auditor asks `broker serve` over gRPC with TLS. A trace is opened for each of 50 tasks from all through the log, tree
included. Each search is asked five times, and its median is kept; they include the worst kind, where every value is
common and the combination matches nothing. `verify` is the command as a process of its own, on this log and on one a
tenth of its size: flat memory is a ratio near 1 between their peaks. The files are in the system's cache.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import harness
from broker import Admin
from broker.audit.events import Filter
from broker.audit.evidence import verify
from broker.audit.notes import parse_keys
from broker.workspace import Workspace

PEOPLE = {"auditor": {"roles": ["employee"], "all_tenants": True}}


def run(quick: bool) -> dict:
    records = 100_000 if quick else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        workspace = harness.make_workspace(Path(folder), harness.policy() | {"people": PEOPLE})
        traces = harness.fill(workspace, records // 10)
        _, _, small_peak = _verify(workspace)
        traces += harness.fill(workspace, records - records // 10)
        with harness.listening("-m", "broker", "serve", "--dir", str(workspace.folder), "--json") as (_, addresses):
            token = workspace.issuer.person_token("fran", ["employee"], "tenant-0")
            with Admin.connect(addresses["tokens"], token, ca=workspace.ca_path, timeout=600) as admin:
                figures = _ask(admin, traces)
        size, seconds, peak = _verify(workspace)
        stored = {path.name: round(path.stat().st_size / 1e6) for path in workspace.folder.glob("broker.db*")}
    return figures | {
        "records": size,
        "verify_records_per_second": round(size / seconds),
        "verify_peak_mb": peak,
        "verify_peak_vs_a_tenth": round(peak / small_peak, 2),
        "stored_mb": stored,
    }


def _ask(admin: Admin, traces: list[str]) -> dict:
    audit = admin.audit
    keys = parse_keys(audit.public_key())
    sample = traces[:: len(traces) // 50]
    middle = audit.tree(traces[len(traces) // 2]).root.started_at
    searches = {
        "latest": Filter(),
        "user": Filter(user="user-7"),
        "agent_and_tool": Filter(agent="tickets", tool="create_ticket"),
        "outcome_in_tenant": Filter(tenant="tenant-3", outcome="done"),
        "reason_never_seen": Filter(reason="cycle"),
        "one_second": Filter(since=middle, until=middle + 1000),
        "tool_before_a_time": Filter(tool="create_ticket", until=middle),
        "trace": Filter(trace_id=sample[1], tool="create_ticket"),
        "no_match_agent_and_tool": Filter(agent="orchestrator", tool="create_ticket"),
        "no_match_tool_and_outcome": Filter(tool="create_ticket", outcome="completed"),
        "no_match_all_common": Filter(agent="tickets", tool="create_ticket", outcome="done", kind="call_authorized"),
    }
    opening = [_milliseconds(audit.tree, trace) for trace in sample]
    found = {
        name: statistics.median(_milliseconds(audit.search, wanted) for _ in range(5))
        for name, wanted in searches.items()
    }
    file = audit.evidence(sample[0])
    if verify(file, keys).verdict != "verified":
        raise RuntimeError("the evidence does not verify")
    return {
        "trace_ms": statistics.median(opening),
        "trace_worst_ms": max(opening),
        "search_worst_ms": max(found.values()),
        "search_ms": found,
        "count_by_outcome_ms": _milliseconds(audit.count, Filter(), "outcome"),
        "export_evidence_ms": statistics.median(_milliseconds(audit.evidence, trace) for trace in sample),
        "verify_evidence_ms": _milliseconds(verify, file, keys),
    }


def _verify(workspace: Workspace) -> tuple[int, float, int]:
    """The number of records, the seconds, and the peak of resident memory in MB."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "broker", "audit", "verify", "--dir", str(workspace.folder), "--json"]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:  # a child's ru_maxrss would count this process's own peak too
            peak = max(peak, _peak_mb(process.pid))
            time.sleep(0.02)
        report = json.loads(process.stdout.read())
    if report["verdict"] != "verified":
        raise RuntimeError(report)
    return report["records"], time.perf_counter() - began, peak


def _peak_mb(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) // 1024 for line in lines if line.startswith("VmHWM")), 0)


def _milliseconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return round((time.perf_counter() - began) * 1000, 1)
