"""A collector behind TLS, with a certificate from a company's CA."""

import ssl

import pytest
from opentelemetry.sdk import environment_variables
from requests.exceptions import SSLError

from broker.telemetry.otlp_tls import collector_session
from tests.support.company import company_tls
from tests.support.fleet import Embedded
from tests.telemetry.collector import Collector

CA = "OTEL_EXPORTER_OTLP_CERTIFICATE"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("OTEL_SDK_DISABLED", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def delivers(tmp_path, monkeypatch):
    def run(server, variables):
        with Collector(server) as collector:
            for name, value in {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, **variables}.items():
                monkeypatch.setenv(name, value)
            with Embedded(tmp_path) as hub:
                hub.start().finish()
        return [span.name for span in collector.spans()] == ["invoke_agent orchestrator"]

    return run


@pytest.fixture
def other_ca(tmp_path_factory):
    return company_tls(tmp_path_factory.mktemp("other"), "127.0.0.1")[0]


def refusal(server, ca):
    """Without the exporter, which would retry for seconds."""
    with Collector(server) as collector, collector_session() as session, pytest.raises(SSLError) as raised:
        session.verify = ca
        session.post(collector.url, timeout=60)
    return str(raised.value)


@pytest.mark.parametrize("variable", [CA, "REQUESTS_CA_BUNDLE"])
def test_a_company_ca_is_trusted_once_it_is_named(delivers, tmp_path, variable):
    ca, server = company_tls(tmp_path, "127.0.0.1")
    assert delivers(server, {variable: ca})


def test_the_collectors_ca_replaces_the_machines(delivers, tmp_path, other_ca, monkeypatch):
    ca, server = company_tls(tmp_path, "127.0.0.1")
    assert delivers(server, {CA: ca, "REQUESTS_CA_BUNDLE": other_ca})
    for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.setenv(name, ca)
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(server, other_ca)


def test_a_client_certificate_is_shown(delivers, tmp_path):
    ca, server = company_tls(tmp_path, "127.0.0.1")
    server.verify_mode = ssl.CERT_REQUIRED
    server.load_verify_locations(ca)
    assert delivers(server, {CA: ca, "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": str(tmp_path / "server.pem")})


def test_an_unknown_ca_is_refused(tmp_path):
    _, server = company_tls(tmp_path, "127.0.0.1")
    assert "unable to get local issuer certificate" in refusal(server, True)


def test_a_certificate_for_another_host_is_refused(tmp_path):
    ca, server = company_tls(tmp_path, "collector.example")
    assert "IP address mismatch" in refusal(server, ca)


@pytest.mark.parametrize("name", ["HTTP", "HTTP_TRACES"])
def test_a_credential_provider_keeps_its_own_session(monkeypatch, name):
    monkeypatch.setenv(getattr(environment_variables, f"_OTEL_PYTHON_EXPORTER_OTLP_{name}_CREDENTIAL_PROVIDER"), "gcp")
    assert collector_session() is None
