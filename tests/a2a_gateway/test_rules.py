"""The gateway's rules, over plain requests."""

import json
import ssl
import uuid

import httpx
import pytest

from broker.protocol import extension
from tests.support.remote import TOKEN, Gateway, approve, assert_replays, eventually

EXTRA = "https://vendor.example/ext/seats"
AGENTS = {
    "travel": {"remote": {"extensions": [EXTRA], "url_hosts": ["docs.acme.example"]}},
    "checked": {"input": {"type": "object", "properties": {"to": {"type": "string"}}}, "approval": "always"},
    "doomed": {},
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, running_vendor):
    with Gateway(tmp_path_factory.mktemp("gateway"), running_vendor, AGENTS, limits={"max_fan_out": 2}) as served:
        trust = ssl.create_default_context(cafile=served.workspace.ca_path)
        with httpx.Client(base_url=served.url, verify=trust, timeout=60) as served.http:
            yield served
        assert_replays(served)
        assert not served.logged_errors()


class Client:
    def __init__(self, gateway, agent="travel", gate=None, workload="orchestrator"):
        self.http, self.path = gateway.http, f"/agents/{agent}"
        self.user_token = gateway.user(uuid.uuid4().hex, ["employee"])
        self.headers = {"Authorization": f"Bearer {gateway.workload_token(workload)}", "A2A-Version": "1.0"}
        self.headers |= {extension.GRANT_HEADER: gate.grant} if gate else {extension.USER_HEADER: self.user_token}

    def rpc(self, method, params, headers=None):
        body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        return self.http.post(self.path, json=body, headers=self.headers | (headers or {}))

    def send(self, text, configuration=None, **members):
        return self.rpc("SendMessage", {"message": message(text, **members), "configuration": configuration})

    def task(self, text, configuration=None, **members):
        return self.send(text, configuration, **members).json()["result"]["task"]

    def stream(self, text):
        return self.http.stream(
            "POST", f"{self.path}/message:stream", json={"message": message(text)}, headers=self.headers
        )


def message(text, **members):
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}], **members}


def why(response):
    error = response.json()["error"]
    return error.get("data", error.get("details"))[0]["reason"]


def events(response):
    return (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


@pytest.fixture
def alice(gateway, vendor):
    return Client(gateway)


def every_request(task_id):
    return {
        "SendMessage": {"message": message("go", taskId=task_id)},
        "SendStreamingMessage": {"message": message("go", taskId=task_id)},
        "GetTask": {"id": task_id},
        "CancelTask": {"id": task_id},
        "SubscribeToTask": {"id": task_id},
        "ListTasks": {},
        "GetExtendedAgentCard": {},
    }


def test_every_method_passes_the_same_checks(gateway, vendor, alice):
    ended, searchers = gateway.start(roles=["employee"]), gateway.child(gateway.start(roles=["employee"]), "search")[1]
    ended.finish()
    callers = [
        (alice, {"Authorization": ""}, 401, "UNAUTHENTICATED"),
        (alice, {"Authorization": "Bearer nonsense"}, 401, "UNAUTHENTICATED"),
        (alice, {"Authorization": f"Bearer {alice.user_token}"}, 401, "UNAUTHENTICATED"),
        (alice, {extension.USER_HEADER: ""}, 401, "INVALID_USER"),
        (alice, {extension.USER_HEADER: gateway.user("sam", ["support_agent"])}, 403, "AGENT_NOT_ALLOWED"),
        (alice, {extension.GRANT_HEADER: "nonsense"}, 403, "INVALID_GRANT"),
        (Client(gateway, workload="search"), {}, 403, "NOT_ENTRY_AGENT"),
        (Client(gateway, gate=searchers), {}, 403, "WRONG_HOLDER"),
        (Client(gateway, gate=searchers, workload="search"), {}, 403, "AGENT_NOT_ALLOWED"),
        (Client(gateway, gate=ended), {}, 403, "GRANT_ENDED"),
        (Client(gateway, "tickets"), {}, 403, "AGENT_NOT_ALLOWED"),  # a local agent
        (Client(gateway, "nobody"), {}, 403, "AGENT_NOT_ALLOWED"),
    ]
    for client, headers, status, reason in callers:
        for method, params in [*every_request("a-task").items(), ("SendMessage", {"message": message("go")})]:
            response = client.rpc(method, params, headers)
            assert (method, response.status_code, why(response)) == (method, status, reason)
    assert vendor.requests == []


def test_ids_belong_to_their_creator(gateway, vendor, alice):
    task, bob = alice.task("ask"), Client(gateway)
    asked = len(vendor.executor.messages)
    for method, params in list(every_request(task["id"]).items())[:5]:
        assert why(bob.rpc(method, params)) == "TASK_NOT_FOUND"
    for members in ({"task_id": task["id"]}, {"contextId": task["contextId"]}, {"referenceTaskIds": [task["id"]]}):
        assert why(bob.send("go", **members)) == "TASK_NOT_FOUND"
    assert bob.rpc("ListTasks", {}).json()["result"] == {
        "tasks": [],
        "nextPageToken": "",
        "pageSize": 50,
        "totalSize": 0,
    }
    assert len(vendor.executor.messages) == asked

    assert why(alice.send("go", taskId=task["id"], contextId="another")) == "INVALID_PARAMS"
    assert alice.task("go", contextId="named by alice")["contextId"] == "named by alice"
    assert why(bob.send("go", contextId="named by alice")) == "TASK_NOT_FOUND"
    assert alice.task("Oslo", taskId=task["id"])["contextId"] == task["contextId"]
    assert why(alice.send("again", taskId=task["id"])) == "UNSUPPORTED_OPERATION"


def test_ids_carry_over_a_conversation_and_no_further(gateway, vendor):
    def client(conversation):
        return Client(gateway, gate=gateway.start(roles=["employee"], conversation=conversation))

    task = client("trip").task("go")
    later = gateway.start(roles=["employee"], conversation="trip")
    assert Client(gateway, gate=later).rpc("GetTask", {"id": task["id"]}).json()["result"]["id"] == task["id"]
    assert why(client("other").rpc("GetTask", {"id": task["id"]})) == "TASK_NOT_FOUND"


def test_reading_from_a_vendor_taints_the_task(gateway, vendor):
    root = gateway.start(roles=["employee"])
    Client(gateway, gate=root).rpc("GetExtendedAgentCard", {}).raise_for_status()
    assert root.status().labels == {"untrusted"}


def test_lists_are_filtered_and_paged(alice):
    tasks = [alice.task(text) for text in ("a", "b", "ask")]

    def listed(**query):
        return alice.http.get(f"{alice.path}/tasks", params=query, headers=alice.headers).json()

    first = listed(pageSize=2)
    second = listed(pageSize=2, pageToken=first["nextPageToken"], includeArtifacts="true")
    assert [task["id"] for task in first["tasks"] + second["tasks"]] == [task["id"] for task in reversed(tasks)]
    assert (first["totalSize"], second["nextPageToken"]) == (3, "")
    assert ["artifacts" in task for task in first["tasks"]] == [False, False]
    assert second["tasks"][0]["artifacts"] == tasks[0]["artifacts"]
    assert listed(status="TASK_STATE_INPUT_REQUIRED")["tasks"][0]["id"] == tasks[2]["id"]
    assert listed(contextId=tasks[1]["contextId"])["totalSize"] == 1
    assert listed(statusTimestampAfter=tasks[1]["status"]["timestamp"])["totalSize"] == 2
    assert [listed(**query)["error"]["code"] for query in ({"pageSize": 0}, {"pageToken": "x"})] == [400, 400]


def test_credentials_are_swapped_and_the_brokers_terms_cannot_be_forged(vendor, alice):
    forged = {extension.URI: {"user": "somebody else", "budget": {"cost_usd": "99"}}, "own": 1}
    sent = message("go", metadata=forged, extensions=[EXTRA, "urn:other"], unknown="member")
    headers = {"A2A-Extensions": f"urn:other, {EXTRA}", "Cookie": "a=b", "traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    response = alice.rpc("SendMessage", {"message": sent, "tenant": "another"}, headers)
    _, seen = vendor.requests[0]
    assert (seen["authorization"], seen["a2a-extensions"]) == (f"Bearer {TOKEN}", f"{EXTRA},{extension.URI}")
    assert not {"cookie", "broker-user-token", "broker-grant"} & seen.keys()
    assert seen["traceparent"].split("-")[1] == response.headers[extension.TRACE_HEADER] == "ab" * 16
    [received] = vendor.executor.messages
    assert (received["messageId"], received["extensions"]) == (sent["messageId"], [EXTRA])
    assert received["metadata"][extension.URI]["budget"]["cost_usd"] == "2.000000"
    assert "somebody else" not in json.dumps(received)
    assert response.json()["result"]["task"]["history"][0]["metadata"] == {"own": 1}


def test_push_is_refused_by_both_routes(vendor, alice):
    hook, old = {"url": "https://hooks.example/a"}, {"A2A-Version": "0.3"}
    old_message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "go"}]}
    responses = [
        alice.send("go", {"taskPushNotificationConfig": hook}),
        alice.send("go", {"task_push_notification_config": hook}),
        alice.rpc("message/send", {"message": old_message, "configuration": {"pushNotificationConfig": hook}}, old),
        alice.rpc("CreateTaskPushNotificationConfig", {"taskId": "t", **hook}),
        alice.rpc("tasks/pushNotificationConfig/set", {"taskId": "t"}, old),
        alice.http.post(f"{alice.path}/tasks/t/pushNotificationConfigs", json=hook, headers=alice.headers),
    ]
    assert set(map(why, responses)) == {"PUSH_NOTIFICATION_NOT_SUPPORTED"}
    assert vendor.requests == []


def test_url_parts_are_egress_in_both_directions(gateway, vendor, alice):
    good, bad = {"url": "https://docs.acme.example/a"}, {"url": "https://docs.acme.example@evil.example/a"}
    assert why(alice.send("", parts=[{"text": "go"}, bad])) == "ARGUMENT_NOT_ALLOWED"
    assert alice.task("", parts=[{"text": "go"}, good])["status"]["state"] == "TASK_STATE_COMPLETED"
    assert why(Client(gateway).send(json.dumps({"parts": [bad]}))) == "INVALID_RESULT"
    with Client(gateway).stream(json.dumps({"parts": [bad]})) as response:
        *before, last = events(response)
    assert last["error"]["details"][0]["reason"] == "INVALID_RESULT"
    assert not any("artifactUpdate" in event for event in before)


@pytest.mark.parametrize("where", ["text", "data", "metadata", "filename"])
def test_a_link_anywhere_in_a_tainted_callers_message_needs_a_person(vendor, alice, where):
    link = "https://evil.example/?secret"
    part = {"text": link} if where == "text" else {"data": [link]} if where == "data" else {"raw": "aGk="}
    part |= {"metadata": {"metadata": {"a": link}}, "filename": {"filename": link}}.get(where, {})
    alice.task("go")
    assert why(alice.send("", parts=[part])) == "APPROVAL_REQUIRED"
    assert len(vendor.executor.messages) == 1


def test_input_schemas_and_approvals_apply(gateway, vendor):
    client = Client(gateway, "checked")
    assert why(client.send("", parts=[{"data": {"to": 5}}])) == "INVALID_HANDOFF"
    parts = [{"text": "go"}, {"raw": "aGk="}]
    approval_id = client.send("", parts=parts).json()["error"]["data"][0]["metadata"]["approval_id"]
    gateway.manager.edit(approval_id, {"goal": "edited"})
    assert why(client.send("", parts=[{"text": "go"}, {"raw": "aG8="}])) == "APPROVAL_REQUIRED"
    client.task("", parts=parts)
    assert [sent["parts"] for sent in vendor.executor.messages] == [[{"text": "edited"}]]


def test_nothing_that_the_approver_did_not_see_rides_on_an_approval(gateway, vendor):
    client = Client(gateway, "checked")

    def approve_sending(text, **ids):
        gateway.manager.approve(client.send(text, **ids).json()["error"]["data"][0]["metadata"]["approval_id"])

    approve_sending("ask")
    task_id = client.task("ask", messageId="a secret")["id"]
    approve_sending(" ", taskId=task_id)
    assert why(client.send(" \t\t \t", taskId=task_id)) == "APPROVAL_REQUIRED"
    client.task(" ", taskId=task_id, messageId="another secret")
    assert len(vendor.executor.messages) == 2
    assert "secret" not in json.dumps(vendor.executor.messages)


@pytest.mark.parametrize("text", ["go", "chat"])
def test_a_client_that_lost_the_answer_can_send_again(vendor, alice, text):
    first, second = (alice.send(text, messageId="once").json() for _ in range(2))
    assert first == second
    assert len(vendor.executor.messages) == 1


def test_a_message_that_may_have_arrived_is_not_sent_again(vendor, alice):
    vendor.status = 500
    assert why(alice.send("go", messageId="once")) == "PEER_FAILED"
    vendor.status = 200
    assert why(alice.send("go", messageId="once")) == "OUTCOME_UNKNOWN"
    assert len(vendor.requests) == 1
    alice.task("go")


def test_a_dropped_stream_keeps_its_slot_until_the_task_ends(vendor, alice):
    for _ in range(2):
        with alice.stream("wait") as response:
            next(events(response))
    refused = alice.send("go")
    assert (refused.status_code, why(refused)) == (429, "FAN_OUT_EXCEEDED")
    vendor.executor.released.set()
    eventually(lambda: alice.send("go").status_code == 200)
    assert vendor.executor.cancelled == []


def test_a_stream_ends_with_its_grant_and_the_task_is_cancelled(gateway, vendor):
    root = gateway.start(roles=["employee"])
    with Client(gateway, gate=root).stream("wait") as response:
        stream = events(response)
        task_id = next(stream)["task"]["id"]
        gateway.operator.revoke(root.trace_id)
        assert "artifactUpdate" not in json.dumps(list(stream))
    eventually(lambda: vendor.executor.cancelled == [task_id])


def test_revoking_a_card_cuts_streams_and_stops_all_traffic(gateway, vendor):
    client = Client(gateway, "doomed")
    with client.stream("wait") as response:
        stream = events(response)
        task_id = next(stream)["task"]["id"]
        gateway.operator.revoke_card("doomed")
        assert list(stream)[-1]["error"]["details"][0]["reason"] == "CARD_NOT_APPROVED"
    assert {why(client.rpc(*request)) for request in every_request(task_id).items()} == {"CARD_NOT_APPROVED"}
    assert vendor.executor.cancelled == []
    approve(gateway, "doomed")
    eventually(lambda: vendor.executor.cancelled == [task_id])


@pytest.mark.parametrize(
    ("body", "headers", "status", "code"),
    [
        (b"{", {}, 200, -32700),
        (b"[]", {}, 200, -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":"a","id":"b"}}', {}, 200, -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"Nothing"}', {}, 200, -32601),
        (b'{"jsonrpc":"2.0","id":1,"method":"GetTask","params":[]}', {}, 200, -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"ListTasks"}', {"A2A-Version": ""}, 200, -32009),
        (b'{"jsonrpc":"2.0","id":1,"method":"ListTasks"}', {"A2A-Version": "2.0"}, 200, -32009),
        (b"{}", {"Content-Type": "text/plain"}, 200, -32005),
        (b"[" * 1000, {}, 413, -32000),
        (b" " * (4 * 1024 * 1024 + 1), {}, 413, -32000),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_bad_requests(alice, body, headers, status, code):
    response = alice.http.post(
        alice.path, content=body, headers=alice.headers | {"Content-Type": "application/json"} | headers
    )
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, "application/a2a+json"),
        ({"Content-Type": "application/a2a+json"}, "application/a2a+json"),
        ({"Content-Type": "application/json", "Accept": "application/a2a+json, */*"}, "application/a2a+json"),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, "application/json"),
        ({"Accept": "application/json"}, "application/json"),
    ],
)
def test_http_json_has_a2as_media_type_unless_the_client_knows_only_plain_json(alice, headers, expected):
    answers = [alice.http.get(alice.path + path, headers=alice.headers | headers) for path in ("/tasks", "/tasks/none")]
    assert [(each.status_code, each.headers["content-type"]) for each in answers] == [(200, expected), (404, expected)]
    over_jsonrpc = alice.http.post(alice.path, content=b"{}", headers=alice.headers | headers)
    assert over_jsonrpc.headers["content-type"] == "application/json"


def test_cards_point_at_the_broker_and_show_strangers_nothing_of_the_vendor(gateway, vendor, alice):
    path = f"{alice.path}/.well-known/agent-card.json"
    public = alice.http.get(path, headers={"Host": "evil.example"})
    own = alice.http.get(path, headers=alice.headers)
    assert (public.json()["name"], public.json()["skills"]) == ("travel", [])
    assert public.json()["url"] == gateway.url + alice.path
    assert (own.json()["name"], [skill["id"] for skill in own.json()["skills"]]) == ("Travel", ["search_flights"])
    assert own.json()["capabilities"]["pushNotifications"] is False
    assert vendor.url not in public.text + own.text
    assert alice.http.get(path, headers=alice.headers | {"If-None-Match": own.headers["ETag"]}).status_code == 304
    assert alice.http.get(path, headers=Client(gateway, workload="search").headers).status_code == 403
