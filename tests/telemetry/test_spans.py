"""Spans as a collector receives them. Closing a broker sends what it still holds."""

from collections import Counter

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

from broker.config import Config
from broker.config.telemetry import Telemetry
from broker.telemetry.tracing import is_wanted
from broker.workspace import Workspace
from tests.support.fleet import POLICY, Embedded, echo, policy_with
from tests.support.history import busy_task
from tests.support.remote import eventually
from tests.telemetry.collector import Collector, attributes

REPORT = {"path": "/srv/reports/q3"}


@pytest.fixture
def collector(monkeypatch):
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
        yield collector


def outline(spans, parent=b""):
    """Each span's name, with its children's under it."""
    return sorted((span.name, outline(spans, span.span_id)) for span in spans if span.parent_span_id == parent)


def test_a_task_is_one_trace_in_the_genai_conventions(collector, tmp_path):
    with Embedded(tmp_path) as hub:
        trace_id = busy_task(hub)
    spans = collector.spans(trace_id)
    assert len(spans) == len(collector.spans()) == len({span.span_id for span in spans}) == 14
    [(root, below)] = outline(spans)
    assert root == "invoke_agent orchestrator"
    assert [name for name, _ in below] == ["approval send_email", "execute_tool send_email", "invoke_agent tickets"]
    assert below[2][1] == [
        ("approval delete_document", []),
        ("approval issue_refund", []),
        ("execute_tool create_ticket", []),
        ("execute_tool delete_document", []),
        ("execute_tool issue_refund", []),
        ("execute_tool issue_refund", []),
        ("invoke_agent search", [("execute_tool search_docs", [])]),
        ("refused accept", []),
        ("refused call issue_refund", []),
    ]

    known = {value for name, value in vars(conventions).items() if name.startswith("GEN_AI_")}
    operations = conventions.GenAiOperationNameValues
    named_by = {operations.INVOKE_AGENT.value: "gen_ai.agent.name", operations.EXECUTE_TOOL.value: "gen_ai.tool.name"}
    for span in spans:
        found = attributes(span)
        assert all(name in known or name == "error.type" or name.startswith("broker.") for name in found)
        if operation := found.get(conventions.GEN_AI_OPERATION_NAME):
            assert span.name == f"{operation} {found[named_by[operation]]}"
        assert span.kind == Span.SPAN_KIND_INTERNAL
        assert (span.status.code == Status.STATUS_CODE_ERROR) == ("error.type" in found) == ("refused" in span.name)
    by_name = {span.name: attributes(span) for span in spans}
    assert by_name["refused call issue_refund"]["error.type"] == "argument_not_allowed"
    assert by_name[root]["broker.used.tokens"] == 120 and conventions.GEN_AI_PROVIDER_NAME in by_name[root]
    assert attributes(collector.batches()[0].resource)["service.name"] == "a2a-trust-broker"


def test_spans_join_the_callers_trace_and_have_the_ledgers_times(collector, tmp_path):
    trace_id, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
    with Embedded(tmp_path) as hub:
        began = hub.clock.now
        first, second = (hub.start(traceparent=f"00-{trace_id}-{parent}-01") for _ in "12")
        hub.clock.advance(1)
        first.call("read_report", REPORT, lambda path: hub.clock.advance(2))
        first.finish(None)
        hub.operator.revoke(second.trace_id)
    call, root = collector.spans(trace_id)
    assert root.parent_span_id.hex() == parent and root.span_id.hex() == first.traceparent.split("-")[2]
    assert (call.start_time_unix_nano, call.end_time_unix_nano) == ((began + 1000) * 10**6, (began + 3000) * 10**6)
    [linked] = collector.spans(second.trace_id)
    assert (linked.links[0].trace_id.hex(), linked.links[0].span_id.hex()) == (trace_id, parent)
    assert not linked.parent_span_id and attributes(linked)["error.type"] == "revoked"


def test_two_brokers_and_a_restart_send_each_span_once(collector, tmp_path):
    with Embedded(tmp_path) as one:
        root = one.start()
        with Embedded(tmp_path) as other:
            job = other.agent("orchestrator").accept(root.grant).delegate("search", goal="Look")
        one.agent("search").accept(job.grant).call("search_docs", {"query": "a"}, echo)
    with Embedded(tmp_path) as hub:
        again = hub.agent("orchestrator").accept(root.grant)
        again.call("read_report", REPORT, lambda path: hub.operator.revoke(root.trace_id))  # reported after the end
    spans = collector.spans()
    assert outline(spans) == [
        (
            "invoke_agent orchestrator",
            [("execute_tool read_report", []), ("invoke_agent search", [("execute_tool search_docs", [])])],
        )
    ]
    assert [attributes(span)["error.type"] for span in spans if "read_report" in span.name] == ["unknown"]


def test_sampling_keeps_whole_tasks(collector, tmp_path):
    Workspace.create(tmp_path / "state", POLICY, Config(telemetry={"sample": 0.5}))
    with Embedded(tmp_path) as hub:
        for digit in "178f":
            root = hub.start(traceparent=f"00-{digit * 32}-{'1' * 16}-01")
            root.call("read_report", REPORT, echo)
            root.finish(None)
    assert Counter(span.trace_id.hex()[0] for span in collector.spans()) == {"1": 2, "7": 2}


def test_a_collector_that_hangs_holds_up_nothing(collector, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    monkeypatch.setattr("broker.telemetry.tracing.CLOSING_SECONDS", 0.05)
    collector.answering.clear()
    with Embedded(tmp_path, policy_with()) as hub:
        hub.start().finish(None)
        eventually(collector.spans)
        trace_id = busy_task(hub)
    assert collector.spans(trace_id) == []
    collector.answering.set()
    eventually(lambda: len(collector.spans(trace_id)) == 14)


def test_a_wrong_variable_is_reported_once_and_stops_only_spans(collector, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1000000")
    with Embedded(tmp_path) as hub:
        busy_task(hub)
        eventually(lambda: caplog.records)
        busy_task(hub)
    [message] = caplog.messages
    assert "OTEL_ variables" in message and "max_export_batch_size" in message


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({}, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, False),
        ({"OTEL_SDK_DISABLED": " TRUE "}, False),
        ({"OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, False),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}, True),
    ],
)
def test_the_standard_variables_apply(collector, monkeypatch, variables, wanted):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert is_wanted(Telemetry()) == wanted


def test_an_endpoint_is_read_as_people_write_it():
    for written in ("http://localhost:4318", " http://localhost:4318/ ", "http://localhost:4318/v1/traces"):
        assert Telemetry(otlp_endpoint=written).otlp_endpoint == "http://localhost:4318/v1/traces"
    for wrong in ("localhost:4318", "http://me:secret@localhost:4318"):
        with pytest.raises(ValueError, match="expected a URL"):
            Telemetry(otlp_endpoint=wrong)
