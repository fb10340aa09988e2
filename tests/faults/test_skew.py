"""A broker whose clock is far from its database's must send its callers elsewhere, and not blame their credentials."""

import time

import pytest

from broker.core.reasons import Refusal
from broker.gate.credentials import Credentials
from broker.store import postgres
from tests.support.fleet import Embedded
from tests.support.postgres import new_store
from tests.support.remote import eventually

SKEW_SECONDS = 400 * 86_400  # past the end of every credential


def test_a_broker_with_a_wrong_clock_is_unavailable(tmp_path, monkeypatch):
    with Embedded(tmp_path, store=new_store()) as hub:
        service = hub.engine.service
        issuer, check = service.workspace.issuer, service.authenticator
        certificate = Credentials.load(str(service.workspace.enroll("tickets"))).certificate
        tokens = issuer.user_token("alice", [], "42"), issuer.person_token("carol", [], "42")
        workload = issuer.workload_token("tickets")
        checks = [
            lambda: check.workload_from_certificate(service.policy, certificate),
            lambda: hub.run(check.workload_from_token(service.policy, workload)),
            lambda: hub.run(check.user(tokens[0])),
            lambda: hub.run(check.person(tokens[1])),
        ]
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda true=time.time: true() + SKEW_SECONDS)
            patch.setattr(postgres, "wall_clock_ms", lambda: 1000 * time.time())
            eventually(lambda: not service.store.healthy)
            for attempt in checks:
                with pytest.raises(Refusal, match="unavailable"):
                    attempt()
        eventually(lambda: service.store.healthy)
        assert all(attempt() for attempt in checks)
