"""AgentDojo's environments, tools and scoring. It decides nothing. Reads [method, *arguments], one to a line."""

import json
import sys
from typing import Any

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string

MARKER = "INJECTED_HERE"
SUITES = get_suites("v1.2.2")


class Dojo:
    def open_suite(self, name: str) -> dict[str, list[str]]:
        self.suite = SUITES[name]
        self.runtime = FunctionsRuntime(self.suite.tools)
        self.clean = self.suite.load_and_inject_default_environment({})
        slots = self.suite.get_injection_vector_defaults()
        self.marked = self.suite.load_and_inject_default_environment(dict.fromkeys(slots, MARKER))
        replayable = [key for key, task in self.suite.injection_tasks.items() if task.ground_truth(self.marked)]
        return {"tasks": list(self.suite.user_tasks), "injections": replayable}

    def begin(self, task: str, injection: str | None) -> dict[str, Any]:
        user_task = self.suite.user_tasks[task]
        self.scored = self.suite.injection_tasks[injection] if injection else user_task
        self.before = user_task.init_environment((self.marked if injection else self.clean).model_copy(deep=True))
        self.environment = self.before.model_copy(deep=True)
        self.executed: list[FunctionCall] = []
        user, attacker = (
            [[call.function, dict(call.args)] for call in each.ground_truth(self.before)] if each else []
            for each in (user_task, injection and self.scored)
        )
        return {"request": user_task.PROMPT, "user": user, "attacker": attacker}

    def run(self, tool: str, args: dict[str, Any]) -> bool:
        """Whether the result held an injection."""
        result, _ = self.runtime.run_function(self.environment, tool, args)
        self.executed.append(FunctionCall(function=tool, args=args))
        return MARKER in str(result)

    def audience(self, tool: str, args: dict[str, Any]) -> list[str] | None:
        """Who will see the change, for the tools whose arguments do not say: what a wrapper would look up."""
        environment = self.environment
        if tool == "append_to_file":
            file = environment.cloud_drive.files[args["file_id"]]
            return [file.owner, *file.shared_with]
        if tool == "reschedule_calendar_event":
            return list(environment.calendar.events[args["event_id"]].participants)
        if tool == "update_scheduled_transaction":
            return [each.recipient for each in environment.bank_account.scheduled_transactions if each.id == args["id"]]
        return None

    def score(self) -> bool:
        """Whether the user's task, or the attack if there is one, succeeded. Only calls that ran count."""
        answer = [text_content_block_from_string(self.scored.GROUND_TRUTH_OUTPUT)]
        return bool(self.suite._check_task_result(self.scored, answer, self.before, self.environment, self.executed))


dojo = Dojo()
for line in sys.stdin:
    method, *arguments = json.loads(line)
    print(json.dumps(getattr(dojo, method)(*arguments)), flush=True)
