"""One served broker does a little of everything, with a marker in every secret and every text. Then all is read."""

import json
import os
import re
import ssl
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from prometheus_client.parser import text_string_to_metric_families

from broker import Denied
from broker.telemetry import metrics
from tests.support.fleet import PATIENCE_SECONDS, Served, cli, echo, must_not_run
from tests.support.history import asks, busy_task
from tests.support.remote import approve, policy_for
from tests.support.vendor import Vendor
from tests.telemetry.collector import Collector, attributes

MARKER = "hush4711"


def fail(**args):
    raise RuntimeError(MARKER)


def made_up_names(served, number):
    root = served.start(user=f"user{number}", tenant=f"tenant{number}", request=MARKER, conversation=MARKER)
    for attempt in (
        lambda: root.call(f"{MARKER}{number}", {MARKER: MARKER}, must_not_run),
        lambda: root.delegate(f"{MARKER}{number}", goal=MARKER),
        lambda: root.call("read_report", {"path": f"/{MARKER}{number}"}, must_not_run),
        lambda: served.agent("search").accept(f"{MARKER}{number}"),
    ):
        with pytest.raises(Denied):
            attempt()
    with suppress(RuntimeError):
        root.call("read_report", {"path": f"/srv/reports/{MARKER}"}, fail, id=MARKER)
    root.finish(MARKER)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    with Collector() as collector, Vendor() as vendor:
        env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        # The SDK warns of the second header, and quotes it.
        env |= {"TRAVEL_TOKEN": MARKER, "OTEL_EXPORTER_OTLP_HEADERS": f"x-key={MARKER},x-other: {MARKER}"}
        policy = policy_for(vendor, {"remote": {"price_usd": 0.25}}, breaker={"failures": 1})
        telemetry = {"otlp_endpoint": collector.url, "log_level": "debug"}
        with Served(tmp_path_factory.mktemp("served"), policy, env, telemetry=telemetry) as served:
            tls = ssl.create_default_context(cafile=served.workspace.ca_path)
            url = f"https://{served.addresses['http']}"
            http = httpx.Client(base_url=url, verify=tls, trust_env=False, timeout=PATIENCE_SECONDS)

            def scrape(token):
                return http.get("/metrics", headers={"authorization": f"Bearer {token}".strip()})

            issuer = served.workspace.issuer
            statuses = {"none yet": scrape("").status_code}
            token = cli("token", "metrics", "--dir", served.folder).stdout.strip()
            trace_id = busy_task(served, request=MARKER)
            first = scrape(token).text

            approve(served)
            root = served.start(["employee"], request=MARKER)
            root.delegate("travel", goal=MARKER).result(timeout=PATIENCE_SECONDS)
            search = served.child(root, "search", goal=MARKER)[1]
            search.call("search_docs", {"query": MARKER}, echo)
            search.fail(MARKER)
            mail = {"to": f"{MARKER}@partner.example", "subject": MARKER, "body": MARKER}
            served.manager.reject(asks(root, "send_email", mail), note=MARKER)
            asks(root, "send_email", mail | {"subject": "Again"})
            http.get(f"/console/link?token={MARKER}", headers={"cookie": f"__Host-broker-session={MARKER}"})
            http.post(f"/mcp?{MARKER}", headers={"authorization": f"Bearer {MARKER}"}, content=MARKER)
            callers = {
                "wrong": MARKER,
                "user": served.user("olga", ["admin"]),
                "workload": issuer.workload_token("orchestrator"),
                "auditor": issuer.person_token("fran", ["finance"], "42"),
                "operator": issuer.person_token("olga", ["admin"], "42"),
            }
            statuses |= {name: scrape(each).status_code for name, each in callers.items()}
            served.operator.disable(user="olga", tenant="42")
            statuses["disabled operator"] = scrape(callers["operator"]).status_code
            made_up_names(served, 0)
            before = scrape(token).text
            for number in range(1, 4):
                made_up_names(served, number)
            last = scrape(token).text
            (served.folder / "keys/metrics.token").unlink()
            statuses["withdrawn"] = scrape(token).status_code
        yield SimpleNamespace(
            collector=collector,
            log=served.log.read_text(),
            scrapes=(first, before, last),
            statuses=statuses,
            trace_id=trace_id,
            vendor_headers=vendor.requests[0][1],
            secrets=[MARKER, token, "eyJ", "PRIVATE KEY", "Laptop will not boot"],
        )


def samples(text):
    """By name and label values, in the order of the labels' names."""
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(each.name, *(value for _, value in sorted(each.labels.items()))): each.value for each in found}


def test_no_secret_and_no_text_is_in_a_span_a_metric_or_a_log_line(seen):
    assert seen.collector.headers[0]["x-key"] == seen.vendor_headers["authorization"].split()[1] == MARKER
    assert "Header format invalid" in seen.log and '"stack"' not in seen.log
    for output in (seen.log, seen.scrapes[-1], b"".join(seen.collector.bodies).decode("latin-1")):
        assert "read_report" in output
        assert [secret for secret in seen.secrets if secret in output] == []


def test_metrics_count_what_happened(seen):
    first, later, _ = map(samples, seen.scrapes)
    assert (
        first.items()
        >= {
            ("broker_tasks_started_total", "orchestrator"): 1,
            ("broker_calls_authorized_total", "tickets", "issue_refund"): 2,
            ("broker_refusals_total", "search", "", "wrong_holder"): 1,
            ("broker_approvals_total", "issue_refund", "approved"): 1,
            ("broker_approvals_total", "send_email", "withdrawn"): 1,
            ("broker_approval_wait_seconds_count", "approved"): 2,
            ("broker_tokens_total", "orchestrator"): 120,
            ("broker_cost_usd_total", "orchestrator"): 0.01,
            ("broker_approvals_pending",): 0,
            ("broker_store_up",): 1,
        }.items()
    )
    assert (
        later.items()
        >= {
            ("broker_vendor_cost_usd_total", "travel"): 0.25,
            ("broker_calls_reported_total", "failed", "read_report"): 1,
            ("broker_breakers_open", "search"): 1,
            ("broker_approvals_pending",): 1,
        }.items()
    )
    timed = sum(value for key, value in first.items() if key[0] == "broker_rpc_duration_seconds_count")
    assert timed == sum(value for key, value in first.items() if key[0] == "broker_rpc_requests_total") > 20


def test_users_tenants_and_made_up_names_add_no_series(seen):
    _, before, after = map(samples, seen.scrapes)
    assert before.keys() == after.keys() and before != after


def test_a_counter_has_a_last_bound(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_SERIES", 2)
    total = metrics.Total("things", "Things.", "name")
    for name in "abcda":
        total.add(name)
    assert {each.labels["name"]: each.value for each in total.family().samples} == {"a": 2, "b": 1, "(other)": 2}


def test_metrics_need_their_token_or_an_operator_of_all_tenants(seen):
    refused = dict.fromkeys(["none yet", "wrong", "user", "workload", "withdrawn"], 401)
    assert seen.statuses == refused | {"auditor": 403, "operator": 200, "disabled operator": 403}


def test_the_manual_lists_every_metric(seen):
    manual = (Path(__file__).parents[2] / "docs/telemetry.md").read_text()
    assert set(re.findall(r"`(broker_\w+)`", manual)) == set(re.findall(r"# TYPE (broker_\w+)", seen.scrapes[-1]))


def test_a_vendor_is_sent_the_id_of_its_client_span(seen):
    [span] = [span for span in seen.collector.spans() if span.name == "invoke_agent travel"]
    assert span.kind == Span.SPAN_KIND_CLIENT and attributes(span)["broker.outcome"] == "completed"
    assert seen.vendor_headers["traceparent"] == f"00-{span.trace_id.hex()}-{span.span_id.hex()}-01"


def test_log_lines_are_json_and_point_to_spans(seen):
    lines = [json.loads(line) for line in seen.log.splitlines()]
    [line] = [line for line in lines if line["message"] == "refused" and line.get("tool") == "issue_refund"]
    assert line.items() >= {"level": "info", "reason": "argument_not_allowed", "trace_id": seen.trace_id}.items()
    [span] = [span for span in seen.collector.spans(seen.trace_id) if span.span_id.hex() == line["span_id"]]
    assert span.name == "invoke_agent tickets"
    assert {line["level"] for line in lines if line["message"] == "call_authorized"} == {"debug"}
