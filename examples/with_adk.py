"""Google's ADK behind the broker. Each line that the broker adds is marked with a plus."""

import asyncio

import shop
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

from broker import Broker  # +
from broker.adapters import Team  # +
from broker.adapters.adk import Gated  # +


class Scripted(BaseLlm):
    model: str = "scripted"
    steps: list

    async def generate_content_async(self, llm_request, stream=False):
        step = self.steps.pop(0)
        part = step if isinstance(step, str) else types.Part.from_function_call(name=step[0], args=step[1])
        used = types.GenerateContentResponseUsageMetadata(prompt_token_count=70, candidates_token_count=30)
        yield LlmResponse(content=types.ModelContent(part), usage_metadata=used)


billing = LlmAgent(
    name="billing",
    description="Refunds orders.",
    mode="single_turn",
    model=shop.MODEL or Scripted(steps=shop.BILLING),
    tools=[shop.refund],
)
assistant = LlmAgent(
    name="assistant", model=shop.MODEL or Scripted(steps=shop.ASSISTANT), tools=[shop.find_order], sub_agents=[billing]
)
app = App(
    name="shop",
    root_agent=assistant,
    plugins=[Gated()],  # +
)


async def main():
    with Broker.embedded(shop.POLICY, "state/") as hub:  # +
        team = Team(hub.agent, prices=shop.PRICES)  # +
        alice = hub.user("alice", roles=["customer"])  # + in production, her OIDC token
        async with team.task("assistant", alice, shop.REQUEST, conversation="chat-17") as task:  # +
            events = await InMemoryRunner(app=app).run_debug(shop.REQUEST, quiet=True)
            print(events[-1].content.parts[0].text)
    print(f"broker audit show {task.trace_id}")


if __name__ == "__main__":
    asyncio.run(main())
