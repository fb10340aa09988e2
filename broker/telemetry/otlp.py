"""Hands spans to the OpenTelemetry SDK, which batches and sends them from a thread. Imported only when it is wanted."""

import os
from importlib.metadata import PackageNotFoundError, version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from broker.telemetry.otlp_tls import collector_session
from broker.telemetry.spans import PROVIDER, Span

MAX_QUEUED = 16_384
_NANOSECONDS = 1_000_000  # in a millisecond


class _GivenIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Sender:
    """It has a provider of its own, so an embedding program's tracing is left as it is."""

    def __init__(self, endpoint: str | None) -> None:
        self._ids = _GivenIds()
        resource = Resource.create({"service.name": PROVIDER}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=self._ids)
        self._provider.add_span_processor(
            BatchSpanProcessor(
                OTLPSpanExporter(endpoint, session=collector_session()),
                max_queue_size=None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else MAX_QUEUED,
            )
        )
        self._tracer = self._provider.get_tracer("broker", _version())

    def send(self, span: Span) -> None:
        start, facts = span.start, span.start.facts
        self._ids.trace_id, self._ids.span_id = int(start.task, 16), int(span.id, 16)
        parent = Context()
        if span.parent:
            parent = trace.set_span_in_context(trace.NonRecordingSpan(_context(start.task, span.parent)), parent)
        started = self._tracer.start_span(
            span.name,
            parent,
            trace.SpanKind.CLIENT if facts.get("remote") else trace.SpanKind.INTERNAL,
            span.attributes,
            [trace.Link(_context(facts["linked_trace"], facts["linked_span"]))] if "linked_trace" in facts else (),
            start.at * _NANOSECONDS,
        )
        if span.error:
            started.set_status(trace.StatusCode.ERROR)
        started.end(max(start.at, span.end.at) * _NANOSECONDS)

    def close(self) -> None:
        """Blocks while what is queued is sent."""
        self._provider.shutdown()


def _context(trace_id: str, span_id: str) -> trace.SpanContext:
    return trace.SpanContext(int(trace_id, 16), int(span_id, 16), False, trace.TraceFlags(trace.TraceFlags.SAMPLED))


def _version() -> str | None:
    try:
        return version(PROVIDER)
    except PackageNotFoundError:  # run from a checkout
        return None
