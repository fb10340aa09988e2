import base64
import hashlib
import hmac
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from broker import InputError
from broker.service import webhook
from tests.support.fleet import PATIENCE_SECONDS, Embedded, must_not_run, refused

KEY = b"0123456789abcdef01234567"


@pytest.fixture
def receiver(tmp_path):
    """Fails the first request."""
    received, statuses = queue.Queue(), [500]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.put((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(statuses.pop() if statuses else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        (tmp_path / "state").mkdir()
        webhook = {"url": f"http://127.0.0.1:{server.server_port}/", "secret_env": "HOOK", "allow_loopback": True}
        (tmp_path / "state" / "broker.yaml").write_text(json.dumps({"webhook": webhook}))
        yield received
        server.shutdown()


def test_an_approval_is_announced_until_it_arrives_even_over_a_restart(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv("HOOK", "whsec_" + base64.b64encode(KEY).decode())
    with Embedded(tmp_path) as hub:
        _, gate = hub.child(hub.start(), "tickets")
        with refused("approval_required") as pending:
            gate.call("delete_document", {"id": "DOC-77"}, must_not_run)
        _, first_body = receiver.get(timeout=PATIENCE_SECONDS)
    hub.clock.advance(15)
    with Embedded(tmp_path, clock=hub.clock):
        headers, body = receiver.get(timeout=PATIENCE_SECONDS)
    signed = f"{pending.value.approval_id}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"]
        == "v1," + base64.b64encode(hmac.new(KEY, signed, hashlib.sha256).digest()).decode()
    )
    data = json.loads(body)["data"]
    assert (data["approval_id"], data["action"], data["chain"]) == (
        headers["webhook-id"],
        "delete_document",
        gate.chain,
    )
    assert body == first_body
    assert b"DOC-77" not in body


@pytest.mark.parametrize("secret", ["", "short"])
def test_the_broker_does_not_start_with_a_weak_secret(tmp_path, receiver, monkeypatch, secret):
    monkeypatch.setenv("HOOK", secret)
    with pytest.raises(InputError, match="webhook"):
        Embedded(tmp_path)


def test_a_backlog_is_announced_page_by_page(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv("HOOK", KEY.decode())
    monkeypatch.setattr(webhook, "AT_ONCE", 2)
    monkeypatch.setattr(webhook, "READ_AT_ONCE", 3)
    with Embedded(tmp_path) as hub:
        _, gate = hub.child(hub.start(), "tickets")
        for number in range(9):
            with refused("approval_required"):
                gate.call("delete_document", {"id": f"DOC-{number}"}, must_not_run)
        announced = {receiver.get(timeout=PATIENCE_SECONDS)[0]["webhook-id"] for _ in range(9)}
        assert announced == {approval.id for approval in gate.status().approvals}
