"""A server that crashes, hangs or restarts trips its breaker, and comes back."""

import asyncio
import os

import pytest

from tests.mcp_gateway.support import DESK, Gated, data, error_of, eventually, policy
from tests.support.fleet import merged, write_policy

TOOLS = {
    "inspect": {"mcp": "desk"},
    "misbehave": {"mcp": "desk", "tier": "write", "timeout": "1s"},
}
POLICY = policy({"desk": {"command": DESK}}, TOOLS, breaker={"failures": 1, "reset_after": "1h"})


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    with Gated(tmp_path_factory.mktemp("failures"), POLICY) as gated:
        gated.approve("desk")
        yield gated


async def pid(client):
    return data(await client.call_tool("inspect"))["pid"]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.parametrize(
    ("how", "error", "replaced"),
    [("crash", "peer_failed", True), ("hang", "tool_timeout", True), ("dawdle", "tool_timeout", False)],
)
async def test_a_failure_opens_the_breaker_and_the_server_comes_back(gated, how, error, replaced):
    async with gated.client(tenant=how) as client:
        before = await pid(client)
        assert await error_of(client, "misbehave", how=how) == error
        assert await error_of(client, "inspect") == "breaker_open"
        with gated.operator as operator:
            operator.reset_breaker("mcp:desk", tenant=how)
        assert (await pid(client) != before, not is_running(before)) == (replaced, replaced)
        assert await error_of(client, "misbehave", how=how) == "outcome_unknown"


async def test_a_server_that_cannot_start_trips_its_breaker_which_closes_by_itself(gated):
    async with gated.client(tenant="outage") as client:
        before = await pid(client)
        broken = {"mcp_servers": {"desk": {"command": ["/no/such/program"]}}}
        write_policy(gated.workspace.policy_path, merged(POLICY, broken))
        await eventually(lambda: asyncio.to_thread(is_running, before), lambda running: not running)
        assert [await error_of(client, "inspect") for _ in range(2)] == ["peer_failed", "breaker_open"]
        write_policy(gated.workspace.policy_path, merged(POLICY, {"breaker": {"reset_after": "1ms"}}))
        await eventually(lambda: client.call_tool("inspect"), lambda result: not result.is_error)


async def test_the_broker_ends_its_servers_when_it_stops(gated):
    async with gated.client() as client:
        server = await pid(client)
        async with client.listen(tools_list_changed=True) as changes:
            assert await asyncio.to_thread(gated.stop) == 0
            assert [change async for change in changes] == []  # it was ended, and not dropped
    assert not is_running(server)
    assert "Traceback" not in gated.log.read_text()
