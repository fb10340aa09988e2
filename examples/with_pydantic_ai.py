"""Pydantic AI behind the broker. Each line that the broker adds is marked with a plus."""

import asyncio

import shop
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from broker import Broker  # +
from broker.adapters import Team  # +
from broker.adapters.pydantic_ai import Gated  # +


def scripted(steps):
    parts = (TextPart(step) if isinstance(step, str) else ToolCallPart(*step) for step in steps)
    return FunctionModel(lambda messages, info: ModelResponse([next(parts)]), model_name="scripted")


billing = Agent(
    shop.MODEL or scripted(shop.BILLING),
    tools=[shop.refund],
    capabilities=[Gated("billing")],  # +
)
assistant = Agent(
    shop.MODEL or scripted(shop.ASSISTANT),
    tools=[shop.find_order],
    capabilities=[Gated("assistant", delegates={"billing": billing})],  # +
)


@assistant.tool_plain(name="billing")
async def ask_billing(request: str) -> str:
    """Ask billing to refund an order."""
    return (await billing.run(request)).output


async def main():
    with Broker.embedded(shop.POLICY, "state/") as hub:  # +
        team = Team(hub.agent, prices=shop.PRICES)  # +
        alice = hub.user("alice", roles=["customer"])  # + in production, her OIDC token
        async with team.task("assistant", alice, shop.REQUEST, conversation="chat-17") as task:  # +
            print((await assistant.run(shop.REQUEST)).output)
    print(f"broker audit show {task.trace_id}")


if __name__ == "__main__":
    asyncio.run(main())
