"""One story, told in each framework. A driver builds real agents from a Part, around a scripted model."""

import importlib
import json
import os
from dataclasses import dataclass, field

for _name in ("OPENAI_AGENTS_DISABLE_TRACING", "PYDANTIC_AI_NO_BANNER"):
    os.environ[_name] = "1"
os.environ["LANGSMITH_TRACING"] = "false"

MODEL = "scripted"
INPUT_TOKENS, OUTPUT_TOKENS = 70, 30
FRAMEWORKS = ["openai", "langgraph", "pydantic_ai", "adk"]
VARIANTS = [*FRAMEWORKS, *(f"{name}-stream" for name in FRAMEWORKS), "langgraph-sync", "adk-agent_tool"]


@dataclass
class Part:
    """An agent. A turn is a list of calls made at once: (tool, args), ("ask", agent) or ("hand_to", agent)."""

    name: str
    turns: list = field(default_factory=list)
    tools: list = field(default_factory=list)
    asks: list = field(default_factory=list)
    hands_to: list = field(default_factory=list)
    hosted: bool = False
    answers: dict = field(default_factory=dict)  # what its model has read, by call ID
    prompts: list = field(default_factory=list)
    schemas: dict = field(default_factory=dict)

    def next_calls(self, answers, prompt, schemas, spell):
        """The model: its first turn that has not been answered, as (ID, tool, args); nothing once all have been."""
        self.prompts.append(prompt)
        self.schemas = schemas
        self.answers |= {id: _parsed(text) for id, text in answers.items() if id.startswith(f"{self.name}-")}
        for number, turn in enumerate(self.turns):
            if f"{self.name}-{number}-0" not in answers:
                return [(f"{self.name}-{number}-{place}", *spell(*call)) for place, call in enumerate(turn)]
        return []

    def read(self, turn=0, place=0):
        return self.answers[f"{self.name}-{turn}-{place}"]

    @property
    def last_words(self):
        return f"{self.name} is done"


@dataclass
class Paused:
    saved: object  # all that the framework needs to go on, with no live object in it


def driver(variant, part):
    framework, _, style = variant.partition("-")
    return importlib.import_module(f"tests.adapters.drivers.{framework}").Driver(part, style)


def _parsed(text):
    try:
        return json.loads(text)
    except TypeError, ValueError:
        return text
