"""The OpenAI Agents SDK behind the broker. Each line that the broker adds is marked with a plus."""

import asyncio

import shop
from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from broker import Broker  # +
from broker.adapters import Team  # +
from broker.adapters.openai import protect  # +

set_tracing_disabled(True)


def scripted(steps):
    def output(number, step):
        if isinstance(step, str):
            return assistant_message(step)
        tool, args = step
        return function_call(tool, {"input": args["request"]} if tool == "billing" else args, call_id=f"call-{number}")

    model = ScriptedModel([[output(*each)] for each in enumerate(steps)])
    model.model = "scripted"
    return model


billing = Agent("billing", model=shop.MODEL or scripted(shop.BILLING), tools=[function_tool(shop.refund)])
assistant = Agent(
    "assistant",
    model=shop.MODEL or scripted(shop.ASSISTANT),
    tools=[function_tool(shop.find_order), billing.as_tool("billing", "Ask billing to refund an order.")],
)
protect(assistant)  # +


async def main():
    with Broker.embedded(shop.POLICY, "state/") as hub:  # +
        team = Team(hub.agent, prices=shop.PRICES)  # +
        alice = hub.user("alice", roles=["customer"])  # + in production, her OIDC token
        async with team.task("assistant", alice, shop.REQUEST, conversation="chat-17") as task:  # +
            print((await Runner.run(assistant, shop.REQUEST)).final_output)
    print(f"broker audit show {task.trace_id}")


if __name__ == "__main__":
    asyncio.run(main())
