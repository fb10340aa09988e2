"""Prometheus metrics. A label is a name from the policy or one of our codes; never a user, a tenant or a task.

Counting happens after every commit, so it is plain dictionaries. prometheus-client formats them when they are read.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from broker.core.amounts import MICROS
from broker.core.approvals import Inbox
from broker.core.breaker import Breaker
from broker.core.ledger import Ledger
from broker.core.reasons import Refusal
from broker.core.records import Entry, Kind, Record, decode_record
from broker.errors import InputError
from broker.identity import pem
from broker.service.runtime import Service
from broker.store.log import Log

MAX_SERIES = 2000  # of one metric; a policy that is edited for years could outgrow any bound
OVERFLOW = "(other)"
MAX_ROWS = 10_000
Labels = tuple[str, ...]


class Total:
    def __init__(self, name: str, description: str, *labels: str) -> None:
        self._name, self._description, self._labels = f"broker_{name}", description, labels
        self._values: dict[Labels, float] = {} if labels else {(): 0}

    def add(self, *labels: str, amount: float = 1) -> None:
        try:
            self._values[labels] += amount
        except KeyError:
            labels = labels if len(self._values) < MAX_SERIES else (OVERFLOW,) * len(labels)
            self._values[labels] = self._values.get(labels, 0) + amount

    def family(self) -> Metric:
        family = CounterMetricFamily(self._name, self._description, labels=self._labels)
        for labels, value in self._values.items():
            family.add_metric([str(label) for label in labels], value)
        return family


class Durations:
    """Its one label must come from a fixed set."""

    def __init__(self, name: str, description: str, label: str, bounds: tuple[float, ...]) -> None:
        self._name, self._description, self._label, self._bounds = f"broker_{name}", description, label, bounds
        self._values: dict[str, list[float]] = {}  # each bucket, and then the sum

    def add(self, label: str, seconds: float) -> None:
        values = self._values.get(label) or self._values.setdefault(label, [0] * (len(self._bounds) + 2))
        values[bisect_left(self._bounds, seconds)] += 1
        values[-1] += seconds

    def family(self) -> Metric:
        family = HistogramMetricFamily(self._name, self._description, labels=[self._label])
        names = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        for label, (*buckets, total) in self._values.items():
            family.add_metric([label], list(zip(names, accumulate(buckets), strict=True)), total)
        return family


class Metrics(Collector):
    """Counters are this process's own, from its start. Most gauges are the store's, and the same everywhere."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._gauges: list[Metric] = []
        self.requests = Total("rpc_requests", "gRPC requests, by `ok` or the reason for refusing.", "method", "result")
        self.request_seconds = Durations(
            "rpc_duration_seconds",
            "From a gRPC request to its answer, with the commit and any waiting that was asked for.",
            "method",
            (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30),
        )
        self.records = Total("records", "Audit records written.", "kind")
        self.tasks = Total("tasks_started", "Tasks started.", "agent")
        self.delegations = Total("delegations", "Jobs given to an agent.", "agent")
        self.endings = Total("grants_ended", "Grants ended, by `completed` or a reason.", "agent", "state")
        self.calls = Total("calls_authorized", "Tool calls allowed.", "agent", "tool")
        self.outcomes = Total("calls_reported", "What became of tool calls.", "tool", "outcome")
        self.refusals = Total("refusals", "Recorded refusals.", "agent", "reason", "cause")
        self.reviews = Total("blocks_reviewed", "Marks that auditors put on refusals.", "verdict")
        self.approvals = Total("approvals", "Approvals asked for, and how they were settled.", "action", "state")
        self.approval_seconds = Durations(
            "approval_wait_seconds", "From asking to a person's last word.", "state", (5, 15, 60, 300, 900, 3600)
        )
        self.tokens = Total("tokens", "Tokens that agents reported.", "agent")
        self.cost = Total("cost_usd", "Model costs that agents reported.", "agent")
        self.vendor_cost = Total("vendor_cost_usd", "Charged for remote agents, before any refund.", "agent")
        self.breakers = Total("breaker_changes", "Breakers that changed state.", "peer", "state")
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        service.store.listeners.append(self._count_records)
        service.on_answer.append(self._count_request)

    async def text(self) -> bytes:
        service, gauges = self._service, []
        with suppress(Refusal):
            gauges += await service.store.run(_gauges)
            gauges.append(await service.sealer.read(partial(_unsealed, now=service.store.clock())))
        self._gauges = [*_own_gauges(service), *gauges]
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from (each.family() for each in vars(self).values() if isinstance(each, Total | Durations))
        yield from self._gauges

    def _count_request(self, method: str, result: str, seconds: float) -> None:
        self.requests.add(method, result)
        self.request_seconds.add(method, seconds)

    def _count_records(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._count(entry.record)

    def _count(self, record: Record) -> None:
        facts, agent = record.facts, record.agent
        self.records.add(record.kind)
        if charge := facts.get("change" if record.kind == Kind.REMOTE_COST else "price"):
            self.vendor_cost.add(agent, amount=max(0, charge.cost_micros) / MICROS)
        match record.kind:
            case Kind.CALL_AUTHORIZED:
                self.calls.add(agent, facts["tool"])
            case Kind.CALL_REPORTED:
                self.outcomes.add(facts["tool"], facts["outcome"])
            case Kind.TASK_STARTED:
                self.tasks.add(agent)
            case Kind.DELEGATED:
                self.delegations.add(agent)
            case Kind.GRANT_ENDED:
                self.endings.add(agent, facts["state"])
            case Kind.SETTLED:
                self.tokens.add(agent, amount=facts["amounts"].tokens)
                self.cost.add(agent, amount=facts["amounts"].cost_micros / MICROS)
            case Kind.REFUSED:
                self.refusals.add(agent, facts["reason"], facts.get("cause", ""))
            case Kind.APPROVAL_REQUESTED:
                self.approvals.add(facts["action"], "requested")
            case Kind.APPROVAL_DECIDED if facts["state"] != "pending":
                self.approvals.add(facts["action"], facts["state"])
                self.approval_seconds.add(facts["state"], max(0, record.at - facts["asked_at"]) / 1000)
            case Kind.APPROVAL_LAPSED:
                self.approvals.add(facts["action"], facts["state"])
            case Kind.BREAKER_CHANGED:
                self.breakers.add(facts["peer"], facts["state"])
            case Kind.BLOCK_REVIEWED:
                self.reviews.add(facts["verdict"])


def _own_gauges(service: Service) -> Iterator[Metric]:
    yield GaugeMetricFamily("broker_store_up", "1 while the store can be written.", service.store.healthy)
    yield GaugeMetricFamily("broker_leader", "1 while it runs the timers and seals the log.", service.leadership.leads)
    yield GaugeMetricFamily("broker_queue_length", "Decisions that wait for a transaction.", service.store.queued)
    if service.workspace.config.tls.enabled:
        path = service.workspace.server_chain_path
        with suppress(OSError, InputError):  # it is being replaced
            ends = pem.certificates(path.read_bytes(), path)[0].not_valid_after_utc.timestamp()
            yield GaugeMetricFamily("broker_certificate_expiry_timestamp_seconds", "When its certificate ends.", ends)


def _unsealed(log: Log, now: int) -> Metric:
    ages = [now - decode_record(body).at for _, body in log.sql.bodies(log.head().position, 1)]
    description = "How long the oldest record has waited for a checkpoint."
    return GaugeMetricFamily("broker_log_unsealed_seconds", description, max([0, *ages]) / 1000)


def _gauges(ledger: Ledger) -> list[Metric]:
    waiting = len(ledger.scan(Inbox, limit=MAX_ROWS))
    tripped = GaugeMetricFamily("broker_breakers_open", "Tenants whose breaker is not closed.", labels=["peer"])
    counts: Counter[str] = Counter()
    for breaker in ledger.scan(Breaker, limit=MAX_ROWS):
        counts[breaker.peer] += breaker.state != "closed"
    for peer, count in counts.most_common(MAX_SERIES):
        tripped.add_metric([peer], count)
    return [GaugeMetricFamily("broker_approvals_pending", "Approvals that wait for a person.", waiting), tripped]
