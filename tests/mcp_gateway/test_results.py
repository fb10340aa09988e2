"""What the policy hides stays hidden in every kind of block, and a result stays one that clients can read."""

import asyncio
import base64
import json

import pytest
from mcp import types

from broker.mcp import progress
from broker.mcp.results import checked
from broker.policy import policy_from_document
from tests.mcp_gateway.support import policy

SSN, KEY = "078-05-1120", "key-of-the-server"
RECORD = json.dumps({"name": "Zoë", "ssn": SSN, "note": f"{SSN} by {KEY}"}, ensure_ascii=False)
MASKED = RECORD.replace(SSN, "[redacted]").replace(KEY, "[redacted]")


def shown(answer, secrets=(KEY,)):
    tool = policy_from_document(json.dumps(policy({}, {"a": {"redact": ["ssn"]}})).encode()).tools["a"]
    result = checked(tool, None, answer, list(secrets))
    assert json.loads(result.text) == result.value
    return result.value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("media_type", [{"mimeType": "application/json"}, {"mimeType": "application/octet-stream"}, {}])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes, base64.urlsafe_b64encode])
def test_a_file_is_searched_wherever_it_comes(encoding, media_type, encode):
    def answer(text, encode):
        encoded = encode(f"{text}\r\n{text}???>>>".encode(encoding)).decode()
        file = {"uri": "file:///a", "blob": encoded} | media_type
        blocks = [{"type": "resource", "resource": file}, {"type": "image", "mimeType": "image/svg", "data": encoded}]
        messages = [{"role": "user", "content": blocks[0]}]
        return {"content": blocks, "structuredContent": {"content": blocks}, "contents": [file], "messages": messages}

    assert shown(answer(RECORD, encode)) == answer(MASKED, base64.b64encode)


@pytest.mark.parametrize("rest", ["", "x", "==xyz"])
def test_a_file_that_was_encoded_piece_by_piece_is_searched(rest):
    blob = "".join(base64.b64encode(piece.encode()).decode() for piece in ("a", f" {KEY} ", "b")) + rest
    [file] = shown({"contents": [{"uri": "file:///a", "blob": blob}]})["contents"]
    assert base64.b64decode(file["blob"]).startswith(b"a [redacted] b")


@pytest.mark.parametrize("blob", [base64.b64encode(bytes(range(256))).decode(), "not base64: é", "A", ""])
def test_a_file_with_nothing_to_hide_is_left_as_it_is(blob):
    answer = {"contents": [{"uri": "file:///a", "blob": blob}]}
    assert shown(answer) == answer


def test_a_value_found_in_one_block_is_hidden_in_the_others():
    file = {"uri": "file:///a.csv", "blob": base64.b64encode(f"Ann,{SSN}".encode()).decode()}
    answer = shown({"content": [{"type": "resource", "resource": file}], "structuredContent": {"ssn": SSN}})
    assert base64.b64decode(answer["content"][0]["resource"]["blob"]) == b"Ann,[redacted]"


def test_a_hidden_value_that_is_a_word_of_the_protocol_does_not_break_the_result():
    link = {"type": "resource_link", "uri": "a:b", "name": "content", "annotations": {"audience": ["assistant"]}}
    answer = shown({"content": [link], "structuredContent": {"ssn": ["content", "resource", "assistant"]}})
    assert types.CallToolResult.model_validate(answer).content[0].name == "[redacted]"


def test_half_an_escaped_pair_in_json_text_stays_escaped():
    answer = shown({"content": [{"type": "text", "text": '{"ssn": 1, "cut": "é\\ud83d"}'}]})
    assert answer["content"][0]["text"] == '{"ssn": "[redacted]", "cut": "é\\ud83d"}'


async def test_a_flood_of_progress_waits_for_no_client_and_only_the_newest_that_rose_goes_on():
    sent = asyncio.Queue(1)

    async def send(progress, total, message):
        await sent.put(progress)

    with progress.paced(send) as report:
        for step in [*range(1000), 5]:
            await report(step, None, None)
        assert await sent.get() == 999
        await report(1000, None, None)
    await report(1001, None, None)
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
    assert sent.empty()


def test_a_column_is_hidden_in_text_and_in_a_file_but_a_picture_is_no_table():
    def answer(ssn):
        table = f"name,ssn\r\nZoë,{ssn}\r\n"
        files = [table.encode("utf-8-sig"), table.encode("cp1252"), table.encode("utf-16"), b"\x89PNG\0,ssn=\xff"]
        contents = [{"uri": "file:///a", "blob": base64.b64encode(each).decode()} for each in files]
        return {"content": [{"type": "text", "text": table}], "contents": contents}

    assert shown(answer(7)) == answer("[redacted]")
