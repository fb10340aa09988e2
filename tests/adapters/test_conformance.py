"""What every adapter must do, against the real frameworks: plain, streaming, and in each way that they run a child."""

import asyncio
import json

import pytest

from broker import Denied
from broker.adapters import Team, Ungated
from broker.core.records import Kind
from tests.adapters.drivers import FRAMEWORKS, INPUT_TOKENS, OUTPUT_TOKENS, VARIANTS, Part, Paused, driver
from tests.adapters.stage import POLICY, ask, lookup, note, refund
from tests.support.fleet import refused

every_variant = pytest.mark.parametrize("variant", VARIANTS)
every_framework = pytest.mark.parametrize("variant", FRAMEWORKS)
with_handoffs = pytest.mark.parametrize("variant", ["openai", "openai-stream", "langgraph", "langgraph-sync", "adk"])


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("broker.gate.link.RETRY_PAUSES", (0.0, 0.01))


def three_deep(stage, *clerk_turns):
    clerk = Part("clerk", list(clerk_turns), stage.tools("note", "refund", "secrets"))
    desk = Part(
        "desk", [[note("from the desk")], [ask("clerk"), lookup("Ann")]], stage.tools("note", "lookup"), [clerk]
    )
    return Part("boss", [[ask("desk")]], asks=[desk]), desk, clerk


def used(stage, task):
    return stage.records(task, Kind.TASK_CLOSED)[-1].facts["used"]


def count(stage, task, *kinds):
    return [len(stage.records(task, kind)) for kind in kinds]


@every_variant
async def test_a_refused_tool_never_runs_and_the_model_reads_a_short_error(stage, variant):
    boss = Part("boss", [[refund(51)], [("search", {"query": "a", "limit": 5})]], stage.tools("refund", "search"))
    said, task = await stage.play(variant, boss)
    assert stage.ran == [("boss", "search", 5)]
    assert boss.read(0) == {"error": "argument_not_allowed", "hint": "Change amount."}
    assert (boss.read(1), said) == ("found a", "boss is done")
    assert count(stage, task, Kind.REFUSED, Kind.CALL_AUTHORIZED) == [1, 1]
    assert task.finished


@every_framework
async def test_a_default_is_checked_like_any_other_argument(stage, variant):
    boss = Part("boss", [[("search", {"query": "a"})]], stage.tools("search"))
    _, task = await stage.play(variant, boss)
    assert (stage.ran, boss.read()["error"]) == ([], "argument_not_allowed")
    refusal = next(entry for entry in stage.hub.entries(task.trace_id) if entry.record.kind == Kind.REFUSED)
    assert '"limit":100' in str(refusal.text)


@every_framework
@pytest.mark.parametrize("name", ["drop_database", "secrets"])  # the second is in the grant, but not in the agent
async def test_an_invented_tool_name_is_refused_and_the_run_goes_on(stage, variant, name):
    boss = Part("boss", [[(name, {"topic": "x"})], [lookup("Ann")]], stage.tools("lookup"))
    said, task = await stage.play(variant, boss)
    assert "tool_not_allowed" in str(boss.read()) or "Unknown tool name" in boss.read()
    assert (said, stage.ran) == ("boss is done", [("boss", "lookup", "Ann")])
    assert count(stage, task, Kind.CALL_AUTHORIZED, Kind.REFUSED) == [1, name == "drop_database"]


@every_variant
async def test_a_child_never_inherits_its_parents_grant_and_one_trace_runs_through(stage, variant):
    boss, desk, clerk = three_deep(stage, [("secrets", {"topic": "pay"})], [note("from the clerk")])
    boss.turns.append([("secrets", {"topic": "pay"})])
    boss.tools = stage.tools("secrets")
    trace_id = f"{abs(hash(stage.tenant)):032x}"
    _, task = await stage.play(variant, boss, traceparent=f"00-{trace_id}-00f067aa0ba902b7-01")
    assert clerk.read(0) == {"error": "tool_not_allowed"}
    assert sorted(stage.ran) == [
        ("boss", "secrets", "pay"),
        ("boss>desk", "lookup", "Ann"),
        ("boss>desk", "note", "alice: from the desk"),
        ("boss>desk>clerk", "note", "alice: from the clerk"),
    ]
    assert (boss.read(), desk.read(1)) == ("desk is done", "clerk is done")
    assert stage.endings(task) == [("clerk", "completed"), ("desk", "completed"), ("boss", "completed")]
    assert stage.traces == {task.trace_id} == {trace_id}
    assert [record.agent for record in stage.records(task, Kind.SETTLED)].count("clerk") == 3


@every_framework
async def test_a_refused_delegation_never_starts_the_child(stage, variant):
    clerk = Part("clerk", [[note("hi")]], stage.tools("note"))
    boss = Part("boss", [[ask("clerk")]], asks=[clerk])
    await stage.play(variant, boss)
    assert (boss.read()["error"], clerk.prompts) == ("agent_not_allowed", [])


@every_variant
async def test_parallel_siblings_share_one_budget_and_keep_their_own_grants(stage, variant):
    search = ("search", {"query": "a", "limit": 1})
    left = Part("left", [[search], [lookup(f"L{n}") for n in range(4)]], stage.tools("lookup", "search"))
    right = Part("right", [[refund(1)], [lookup(f"R{n}") for n in range(4)]], stage.tools("lookup", "refund"))
    boss = Part("boss", [[ask("left"), ask("right")]], asks=[left, right])
    _, task = await stage.play(variant, boss, budget={"tool_calls": 5})
    assert left.read() == right.read() == {"error": "tool_not_allowed"}
    assert len(stage.ran) == used(stage, task)["tool_calls"] == 5
    assert all(chain == {"L": "boss>left", "R": "boss>right"}[name[0]] for chain, _, name in stage.ran)
    assert f"{left.answers} {right.answers}".count("budget_exceeded") == 3


@every_variant
async def test_two_users_at_once_never_mix(stage, variant):
    desk = Part("desk", [[note("one")], [note("two")]], stage.tools("note"))
    team, agents = stage.team(), driver(variant, Part("boss", [[ask("desk")]], asks=[desk]))
    both_in = asyncio.Barrier(2)

    async def serve(user):
        token = stage.hub.user(user, ["staff"], stage.tenant)
        async with team.task("boss", token, "Help me", conversation=None) as task:
            await both_in.wait()
            await agents.in_new_conversation().run()
        return task

    tasks = await asyncio.gather(serve("alice"), serve("bob"))
    assert sorted(text for *_, text in stage.ran) == ["alice: one", "alice: two", "bob: one", "bob: two"]
    for task, user in zip(tasks, ["alice", "bob"], strict=True):
        assert [record.user for record in stage.records(task, Kind.CALL_AUTHORIZED)] == [user, user]
        assert used(stage, task)["steps"] == 5


@every_variant
@pytest.mark.parametrize("verdict", ["approve", "edit", "reject"])
async def test_a_person_decides_at_depth_two(stage, variant, verdict):
    boss, desk, clerk = three_deep(stage, [note("before")], [refund(40), note("beside")])
    paused, task = await stage.play(variant, boss)
    (pending,) = stage.manager.approvals()
    assert (pending.action, json.loads(pending.args_json)) == ("refund", {"amount": 40})
    assert not task.finished and stage.endings(task) == [] and len(stage.ran) == 4
    getattr(stage.manager, verdict)(pending.id, *[{"amount": 15}] * (verdict == "edit"))

    said, resumed = await stage.resume(variant, boss, task, paused)
    amount = {"approve": 40, "edit": 15}.get(verdict)
    assert stage.ran[4:] == ([("boss>desk>clerk", "refund", amount)] if amount else [])
    assert clerk.read(1) == f"refunded {amount}" if amount else clerk.read(1)["error"] == "approval_rejected"
    assert (said, boss.read(), desk.read(1), resumed.finished) == (
        "boss is done",
        "desk is done",
        "clerk is done",
        True,
    )
    assert stage.endings(task) == [("clerk", "completed"), ("desk", "completed"), ("boss", "completed")]
    assert [len(part.prompts) for part in (boss, desk, clerk)] == [2, 3, 3]  # no model is asked anything twice
    assert (used(stage, task)["steps"], used(stage, task)["tool_calls"]) == (8, len(stage.ran))
    for text in (repr(paused.saved), *boss.prompts, *desk.prompts, *clerk.prompts):
        assert task.grant.partition(".")[0] not in text  # every grant begins with this header


@every_variant
async def test_one_answer_does_not_serve_for_a_later_question(stage, variant):
    boss, _, _ = three_deep(stage, [refund(10)], [refund(20)])
    paused, task = await stage.play(variant, boss)
    for amount in (10, 20):
        assert ("boss>desk>clerk", "refund", amount) not in stage.ran
        stage.manager.approve(stage.manager.approvals()[0].id)
        paused, _ = await stage.resume(variant, boss, task, paused)
        assert stage.ran[-1] == ("boss>desk>clerk", "refund", amount)
    assert paused == "boss is done"


@every_framework
async def test_an_answer_in_the_framework_alone_approves_nothing(stage, variant):
    boss = Part("boss", [[refund(10)]], stage.tools("refund"))
    paused, task = await stage.play(variant, boss)
    again, resumed = await stage.resume(variant, boss, task, paused)
    assert isinstance(again, Paused) or boss.read()["error"] == "approval_required"
    assert (stage.ran, resumed.finished, len(stage.manager.approvals())) == ([], False, 1)


@every_variant
@pytest.mark.parametrize("depth", [0, 2])
async def test_replayed_saved_state_runs_a_tool_once_and_charges_once(stage, variant, depth):
    turn = [refund(40), note("beside")]
    boss = (
        three_deep(stage, turn)[0]
        if depth
        else Part("boss", [[*turn, lookup("Ann")]], stage.tools("refund", "note", "lookup"))
    )
    paused, task = await stage.play(variant, boss)
    stage.manager.approve(stage.manager.approvals()[0].id)
    for _ in range(2):
        boss.answers.clear()
        said, _ = await stage.resume(variant, boss, task, paused, keep_open=True)
        assert (said, boss.read()) == ("boss is done", "desk is done" if depth else "refunded 40")
    assert len(stage.ran) == len(set(stage.ran)) == (4 if depth else 3)
    assert count(stage, task, Kind.CALL_AUTHORIZED, Kind.DELEGATED) == [len(stage.ran), depth]
    assert task.gate.sync.status().remaining.tool_calls == 30 - len(stage.ran)
    task.gate.sync.finish()
    with refused("grant_ended"):
        await stage.resume(variant, boss, task, paused)


@every_framework
async def test_a_models_repeat_of_a_side_effect_runs_once_but_a_read_runs_again(stage, variant):
    boss = Part("boss", [[note("hi"), lookup("Ann")], [note("hi"), lookup("Ann")]], stage.tools("note", "lookup"))
    await stage.play(variant, boss)
    assert sorted(tool for _, tool, _ in stage.ran) == ["lookup", "lookup", "note"]
    assert boss.read(0) == boss.read(1)


@every_framework
async def test_injected_arguments_are_hidden_and_redacted_fields_masked(stage, variant):
    forged = ("note", {"text": "hi", "author": "mallory"})
    boss = Part("boss", [[forged], [lookup("Ann")]], stage.tools("note", "lookup"))
    await stage.play(variant, boss)
    assert list(boss.schemas["note"]["properties"]) == boss.schemas["note"]["required"] == ["text"]
    assert boss.read(0) == {"error": "argument_not_allowed", "hint": "Leave out author."}
    assert "Ann" in str(boss.read(1)) and "078-05" not in boss.prompts[-1]


@every_framework
async def test_a_side_effect_that_broke_is_not_run_again_on_a_retry(stage, variant):
    stage.breakage = [RuntimeError("the line went dead")]
    boss = Part("boss", [[("flaky", {"text": "x"})], [("flaky", {"text": "x"})]], stage.tools("flaky"))
    try:
        async with stage.task() as task:
            await driver(variant, boss).run()
    except RuntimeError:  # in most frameworks a tool's error ends the run
        async with stage.team().resume("boss", task.grant):
            await driver(variant, boss).run()
    assert (len(stage.ran), boss.read(1)["error"]) == (1, "outcome_unknown")


@every_variant
async def test_each_model_call_is_reserved_and_then_settled(stage, variant):
    boss, _, _ = three_deep(stage)
    _, task = await stage.play(variant, boss)
    holds, settled = stage.records(task, Kind.RESERVED), stage.records(task, Kind.SETTLED)
    assert len(holds) == len(settled) == used(stage, task)["steps"] == 6
    assert all(hold.facts["amounts"]["tokens"] >= 1024 and hold.facts["amounts"]["cost_micros"] for hold in holds)
    tokens = [record.facts["amounts"]["tokens"] for record in settled]
    assert sum(tokens) == used(stage, task)["tokens"]
    if variant == "pydantic_ai-stream":  # its scripted stream counts its own tokens
        assert 0 < max(tokens) < 1024
    else:
        assert used(stage, task)["tokens"] == 6 * (INPUT_TOKENS + OUTPUT_TOKENS)
        assert used(stage, task)["cost_micros"] == 6 * (INPUT_TOKENS * 10 + OUTPUT_TOKENS * 100)


@every_variant
async def test_no_model_is_called_once_the_budget_is_spent(stage, variant):
    desk = Part("desk", [[note(str(number))] for number in range(5)], stage.tools("note"))
    boss = Part("boss", [[ask("desk")]], asks=[desk])
    with refused("budget_exceeded"):
        async with stage.task(budget={"steps": 3}) as task:
            await driver(variant, boss).run()
    assert (len(boss.prompts), len(desk.prompts)) == (1, 2)
    assert stage.endings(task) == [("desk", "peer_declined"), ("boss", "peer_declined")]


@every_framework
async def test_labels_carry_over_within_a_conversation(stage, variant):
    await stage.play(
        variant, Part("boss", [[("secrets", {"topic": "pay"})]], stage.tools("secrets")), conversation="c1"
    )
    for conversation, labels in (("c1", {"sensitive"}), ("c2", set())):
        with stage.task(conversation=conversation) as task:
            assert task.gate.sync.status().labels == labels


@every_framework
@pytest.mark.usefixtures("quick_retries")
async def test_a_broker_that_is_down_refuses(stage, variant, tmp_path):
    def stop(text: str) -> str:
        """Stop the broker."""
        hub.close()
        return "stopped"

    stop.__name__ = "flaky"
    with type(stage.hub)(tmp_path, POLICY) as hub:
        token = hub.user("alice", ["staff"])
        boss = Part("boss", [[("flaky", {"text": "x"})], [note("hi")]], [stop, *stage.tools("note")])
        with refused("unavailable"):
            async with Team(hub.agent).task("boss", token, conversation=None):
                await driver(variant, boss).run()
    assert (stage.ran, len(boss.prompts)) == ([], 1)


@every_framework
@pytest.mark.usefixtures("quick_retries")
async def test_a_broker_that_goes_down_after_the_model_has_spoken_lets_no_tool_run(stage, variant, tmp_path):
    class Stopping(Part):
        def next_calls(self, *given):
            hub.close()
            return super().next_calls(*given)

    desk = Part("desk")
    with type(stage.hub)(tmp_path, POLICY) as hub, refused("unavailable"):
        async with Team(hub.agent).task("boss", hub.user("alice", ["staff"]), conversation=None):
            await driver(variant, Stopping("boss", [[note("hi"), ask("desk")]], stage.tools("note"), [desk])).run()
    assert (stage.ran, desk.prompts) == ([], [])


@every_framework
async def test_outside_a_task_nothing_runs(stage, variant):
    boss = Part("boss", [[note("hi")]], stage.tools("note"))
    with pytest.raises((Denied, RuntimeError), match="no_gate"):
        await driver(variant, boss).run()
    assert boss.prompts == []


@every_framework
async def test_a_hosted_tool_runs_only_if_the_policy_names_it(stage, variant):
    boss = Part("boss", hosted=True)
    with pytest.raises(Ungated, match=r"agents\.boss\.ungated: \[(web|google)_search\]"):
        await stage.play(variant, boss)
    assert boss.prompts == []
    said, task = await stage.play(variant, Part("browser", hosted=True))
    assert (said, stage.records(task, Kind.TASK_STARTED)[0].facts["labels"]) == ("browser is done", ["untrusted"])


@every_framework
async def test_a_childs_hosted_tool_is_found_before_any_model_is_called(stage, variant):
    boss = Part("boss", [[ask("desk")]], asks=[Part("desk", hosted=True)])
    with pytest.raises(Ungated, match=r"agents\.desk\.ungated"):
        await stage.play(variant, boss)
    assert boss.prompts == []


@with_handoffs
async def test_a_handoff_is_a_delegation_that_survives_a_pause(stage, variant):
    clerk = Part("clerk", [[("secrets", {"topic": "pay"})], [refund(40)]], stage.tools("secrets", "refund"))
    desk = Part("desk", [[note("hi")], [("hand_to", "clerk")]], stage.tools("note"), hands_to=[clerk])
    boss = Part("boss", [[("hand_to", "desk")]], hands_to=[desk])
    paused, task = await stage.play(variant, boss)
    stage.manager.approve(stage.manager.approvals()[0].id)
    said, _ = await stage.resume(variant, boss, task, paused)
    assert (said, clerk.read(0)) == ("clerk is done", {"error": "tool_not_allowed"})
    assert stage.ran == [("boss>desk", "note", "alice: hi"), ("boss>desk>clerk", "refund", 40)]
    assert stage.endings(task) == [("clerk", "completed"), ("desk", "completed"), ("boss", "completed")]


@with_handoffs
async def test_handing_back_ends_the_job_and_a_refused_handoff_stays_put(stage, variant):
    desk = Part("desk", [[note("hi")], [("hand_to", "boss")]], stage.tools("note"))
    clerk = Part("clerk")
    turns = [[("hand_to", "clerk")], [("hand_to", "desk")], [("secrets", {"topic": "pay"})]]
    boss = Part("boss", turns, stage.tools("secrets"), hands_to=[desk, clerk])
    desk.hands_to = [boss]
    said, task = await stage.play(variant, boss)
    assert (said, boss.read(0)["error"], clerk.prompts) == ("boss is done", "agent_not_allowed", [])
    assert stage.ran == [("boss>desk", "note", "alice: hi"), ("boss", "secrets", "pay")]
    assert stage.endings(task) == [("desk", "completed"), ("boss", "completed")]
