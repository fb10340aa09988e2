"""LangGraph behind the broker. Each line that the broker adds is marked with a plus."""

import asyncio

import shop
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from broker import Broker  # +
from broker.adapters import Team  # +
from broker.adapters.langgraph import Gated  # +


class Scripted(GenericFakeChatModel):
    model_name: str = "scripted"

    def bind_tools(self, tools, **options):
        return self


def scripted(steps):
    def message(number, step):
        if isinstance(step, str):
            return AIMessage(step)
        return AIMessage("", tool_calls=[{"id": f"call-{number}", "name": step[0], "args": step[1]}])

    return Scripted(messages=(message(*each) for each in enumerate(steps)))


billing = create_agent(
    shop.MODEL or scripted(shop.BILLING),
    [shop.refund],
    middleware=[Gated("billing")],  # +
)


@tool("billing")
async def ask_billing(request: str) -> str:
    """Ask billing to refund an order."""
    return (await billing.ainvoke({"messages": [request]}))["messages"][-1].text


assistant = create_agent(
    shop.MODEL or scripted(shop.ASSISTANT),
    [shop.find_order, ask_billing],
    middleware=[Gated("assistant", delegates={"billing": "billing"})],  # +
)


async def main():
    with Broker.embedded(shop.POLICY, "state/") as hub:  # +
        team = Team(hub.agent, prices=shop.PRICES)  # +
        alice = hub.user("alice", roles=["customer"])  # + in production, her OIDC token
        async with team.task("assistant", alice, shop.REQUEST, conversation="chat-17") as task:  # +
            print((await assistant.ainvoke({"messages": [shop.REQUEST]}))["messages"][-1].text)
    print(f"broker audit show {task.trace_id}")


if __name__ == "__main__":
    asyncio.run(main())
