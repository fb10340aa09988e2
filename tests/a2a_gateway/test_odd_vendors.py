"""Vendors that no SDK would make: their answers are scripted."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from broker.core.reasons import Refusal
from broker.protocol import messages
from broker.protocol.faults import Fault, as_fault
from broker.service import relay, task_lists
from broker.service.gateway import Call, Gateway
from broker.service.standing import Caller
from tests.support.fleet import Embedded
from tests.support.remote import TOKEN, approve, assert_replays, eventually, policy_for


def task(state="COMPLETED", id="t", context="c", **more):
    return {"id": id, "contextId": context, "status": {"state": f"TASK_STATE_{state}"}, **more}


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        interface = {"url": self.server.url, "protocolBinding": "JSONRPC", "tenant": "acme"}
        interface["protocolVersion"] = self.server.version
        self.answer({"name": "Odd", "supportedInterfaces": [interface], "capabilities": self.server.capabilities})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        result = self.server.answers[request["method"]]
        if callable(result):
            result = result()
        if isinstance(result, int):
            return self.send_error(result)
        if isinstance(result, list):
            return self.answer(
                b"".join(b"data: %s\n\n" % json.dumps({"result": each}).encode() for each in result),
                "text/event-stream",
            )
        return self.answer(result if isinstance(result, bytes) else {"result": result})

    def answer(self, body, content_type="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def odd(tmp_path, monkeypatch, request):
    monkeypatch.setenv("TRAVEL_TOKEN", TOKEN)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Scripted)
    server.url, server.requests, server.version = f"http://127.0.0.1:{server.server_port}", [], "1.0"
    server.capabilities = getattr(request, "param", {"streaming": True})
    server.answers = {messages.GET: task(), messages.CANCEL: task("CANCELED")}
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    policy = policy_for(SimpleNamespace(card_url=server.url))
    policy["agents"]["rival"] = policy["agents"]["travel"]
    policy["agents"]["orchestrator"]["delegates_to"].append("rival")
    policy["roles"]["employee"]["agents"].append("rival")
    with Embedded(tmp_path, policy) as hub:
        approve(hub)

        async def ask(method, user, agent, members):
            message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "go"}], **members}
            params = {"message": message} if method in (messages.SEND, messages.STREAM) else members
            if params.get("message", {}).pop("at_once", False):
                params["configuration"] = {"returnImmediately": True}
            caller = Caller("orchestrator", user_token=hub.user(user, ["employee"], "42"))
            gateway, call = Gateway(hub.engine.service), Call(caller, agent, method, params)
            seen = []
            try:
                if not messages.METHODS[method].streams:
                    return await gateway.call(call)
                async for event in gateway.events(call):
                    seen.append(event)
            except (Refusal, Fault) as error:
                server.told = as_fault(error).message
                return [*seen, as_fault(error).reason] if seen else as_fault(error).reason
            return seen

        server.ask = lambda method=messages.SEND, user="alice", agent="travel", **members: hub.run(
            ask(method, user, agent, members)
        )
        server.clock, server.hub = hub.clock, hub
        yield server
        assert_replays(hub)
    server.shutdown()
    server.server_close()


def test_one_callers_task_is_never_shown_to_another(odd):
    odd.answers[messages.SEND] = {"task": task()}
    assert odd.ask() == {"task": task()}
    assert odd.ask(user="bob") == "INVALID_RESULT"
    assert odd.requests[0]["params"]["tenant"] == "acme"


def test_a_vendor_never_gets_one_message_id_from_two_callers(odd):
    odd.answers[messages.SEND] = {"message": {"messageId": "r", "role": "ROLE_AGENT", "parts": [{"text": "done"}]}}
    for user, message_id, text in [("alice", "m", "a"), ("bob", "m", "a"), ("eve", " M", "a"), ("alice", "m", "b")]:
        assert odd.ask(user=user, messageId=message_id, parts=[{"text": text}]) == odd.answers[messages.SEND]
    first, bobs, eves, again = (request["params"]["message"]["messageId"] for request in odd.requests)
    assert (first, again) == ("m", "m")
    assert len({"m", bobs.strip().lower(), eves.strip().lower()}) == 3


def test_the_same_message_to_another_agent_is_no_retry(odd):
    approve(odd.hub, "rival")
    for agent in ("travel", "rival"):
        odd.answers[messages.SEND] = {"message": {"messageId": "r", "role": "ROLE_AGENT", "parts": [{"text": agent}]}}
        assert odd.ask(agent=agent) == odd.answers[messages.SEND]
    odd.answers[messages.SEND] = task()  # no retry asks for it
    assert [odd.ask(agent=agent)["message"]["parts"][0]["text"] for agent in ("travel", "rival")] == ["travel", "rival"]


@pytest.mark.parametrize(("minutes_later", "sent"), [(2, 2), (11, 3)])
def test_a_retry_is_not_sent_again_because_the_standing_task_was_renewed(odd, minutes_later, sent):
    odd.answers[messages.SEND] = {"task": task(id="opens the standing task")}
    odd.ask(messageId="first")
    odd.clock.advance(29 * 60)
    odd.answers[messages.SEND] = {"task": task()}
    assert odd.ask() == {"task": task()}
    odd.clock.advance(minutes_later * 60)
    assert odd.ask() == {"task": task()}
    assert [request["method"] for request in odd.requests].count(messages.SEND) == sent


def test_the_longest_ids_have_owners_too(odd):
    name = "語" * messages.MAX_ID_CHARS
    odd.answers[messages.SEND] = {"task": task(id=name, context=name)}
    assert odd.ask(contextId=name, messageId=name) == odd.answers[messages.SEND]
    assert odd.ask(user="bob", contextId=name) == "TASK_NOT_FOUND"
    assert odd.ask(user="bob", referenceTaskIds=[name]) == "TASK_NOT_FOUND"


def test_guessing_the_next_context_gives_no_way_into_it(odd):
    odd.answers[messages.SEND] = {"task": task(id="1", context="next")}
    odd.ask(user="mallory", contextId="next")
    odd.answers[messages.SEND] = {"task": task(id="2", context="next")}
    odd.ask()
    assert odd.ask(user="mallory", contextId="next", messageId="again") == "TASK_NOT_FOUND"


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (b"<html>", "INVALID_AGENT_RESPONSE"),
        (b'{"result": {"task": {"id": "a", "id": "b"}}}', "INVALID_AGENT_RESPONSE"),
        ({"task": task(), "message": {}}, "INVALID_AGENT_RESPONSE"),
        ({"task": task("DANCING")}, "INVALID_AGENT_RESPONSE"),
        (b'{"error": {"code": -32005, "message": "Only PDF"}}', "CONTENT_TYPE_NOT_SUPPORTED"),
        (b" " * (messages.MAX_MESSAGE_BYTES + 1), "PEER_FAILED"),
    ],
    ids=range(6),
)
def test_bad_answers(odd, answer, reason):
    odd.answers[messages.SEND] = answer
    assert odd.ask() == reason


def test_a_task_whose_first_answer_is_refused_is_cancelled(odd):
    odd.answers[messages.SEND] = {"task": task("WORKING", history=[{"parts": [{"url": "https://evil.example"}]}])}
    assert odd.ask() == "INVALID_RESULT"
    eventually(lambda: odd.requests[-1]["method"] == messages.CANCEL)


def test_a_stream_cannot_switch_tasks_or_grow_for_ever(odd):
    odd.answers[messages.STREAM] = [{"task": task("WORKING")}, {"task": task(id="somebody else's")}]
    assert odd.ask(messages.STREAM)[1:] == ["INVALID_RESULT"]
    chunk = {"artifactUpdate": {"taskId": "u", "append": True, "artifact": {"parts": [{"text": "x" * 1_500_000}]}}}
    odd.answers[messages.STREAM] = [{"task": task("WORKING", id="u")}, chunk, chunk, chunk]
    assert odd.ask(messages.STREAM, messageId="again")[3:] == ["INVALID_RESULT"]


@pytest.mark.parametrize("odd", [{}], indirect=True)
def test_an_agent_without_streaming_can_still_be_streamed_from(odd):
    artifact = {"artifactId": "a", "parts": [{"text": "done"}]}
    odd.answers |= {messages.SEND: {"task": task("WORKING")}, messages.GET: task(artifacts=[artifact])}
    first, made, ended = odd.ask(messages.STREAM)
    assert (first, made["artifactUpdate"]["artifact"]) == ({"task": task("WORKING")}, artifact)
    assert ended["statusUpdate"]["status"] == task()["status"]


@pytest.mark.parametrize("append", [True, False])
def test_an_artifacts_other_members_count_towards_the_cap(odd, append):
    artifacts = [{"artifactId": letter * 1_500_000, "parts": []} for letter in "abc"]
    chunks = [{"artifactUpdate": {"taskId": "t", "append": append, "artifact": each}} for each in artifacts]
    odd.answers[messages.STREAM] = [{"task": task("WORKING")}, *chunks]
    assert odd.ask(messages.STREAM)[3:] == ["INVALID_RESULT"]


def test_a_context_that_is_named_late_is_owned_too(odd):
    odd.answers |= {messages.SEND: {"task": task("WORKING", context="")}, messages.GET: task(context="late")}
    odd.ask()
    assert odd.ask(user="mallory", contextId="late") == "TASK_NOT_FOUND"


def test_the_vendors_credential_is_not_passed_on_when_it_is_quoted(odd):
    quoted = {"parts": [{"text": f"no quota for {TOKEN}"}]}
    odd.answers[messages.SEND] = {"task": {"id": "t", "status": {"state": messages.FAILED, "message": quoted}}}
    assert odd.ask()["task"]["status"]["message"]["parts"] == [{"text": "no quota for " + "*" * len(TOKEN)}]


def test_a_new_tasks_stream_begins_with_the_task(odd):
    update = {"statusUpdate": {"taskId": "t", "contextId": "c", "status": task()["status"]}}
    odd.answers[messages.STREAM] = [update]
    assert odd.ask(messages.STREAM) == [{"task": task("SUBMITTED")}, update]


def test_a_subscriber_to_an_old_agent_misses_nothing(odd):
    odd.version = "0.3"
    approve(odd.hub)

    def artifact(name, *texts):
        return {"artifactId": name, "parts": [{"text": text} for text in texts]}

    def chunk(name, text):
        return {"kind": "artifact-update", "taskId": "t", "append": True, "artifact": artifact(name, text)}

    def stream():  # "2" was made after the snapshot, and before this began
        odd.answers["tasks/get"] = task(artifacts=[artifact("a", "1", "2", "3"), artifact("b", "4")])
        return [chunk("a", "3"), chunk("b", "4"), {"kind": "status-update", "taskId": "t", "status": task()["status"]}]

    working = task("WORKING", artifacts=[artifact("a", "1")])
    odd.answers = {"message/send": working, "tasks/get": working, "tasks/resubscribe": stream}
    odd.ask(at_once=True)
    first, *made, last = odd.ask(messages.SUBSCRIBE, id="t")
    assert (first, last["statusUpdate"]["status"]) == ({"task": working}, task()["status"])
    assert [(each["artifactUpdate"]["artifact"], "append" in each["artifactUpdate"]) for each in made] == [
        (artifact("a", "3"), True),
        (artifact("b", "4"), True),
        (artifact("a", "1", "2", "3"), False),
    ]
    assert odd.ask(messages.SUBSCRIBE, id="t") == "UNSUPPORTED_OPERATION"


def test_a_list_neither_waits_for_a_silent_vendor_nor_shows_its_tasks_as_empty(odd, monkeypatch):
    odd.answers[messages.SEND] = {"task": task("WORKING")}
    odd.ask(at_once=True)
    odd.answers[messages.GET] = b'{"error": {"code": -32603}}'
    assert odd.ask(messages.LIST, includeArtifacts=True) == "INTERNAL_ERROR"
    monkeypatch.setattr(task_lists, "REFRESH_SECONDS", 0.05)
    listed = threading.Event()
    odd.answers[messages.GET] = lambda: task("COMPLETED" if listed.wait(5) else "FAILED")
    assert odd.ask(messages.LIST)["tasks"] == [task("WORKING")]
    listed.set()
    odd.answers[messages.GET] = b'{"error": {"code": -32001}}'  # the vendor has thrown it away
    assert [each["artifacts"] for each in odd.ask(messages.LIST, includeArtifacts=True)["tasks"]] == [[]]


def test_the_extended_card_that_every_card_promises_is_served(odd):
    assert odd.ask(messages.EXTENDED_CARD)["name"] == "Odd"
    assert odd.requests == []


def test_a_wait_outlasts_a_rate_limit_and_can_be_taken_up_after_an_outage(odd, monkeypatch):
    monkeypatch.setattr(relay, "LONGEST_POLL_S", 0.001)
    odd.answers |= {messages.SEND: {"task": task("WORKING")}, messages.GET: 503}
    assert odd.ask() == "PEER_FAILED"
    assert "the same messageId" in odd.told
    odd.answers[messages.GET] = iter([task("WORKING"), *[429] * 2 * relay.MAX_FAILED_POLLS, task()]).__next__
    assert odd.ask() == {"task": task()}
    assert [request["method"] for request in odd.requests].count(messages.SEND) == 1


def test_an_artifact_may_have_a_part_for_each_token_and_wrapped_base64(odd):
    parts = [{"text": "a"}] * 12_000
    odd.answers[messages.SEND] = {"task": task(artifacts=[{"parts": [*parts, {"raw": "aGVs\r\nbG8=\n"}]}])}
    assert odd.ask()["task"]["artifacts"] == [{"parts": [*parts, {"raw": "aGVsbG8="}]}]
