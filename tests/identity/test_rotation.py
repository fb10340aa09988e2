"""Rotation and renewal, under a running broker."""

import json
import shutil
import socket
import sqlite3
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta

import jwt
import pytest

from broker import Agent
from broker.config import Config, split_address
from broker.errors import InputError
from broker.identity import enrolment, keyring, pem, rotation, server_tls
from broker.workspace import Workspace
from tests.support.fleet import PATIENCE_SECONDS, Served, refused
from tests.support.remote import eventually


@pytest.fixture
def broker(tmp_path):
    with Served(tmp_path) as served:
        yield served


def start(broker, agent, user=None):
    return agent.start_task(user or broker.user("alice", ["support_agent"]), "Help", conversation=None)


@contextmanager
def traffic(*requests):
    """Repeats each request until the block ends, and raises the first failure."""
    running = True

    def repeat(request):
        while running:
            request()
            time.sleep(0.03)
        request()

    with ThreadPoolExecutor(len(requests)) as pool:
        futures = [pool.submit(repeat, request) for request in requests]
        try:
            yield
        finally:
            running = False
        for future in futures:
            future.result()


def https_certificate(broker, credentials):
    """What the HTTP port presents to a strict client with these credentials, once it has answered."""
    context = ssl.create_default_context(cafile=credentials / "ca.crt")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_cert_chain(credentials / "tls.crt", credentials / "tls.key")
    plain = socket.create_connection(split_address(broker.addresses["http"]), PATIENCE_SECONDS)
    with plain, context.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        if not connection.recv(100).startswith(b"HTTP/1.1 200"):
            raise ConnectionError
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True))


def connect_anew(broker, credentials, timeout=PATIENCE_SECONDS):
    with Agent.connect(broker.addresses["mtls"], credentials, timeout=timeout) as agent:
        return start(broker, agent)


def key_changes(broker):
    with closing(sqlite3.connect(broker.workspace.store_url)) as db:
        records = [json.loads(body) for (body,) in db.execute("SELECT body FROM records WHERE task = 'system'")]
    return [record["facts"] for record in records if record["kind"] == "keys_changed"]


def test_everything_rotates_twice_and_no_request_fails(broker, tmp_path):
    workspace, agent, user = broker.workspace, broker.agent("orchestrator"), broker.user("bob", ["support_agent"])
    gate, first_certificate = start(broker, agent), workspace.server_tls().chain.decode()
    # On other machines, which never hear of the rotation:
    old_copy = shutil.copytree(workspace.folder / "agents" / "orchestrator", tmp_path / "old")
    old_token = shutil.copytree(workspace.enroll("tickets", jwt=True), tmp_path / "token")
    job = gate.delegate("tickets", goal="Wait")

    def by_token():
        with Agent.connect(broker.addresses["tokens"], old_token, timeout=PATIENCE_SECONDS) as tickets:
            tickets.accept(job.grant)

    with traffic(
        gate.status,
        by_token,
        lambda: start(broker, agent, user),
        lambda: connect_anew(broker, old_copy),
        lambda: https_certificate(broker, old_copy),
    ):
        for name in rotation.ROTATABLE * 2:
            rotation.rotate(workspace, name)
            time.sleep(0.1)
        kid = workspace.keyring("grants").current[0]
        eventually(lambda: jwt.get_unverified_header(start(broker, agent).grant)["kid"] == kid)

    presented = https_certificate(broker, workspace.folder / "agents" / "orchestrator")
    assert workspace.server_tls().chain.decode().startswith(presented)
    assert not first_certificate.startswith(presented)
    eventually(lambda: {change["name"] for change in key_changes(broker)} == set(rotation.ROTATABLE))
    assert kid in [added for change in key_changes(broker) for added in change["added"]]


def test_retiring_ends_the_old_and_spares_the_new(broker, tmp_path):
    workspace, agent = broker.workspace, broker.agent("orchestrator")
    folder = workspace.folder / "agents" / "orchestrator"
    old_copy, old_user = shutil.copytree(folder, tmp_path / "old"), broker.user("bob", ["support_agent"])
    old_grant = start(broker, agent, old_user).grant
    for name in ("ca", "issuer", "grants"):
        rotation.rotate(workspace, name)
    time.sleep(keyring.RECHECK_SECONDS)
    with traffic(lambda: start(broker, agent)):
        for name in ("ca", "issuer", "grants"):
            rotation.retire(workspace, name)
        time.sleep(keyring.RECHECK_SECONDS + 0.2)

    assert connect_anew(broker, folder).trace_id
    assert https_certificate(broker, folder)
    with refused("invalid_user"):
        start(broker, agent, old_user)
    with refused("invalid_grant"):
        agent.accept(old_grant)
    shutil.copy(folder / "ca.crt", old_copy)  # it trusts the broker; the broker must not trust it
    with refused("unavailable"):
        connect_anew(broker, old_copy, timeout=0.5)
    with pytest.raises((ssl.SSLError, ConnectionError)):
        https_certificate(broker, old_copy)


def test_short_lived_credentials_are_renewed_and_reloaded(broker):
    workspace, lifetime = broker.workspace, timedelta(seconds=9)
    folders = [
        workspace.enroll(name, name == "tickets", lifetime=lifetime, renews=True)
        for name in ("orchestrator", "tickets")
    ]
    fixed = workspace.enroll("search", lifetime=timedelta(seconds=4))
    first_expiry, fixed_before = time.time() + 9, (fixed / "tls.crt").read_bytes()
    with (
        Agent.connect(broker.addresses["mtls"], folders[0], timeout=PATIENCE_SECONDS) as by_certificate,
        Agent.connect(broker.addresses["tokens"], folders[1], timeout=PATIENCE_SECONDS) as by_token,
    ):
        gate = start(broker, by_certificate)
        child = by_token.accept(gate.delegate("tickets", goal="Wait").grant)
        with traffic(gate.status, child.status):
            eventually(lambda: time.time() > first_expiry + 0.5)
    assert (fixed / "tls.crt").read_bytes() == fixed_before


def test_a_renewal_believes_nothing_in_the_agents_folder(workspace):
    folder = workspace.enroll("search")
    shutil.copy(workspace.enroll("orchestrator") / "tls.crt", folder)
    shutil.rmtree(workspace.folder / "agents" / "orchestrator")
    assert enrolment.renew(workspace, lambda *_: True) == ["search"]
    certificate = pem.certificates((folder / "tls.crt").read_bytes(), folder)[0]
    assert pem.uris(certificate) == ["spiffe://broker.local/agent/search"]


def test_rotation_does_not_prolong_credentials_that_were_meant_to_end(workspace):
    folder = workspace.enroll("search", lifetime=timedelta(hours=1))
    workspace.enroll("tickets", lifetime=timedelta(seconds=-1))
    expires = enrolment.enrolled(workspace)["search"].expires
    assert rotation.rotate(workspace, "ca") == ["search"]
    certificate = pem.certificates((folder / "tls.crt").read_bytes(), folder)[0]
    assert certificate.not_valid_after_utc.timestamp() == pytest.approx(expires, abs=60)


def test_the_brokers_certificate_renews_when_due_and_still_serves_if_it_cannot(workspace, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(server_tls, "LIFETIME", timedelta(minutes=2))  # after five minutes of backdating
        workspace.server_tls(renew=True)
    due = workspace.server_chain_path.read_bytes()
    ca_key = workspace.path("tls/authority.pem")
    offline = ca_key.rename(workspace.path("offline.pem"))
    assert due.startswith(workspace.server_tls().chain)
    assert "due for renewal" in caplog.text
    offline.rename(ca_key)
    assert not due.startswith(workspace.server_tls().chain)


def test_own_certificates_are_followed_but_never_half_of_a_pair(workspace):
    first, second = workspace.enroll("first"), workspace.enroll("second")
    own = {"certificate": str(first / "tls.crt"), "key": str(first / "tls.key")}
    follower = server_tls.Follower(Workspace(workspace.folder, Config(tls=own)).server_tls, lambda tls: tls.chain)
    for name, changed in (("tls.key", False), ("tls.crt", True)):
        shutil.copy(second / name, first)
        assert follower.changed() == changed
        assert (follower.current == (second / "tls.crt").read_bytes()) == changed


@pytest.mark.parametrize("name", ["audit", "server", "../x"])
def test_what_cannot_be_retired(workspace, name):
    with pytest.raises(InputError):
        rotation.retire(workspace, name)
