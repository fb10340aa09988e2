"""Every page, for every kind of visitor; forms from elsewhere; and requests that are too large or too slow."""

import socket
from contextlib import suppress

import pytest

from broker import webconnection
from broker.console.app import private_pages
from tests.console.support import Site, hidden_fields
from tests.support.fleet import PATIENCE_SECONDS, policy_with
from tests.support.history import asks, busy_task

# Who, apart from a stranger, gets anything but 403.
ALLOWED = {
    "GET ": "carol fran olga",
    "GET /": "carol fran olga",
    "GET /overview": "fran olga",
    "GET /approvals": "carol",
    "GET /approvals/{id}": "carol",
    "POST /approvals/{id}": "carol",
    "GET /tasks": "fran olga",
    "GET /tasks/{id}": "fran olga",
    "GET /tasks/{id}/evidence": "fran olga",
    "POST /tasks/{id}/review": "fran olga",
    "POST /tasks/{id}/revoke": "olga",
    "GET /records": "fran olga",
    "GET /cards": "olga",
    "GET /cards/{name}": "olga",
    "POST /cards/{name}": "olga",
    "GET /cards/mcp/{name}": "olga",
    "POST /cards/mcp/{name}": "olga",
    "GET /breakers": "olga",
    "POST /breakers": "olga",
    "POST /sign-out": "carol fran olga emma",
}
EMAIL = {"to": "eve@partner.example", "subject": "Hello", "body": "There"}


def waiting(site, **who):
    root = site.start(labels=["untrusted"], **who)
    return root, site.person("carol", ["manager"], who.get("tenant", "42")).approval(asks(root, "send_email", EMAIL))


@pytest.mark.parametrize("name", [None, "carol", "fran", "olga", "emma"])
def test_each_page_is_for_its_duty_alone(site, name):
    assert ALLOWED.keys() == private_pages(site.service).keys()
    root, approval = waiting(site)
    visitor = site.visitor(name) if name else site.stranger()
    form = {"verdict": "reject", "payload": approval.payload, "seq": "0", "action": "revoke", "peer": "search"}
    for line, allowed in ALLOWED.items():
        method, _, path = line.partition(" ")
        path = path.format(id=approval.id if "approvals" in path else root.trace_id, name="travel")
        data = form | {"csrf": visitor.csrf} if name and method == "POST" else None
        answer = visitor.request(method, site.url + path, data=data)
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert answer.headers["cache-control"] == "no-store"
        if name is None:
            assert answer.headers["location"].startswith("/console/sign-in"), line
        else:
            assert answer.status_code < 500 and (answer.status_code != 403) == (name in allowed), line
    assert (site.manager.approval(approval.id).state == "pending") == (name not in ("carol", "olga"))


def test_another_tenant_sees_nothing_and_changes_nothing(tmp_path):
    with Site(tmp_path, policy_with(people={"operator": {"all_tenants": False}}, breaker={"failures": 1})) as site:
        trace_id, (root, approval) = busy_task(site), waiting(site)
        site.child(root, "search")[1].fail("down")
        refusal = site.records(trace_id, "refused")[0].seq
        own, other = (site.visitor("bo", tenant, ["admin", "manager"]) for tenant in ("42", "7"))

        for path in (f"/tasks/{trace_id}", f"/tasks/{trace_id}/evidence", f"/approvals/{approval.id}"):
            missing = other.get(path.replace(path.split("/")[2][:32], "f" * 32))
            assert (own.get(path).status_code, missing.status_code) == (200, 404)
            assert other.get(path).text == missing.text
        shown = {"/tasks": "alice", "/records": "alice", "/approvals": "alice", "/breakers": "<b>search"}
        for path, word in (shown | {"/overview": "wrong holder", "/tasks?tool=send_email": "alice"}).items():
            assert word in own.get(path).text and word not in other.get(path).text, path
        assert other.get("/tasks?tenant=42").status_code == other.get("/records?tenant=42").status_code == 404

        before = len(site.records(trace_id) + site.records(root.trace_id))
        for path, form in {
            f"/approvals/{approval.id}": {"verdict": "approve", "payload": approval.payload},
            f"/tasks/{trace_id}/review": {"verdict": "false_block", "seq": refusal},
            f"/tasks/{root.trace_id}/revoke": {},
            "/breakers": {"peer": "search", "tenant": "42"},
        }.items():
            assert other.submit(path, **form).status_code == 404, path
        assert len(site.records(trace_id) + site.records(root.trace_id)) == before
        assert own.submit("/cards/travel", action="revoke").status_code == 403  # a card serves every tenant

        site.set_policy(policy_with(people={"approver": {"roles": ["finance"]}}))
        assert own.get("/approvals").status_code == 403


def test_a_form_must_come_from_the_console_in_this_session(site):
    _, approval = waiting(site)
    carol, path = site.visitor("carol"), f"/approvals/{approval.id}"
    form = {"verdict": "approve", "payload": approval.payload, "csrf": carol.csrf}
    for changes, headers in [
        ({"csrf": ""}, {}),
        ({"csrf": "é"}, {}),
        ({"csrf": site.visitor("carol").csrf}, {}),
        ({}, {"origin": "http://127.0.0.1:1"}),
        ({}, {"origin": "null"}),
        ({}, {"sec-fetch-site": "same-site"}),
    ]:
        assert carol.post(path, data=form | changes, headers=headers).status_code == 403
    carol.get(path, params=form)
    assert carol.post(path, data=form | {"payload": ""}).status_code == 400
    assert site.manager.approval(approval.id).state == "pending"
    assert carol.post(path, data=form, headers={"origin": f"http://{site.address}"}).status_code == 303


def test_behind_a_proxy_the_public_origin_rules(tmp_path):
    with Site(tmp_path, public={"url": "https://Broker.acme.example:443/agents"}) as site:
        invitation = site.stranger().get(site.link("carol"))
        assert invitation.headers["strict-transport-security"].startswith("max-age=")
        cookie, *attributes = invitation.headers["set-cookie"].split("; ")
        assert cookie.startswith("__Host-") and "Secure" in attributes
        headers = {"cookie": cookie, "origin": "https://broker.acme.example"}
        assert site.stranger().post("/link", data=hidden_fields(invitation), headers=headers).status_code == 303


@pytest.mark.parametrize(
    "path",
    [
        "/tasks?trace=nonsense",
        "/tasks?from=yesterday",
        "/tasks?cursor=-1",
        "/records?period=1y",
        "/records?user=" + "x" * 2000,
        "/overview?period=%ff",
    ],
    ids=lambda path: path[:30],
)
def test_a_bad_search_is_explained(site, path):
    answer = site.visitor("fran").get(path)
    assert answer.status_code in (400, 413) and 'role="alert"' in answer.text


def test_a_form_that_is_too_large_or_unreadable_is_refused(site):
    carol = site.visitor("carol")
    assert carol.submit("/approvals/x", note="x" * 4 * 1024 * 1024).status_code == 413
    assert carol.post("/link", data={"token": "x" * 20_000}).status_code == 413
    assert carol.post("/approvals/x", content=b"note=%ff").status_code == 400


def connect(site):
    host, port = site.address.split(":")
    return socket.create_connection((host, int(port)), PATIENCE_SECONDS)


@pytest.mark.parametrize(
    "start",
    [
        b"GET /",
        b"GET / HTTP/1.1\r\nx: ",
        b"POST /console/link HTTP/1.1\r\nhost: a\r\ncookie: broker-visitor=a\r\n"
        b"transfer-encoding: chunked\r\n\r\n0\r\nx: ",
    ],
)
def test_headers_without_end_are_cut_off(site, start):
    with connect(site) as connection, pytest.raises(ConnectionError):
        connection.sendall(start)
        for _ in range(512):
            connection.sendall(b"a" * 65_536)


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET /healthz HTTP/1.1\r\nhost",
        b"POST /console/link HTTP/1.1\r\nhost: a\r\ncookie: broker-visitor=a\r\ncontent-length: 9\r\n\r\na",
    ],
)
def test_a_connection_that_never_finishes_asking_is_closed(site, monkeypatch, sent):
    monkeypatch.setattr(webconnection, "REQUEST_SECONDS", 0.05)
    with connect(site) as connection, suppress(ConnectionError):
        connection.sendall(sent)
        assert connection.recv(1) == b""


def test_one_connection_carries_many_large_heads(site):
    stranger = site.stranger()
    for _ in range(5):
        assert stranger.get("/sign-in", headers={"x-token": "a" * 100_000}).status_code == 200
