"""The official client, the gateway over TLS, and one server each over stdio and HTTP."""

import asyncio
import json
import os
import uuid
from contextlib import asynccontextmanager

import pytest
from mcp import MCPError

from broker.audit.events import Filter
from tests.mcp_gateway.support import DESK, Gated, data, desk_over_http, error_of, eventually, names, policy, refusal
from tests.support.fleet import PATIENCE_SECONDS, cli, echo, merged, refused
from tests.support.idp import IdentityProvider

SECRETS = {"DESK_KEY": "desk-key-0123", "WEB_TOKEN": "web-token-4567", "OTHER_KEY": "other-key-89"}
RESOURCE = "https://localhost/mcp"
TOOLS = {
    "echo": {"mcp": "desk", "args": {"text": {"max_length": 10}}},
    "note": {"mcp": "desk", "tier": "write", "inject": {"author": "user.id"}},
    "note_again": {"mcp": {"server": "desk", "tool": "note"}, "tier": "write", "repeatable": True},
    "erase": {"mcp": "desk", "tier": "destructive", "args": {"text": {}}},
    "mail": {"mcp": "desk", "tier": "external", "args": {"text": {}}},
    "inspect": {"mcp": "desk"},
    "misbehave": {"mcp": "desk"},
    "misbehave_with_effect": {"mcp": {"server": "desk", "tool": "misbehave"}, "tier": "write"},
    "reply": {"mcp": "desk", "redact": ["card"]},
    "count": {"mcp": "desk"},
    "web_echo": {"mcp": {"server": "web", "tool": "echo"}},
    "web_inspect": {"mcp": {"server": "web", "tool": "inspect"}},
    "work": {"mcp": "desk", "tier": "write"},
    "web_work": {"mcp": {"server": "web", "tool": "work"}, "tier": "write"},
    "read_work": {"mcp": {"server": "desk", "tool": "work"}, "redact": ["card"]},
    "local": {},
}


@pytest.fixture(scope="module")
def idp():
    with IdentityProvider() as idp:
        yield idp


@pytest.fixture(scope="module")
def gated(tmp_path_factory, idp):
    with desk_over_http() as port:
        servers = {
            "desk": {"command": DESK, "env": {"MODE": "test"}, "secrets": {"KEY": {"env": "DESK_KEY"}}},
            "web": {
                "url": f"http://127.0.0.1:{port}/mcp",
                "allow_loopback": True,
                "credential": {"bearer_env": "WEB_TOKEN"},
            },
        }
        more = {
            "breaker": {"failures": 3},
            "roles": {
                "guest": {"tools": ["echo"], "agents": ["assistant"]},
                "staff": {"agents": ["assistant", "helper"]},
            },
            "agents": {"assistant": {"delegates_to": ["helper"]}, "helper": {"tools": ["echo", "note", "local"]}},
        }
        more["roles"]["guest"]["agents"].append("outsider")
        more["agents"]["outsider"] = {
            "entry": True,
            "tools": ["echo"],
            "identity": {"issuer": idp.url, "subject": "ci"},
        }
        issuers = {"workloads": [{"issuer": idp.url, "audience": RESOURCE}]}
        with Gated(
            tmp_path_factory.mktemp("calls"),
            merged(policy(servers, TOOLS), more),
            os.environ | SECRETS,
            issuers=issuers,
        ) as gated:
            gated.approve("desk", "web")
            yield gated


async def runs(client, tool, inspect="inspect"):
    return data(await client.call_tool(inspect))["runs"].get(tool, 0)


@asynccontextmanager
async def working(client, tool):
    """Gives a call that is under way at its server, its arguments, and its first progress."""
    args, heard = {"text": uuid.uuid4().hex}, asyncio.Queue()

    async def hear(progress, total, message):
        heard.put_nowait((progress, total, message))

    async with asyncio.timeout(PATIENCE_SECONDS):
        call = asyncio.create_task(client.call_tool(tool, args, progress_callback=hear))
        yield call, args, await heard.get()


@pytest.mark.parametrize(
    ("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25"), ("legacy", "2025-06-18")]
)
async def test_each_revision_lists_calls_and_is_told_to_wait_for_a_person(gated, mode, revision, monkeypatch):
    monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", revision)
    async with gated.client(mode) as client:
        assert client.session.protocol_version == revision
        assert await names(client) == TOOLS.keys() - {"local"}
        assert data(await client.call_tool("echo", {"text": "hi"})) == {"text": "hi"}
        # The server refuses this one unless the argument is also in a header.
        assert data(await client.call_tool("web_echo", {"region": "Zürich"})) == {"region": "Zürich"}
        before = await runs(client, "erase")
        pending = refusal(await client.call_tool("erase", {"text": "a"}))
        assert (pending["error"], await runs(client, "erase")) == ("approval_required", before)
        gated.manager.approve(pending["approval_id"])
        assert data(await client.call_tool("erase", {"text": "a"})) == {"text": "a"}


async def test_a_caller_sees_and_calls_only_what_its_grant_allows(gated):
    async with gated.client(roles=["guest"]) as client:
        listed = await client.list_tools()
        assert ([tool.name for tool in listed.tools], listed.cache_scope) == (["echo"], "private")
        for tool in ("inspect", "unlisted", "local", "nothing"):
            assert refusal(await client.call_tool(tool)) == {"error": "tool_not_allowed"}


async def test_hints_come_from_the_policy_and_injected_arguments_from_the_grant(gated):
    async with gated.client(user="alice") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert (tools["erase"].annotations.read_only_hint, tools["erase"].annotations.destructive_hint) == (False, True)
        assert list(tools["note"].input_schema["properties"]) == ["text"]
        assert data(await client.call_tool("note", {"text": "a"})) == {"text": "a", "author": "alice"}
        assert await error_of(client, "note", text="a", author="bob") == "argument_not_allowed"


async def test_arguments_meet_the_policy_and_the_servers_own_schema(gated):
    async with gated.client() as client:
        before = await runs(client, "echo")
        assert await error_of(client, "echo", text="far too long a text") == "argument_not_allowed"
        assert await error_of(client, "echo", text="a", region=5) == "invalid_arguments"
        assert await error_of(client, "echo", text="a", unknown=1) == "invalid_arguments"
        assert await error_of(client, "echo", text=json.loads("[" * 100 + "]" * 100)) == "too_large"
        assert await runs(client, "echo") == before


async def test_an_approvers_edit_is_what_runs_if_the_server_could_take_it(gated):
    async with gated.client() as client:
        gated.manager.edit(refusal(await client.call_tool("erase", {"text": "all"}))["approval_id"], {"text": "one"})
        assert data(await client.call_tool("erase", {"text": "all"})) == {"text": "one"}
        gated.manager.edit(refusal(await client.call_tool("erase", {"text": "b"}))["approval_id"], {"text": 5})
        assert await error_of(client, "erase", text="b") == "invalid_arguments"


async def test_a_result_is_untrusted_so_the_next_way_out_asks(gated):
    async with gated.client() as client:
        assert data(await client.call_tool("mail", {"text": "first"}))
        assert await error_of(client, "mail", text="second") == "approval_required"


async def test_a_grant_has_one_budget_and_one_trace_through_gate_and_gateway(gated):
    root = gated.start(["staff"], agent="assistant")
    job, gate = gated.child(root, "helper", tools=["echo", "local"], budget={"tool_calls": 2})
    gate.call("local", {}, echo)
    async with gated.client(agent="helper", Broker_Grant=job.grant) as client:
        assert await names(client) == {"echo"}
        assert data(await client.call_tool("echo", {"text": "a"}))
        assert await error_of(client, "echo", text="b") == "budget_exceeded"
    with refused("budget_exceeded"):
        gate.call("local", {}, echo)
    assert root.status().labels == {"untrusted"}
    async with gated.client(Broker_Grant=job.grant) as thief:
        assert await error_of(thief, "echo", text="a") == "wrong_holder"
    async with gated.client(Broker_Grant=root.grant) as client:
        assert data(await client.call_tool("web_inspect"))["meta"]["traceparent"].split("-")[1] == root.trace_id
    shown = cli("audit", "show", root.trace_id, "--dir", gated.folder, "--json").stdout
    assert '"server": "desk"' in shown and "result_bytes" in shown


async def test_a_standing_task_joins_the_trace_that_its_first_call_names(gated):
    trace_id = "4b" * 16
    async with gated.client(user="traced") as client:
        answer = await client.call_tool("web_inspect", meta={"traceparent": f"00-{trace_id}-{'1' * 16}-01"})
    assert data(answer)["meta"]["traceparent"].split("-")[1] == trace_id


async def test_an_auditor_replays_the_calls_from_evidence(gated):
    async with gated.client(user="audited") as client:
        for _ in range(2):
            await client.call_tool("note", {"text": "once"})
        await client.call_tool("echo", {"text": "far too long a text"})
        await client.call_tool("misbehave_with_effect", {"how": "error"})
        gated.manager.edit(refusal(await client.call_tool("erase", {"text": "all"}))["approval_id"], {"text": "one"})
        await client.call_tool("erase", {"text": "all"})
    once = dict.fromkeys(["task_started", "call_replayed", "refused", "approval_requested", "approval_decided"], 1)
    assert gated.replayed("audited") == once | {"call_authorized": 3, "call_reported": 3}


async def test_a_side_effect_happens_once_unless_it_is_repeatable_or_has_a_new_id(gated):
    async with gated.client() as client:
        before = await runs(client, "note")
        first, second = [await client.call_tool("note", {"text": "pay"}) for _ in range(2)]
        assert (data(second), await runs(client, "note")) == (data(first), before + 1)
        assert "was not made again" in second.content[0].text
        for call_id in ("a", "b", "b"):
            await client.call_tool("note", {"text": "pay"}, meta={"a2a-trust-broker/callId": call_id})
        for _ in range(2):
            await client.call_tool("note_again", {"text": "pay"})
        assert await runs(client, "note") == before + 5


async def test_a_stdio_server_gets_only_its_own_secrets_and_cannot_show_them(gated):
    async with gated.client() as client:
        seen = data(await client.call_tool("inspect"))
    assert (seen["env"]["MODE"], seen["env"]["KEY"], seen["folder"]) == ("test", "[redacted]", [])
    assert not SECRETS.keys() & seen["env"].keys()


async def test_an_http_server_gets_its_own_token_and_none_of_the_callers(gated):
    async with gated.client(Cookie="a=b") as client:
        result = await client.call_tool("web_inspect", meta={"private": "x"})
    seen = data(result)
    assert seen["headers"]["authorization"] == "Bearer [redacted]"
    assert not {"broker-user-token", "broker-grant", "cookie"} & seen["headers"].keys()
    assert "private" not in seen["meta"] and seen["meta"]["io.modelcontextprotocol/clientCapabilities"] == {}
    assert "desk" not in json.dumps(result.meta)


async def test_results_are_validated_capped_and_redacted(gated):
    text = {"type": "text", "text": '{"card": "4111-1111", "n": 1}', "_meta": {"ui": "x"}}
    async with gated.client(tenant="results") as client:
        result = await client.call_tool("reply", {"result": {"content": [text], "structuredContent": {"card": 7}}})
        assert (data(result), result.structured_content) == ({"card": "[redacted]", "n": 1}, {"card": "[redacted]"})
        assert result.content[0].meta is None
        fits = {"content": [], "structuredContent": {"n": 1, "more": 2}}
        assert (await client.call_tool("count", {"result": fits})).structured_content == {"n": 1, "more": 2}
        assert await error_of(client, "count", result=fits | {"structuredContent": {"n": "1"}}) == "invalid_result"
        assert await error_of(client, "count", result={"content": []}) == "invalid_result"
        assert await error_of(client, "misbehave", how="flood") == "invalid_result"
        assert await error_of(client, "echo", text="a") == "breaker_open"


async def test_a_servers_own_errors_reach_the_model_and_leave_its_breaker_closed(gated):
    async with gated.client() as client:
        for _ in range(4):
            result = await client.call_tool("misbehave", {"how": "error"})
            assert (result.is_error, result.content[0].text) == (True, "no such customer")
        await client.call_tool("misbehave_with_effect", {"how": "error"})
        assert await error_of(client, "misbehave_with_effect", how="error") == "outcome_unknown"


async def test_sampling_and_roots_are_refused_and_a_bare_retry_is_followed(gated):
    async with gated.client() as client:
        assert await error_of(client, "misbehave", how="sample") == "input_required"
        assert data(await client.call_tool("misbehave", {"how": "ask again"})) == "half done"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(("tool", "message"), [("work", "Using [redacted]<U+001B>"), ("read_work", None)])
async def test_progress_is_relayed_and_its_text_only_where_it_can_be_screened(gated, mode, tool, message):
    async with gated.client(mode) as client, working(client, tool) as (call, args, progress):
        assert progress == (1, 2, message)
        await client.call_tool("read_work", args)
        assert data(await call) == args


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("server", ["", "web_"])
async def test_a_cancelled_side_effect_is_cancelled_at_its_server_and_has_no_known_outcome(gated, mode, server):
    user = uuid.uuid4().hex
    async with gated.client(mode, user=user) as client, working(client, f"{server}work") as (call, args, _):
        before = await runs(client, "cancelled", f"{server}inspect")
        call.cancel()
        await eventually(lambda: runs(client, "cancelled", f"{server}inspect"), lambda now: now == before + 1)
        assert await error_of(client, f"{server}work", **args) == "outcome_unknown"
    with gated.operator as operator:
        assert len(operator.audit.search(Filter(user=user, outcome="cancelled")).events) == 1
    if server and mode == "auto":
        assert gated.replayed(user)


async def test_a_cancelled_read_may_be_made_again(gated):
    async with gated.client() as client, working(client, "read_work") as (call, args, _):
        before = await runs(client, "cancelled")
        call.cancel()
        await eventually(lambda: runs(client, "cancelled"), lambda now: now > before)
        assert data(await client.call_tool("read_work", args)) == args


async def test_an_older_clients_call_outlives_its_connection_and_other_clients_cancellations(gated):
    args = {"text": uuid.uuid4().hex}
    params = {"name": "work", "arguments": args, "_meta": {"progressToken": 1}}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    async with gated.http(user="older", Mcp_Session_Id="mine") as http, gated.client(user="older") as client:
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        async with http.stream("POST", gated.url, json=call) as stream:
            assert stream.headers["content-type"] == "text/event-stream"
        for other in (gated.http(user="older", Mcp_Session_Id="theirs"), gated.http("helper", Mcp_Session_Id="mine")):
            async with other:
                assert (await other.post(gated.url, json=cancel)).status_code == 202
        await client.call_tool("read_work", args)
        await eventually(lambda: client.call_tool("work", args), lambda result: not result.is_error)


async def test_resources_and_prompts_are_off(gated):
    async with gated.client() as client:
        assert ((await client.list_resources()).resources, (await client.list_prompts()).prompts) == ([], [])
        with pytest.raises(MCPError, match="tool_not_allowed"):
            await client.read_resource("file:///a")
        with pytest.raises(MCPError, match="tool_not_allowed"):
            await client.get_prompt("echo")


async def test_only_a_token_for_this_broker_gets_in(gated):
    issuer = gated.workspace.issuer
    for authorization in (
        "",
        "Bearer x",
        f"Bearer {gated.user('alice')}",
        f"Bearer {issuer.person_token('a', [], '42')}",
    ):
        async with gated.http(Authorization=authorization) as http:
            answer = await http.post(gated.url, json={})
            assert answer.status_code == 401
            assert ('error="invalid_token"' in answer.headers["www-authenticate"]) == bool(authorization)
            metadata = await http.get(answer.headers["www-authenticate"].split('"')[1])
            assert metadata.json()["resource"] == gated.url
    async with gated.http(Origin="https://page.example") as http:
        assert (await http.post(gated.url, json={})).status_code == 403


async def test_the_metadata_names_an_issuer_whose_tokens_count_only_if_they_are_for_the_gateway(gated, idp):
    async with gated.http(Authorization=f"Bearer {idp.token(sub='ci', aud='https://localhost/other')}") as http:
        answer = await http.post(gated.url, json={})
        assert (answer.status_code, "audience" in answer.text) == (401, True)
        metadata = await http.get(answer.headers["www-authenticate"].split('"')[1])
        assert metadata.json()["authorization_servers"] == [idp.url]
    async with gated.client(roles=["guest"], Authorization=f"Bearer {idp.token(sub='ci', aud=RESOURCE)}") as client:
        assert await names(client) == {"echo"}


@pytest.mark.parametrize("revision", ["2025-06-18", "2026-07-28"])
async def test_requests_that_are_too_large_too_deep_or_in_a_batch_are_turned_away(gated, revision):
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "mail"}})
    async with gated.http(Mcp_Protocol_Version=revision, Content_Type="application/json") as http:
        for body, status in ((f"[{call}]", 400), ("[" * 100_000, 400), (call + " " * 2**22, 413)):
            assert (await http.post(gated.url, content=body)).status_code == status
    assert gated.logged_errors() == []


@pytest.mark.parametrize(
    ("headers", "changes", "status", "code"),
    [
        ({"Mcp_Name": "inspect"}, {}, 400, -32020),
        ({"Mcp_Method": ""}, {}, 400, -32020),
        ({"Mcp_Protocol_Version": "2025-99-99"}, {}, 400, -32020),
        ({"Mcp_Method": "tools/bless"}, {"method": "tools/bless"}, 404, -32601),
        ({}, {"params": {"name": "echo"}}, 400, -32602),
        ({}, {"id": None}, 400, -32600),
        ({}, {"jsonrpc": "1.0"}, 400, -32600),
        ({"Accept": "text/html"}, {}, 406, -32600),
        ({"Content_Type": "text/plain"}, {}, 415, -32600),
        ({"Accept": "application/json"}, {}, 200, None),
    ],
)
async def test_a_request_gets_the_status_and_code_that_the_transport_prescribes(gated, headers, changes, status, code):
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "_meta": meta}}
    right = {"Mcp_Protocol_Version": "2026-07-28", "Mcp_Method": "tools/call", "Mcp_Name": "echo"}
    async with gated.http(**right | headers) as http:
        answer = await http.post(gated.url, json=body | changes)
    assert (answer.status_code, answer.json().get("error", {}).get("code")) == (status, code)


async def test_an_older_client_is_judged_by_its_body_and_not_its_headers(gated):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "inspect"}}
    async with gated.http(roles=["guest"], Mcp_Name="echo", Mcp_Protocol_Version="2025-06-18") as http:
        assert "tool_not_allowed" in (await http.post(gated.url, json=body)).text
