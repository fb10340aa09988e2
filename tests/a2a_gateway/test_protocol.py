import json

import pytest
from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as old
from a2a.types import StreamResponse
from google.protobuf.json_format import MessageToDict, ParseDict

from broker.core import strictjson
from broker.protocol import handoff, legacy, messages, protobuf
from broker.protocol.messages import Malformed, checked, checked_request

PARTS = [
    {"text": "", "metadata": {"a": "b"}},
    {"data": {"a": ["b"]}},
    {"data": ["not", "an object"]},
    {"raw": "aGk=", "mediaType": "text/plain", "filename": "a.txt"},
    {"url": "https://files.example/a"},
]
MESSAGE = {"messageId": "m", "role": "ROLE_AGENT", "parts": PARTS, "taskId": "t", "referenceTaskIds": ["r"]}
STATUS = {"state": messages.INPUT_REQUIRED, "message": MESSAGE, "timestamp": "2026-01-02T03:04:05Z"}
ARTIFACT = {"artifactId": "a", "name": "n", "parts": PARTS}
EVENTS = [
    {"message": MESSAGE},
    {"task": {"id": "t", "contextId": "c", "status": STATUS, "artifacts": [ARTIFACT], "history": [MESSAGE]}},
    {"statusUpdate": {"taskId": "t", "contextId": "c", "status": STATUS}},
    {"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": ARTIFACT, "append": True}},
]


@pytest.mark.parametrize("event", EVENTS, ids=lambda event: next(iter(event)))
def test_translation_agrees_with_the_sdk_both_ways(event):
    theirs = conversions.to_compat_stream_response(ParseDict(event, StreamResponse())).result
    read = legacy.read_result(messages.STREAM, theirs.model_dump(mode="json", by_alias=True))
    assert ParseDict(checked("StreamResponse", read), StreamResponse()) == ParseDict(event, StreamResponse())
    ours = old.SendStreamingMessageSuccessResponse(result=legacy.write_result(messages.STREAM, event))
    assert MessageToDict(conversions.to_core_stream_response(ours)) == event


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("raw", ["+//++w==", "+//++w", "-__--w==", "-__--w"])
def test_files_reach_protobuf_in_the_alphabet_that_it_decodes(raw):
    def answers(raw):
        parts = [{"raw": raw, "metadata": {"raw": "+/"}}, {"data": {"parts": [{"raw": "+/"}]}}]
        text = json.dumps(EVENTS).replace(json.dumps(PARTS), json.dumps(parts))
        events = [("StreamResponse", event) for event in json.loads(text)]
        request = {"message": MESSAGE | {"parts": parts}}
        return [*events, ("ListTasksResponse", {"tasks": [events[1][1]["task"]]}), ("SendMessageRequest", request)]

    for (kind, given), (_, standard) in zip(answers(raw), answers("+//++w=="), strict=True):
        message = checked(kind, given)
        assert protobuf.from_bytes(kind, protobuf.to_bytes(kind, message)) == standard
        assert message == standard  # the caller may still store it, or send it as JSON


def test_an_interrupted_state_ends_an_old_clients_stream():
    assert legacy.write_result(messages.STREAM, EVENTS[2])["final"] is True


def test_numbers_stay_exact():
    request = {"message": {**MESSAGE, "parts": [{"data": {"n": 5, "big": 2**53 + 1}}]}}
    back = checked_request(messages.SEND, legacy.read_request(legacy.write_request(request)))
    assert json.dumps(back["message"]["parts"]) == '[{"data": {"n": 5, "big": 9007199254740993}}]'


def test_every_spelling_that_protojson_allows_comes_out_as_one():
    message = {"message_id": "m", "role": 1, "task_id": "", "contextId": None, "parts": [{"raw": "-_8"}], "x": 1}
    assert checked_request(messages.SEND, {"message": message, "configuration": {"history_length": "3"}}) == {
        "message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"raw": "+/8="}]},
        "configuration": {"historyLength": 3},
    }


@pytest.mark.parametrize("written", ["2026-01-02T03:04:05", "2026-01-02 05:04:05+02:00", "2026-01-02T03:04:05Z"])
def test_times_become_rfc_3339(written):
    assert checked("TaskStatus", {"timestamp": written}) == {"timestamp": "2026-01-02T03:04:05Z"}


@pytest.mark.parametrize(
    ("written", "passed"),
    [
        ("2026-01-01T24:00:00Z", "2026-01-02T00:00:00Z"),
        ("2026-W01-5T03:04:05,5Z", "2026-01-02T03:04:05.500000Z"),
        ("2026-01-02T03:04:05.123456789Z", "2026-01-02T03:04:05.123456789Z"),
    ],
)
def test_a_time_in_utc_is_passed_as_written_only_if_it_is_rfc_3339(written, passed):
    assert checked("TaskStatus", {"timestamp": written}) == {"timestamp": passed}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"task_id": "other"}, "taskId is also given as task_id"),
        ({"parts": [{"text": "a", "url": "https://a.example"}]}, "exactly one of"),
        ({"parts": [{}]}, "exactly one of"),
        ({"parts": []}, "parts is required"),
        ({"parts": [{"raw": "no base64!"}]}, "message.parts.raw: expected base64"),
        ({"role": "user"}, "expected one of"),
        ({"role": True}, "expected one of"),
        ({"taskId": "a\nb"}, "printable"),
        ({"metadata": []}, "expected an object"),
    ],
)
def test_ambiguous_or_mistyped_requests_are_refused(change, complaint):
    with pytest.raises(Malformed, match=complaint):
        checked_request(messages.SEND, {"message": MESSAGE | change})


@pytest.mark.parametrize(
    ("raw", "code"),
    [
        (b'{"a": {"b": 1, "\\u0062": 2}}', "duplicate_key"),
        (b"[NaN]", "non_finite"),
        (b"[1e999]", "non_finite"),
        (b"[" + b"9" * 5000 + b"]", "non_finite"),
        (b'["\\ud800"]', "malformed"),
        (b'["\xff"]', "malformed"),
        (b"", "malformed"),
        (b"[" * 5000, "too_large"),
        (("[" * 100).encode("utf-16"), "too_large"),
        (b" " * 10_001, "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_that_parsers_disagree_on_is_refused(raw, code):
    with pytest.raises(strictjson.BadJson) as error:
        strictjson.parse(raw, 10_000)
    assert error.value.code == code


FILES = [{"raw": "aGk=", "filename": "a.txt"}, {"url": "https://docs.acme.example/a"}, {"raw": ""}, {"raw": "AAEC"}]


@pytest.mark.parametrize(
    ("more", "key"),
    [
        ([], "a2a:0b31d99500aa8478a107897c3e718909"),
        ([*FILES, {"data": {"to": "Oslo"}}], "a2a:cc503d3f12b51d88d357be71e7348b78"),
    ],
)
def test_a_message_has_the_key_that_the_first_release_stored(more, key):
    """Or a retry that spans an upgrade would be sent, and paid for, twice."""
    message = {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": "go"}, *more]}
    content = handoff.content_of({"message": message})
    assert handoff.retry_key(message, content, content.as_text(), None) == key
