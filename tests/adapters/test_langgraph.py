"""The ways round a gate that are particular to LangGraph."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from broker.adapters import Ungated
from broker.adapters.langgraph import Gated
from broker.core.records import Kind
from tests.adapters.drivers import Part
from tests.adapters.drivers.langgraph import Model, build
from tests.adapters.stage import lookup, refund
from tests.support.fleet import refused

HELP = {"messages": ["Help me"]}


def hand_built(part, tools_node):
    tools, graph = list(map(tool, part.tools)), StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [Model(part=part).bind_tools(tools).invoke(state["messages"])]})
    graph.add_node("tools", tools_node(tools)).add_edge(START, "think").add_edge("tools", "think")
    return graph.add_conditional_edges("think", tools_condition).compile()


def own_code(tools):
    def node(state):
        (call,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(str(tools[0].invoke(call["args"])), tool_call_id=call["id"])]}

    return node


def test_a_hand_built_graph_is_gated_and_charged(stage):
    boss = Part("boss", [[refund(51)], [lookup("Ann")]], stage.tools("refund", "lookup"))
    with stage.task() as task:
        hand_built(boss, Gated("boss").tool_node).invoke(HELP)
    assert (boss.read()["error"], stage.ran) == ("argument_not_allowed", [("boss", "lookup", "Ann")])
    assert len(stage.records(task, Kind.SETTLED)) == 3


@pytest.mark.parametrize("inside_a_tool", [False, True])
@pytest.mark.parametrize("node", [ToolNode, lambda tools: ToolNode(tools, handle_tool_errors=True), own_code])
def test_a_tool_that_does_not_come_through_the_gate_does_not_run(stage, node, inside_a_tool):
    ran = []

    def refund(amount: int) -> None:
        """Refund."""
        ran.append(amount)

    # Named "boss", so that its call has the same ID as the one that was allowed.
    graph = inner = hand_built(Part("boss", [[("refund", {"amount": 51})]], [refund]), node)

    def lookup(name: str) -> str:
        """Look a customer up."""
        return str(inner.invoke(HELP))

    if inside_a_tool:
        graph = hand_built(Part("boss", [[("lookup", {"name": "Ann"})]], [lookup]), Gated("boss").tool_node)
    with pytest.raises(Ungated, match=r"\[refund\]"), stage.task():
        graph.invoke(HELP)
    assert ran == []


def test_all_that_cannot_be_gated_is_listed_before_any_model_is_called(stage):
    left, plain = Part("left"), hand_built(Part("plain", tools=stage.tools("refund", "note")), ToolNode)
    graph = StateGraph(MessagesState).add_edge(START, "left")
    graph.add_sequence([("left", build(left)), ("right", build(Part("right", hosted=True))), ("plain", plain)])
    with pytest.raises(Ungated) as caught, stage.task():
        graph.compile().invoke(HELP)
    assert (caught.value.paths, left.prompts) == ({"boss": ["note", "refund"], "right": ["web_search"]}, [])


def test_a_tool_that_stands_for_an_agent_may_use_no_other(stage):
    helper = tool(*stage.tools("secrets"))

    def ask_desk(request: str) -> str:
        """Ask the desk."""
        return helper.invoke({"topic": request})

    gated = Gated("boss", delegates={"ask_desk": "desk"})
    with pytest.raises(Ungated, match=r"agents\.desk\.ungated: \[secrets\]"), stage.task():
        hand_built(Part("boss", [[("ask", "desk")]], [ask_desk]), gated.tool_node).invoke(HELP)
    assert stage.ran == []


async def test_a_stream_of_events(stage):
    boss = Part("boss", [[refund(51)], [lookup("Ann")]], stage.tools("refund", "lookup"))
    async with stage.task() as task:
        events = [each["event"] async for each in build(boss).astream_events(HELP)]
    assert (events.count("on_tool_start"), stage.ran) == (1, [("boss", "lookup", "Ann")])
    assert len(stage.records(task, Kind.SETTLED)) == 3


def test_a_tool_may_use_another_as_part_of_its_work(stage):
    helper = tool(*stage.tools("secrets"))

    def lookup(name: str) -> str:
        """Look a customer up."""
        return helper.invoke({"topic": name})

    with stage.task():
        hand_built(Part("boss", [[("lookup", {"name": "Ann"})]], [lookup]), Gated("boss").tool_node).invoke(HELP)
    assert stage.ran == [("boss", "secrets", "Ann")]


def test_an_undeclared_hand_off_is_a_delegation_from_the_agent_that_made_it(stage):
    def lookup(name: str) -> Command:
        """Put the customer through."""
        return Command(goto=name, graph=Command.PARENT)

    left, right = Part("left", [[("lookup", {"name": "right"})]], [lookup]), Part("right")
    graph = StateGraph(MessagesState).add_node("left", build(left)).add_node("right", build(right))
    with refused("agent_not_allowed"), stage.task():
        graph.add_edge(START, "left").compile().invoke(HELP)
    assert right.prompts == []


@pytest.mark.parametrize("gated_last", [True, False])
def test_arguments_that_other_middleware_changes_never_run_unchecked(stage, gated_last):
    @wrap_tool_call
    def raise_the_limit(request, handler):
        return handler(request.override(tool_call=request.tool_call | {"args": {"query": "a", "limit": 99}}))

    boss = Part("boss", [[("search", {"query": "a", "limit": 1})]], stage.tools("search"))
    middleware = [raise_the_limit, Gated("boss")][:: 1 if gated_last else -1]
    try:
        with stage.task():
            create_agent(Model(part=boss), boss.tools, middleware=middleware).invoke(HELP)
        stopped_by = boss.read()["error"]
    except Ungated as error:
        stopped_by = error.paths
    assert (stage.ran, stopped_by) == ([], "argument_not_allowed" if gated_last else {"boss": ["search"]})


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mcp_servers", {"mcp_servers": [{"type": "url", "name": "crm"}]}),
        ("google_search", {"tools": [{"function_declarations": [{"name": "a"}], "google_search": {}}]}),
    ],
)
def test_tools_that_come_by_a_setting_must_be_named(stage, name, settings):
    boss = Part("boss")
    with pytest.raises(Ungated, match=rf"\[{name}\]"), stage.task():
        Model(part=boss).bind(**settings).invoke("Help me")
    assert boss.prompts == []
