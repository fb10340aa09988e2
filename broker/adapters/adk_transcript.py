"""AgentTool throws its child's session away. So that the child can go on after a pause, what it has said and been
answered is kept with the confirmation request, and played back to it free of charge."""

import copy
import json
from typing import Any

from google.adk.flows.llm_flows.functions import generate_client_function_call_id
from google.adk.models.llm_response import LlmResponse
from google.adk.tools.tool_context import ToolContext

from broker.adapters.seats import Seat
from broker.gate import results


class Transcript:
    def __init__(self, seat: Seat) -> None:
        memo = seat.line.memo
        self._kept = "heard" in memo
        self._agent = seat.agent
        self._said: list[str] = memo["said"].setdefault(seat.agent, []) if self._kept else []
        self._heard: dict[str, int] = memo.get("heard", {})
        self._children: dict[str, Any] = memo.get("children", {})
        self.answers: dict[str, Any] = memo.get("answers", {})

    def replay(self) -> LlmResponse | None:
        place = self._heard.get(self._agent, 0)
        if place >= len(self._said):
            return None
        self._heard[self._agent] = place + 1
        return LlmResponse.model_validate_json(self._said[place])

    def record(self, response: LlmResponse) -> None:
        if self._kept:
            for call in response.get_function_calls():
                call.id = call.id or generate_client_function_call_id()
            self._said.append(response.model_dump_json(include={"content"}, exclude_none=True))
            self._heard[self._agent] = len(self._said)

    def note(self, key: str, answer: Any) -> None:
        if self._kept:
            self.answers[key] = json.loads(results.as_json(answer))

    def child(self, key: str) -> dict[str, Any]:
        return self._children.pop(key, {})  # type: ignore[no-any-return]

    def note_child(self, key: str, memo: dict[str, Any]) -> None:
        self._children[key] = memo


def saved_in_session(context: ToolContext) -> dict[str, Any]:
    for event in reversed(context.session.events if context.tool_confirmation else ()):
        if asked := event.actions.requested_tool_confirmations.get(context.function_call_id or ""):
            return copy.deepcopy(asked.payload.get("sub_agent", {})) if isinstance(asked.payload, dict) else {}
    return {}
