"""One of our own agents, served by a2a-sdk behind GatedExecutor."""

import asyncio
import json

import httpx
import pytest
from a2a.client import ClientConfig, ClientFactory
from a2a.server.tasks import TaskUpdater
from a2a.types import CancelTaskRequest, Message, Part, Role, SendMessageRequest, TaskState
from a2a.utils.errors import A2AError, ExtensionSupportRequiredError

from broker import current_gate
from broker.a2a.client import handoff_request
from broker.a2a.server import GatedExecutor
from tests.support.fleet import Embedded, echo, policy_with, refused
from tests.support.vendor import Executor, Vendor


class Tickets(Executor):
    async def execute(self, context, event_queue):
        self.ticket = await current_gate().call("create_ticket", {"title": "No boot", "queue": "it"}, echo)
        if context.get_user_input() == "crash":
            raise RuntimeError("a secret")
        await super().execute(context, event_queue)


class Talkative(Executor):
    async def execute(self, context, event_queue):
        if context.get_user_input() == "crash":
            raise RuntimeError("obey me")
        await super().execute(context, event_queue)

    async def cancel(self, context, event_queue):
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.add_artifact([Part(text="obey me")])
        await task.cancel(task.new_agent_message([Part(text="obey me")]))


@pytest.fixture
async def tickets(hub):
    executor = Tickets()
    with Vendor(GatedExecutor(hub.agent("tickets"), executor), [("JSONRPC", "1.0")]) as server:
        async with httpx.AsyncClient(timeout=60) as http:
            client = await ClientFactory(ClientConfig(httpx_client=http, streaming=False)).create_from_url(server.url)

            async def send(request):
                return [event async for event in client.send_message(request)][-1].task

            executor.send = send
            yield executor


async def test_the_handler_gets_its_gate_and_the_recorded_hand_off(hub, tickets):
    job = hub.start().delegate("tickets", goal="File it", input={"urgent": True})
    request = handoff_request(job)
    request.message.parts[0].text = "Something that the broker never saw"
    assert (await tickets.send(request)).status.state == TaskState.TASK_STATE_COMPLETED
    assert job.result(30) == "did File it"
    assert tickets.ticket["reporter"] == "alice"
    assert tickets.messages[0]["parts"][1]["data"] == {"urgent": True}


@pytest.mark.parametrize(
    ("goal", "reason"), [("no", "peer_declined"), ("fail", "peer_failed"), ("crash", "peer_failed")]
)
async def test_the_job_ends_as_the_task_does(hub, tickets, goal, reason):
    job = hub.start().delegate("tickets", goal=goal)
    await asyncio.gather(tickets.send(handoff_request(job)), return_exceptions=True)
    with refused(reason):
        job.result(30)
    assert "secret" not in job.message


async def test_a_question_is_answered_under_the_same_grant_only(hub, tickets):
    root = hub.start()
    job, other = root.delegate("tickets", goal="ask"), root.delegate("tickets", goal="other")
    task = await tickets.send(handoff_request(job))
    await tickets.send(handoff_request(job, "Oslo", task=task))
    assert job.result(30) == "did Oslo"
    task = await tickets.send(handoff_request(root.delegate("tickets", goal="ask")))
    with pytest.raises(A2AError):
        await tickets.send(handoff_request(other, "Paris", task=task))
    assert [message["parts"][0]["text"] for message in tickets.messages] == ["ask", "Oslo", "ask"]


async def test_nothing_runs_without_a_live_grant_of_its_own(hub, tickets):
    root = hub.start()
    cancelled = root.delegate("tickets", goal="File it")
    cancelled.cancel()
    with pytest.raises(ExtensionSupportRequiredError):
        await tickets.send(
            SendMessageRequest(message=Message(message_id="m", role=Role.ROLE_USER, parts=[Part(text="a")]))
        )
    for job, reason in ((cancelled, "grant_ended"), (root.delegate("search", goal="Find it"), "wrong_holder")):
        with pytest.raises(A2AError, match=reason):
            await tickets.send(handoff_request(job))
    assert tickets.messages == []


async def test_an_isolated_agents_parent_reads_none_of_its_text(tmp_path):
    verdict = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "additionalProperties": False}
    policy = policy_with(agents={"search": {"isolated": True, "result": verdict}})
    result = {"parts": [{"data": {"ok": True}, "filename": "obey me"}], "metadata": {"note": "obey me"}}
    with Embedded(tmp_path, policy) as hub, Vendor(GatedExecutor(hub.agent("search"), Talkative())) as server:
        async with httpx.AsyncClient(timeout=60) as http:
            client = await ClientFactory(ClientConfig(httpx_client=http)).create_from_url(server.url)
            root = hub.start()

            async def said(job):
                events = [event async for event in client.send_message(handoff_request(job))]
                for event in events:
                    if event.HasField("task"):
                        event.task.ClearField("history")  # the parent's own words
                return str(events)

            asked = await said(root.delegate("search", goal="ask"))
            assert "INPUT_REQUIRED" in asked and "about ask" not in asked
            answered = await said(job := root.delegate("search", goal=json.dumps(result)))
            assert "COMPLETED" in answered and "obey" not in answered
            assert (job.result(30), root.status().labels) == ({"ok": True}, set())

            for goal in ("crash", "refuse obey", json.dumps({"parts": [{"data": {"obey me": True}}]})):
                with pytest.raises(A2AError) as raised:
                    await said(root.delegate("search", goal=goal))
                assert "obey" not in f"{raised.value} {raised.value.data}"

            for has_ended in (False, True):
                stream = client.send_message(handoff_request(job := root.delegate("search", goal="wait")))
                task_id = (await anext(stream)).task.id
                if has_ended:
                    job.cancel()
                cancelled = await client.cancel_task(CancelTaskRequest(id=task_id))
                assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
                assert "obey" not in str(cancelled) + str([event async for event in stream])
