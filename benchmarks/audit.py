"""The audit log at a million records (100,000 with --quick), made by the real decisions and sealed as they came.

An auditor asks `broker serve` over gRPC with TLS. A trace is opened for each of 50 tasks from all through the log, tree
included. Every combination of ten filters is searched once, and the five slowest five times more; they include those
where every value is common and nothing matches. `long_task` is one task of 10,000 calls (1,000 with --quick).
`verify` is the command as a process of its own, on this log and on one a tenth of its size: flat memory is a ratio
near 1 between their peaks. The files are in the system's cache.
"""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import ChainMap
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
        long_task = harness.add_long_task(workspace, records // 100)
        with harness.serving(workspace) as (_, addresses):
            token = workspace.issuer.person_token("fran", ["employee"], "tenant-0")
            with Admin.connect(addresses["tokens"], token, ca=workspace.ca_path, timeout=600) as admin:
                figures = _ask(admin, traces) | {"long_task": _ask_about_long_task(admin, long_task)}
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
    values = {
        "tenant": ["tenant-7"],
        "user": ["user-7"],
        "agent": ["tickets", "orchestrator"],
        "tool": ["create_ticket"],
        "kind": ["call_authorized"],
        "outcome": ["done"],
        "reason": ["cycle"],
        "trace_id": [sample[1]],
        "since": [1],
        "until": [middle],
    }
    choices = [[{}, *({name: value} for value in each)] for name, each in values.items()]
    searches = [dict(ChainMap(*choice)) for choice in itertools.product(*choices)]
    opening = [_milliseconds(audit.tree, trace) for trace in sample]
    times = [_milliseconds(audit.search, Filter(**wanted)) for wanted in searches]
    slowest = sorted(zip(times, itertools.count()))[-5:]
    again = {
        at: statistics.median(_milliseconds(audit.search, Filter(**searches[at])) for _ in range(5))
        for _, at in slowest
    }
    file = audit.evidence(sample[0])
    if verify(file, keys).verdict != "verified":
        raise RuntimeError("the evidence does not verify")
    return {
        "trace_ms": statistics.median(opening),
        "trace_worst_ms": max(opening),
        "searches": len(searches),
        "search_ms": statistics.median(times),
        "search_worst_ms": max(times),
        "search_worst_repeated_ms": max(again.values()),
        "count_by_outcome_ms": _milliseconds(audit.count, Filter(), "outcome"),
        "export_evidence_ms": statistics.median(_milliseconds(audit.evidence, trace) for trace in sample),
        "verify_evidence_ms": _milliseconds(verify, file, keys),
    }


def _ask_about_long_task(admin: Admin, trace_id: str) -> dict:
    file, keys = admin.audit.evidence(trace_id), parse_keys(admin.audit.public_key())
    if verify(file, keys).verdict != "verified":
        raise RuntimeError("the long task's evidence does not verify")
    return {
        "trace_ms": _milliseconds(admin.audit.tree, trace_id),
        "search_ms": _milliseconds(admin.audit.search, Filter(trace_id=trace_id, outcome="refused")),
        "export_evidence_ms": _milliseconds(admin.audit.evidence, trace_id),
        "verify_evidence_ms": _milliseconds(verify, file, keys),
        "evidence_mb": round(len(file) / 1e6, 1),
    }


def _verify(workspace: Workspace) -> tuple[int, float, float]:
    """The number of records, the seconds, and the peak of resident memory in MB."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "broker", "audit", "verify", "--dir", str(workspace.folder), "--json"]
    peak = 0.0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:  # a child's ru_maxrss would count this process's own peak too
            peak = max(peak, harness.peak_mb(process.pid))
            time.sleep(0.02)
        report = json.loads(process.stdout.read())
    if report["verdict"] != "verified":
        raise RuntimeError(report)
    return report["records"], time.perf_counter() - began, peak


def _milliseconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return round((time.perf_counter() - began) * 1000, 1)
